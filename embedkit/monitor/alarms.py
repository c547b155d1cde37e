"""Raising an alarm, and holding it until the unit has been calm for a while."""

from typing import NamedTuple

import numpy as np

from embedkit.core.kernels import kernel

_CALM_BELOW = 0.75
_CALM_READINGS = 3
COUNTERS = 4  # for each unit: its alarm's length, calm readings in a row, peak and cause
PEAK, CAUSE = 2, 3


class Alarms(NamedTuple):
    """One entry for each reading."""

    length: np.ndarray  # the scored readings of the alarm so far, this one included; 0 without an alarm
    peak: np.ndarray
    cause: np.ndarray  # the leading column of its latest reading above the limit; -1 without an alarm
    cleared: np.ndarray  # whether an alarm ended just before this reading; `length` and `peak` are then its

    @property
    def is_on(self) -> np.ndarray:
        return (self.length > 0) & ~self.cleared


def hold(
    scores: np.ndarray, causes: np.ndarray, slots: np.ndarray, rows: np.ndarray, counters: np.ndarray
) -> Alarms:
    """Follow each unit's alarm through `rows`, and update `counters`. A score of NaN changes nothing."""
    return Alarms(*_hold(scores, np.ascontiguousarray(causes), slots, rows, counters))


@kernel
def _hold(
    scores: np.ndarray, causes: np.ndarray, slots: np.ndarray, rows: np.ndarray, counters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    m = len(slots)
    lengths, peaks, held_causes = np.zeros(m, np.int64), np.zeros(m), np.full(m, -1)
    cleared = np.zeros(m, np.bool_)
    for row in rows:
        own, score = counters[slots[row]], scores[row]
        length, n_calm, peak, cause = own[0], own[1], own[2], own[3]
        if score > 1:
            peak, cause = max(peak, score), causes[row]
        elif not length:
            continue
        if not np.isnan(score):
            n_calm = n_calm + 1 if score < _CALM_BELOW else 0
            cleared[row] = n_calm == _CALM_READINGS
            length += not cleared[row]
        lengths[row], peaks[row] = length, peak
        if cleared[row]:
            own[:] = 0
        else:
            held_causes[row] = cause
            own[0], own[1], own[2], own[3] = length, n_calm, peak, cause
    return lengths, peaks, held_causes, cleared
