"""Distances between paired rows, such as a unit's successive readings."""

import numpy as np
from sklearn.utils.extmath import row_norms

from embedkit.affinity.neighbors.distances import distances_between, resolve_metric
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import ANGULAR, directions
from embedkit.data.types import Matrix, Metric, MetricParams

_STRAIGHT = ("euclidean", "l2", "sqeuclidean", "nan_euclidean")
_BLOCK_ELEMENTS = 1 << 19
_PAIRS_PER_BLOCK = 16  # general metrics compare all rows of a block, of which only the diagonal is wanted


def step_lengths(
    rows: Matrix, previous: np.ndarray, metric: Metric = "euclidean", params: MetricParams = None
) -> np.ndarray:
    """Each row's distance from row `previous`, or NaN where that is -1.

    Steps are lengths: "sqeuclidean" gives the plain distance, and "cosine" and "correlation" the distance
    between the normalised rows.
    """
    metric, params = resolve_metric(metric, params, rows)
    later = np.flatnonzero(previous >= 0)
    lengths = np.full(len(previous), np.nan)
    euclidean = metric in _STRAIGHT + ANGULAR

    def fill(part: slice) -> None:
        ends = [rows[which].astype(np.float64) for which in (later[part], previous[later[part]])]
        if metric in ANGULAR:
            ends = [directions(end, str(metric)) for end in ends]
        if euclidean:
            lengths[later[part]] = row_norms(ends[0] - ends[1])
        else:
            block = distances_between(ends[0], ends[1], metric, params)
            lengths[later[part]] = block.diagonal()

    size = max(_PAIRS_PER_BLOCK, _BLOCK_ELEMENTS // rows.shape[1]) if euclidean else _PAIRS_PER_BLOCK
    parallel_map(fill, slices(len(later), size))
    return lengths
