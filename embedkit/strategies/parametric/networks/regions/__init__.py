"""The default network: it chooses a small region of the map, then a place within it."""
