"""Neighbours from a user's own distances, dense or sparse."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.linalg
import scipy.sparse
import torch
from torch import Tensor

from embedkit.affinity.neighbors.blocks import nearest_by_blocks, non_negative
from embedkit.affinity.neighbors.distances import Params
from embedkit.affinity.neighbors.indexes.base import NeighborIndex
from embedkit.affinity.neighbors.kernels.scan import Neighbors
from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import directions, robust_frame, sample_rows, unit_for
from embedkit.data.types import Matrix, Metric, is_sparse

_ROUNDING = 1e-6  # how far below zero float32 may leave a distance, such as 1 - cosine
_CHECKED_ROWS = 256
_CERTAIN = 5  # standard errors


@storable("precomputed_distances")
@dataclass
class PrecomputedIndex(NeighborIndex):
    """A row, new or not, holds its distances to the reference rows. A sparse one names only some of them."""

    n_rows: int
    device: torch.device
    unit: float
    distances: Matrix | None = None

    precomputed = True

    def __post_init__(self) -> None:
        self.metric, self.params = "precomputed", {}

    @classmethod
    def serves(cls, features: Matrix, metric: Metric, params: Params) -> bool:
        return metric == "precomputed"

    @classmethod
    def build(
        cls, features: Matrix, metric: Metric, params: Params, device: torch.device, exact: bool
    ) -> Self:
        _check_distances(features)
        return cls(features.shape[0], device, unit_for(robust_frame(features)[1]), features)

    def query(self, features: Matrix, k: int) -> Neighbors:
        return self._nearest(features, k, None)

    def own_neighbors(self, k: int, rows: Tensor | None = None) -> Neighbors:
        assert self.distances is not None
        if rows is None:
            return self._nearest(self.distances, k, np.arange(self.n_rows))
        return self._nearest(self.distances[rows.cpu().numpy()], k, rows.cpu().numpy())

    def own_distances(self, rows: np.ndarray) -> np.ndarray:
        if self.distances is None or is_sparse(self.distances):
            raise ValueError("global_weight and measures of all ranks need every distance: a dense matrix.")
        return non_negative(_without_rounding(self.distances[rows]), rows)

    def without_distances(self) -> Self:
        return replace(self, distances=None)

    def _nearest(self, given: Matrix, k: int, skip: np.ndarray | None) -> Neighbors:
        if not is_sparse(given):
            return nearest_by_blocks(
                lambda rows: _without_rounding(given[rows]), given.shape, k, self.unit, skip, self.device
            )

        def stored(rows: slice) -> np.ndarray:
            values, columns = _stored_entries(given[rows])
            values = _without_rounding(values)
            return values if skip is None else np.where(columns == skip[rows, None], np.inf, values)

        shape = given.shape[0], int(np.diff(given.indptr).max(initial=1))
        places, distances = nearest_by_blocks(stored, shape, k, self.unit, None, self.device)
        slots = places.cpu().numpy()
        if (lonely := np.flatnonzero(slots[:, 0] < 0)).size:
            raise ValueError(
                f"Row {lonely[0]} of the sparse distances stores no neighbour; each row needs some."
            )
        indices = np.where(slots < 0, -1, given.indices[given.indptr[:-1, None] + slots.clip(min=0)])
        return Neighbors(torch.tensor(indices, dtype=torch.int32, device=self.device), distances)


def _without_rounding(block: np.ndarray) -> np.ndarray:
    """A float64 copy, with zero where rounding has left a distance just below it."""
    block = np.array(block, np.float64, order="C")
    if block.min(initial=0) < 0:
        largest = block.max(axis=1, keepdims=True, where=np.isfinite(block), initial=0)
        block[(block < 0) & (-block <= np.minimum(_ROUNDING * largest.clip(min=1), largest / 100))] = 0
    return block


def _stored_entries(graph: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each row's stored distances and their columns. Padding is infinitely far."""
    counts = np.diff(graph.indptr)
    stored = np.arange(counts.max(initial=1)) < counts[:, None]
    values, columns = np.full(stored.shape, np.inf), np.full(stored.shape, -1)
    values[stored], columns[stored] = graph.data, graph.indices
    return values, columns


def _check_distances(matrix: Matrix) -> None:
    """Refuse the matrices that would give a map without an error, but a meaningless one."""
    n = matrix.shape[0]
    if matrix.shape[1] != n:
        raise ValueError(f"Precomputed distances must form a square matrix; got shape {matrix.shape}.")
    if _is_triangular(matrix):
        raise ValueError("Only one triangle of the precomputed distances is filled. Pass D + D.T.")
    rows = sample_rows(n, _CHECKED_ROWS)
    values, columns = _stored_entries(matrix[rows]) if is_sparse(matrix) else (matrix[rows], np.arange(n))
    others = np.ma.array(values, mask=(columns == rows[:, None]) | (columns < 0))
    diagonal = matrix.diagonal()[rows]
    self_is_far = ((diagonal > 0) & (diagonal >= others.mean(axis=1).filled(np.inf))).mean() > 0.9
    if self_is_far or ((others > 0).any() and _largest_are_alike(matrix, rows, others, columns)):
        raise ValueError(
            "The precomputed matrix holds similarities, not distances: its large values join the rows that "
            "are alike. Convert them, as by 1 - S, or pass Affinities.from_graph(S)."
        )


def _is_triangular(matrix: Matrix) -> bool:
    if is_sparse(matrix):
        below, above = (
            scipy.sparse.tril(matrix, -1).count_nonzero(),
            scipy.sparse.triu(matrix, 1).count_nonzero(),
        )
    else:
        below, above = scipy.linalg.bandwidth(matrix)
    return bool(below) != bool(above)


def _largest_are_alike(
    matrix: Matrix, rows: np.ndarray, others: np.ma.MaskedArray, columns: np.ndarray
) -> bool:
    """A sign test: does a row resemble the row of its largest entry more than that of its smallest?"""

    def likeness(places: np.ndarray) -> np.ndarray:
        partners = np.broadcast_to(columns, others.shape)[np.arange(len(rows)), places]
        if is_sparse(matrix):
            return (matrix[rows] != 0).multiply(matrix[partners] != 0).sum(axis=1)
        return (directions(matrix[rows], "correlation") * directions(matrix[partners], "correlation")).sum(
            axis=1
        )

    signs = np.sign(likeness(others.argmax(axis=1)) - likeness(others.argmin(axis=1)))
    return bool(signs.sum() > _CERTAIN * np.sqrt(np.count_nonzero(signs)))
