"""Neighbour search: the indexes, their kernels, and the approximate searches that they use."""
