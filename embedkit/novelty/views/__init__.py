"""Ways in which a row can be unusual, and the coordinates that they are measured in."""
