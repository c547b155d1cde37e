"""Ways in which a row can be unusual. The global, linear one is in `novelty.whitening`."""
