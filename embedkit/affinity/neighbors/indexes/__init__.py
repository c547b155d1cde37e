"""The neighbour indexes."""

from embedkit.affinity.neighbors.indexes.euclidean import NeighborIndex, build_index

__all__ = ["NeighborIndex", "build_index"]
