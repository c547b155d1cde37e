"""The inner loops of neighbour search."""
