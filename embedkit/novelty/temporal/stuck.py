"""Sensors that stop moving. Each of their readings is ordinary; only the sequence is not."""

from dataclasses import dataclass, replace

import numpy as np

from embedkit.core.kernels import kernel
from embedkit.core.modelfile.codec import storable

_JITTER = 0.02  # a change below this share of the usual one is no change
_LONGEST_RUNS = 4  # a run of unchanged readings is too long at this many of the reference's longest, ...
_SPARE_READINGS = 10  # ... plus these, ...
_USUAL_RUNS = 10  # ... and at this many of the unit's own usual runs
_PROVING_MOVES = 10  # a column with few distinct values may be a setting, until it has changed this often
_REMEMBERED_MOVES = 100
_RESTING_SHARE = 0.02
_N_MEMORIES = 5


@storable("stuck_baseline")
@dataclass
class StuckBaseline:
    """How long each column may stay unchanged."""

    limits: np.ndarray  # (n_features,) in readings
    usual_change: np.ndarray  # (n_features,) from one reading to the next
    needed_moves: np.ndarray  # (n_features,) changes that a unit must show before its column is judged
    resting: np.ndarray  # (2, n_features) the lowest and highest value, if many rows have it; else NaN

    def check_stored(self) -> None:
        (width,) = self.limits.shape
        shapes = self.usual_change.shape, self.needed_moves.shape, self.resting.shape
        if shapes != ((width,), (width,), (2, width)):
            raise ValueError("the limits for stuck columns do not agree")

    @classmethod
    def fit(cls, values: np.ndarray, units: np.ndarray) -> "StuckBaseline":
        """`values` are float64 readings, each unit's together and in order of time."""
        n, width = values.shape
        extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        ties = np.array([np.count_nonzero(values == extreme, axis=0) for extreme in extremes])
        is_discrete = 2 * np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0) == 0, axis=0) > n
        baseline = cls(
            limits=np.zeros(width),
            usual_change=np.nansum(np.abs(np.diff(values, axis=0)), axis=0) / n,
            needed_moves=np.where(is_discrete, _PROVING_MOVES, 0.0),
            resting=np.where(ties > max(1, _RESTING_SHARE * n), extremes, np.nan),
        )
        return baseline.calibrated(values, units)

    def calibrated(self, values: np.ndarray, units: np.ndarray) -> "StuckBaseline":
        """A copy to which the runs of these readings are ordinary too."""
        memory = self.blank_memory(int(units.max()) + 1)
        runs, _ = _follow_runs(values, units, memory, self.usual_change, self.resting)
        return replace(
            self, limits=np.maximum(self.limits, _LONGEST_RUNS * runs.max(axis=0) + _SPARE_READINGS)
        )

    def blank_memory(self, n_units: int) -> np.ndarray:
        return np.zeros((n_units, _N_MEMORIES, len(self.limits)))

    def scan(self, values: np.ndarray, units: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """(m, n_features): for how long each column has been unchanged, over its limit. Updates `memory`."""
        runs, (moves, usual_runs) = _follow_runs(values, units, memory, self.usual_change, self.resting)
        return runs * (moves >= self.needed_moves) / np.maximum(self.limits, _USUAL_RUNS * usual_runs)


@kernel
def _follow_runs(
    values: np.ndarray, units: np.ndarray, memory: np.ndarray, usual_change: np.ndarray, resting: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the length of its run of unchanged readings; and its unit's moves and usual run."""
    m, width = values.shape
    runs, past = np.zeros((m, width)), np.zeros((2, m, width))
    for row in range(m):
        own = memory[units[row]]
        anchor, run, moves, own_change, own_run = own[0], own[1], own[2], own[3], own[4]
        for j in range(width):
            value = values[row, j]
            if np.isnan(value):
                continue
            change = abs(value - anchor[j])
            if run[j] == 0:
                anchor[j] = value
            elif change > _JITTER * min(own_change[j], usual_change[j]):
                moves[j] = min(moves[j] + 1, _REMEMBERED_MOVES)
                own_change[j] += (min(change, usual_change[j]) - own_change[j]) / moves[j]
                own_run[j] += (run[j] - own_run[j]) / moves[j]
                anchor[j], run[j] = value, 0
            run[j] += 1
            if anchor[j] != resting[0, j] and anchor[j] != resting[1, j]:  # off, or saturated
                runs[row, j] = run[j]
            past[0, row, j], past[1, row, j] = moves[j], own_run[j]
    return runs, past
