"""Gaps in checked rows, which are NaN."""

from collections.abc import Callable

import numpy as np

from embedkit.core.arguments import check_choice
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import BLOCK_ELEMENTS
from embedkit.data.types import Matrix, Metric, is_sparse


def check_missing(missing: object, metric: Metric) -> bool:
    """Whether the argument `missing` lets rows have gaps."""
    fills = check_choice("missing", missing, ("error", "fill")) == "fill"
    if fills and metric == "precomputed":
        raise ValueError("missing='fill' applies to features, not to precomputed distances.")
    return bool(fills)


def has_gaps(values: Matrix) -> bool:
    return bool(np.count_nonzero(np.isnan(values.data if is_sparse(values) else values)))


def gaps_of(values: Matrix) -> Matrix:
    """A mask of the gaps, which is sparse if the rows are."""
    if not is_sparse(values):
        return np.isnan(values)
    return type(values)((np.isnan(values.data), values.indices, values.indptr), shape=values.shape)


def gap_rows(values: Matrix) -> np.ndarray:
    """The positions of the rows that have a gap."""
    return np.flatnonzero(gaps_of(values).sum(axis=1))


def with_column_means(values: Matrix, means: np.ndarray | None = None) -> Matrix:
    """A copy with each gap at its column's mean: the given one, or that of the rows."""
    known = values.copy()
    cells = known.data if is_sparse(known) else known
    gaps = np.isnan(cells)
    columns = known.indices[gaps] if is_sparse(known) else np.nonzero(gaps)[1]
    if means is None:
        cells[gaps] = 0
        counts = values.shape[0] - np.bincount(columns, minlength=values.shape[1])
        means = known.sum(axis=0, dtype=np.float64) / np.maximum(counts, 1)
    cells[gaps] = means[columns]
    return known


def with_rows_filled(values: Matrix, rows: np.ndarray, fill: Callable[[np.ndarray], np.ndarray]) -> Matrix:
    """A copy whose gaps are taken from `fill(some of the rows)`, which gives those rows whole and dense."""
    filled = values.copy()

    def fill_block(part: slice) -> None:
        block = fill(rows[part])
        if not is_sparse(filled):
            filled[rows[part]] = block
            return
        for row, whole in zip(rows[part], block, strict=True):
            stored = slice(*filled.indptr[row : row + 2])
            filled.data[stored] = whole[filled.indices[stored]]

    parallel_map(fill_block, slices(len(rows), BLOCK_ELEMENTS // values.shape[1]))
    return filled
