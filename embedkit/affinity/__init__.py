"""Neighbours, then bandwidths, then conditional and joint P: shared by every strategy."""

from embedkit.affinity.affinities import Affinities
from embedkit.affinity.bandwidths import (
    Perplexity,
    check_perplexity,
    conditional_probabilities,
    neighbor_count,
)
from embedkit.affinity.joint import symmetrize
from embedkit.affinity.neighbors.index import NeighborIndex, build_index
from embedkit.affinity.neighbors.scan import Neighbors, segment_neighbors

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
