"""Neighbour indexes and their kernels."""
