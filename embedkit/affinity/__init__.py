"""Neighbours, then bandwidths, then conditional and joint P: shared by every strategy."""

from embedkit.affinity.affinities import Affinities
from embedkit.affinity.bandwidths import (
    Perplexity,
    check_perplexity,
    conditional_probabilities,
    neighbor_count,
)
from embedkit.affinity.joint import symmetrize
from embedkit.affinity.neighbors.indexes import NeighborIndex, build_index
from embedkit.affinity.neighbors.kernels.scan import Neighbors, segment_neighbors

__all__ = [
    "Affinities",
    "NeighborIndex",
    "Neighbors",
    "Perplexity",
    "build_index",
    "check_perplexity",
    "conditional_probabilities",
    "neighbor_count",
    "segment_neighbors",
    "symmetrize",
]
