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
from embedkit.affinity.neighbors.kernels.scan import Neighbors
from embedkit.affinity.probabilities import (
    Conditional,
    own_probabilities,
    query_probabilities,
    segment_probabilities,
)

__all__ = [
    "Affinities",
    "Conditional",
    "NeighborIndex",
    "Neighbors",
    "Perplexity",
    "build_index",
    "check_perplexity",
    "conditional_probabilities",
    "neighbor_count",
    "own_probabilities",
    "query_probabilities",
    "segment_probabilities",
    "symmetrize",
]
