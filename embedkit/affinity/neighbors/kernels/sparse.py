"""Exact distances between sparse rows or sets, at a cost that follows the columns they share.

Each metric here is a function of the two rows' sizes and of their overlap, a sum over the shared columns.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.extmath import row_norms

from embedkit.core.kernels import inlined, kernel
from embedkit.data.matrices import ANGULAR, centred, robust_frame, unit_for
from embedkit.data.types import Matrix

SET_METRICS = ("hamming", "jaccard", "dice", "sokalsneath", "rogerstanimoto", "russellrao", "yule")
SPARSE_METRICS = ("euclidean", "sqeuclidean", "manhattan", *ANGULAR, *SET_METRICS)
_EUCLIDEAN, _SQEUCLIDEAN, _MANHATTAN, _COSINE, _CORRELATION = range(5)
_HAMMING, _JACCARD, _DICE, _SOKAL, _ROGERS, _RUSSELL, _YULE = range(5, 12)

_ROUNDING = 1e-14
_COMMON = 1 / 6  # a column that is filled in more rows than this is quicker in a dense product


class SparseRows:
    """Reference rows stored by column, so that a query meets only the rows that it overlaps."""

    def __init__(self, reference: Matrix, metric: str) -> None:
        self.metric, reference = metric, csr_array(reference)
        self.centre, self.unit = np.zeros(reference.shape[1]), 1.0
        if metric not in SET_METRICS:
            centre, reach = robust_frame(reference)
            self.unit = unit_for(max(reach, np.abs(centre).max()) if metric in ANGULAR else reach)
            self.centre = centre * (metric not in ANGULAR)  # a product loses the digits that an offset takes
        # Against rows of zeros and ones, even Hamming's overlap is a product.
        self.by_product = metric != "manhattan" and (
            metric != "hamming" or np.isin(reference.data, (0, 1)).all()
        )
        rows, self.means, self.sizes = self._prepared(reference)
        filled = np.bincount(rows.indices, minlength=rows.shape[1])
        is_common = (filled > _COMMON * rows.shape[0]) & self.by_product
        self.common = np.flatnonzero(is_common)
        self.by_common = rows[:, self.common].T.toarray(order="C")
        self.by_column = rows.tocsc()
        self.by_column.data *= np.repeat(~is_common, filled)
        self.by_column.eliminate_zeros()

    def work(self) -> float:
        """Operations for all distances within the reference."""
        shared = np.square(np.diff(self.by_column.indptr), dtype=np.float64).sum()
        return float(shared + (2 + len(self.common) * _COMMON**2) * len(self.sizes) ** 2)

    def _prepared(self, values: Matrix) -> tuple[csr_array, np.ndarray, np.ndarray]:
        """The rows as overlaps take them; what centring takes off a product, per row; and each row's size."""
        rows = csr_array(centred(csr_array(values), self.centre))  # never the caller's arrays
        rows.data /= self.unit
        rows.eliminate_zeros()
        if self.metric in SET_METRICS:
            if self.by_product:
                rows.data = np.where((rows.data == 1) | (self.metric != "hamming"), 1, 0.5)
            return rows, np.zeros(rows.shape[0]), np.diff(rows.indptr).astype(np.float64)
        means = rows @ np.full(rows.shape[1], (self.metric == "correlation") / np.sqrt(rows.shape[1]))
        squares = row_norms(rows, squared=True) if self.by_product else abs(rows).sum(axis=1)
        return rows, means, np.where(squares - means**2 > _ROUNDING * squares, squares - means**2, 0)

    def distances(self, values: Matrix, count: int) -> np.ndarray:
        """From these rows to the first `count` of the reference."""
        queries, means, sizes = self._prepared(values)
        block = queries[:, self.common].toarray() @ self.by_common[:, :count]
        arrays = [(matrix.indptr, matrix.indices, matrix.data) for matrix in (queries, self.by_column)]
        metric = SPARSE_METRICS.index(self.metric)
        _fill_distances(
            *arrays, (means, sizes), (self.means, self.sizes), metric, bool(self.by_product), block
        )
        if self.metric not in ANGULAR and self.unit != 1:
            block *= self.unit ** (2 if self.metric == "sqeuclidean" else 1)
        return block


@inlined
def _overlap(a: float, b: float, metric: int) -> float:
    """A column adds size(a) + size(b) - 2·overlap to a distance, as in (a - b)² = a² + b² - 2·ab."""
    if metric == _MANHATTAN:
        return (abs(a) + abs(b) - abs(a - b)) / 2
    return 1.0 if a == b else 0.5


@inlined
def _set_distance(both: float, first: float, second: float, n_columns: int, metric: int) -> float:
    """From the sizes of two sets and of their intersection. Where it would be 0/0, it is 0."""
    differing = first + second - 2 * both
    if metric == _HAMMING:
        return differing / n_columns
    if metric == _RUSSELL:
        return (n_columns - both) / n_columns
    if metric == _ROGERS:
        return 2 * differing / (n_columns + differing)
    if metric == _YULE:
        discordant = (first - both) * (second - both)
        return 2 * discordant / max(both * (n_columns - differing - both) + discordant, 1.0)
    weight = 1.0 if metric == _JACCARD else 2.0 if metric == _DICE else 0.5
    return differing / max(differing + weight * both, 0.5)


@kernel
def _fill_distances(
    queries: Any, by_column: Any, query_moments: Any, moments: Any, metric: int, by_product: bool, block: Any
) -> None:
    """`block` holds the overlaps in the common columns. Add the others, and turn the sums into distances."""
    (starts, columns, values), (column_starts, rows, entries), (means, sizes) = queries, by_column, moments
    ends = column_starts[1:]
    if block.shape[1] < len(sizes):
        ends = np.full_like(ends, -1)
        for column in columns:
            if ends[column] < 0:
                own = rows[column_starts[column] : column_starts[column + 1]]
                ends[column] = column_starts[column] + np.searchsorted(own, block.shape[1])
    for q in range(len(block)):
        sums, mean, size = block[q], query_moments[0][q], query_moments[1][q]
        for position in range(starts[q], starts[q + 1]):
            column, value = columns[position], values[position]
            for entry in range(np.uint64(column_starts[column]), np.uint64(ends[column])):
                overlap = value * entries[entry] if by_product else _overlap(value, entries[entry], metric)
                sums[np.uint32(rows[entry])] += overlap
        # What is left of an equal row's distance is rounding, and becomes zero.
        if metric >= _HAMMING:
            for j in range(len(sums)):
                sums[j] = _set_distance(sums[j], size, sizes[j], len(column_starts) - 1, metric)
        elif metric >= _COSINE:
            for j in range(len(sums)):
                both = size * sizes[j]
                gap = (
                    1 - (sums[j] - mean * means[j]) / np.sqrt(both) if both > 0 else 1.0 * (size != sizes[j])
                )
                sums[j] = gap if gap > _ROUNDING else 0.0
        else:
            for j in range(len(sums)):
                gap = size + sizes[j] - 2 * sums[j]
                gap = gap if gap > _ROUNDING * size else 0.0
                sums[j] = np.sqrt(gap) if metric == _EUCLIDEAN else gap
