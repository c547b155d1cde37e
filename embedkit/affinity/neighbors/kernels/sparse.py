"""Exact distances between sparse rows, at a cost that follows the columns they share."""

from typing import Any

import numpy as np
import scipy.sparse

from embedkit.core.kernels import kernel
from embedkit.data.matrices import ANGULAR, centred, robust_frame, unit_for

_MANHATTAN = ("manhattan", "cityblock", "l1")
SPARSE_METRICS = ("euclidean", "sqeuclidean", *ANGULAR, *_MANHATTAN)
_ROUNDING = 1e-14
_COMMON = 1 / 6  # a column that is filled in more rows than this is quicker in a dense product


class SparseRows:
    """Reference rows stored by column, so that a query meets only the rows that it overlaps."""

    def __init__(self, reference: scipy.sparse.csr_array, metric: str) -> None:
        self.metric = metric
        self.angular = metric in ANGULAR
        self.manhattan = metric in _MANHATTAN
        centre, reach = robust_frame(reference)
        self.unit = unit_for(max(reach, np.abs(centre).max()) if self.angular else reach)
        self.centre = centre * (not self.angular)  # a product loses the digits that a common offset takes
        scaled = scipy.sparse.csr_array(centred(reference, self.centre) / self.unit)
        filled = np.bincount(scaled.indices, minlength=scaled.shape[1])
        is_common = (filled > _COMMON * scaled.shape[0]) & (not self.manhattan)
        self.common = np.flatnonzero(is_common)
        self.by_common = scaled[:, self.common].T.toarray(order="C")
        self.by_column = scaled.tocsc()
        self.by_column.data *= np.repeat(~is_common, filled)
        self.by_column.eliminate_zeros()
        self.means, self.norms = self._moments(scaled)

    def work(self) -> float:
        """Operations for all distances within the reference."""
        shared = np.square(np.diff(self.by_column.indptr), dtype=np.float64).sum()
        return float(shared + (5 + len(self.common) * _COMMON**2) * len(self.norms) ** 2)

    def _moments(self, rows: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """What centring takes off a product, as a factor per row, and each row's squared length after it."""
        means = rows.sum(axis=1) * (self.metric == "correlation") / np.sqrt(rows.shape[1])
        squares = (abs(rows) if self.manhattan else rows.multiply(rows)).sum(axis=1)
        norms = squares - means**2
        return means, np.where(norms > _ROUNDING * squares, norms, 0)

    def distances(self, queries: scipy.sparse.csr_array) -> np.ndarray:
        queries = centred(queries, self.centre) / self.unit
        block = queries[:, self.common].toarray() @ self.by_common
        parts = [part for m in (queries, self.by_column) for part in (m.indptr, m.indices, m.data)]
        moments = *self._moments(queries), self.means, self.norms
        _fill_distances(*parts, *moments, self.angular, self.manhattan, block)
        if self.metric == "euclidean":
            np.sqrt(block, out=block)
        if not self.angular and self.unit != 1:
            block *= self.unit ** (2 if self.metric == "sqeuclidean" else 1)
        return block


@kernel
def _fill_distances(
    starts: Any, columns: Any, values: Any, column_starts: Any, rows: Any, entries: Any,
    query_means: Any, query_norms: Any, means: Any, norms: Any, angular: bool, manhattan: bool, block: Any,
) -> None:  # fmt: skip
    for q in range(len(block)):
        products, mean, norm = block[q], query_means[q], query_norms[q]
        for position in range(starts[q], starts[q + 1]):
            column, value = columns[position], values[position]
            for entry in range(np.uint64(column_starts[column]), np.uint64(column_starts[column + 1])):
                # |a - b| = |a| + |b| - 2·overlap, just as (a - b)² = a² + b² - 2·ab.
                other = entries[entry]
                overlap = (abs(value) + abs(other) - abs(value - other)) / 2 if manhattan else value * other
                products[np.uint64(rows[entry])] += overlap
        # What is left of an equal row's distance is rounding, and becomes zero.
        if angular:
            for j in range(len(products)):
                both = norm * norms[j]
                product = products[j] - mean * means[j]
                gap = 1 - product / np.sqrt(both) if both > 0 else 1.0 * (norm != norms[j])
                products[j] = gap if gap > _ROUNDING else 0.0
        else:
            for j in range(len(products)):
                gap = norm + norms[j] - 2 * products[j]
                products[j] = gap if gap > _ROUNDING * norm else 0.0
