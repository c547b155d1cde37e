"""How unlike the reference a new row is."""
