"""Distances between paired rows, such as a unit's successive readings."""

from typing import Any

import numpy as np
from sklearn.utils.extmath import row_norms

from embedkit.affinity.neighbors.indexes.pairwise import distances_between
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import ANGULAR, dense, directions
from embedkit.data.types import Matrix, Metric

_STRAIGHT = ("euclidean", "l2", "sqeuclidean", "nan_euclidean")
_BLOCK_ELEMENTS = 1 << 19
_PAIRS_PER_BLOCK = 16  # general metrics compare all rows of a block, of which only the diagonal is wanted


def step_lengths(
    rows: Matrix, previous: np.ndarray, metric: Metric = "euclidean", params: dict[str, Any] | None = None
) -> np.ndarray:
    """Each row's distance from row `previous`, or NaN where that is -1.

    Steps are lengths: "sqeuclidean" gives the plain distance, and "cosine" and "correlation" the distance
    between the normalised rows.
    """
    later = np.flatnonzero(previous >= 0)
    lengths = np.full(len(previous), np.nan)
    euclidean = metric in _STRAIGHT + ANGULAR

    def fill(part: slice) -> None:
        ends = [rows[which].astype(np.float64) for which in (later[part], previous[later[part]])]
        if metric in ANGULAR:
            ends = [directions(end, metric) for end in ends]
        if euclidean:
            lengths[later[part]] = row_norms(ends[0] - ends[1])
        else:
            block = distances_between(dense(ends[0]), dense(ends[1]), metric, params or {})
            lengths[later[part]] = block.diagonal()

    size = max(_PAIRS_PER_BLOCK, _BLOCK_ELEMENTS // rows.shape[1]) if euclidean else _PAIRS_PER_BLOCK
    parallel_map(fill, slices(len(later), size))
    return lengths
