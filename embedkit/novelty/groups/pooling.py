"""Displacements from the reference, averaged over each new row's neighbours in its batch.

An ordinary row lies off the mean of its nearest reference rows in a direction of its own, so that the
displacements of neighbouring rows cancel. Those of a new kind of row all point one way. How many rows of a
kind there are does not enter.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch

from embedkit.affinity import build_index
from embedkit.core.seeds import generator
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import BLOCK_ELEMENTS

REFERENCE_NEIGHBORS = 10
POOL_SIZE = 15

_CLOSEST = 5  # more would reach out of a rare kind of row, and make it seem displaced
_NEAR_COPY = 0.7  # in spreads: rows this close count as one piece of evidence
_SPARE = 9  # neighbours that are sought beyond a pool's size, to replace such copies
_SETTLED = 0.3  # thinning ends with a round that drops a smaller share of the rows
_AGREEING = 0.25, 0.5  # a row's displacement along its pool's, as a share of that
_TINY = 1e-30


def nearest(
    points: np.ndarray, queries: np.ndarray | None, k: int, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """Indices and distances of at most k nearest `points` to each query, or to each other point."""
    index = build_index(points, device=device)
    if queries is None:
        found = index.own_neighbors(min(k, len(points) - 1))
    else:
        found = index.query(queries, min(k, len(points)))
    return found.indices.cpu().numpy(), found.distances.cpu().numpy() * index.distance_unit


def mean_over(values: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """`values[neighbors].mean(axis=1)`, without the large array in between."""
    m, k = neighbors.shape
    weights = np.full(m * k, 1 / k, values.dtype), neighbors.ravel(), np.arange(m + 1) * k
    return np.asarray(scipy.sparse.csr_array(weights, shape=(m, len(values))) @ values)


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))


class Displacements(NamedTuple):
    """Where m rows lie relative to their nearest reference rows."""

    vectors: np.ndarray  # (m, w), from the mean of the closest of those rows
    spreads: np.ndarray  # (m,), the root mean square distance of those rows from their mean

    @classmethod
    def of(
        cls, points: np.ndarray, reference: np.ndarray, neighbors: np.ndarray, least_spread: float
    ) -> "Displacements":
        """`points` may have more columns than `reference`, which is zero in those."""
        vectors, spreads = points.copy(), np.empty(len(points))
        neighbors, width = neighbors[:, :REFERENCE_NEIGHBORS], reference.shape[1]

        def fill(rows: slice) -> None:
            near = reference[neighbors[rows]]
            vectors[rows, :width] -= near[:, :_CLOSEST].mean(axis=1)
            near -= near.mean(axis=1, keepdims=True)
            spreads[rows] = lengths(near.reshape(len(near), -1)) / np.sqrt(neighbors.shape[1])

        parallel_map(fill, slices(len(points), BLOCK_ELEMENTS // (REFERENCE_NEIGHBORS * width)))
        return cls(vectors, np.maximum(spreads, least_spread))


@dataclass(frozen=True)
class Pools:
    """Each row's nearest rows in its batch, among which near copies stand only once."""

    members: np.ndarray  # (m, k) rows of the batch, nearest first; the first is the row or its near copy
    distances: np.ndarray  # (m, k)

    @classmethod
    def of(cls, points: np.ndarray, spreads: np.ndarray, device: torch.device) -> "Pools":
        # A new kind of row has neighbours from several old kinds, whose spread says little about copies.
        reach = _NEAR_COPY * np.minimum(spreads, np.median(spreads))
        kept = _shuffled_by_value(points)
        found, distances = nearest(points[kept], points[kept], POOL_SIZE + _SPARE, device)
        order = np.argsort(kept)
        candidates, gaps = kept[found[order]], distances[order]
        while True:
            comes_earlier = found < np.arange(len(kept))[:, None]
            is_copy = (comes_earlier & (distances <= reach[kept, None])).any(axis=1)
            kept = kept[~is_copy]
            if is_copy.mean() < _SETTLED:
                break
            found, distances = nearest(points[kept], points[kept], POOL_SIZE, device)

        # Most rows have enough kept rows among their first neighbours, and need no second search.
        size, is_dropped = min(POOL_SIZE, len(kept)), np.isin(candidates, kept, invert=True)
        slots = np.argsort(is_dropped, axis=1, kind="stable")[:, :size]
        members, gaps = (np.take_along_axis(part, slots, axis=1) for part in (candidates, gaps))
        if (short := (~is_dropped).sum(axis=1) < size).any():
            found, gaps[short] = nearest(points[kept], points[short], size, device)
            members[short] = kept[found]
        return cls(members, gaps)

    @property
    def is_full(self) -> bool:
        return bool(self.members.shape[1] == POOL_SIZE)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return mean_over(values, self.members)


def _shuffled_by_value(points: np.ndarray) -> np.ndarray:
    """A random order of the rows that does not depend on the order in which they came."""
    rng = generator(0, "pools")
    keys = np.einsum("ij,j->i", points, rng.standard_normal(points.shape[1]), dtype=np.float64)
    return np.argsort(keys, kind="stable")[rng.permutation(len(points))]


class Evidence(NamedTuple):
    """What their pools say about m rows."""

    offset: np.ndarray  # the length of the pooled displacement, in spreads
    sparsity: np.ndarray  # the pool's radius in spreads: low where the batch is denser than the reference
    agreement: np.ndarray  # 0 to 1: how far the row is itself displaced as its pool is
    length: np.ndarray  # of the row's own displacement

    @classmethod
    def of(cls, displacements: Displacements, pools: Pools) -> "Evidence":
        vectors, spreads = displacements.vectors, pools.mean(displacements.spreads)
        pooled = pools.mean(vectors)
        size = lengths(pooled)
        # A row of a rare kind has other kinds in its pool, and must not take on their novelty.
        along = np.einsum("ij,ij->i", vectors, pooled, dtype=np.float64) / np.maximum(size**2, _TINY)
        agreement = np.interp(along, _AGREEING, (0, 1))
        offset = agreement * pools.mean(agreement * size / spreads)
        radius = pools.mean(pools.distances.mean(axis=1, dtype=np.float64))
        return cls(offset, pools.mean(radius / spreads), agreement, lengths(vectors))
