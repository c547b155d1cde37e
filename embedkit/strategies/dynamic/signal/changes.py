"""Each unit's largest change."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

_CHANCE = 1e-6  # that noise alone passes for a change, at one reading
_LEAST_SCORE = 1.0


class Splits(NamedTuple):
    """For each unit that changed: rows `start:row` came before the change, and `row:stop` after it."""

    start: np.ndarray
    row: np.ndarray
    stop: np.ndarray
    score: np.ndarray  # the distance between their means, in standard deviations of the noise


def largest_changes(readings: np.ndarray, gaps: np.ndarray, switches: np.ndarray) -> Splits:
    """The clearest of a unit's switches of state, or if it has none, the best split of its path in two."""
    begins, width = np.isinf(gaps), readings.shape[1]
    unit = begins.cumsum() - 1
    rows = np.flatnonzero(switches | ~(begins | np.isin(unit, unit[switches])))
    bounds = np.append(np.flatnonzero(begins | switches), len(gaps))
    start, stop = bounds[np.searchsorted(bounds, rows) - 1], bounds[np.searchsorted(bounds, rows, "right")]
    squared = np.zeros(len(rows))
    for axis in readings.T:
        sums = np.append(0, axis.cumsum(dtype=np.float64))
        squared += (
            (sums[stop] - sums[rows]) / (stop - rows) - (sums[rows] - sums[start]) / (rows - start)
        ) ** 2
    evidence = squared / (1 / (stop - rows) + 1 / (rows - start))
    best = np.lexsort((-evidence, unit[rows]))[np.diff(unit[rows], prepend=-1) > 0]
    is_real = (evidence[best] > chdtri(max(width, 1), _CHANCE)) & (squared[best] > _LEAST_SCORE**2)
    best = best[is_real | switches[rows[best]]]
    return Splits(start[best], rows[best], stop[best], np.sqrt(squared[best]))
