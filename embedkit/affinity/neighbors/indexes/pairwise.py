"""Neighbours from blocks of distances: precomputed matrices, sparse rows and general metrics."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from embedkit.affinity.neighbors.kernels.scan import Neighbors
from embedkit.affinity.neighbors.kernels.selection import nearest_in_block
from embedkit.affinity.neighbors.kernels.sparse import SPARSE_METRICS, SparseRows
from embedkit.affinity.neighbors.nn_descent import graph_neighbors
from embedkit.core.arguments import check_choice
from embedkit.core.modelfile.codec import storable
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import dense, robust_frame, sample_rows, unit_for
from embedkit.data.types import Matrix, Metric, is_sparse

_BOOLEAN_METRICS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
METRICS = (
    *("euclidean", "l2", "sqeuclidean", "nan_euclidean", "cosine", "correlation", "precomputed"),
    *("manhattan", "cityblock", "l1", "chebyshev", "minkowski", "seuclidean", "mahalanobis"),
    *("braycurtis", "canberra", "hamming", "matching", "haversine", *_BOOLEAN_METRICS),
)
_SCIPY_NAMES = {"manhattan": "cityblock", "l1": "cityblock", "matching": "hamming", "l2": "euclidean"}
_BLOCK_ELEMENTS = 1 << 19
_MOST_EXACT_WORK = 5e10  # operations; pynndescent spends about as long on compiling itself


@storable("rows")
@dataclass
class PairwiseIndex:
    """Compares each query with every reference row. Only a large reference's own neighbours are approximate.

    Distances are in multiples of `unit`, which is 1 unless their scale is too extreme for float32.
    """

    metric: Metric
    params: dict[str, Any]
    reference: Matrix  # for "precomputed", the distances; or None, since queries do not need them
    n_rows: int
    device: torch.device
    exact: bool
    unit: float = 1.0

    order = None

    def check_stored(self) -> None:
        if self.metric != "precomputed" and self.reference.shape[0] != self.n_rows:
            raise ValueError("the index does not match its rows")

    @classmethod
    def build(
        cls, features: Matrix, metric: Metric, params: dict[str, Any], device: torch.device, exact: bool
    ) -> "PairwiseIndex":
        if not callable(metric):
            check_choice("metric", metric, METRICS)
        n = features.shape[0]
        if metric == "precomputed":
            if features.shape[1] != n:
                raise ValueError(
                    f"Precomputed distances must form a square matrix; got shape {features.shape}."
                )
            magnitude = robust_frame(features)[1]
            return cls(metric, {}, features, n, device, exact, unit_for(magnitude))
        if metric == "seuclidean" and "V" not in params:
            variance = np.var(dense(features), axis=0, ddof=1, dtype=np.float64)
            params["V"] = np.where(variance > 0, variance, 1)
        if metric == "mahalanobis" and "VI" not in params:
            params["VI"] = np.linalg.pinv(np.atleast_2d(np.cov(dense(features).T)), hermitian=True)
        index = cls(metric, params, features.astype(np.float64), n, device, exact)
        try:
            sample = index._distances(features[sample_rows(n, 3)])
        except TypeError as error:
            if callable(metric):
                raise
            raise ValueError(f"metric={metric!r} does not take metric_params={params!r}.") from error
        if (sample > 0).any():
            index.unit = unit_for(np.quantile(sample[sample > 0], 0.5, method="lower"))
        return index

    @property
    def distance_unit(self) -> float:
        return self.unit

    def query(self, features: Matrix, k: int) -> Neighbors:
        """The k nearest reference rows to each new row; a "precomputed" row holds its distances."""
        return self._nearest(features, k, None)

    def own_neighbors(self, k: int, rows: Tensor | None = None) -> Neighbors:
        """The k nearest other rows to every reference row, or to those in `rows`."""
        if rows is not None:
            chosen = rows.cpu().numpy()
            return self._nearest(self.reference[chosen], k, chosen)
        if not self.exact and self._exact_work() > _MOST_EXACT_WORK and (found := graph_neighbors(self, k)):
            return found
        return self._nearest(self.reference, k, np.arange(self.n_rows))

    def own_distances(self, rows: np.ndarray) -> np.ndarray:
        """Distances from the reference rows in `rows` to all."""
        return self._distances(self.reference[rows])

    def _exact_work(self) -> float:
        if self.metric == "precomputed" or callable(self.metric):
            return 0
        if self._sparse_rows:
            return self._sparse_rows.work()
        return float(self.n_rows) ** 2 * (self.reference.shape[1] + 5)

    @cached_property
    def _sparse_rows(self) -> SparseRows | None:
        suits = is_sparse(self.reference) and self.metric in SPARSE_METRICS and not self.params
        return SparseRows(self.reference, self.metric) if suits else None

    def _nearest(self, features: Matrix, k: int, skip: np.ndarray | None) -> Neighbors:
        m, stored_only = features.shape[0], self.metric == "precomputed" and is_sparse(features)
        indices, distances = np.full((m, k), -1, np.int32), np.full((m, k), np.inf, np.float32)
        width = int(np.diff(features.indptr).max(initial=1)) if stored_only else self.n_rows

        def fill(rows: slice) -> None:
            if stored_only:
                block, columns = _stored_entries(features[rows])
            else:
                block = self._distances(features[rows])
            if not block.min() >= 0:
                row, position = np.argwhere(~(block >= 0))[0]
                raise ValueError(
                    f"Negative values in data: distances must be numbers of at least 0, but row "
                    f"{rows.start + row} has {block[row, position]:g} under metric={self.metric!r}."
                )
            if skip is not None:
                own = columns == skip[rows, None] if stored_only else (np.arange(len(block)), skip[rows])
                block[own] = np.inf
            found, distances[rows] = nearest_in_block(block, k, self.unit)
            indices[rows] = (
                np.where(found < 0, -1, np.take_along_axis(columns, found, 1)) if stored_only else found
            )

        parallel_map(fill, slices(m, max(8, _BLOCK_ELEMENTS // width)))
        if stored_only and (lonely := np.flatnonzero(indices[:, 0] < 0)).size:
            raise ValueError(
                f"Row {lonely[0]} of the sparse distances stores no neighbour; each row needs some."
            )
        return Neighbors(
            torch.from_numpy(indices).to(self.device), torch.from_numpy(distances).to(self.device)
        )

    def _distances(self, features: Matrix) -> np.ndarray:
        if self.metric == "precomputed":
            return np.array(features, np.float64, order="C")
        if self._sparse_rows:
            return self._sparse_rows.distances(scipy.sparse.csr_array(features, dtype=np.float64))
        block, size = np.empty((features.shape[0], self.n_rows)), 8 * _BLOCK_ELEMENTS // features.shape[1]
        for rows in slices(len(block), size):
            queries = dense(features[rows]).astype(np.float64)
            for part in slices(self.n_rows, size):
                reference = dense(self.reference[part])
                block[rows, part] = distances_between(queries, reference, self.metric, self.params)
        return block


def distances_between(
    queries: np.ndarray, reference: np.ndarray, metric: Metric, params: dict[str, Any]
) -> np.ndarray:
    from scipy.spatial.distance import cdist

    if metric == "haversine":
        from sklearn.metrics.pairwise import haversine_distances

        return np.asarray(haversine_distances(queries, reference))
    if metric in _BOOLEAN_METRICS:
        queries, reference = queries != 0, reference != 0
    block = cdist(queries, reference, _SCIPY_NAMES.get(metric, metric), **params)
    # Ratio metrics give 0/0 between two empty rows, which are equal.
    return block if callable(metric) else np.nan_to_num(block, copy=False, nan=0.0)


def _stored_entries(graph: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each row's stored distances and their columns. Padding is infinitely far."""
    counts = np.diff(graph.indptr)
    stored = np.arange(counts.max(initial=1)) < counts[:, None]
    values, columns = np.full(stored.shape, np.inf), np.full(stored.shape, -1)
    values[stored], columns[stored] = graph.data, graph.indices
    return values, columns
