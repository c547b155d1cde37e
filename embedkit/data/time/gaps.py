"""Missing readings, filled from the same unit's readings just before and after."""

import numpy as np

REACH = 5  # readings; a longer silence says little of what the unit did meanwhile


def interpolated(values: np.ndarray, clock: np.ndarray, begins: np.ndarray) -> np.ndarray:
    """Rows that come path after path, with each NaN filled linearly in time. Those out of reach remain.

    `clock` is each row's time as a number, and `begins` marks where a path begins.
    """
    filled, last = values.copy(), len(values) - 1
    for column in np.flatnonzero(np.isnan(values).any(axis=0)):
        known, series = ~np.isnan(values[:, column]), values[:, column]
        before = _last_known(known, begins)
        after = last - _last_known(known[::-1], np.roll(begins, -1)[::-1])[::-1]
        before, after = np.where(known[before], before, after), np.where(known[after], after, before)
        span = clock[after] - clock[before]
        share = (clock - clock[before]) / np.where(span > 0, span, np.inf)
        filled[:, column] = series[before] + share * (series[after] - series[before])
    return filled


def carried_forward(values: np.ndarray, begins: np.ndarray) -> np.ndarray:
    """As `interpolated`, from the past alone."""
    filled = values.copy()
    for column in np.flatnonzero(np.isnan(values).any(axis=0)):
        filled[:, column] = values[_last_known(~np.isnan(values[:, column]), begins), column]
    return filled


def _last_known(known: np.ndarray, begins: np.ndarray) -> np.ndarray:
    """For each row, the latest one within reach on its path that is known; failing that, itself."""
    rows = np.arange(len(known))
    latest = np.maximum.accumulate(np.where(known | begins, rows, 0))
    return np.where(known[latest] & (rows - latest <= REACH), latest, rows)
