"""Neighbours under any metric, for dense or sparse rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.neighbors.blocks import BLOCK_ELEMENTS, nearest_by_blocks, nearest_by_triangle
from embedkit.affinity.neighbors.distances import Params, distances_between
from embedkit.affinity.neighbors.indexes.base import NeighborIndex
from embedkit.affinity.neighbors.kernels.scan import Neighbors
from embedkit.affinity.neighbors.kernels.sparse import SET_METRICS, SPARSE_METRICS, SparseRows
from embedkit.affinity.neighbors.nn_descent import graph_neighbors
from embedkit.core.modelfile.codec import storable
from embedkit.core.threads import slices
from embedkit.data.matrices import sample_rows, unit_for
from embedkit.data.types import Matrix, Metric, is_sparse

_MOST_EXACT_WORK = 5e10  # operations; pynndescent spends about as long on compiling itself
_MOST_LISTED = 256  # neighbours, above which keeping every row's list costs more than half the distances


@storable("rows")
@dataclass
class PairwiseIndex(NeighborIndex):
    """Compares a query with every reference row. Only a large reference's own neighbours are approximate."""

    metric: Metric
    params: Params
    reference: Matrix
    n_rows: int
    device: torch.device
    exact: bool
    unit: float = 1.0

    def check_stored(self) -> None:
        if self.reference.shape[0] != self.n_rows:
            raise ValueError("the index does not match its rows")

    @classmethod
    def serves(cls, features: Matrix, metric: Metric, params: Params) -> bool:
        return True

    @classmethod
    def build(
        cls, features: Matrix, metric: Metric, params: Params, device: torch.device, exact: bool
    ) -> Self:
        index = cls(metric, params, features.astype(np.float64), features.shape[0], device, exact)
        try:
            sample = index.own_distances(sample_rows(index.n_rows, 3))
        except TypeError as error:
            if callable(metric):
                raise
            raise ValueError(f"metric={metric!r} does not take metric_params={params!r}.") from error
        if (sample > 0).any():
            index.unit = unit_for(np.quantile(sample[sample > 0], 0.5, method="lower"))
        return index

    @property
    def features(self) -> Matrix:
        return self.reference

    def query_width(self, features: Matrix) -> int:
        return 0 if is_sparse(features) else features.shape[1]

    def query(self, features: Matrix, k: int) -> Neighbors:
        return self._nearest(features, k, None)

    def own_neighbors(self, k: int, rows: Tensor | None = None) -> Neighbors:
        if rows is not None:
            return self._nearest(self.reference[rows.cpu().numpy()], k, rows.cpu().numpy())
        if not self.exact and self._exact_work() > _MOST_EXACT_WORK and (found := graph_neighbors(self, k)):
            return found
        if callable(self.metric) or k > _MOST_LISTED:  # a function need not be symmetric
            return self._nearest(self.reference, k, np.arange(self.n_rows))

        def strip(rows: slice) -> np.ndarray:
            return self._distances(self.reference[rows], rows.stop)

        return nearest_by_triangle(strip, self.n_rows, k, self.unit, self.device, self._block_elements)

    def own_distances(self, rows: np.ndarray) -> np.ndarray:
        return self._distances(self.reference[rows])

    def _exact_work(self) -> float:
        if self._sparse_rows:
            return self._sparse_rows.work()
        return float(self.n_rows) ** 2 * (self.reference.shape[1] + 5)

    @cached_property
    def _sparse_rows(self) -> SparseRows | None:
        suits = (
            self.metric in (SPARSE_METRICS if is_sparse(self.reference) else SET_METRICS) and not self.params
        )
        return SparseRows(self.reference, str(self.metric)) if suits else None

    @property
    def _block_elements(self) -> int:
        return BLOCK_ELEMENTS * (4 if self._sparse_rows else 1)  # each call of SciPy has a high fixed cost

    def _nearest(self, features: Matrix, k: int, skip: np.ndarray | None) -> Neighbors:
        shape, elements = (features.shape[0], self.n_rows), self._block_elements
        return nearest_by_blocks(
            lambda rows: self._distances(features[rows]), shape, k, self.unit, skip, self.device, elements
        )

    def _distances(self, features: Matrix, count: int | None = None) -> np.ndarray:
        """To the first `count` reference rows; by default to all."""
        count = count or self.n_rows
        if self._sparse_rows:
            return self._sparse_rows.distances(features, count)
        block, size = np.empty((features.shape[0], count)), 8 * BLOCK_ELEMENTS // features.shape[1]
        for rows in slices(len(block), size):
            for part in slices(count, size):
                block[rows, part] = distances_between(
                    features[rows], self.reference[part], self.metric, self.params
                )
        return block
