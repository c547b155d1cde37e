"""A Kalman filter for each unit's level, which lets go at a jump.

On every noise axis a reading is a level plus noise, and the level is a random walk. A fit estimates the
level from both sides. Later readings have only their past.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from embedkit.core.kernels import kernel
from embedkit.core.modelfile.codec import storable

_GAINS = np.array([0.06, 0.09, 0.13, 0.19, 0.27, 0.38, 0.52, 0.7, 1.0])  # a new reading's weight
_NOISY_GAIN = 0.6  # above it an axis is mostly signal, and is left as it is
_TRAINING_ELEMENTS = 1 << 19
_STRETCHES = 20  # that a longer history is sampled in
_CHANCE = 1e-5  # that noise alone passes for a jump, at one reading
_SUSPECT = 1e-3  # the same, for a first guess
_SEARCHES = 4  # each finds at most one jump in a stretch of suspects
_MEMORY = 0.7  # of the evidence for a jump, from one reading to the next
_PREDICTABLE = 0.1  # the share of its variance that makes an axis count as signal
_NOISY_SHARE = 0.25  # of the steps' variance; with less noise than this, nothing is filtered
_LEAST_SCALE = 0.25
UNKNOWN = np.float32(1e30)  # the variance of a level that nothing is known of


class Levels(NamedTuple):
    """(rows, axes) estimates of the level, and their variances."""

    mean: np.ndarray
    variance: np.ndarray


@storable("level_filter")
@dataclass(frozen=True)
class LevelFilter:
    """One entry for each noise axis."""

    noise: np.ndarray  # variance; zero on an axis that is left as it is
    drift: np.ndarray  # the variance that the level gains over a usual gap
    predictable: np.ndarray  # the share of the variance that a unit's past foretells

    def check_stored(self) -> None:
        if not self.noise.shape == self.drift.shape == self.predictable.shape:
            raise ValueError("the filter's axes do not match")

    @classmethod
    def fit(cls, readings: np.ndarray, gaps: np.ndarray) -> "LevelFilter":
        """Jumps would pass for drift, so they are found, and the estimate made again without them."""
        readings, gaps = _stretches(readings, gaps)
        best = cls._best_predictor(readings, np.where(_abrupt_steps(readings, gaps), np.inf, gaps))
        for _ in range(2 if best.noise.any() else 0):
            best = cls._best_predictor(readings, np.where(best.jumps(readings, gaps), np.inf, gaps))
        return best

    @classmethod
    def _best_predictor(cls, readings: np.ndarray, gaps: np.ndarray) -> "LevelFilter":
        linked, ones = np.flatnonzero(np.isfinite(gaps)), np.ones(readings.shape[1])
        if not (linked.size and ones.size):
            return cls(0 * ones, 1e-6 * ones, 0 * ones)
        errors, losses = np.empty((2, len(_GAINS), len(ones)))
        for row, gain in enumerate(_GAINS):
            # With this noise and drift, the error after usual gaps has a variance of one.
            level = cls((1 - gain) * ones, gain**2 * ones, ones)._forward(readings, gaps)
            variance = level.variance[linked - 1, 0] + gaps[linked] * gain**2 + (1 - gain)
            squares = np.square(readings[linked] - level.mean[linked - 1], dtype=np.float64)
            errors[row] = np.maximum((1 / variance) @ squares / len(linked), 1e-6)
            losses[row] = np.log(errors[row]) + np.log(variance).mean()
        best = losses.argmin(axis=0)
        gain, error = _GAINS[best], errors[best, np.arange(len(ones))]
        predictable = 1 - error / np.maximum(readings.var(axis=0, dtype=np.float64), error)
        gain = np.where(gain < _NOISY_GAIN, gain, 1)
        return cls((1 - gain) * error, gain**2 * error, predictable)

    def helps(self, n_rows: int) -> bool:
        """Whether there is both something to follow and noise to remove."""
        by_chance = np.sqrt(len(self.noise) / n_rows)  # among many axes of few rows, one looks predictable
        has_signal = (self.predictable > _PREDICTABLE + by_chance).any()
        return bool(has_signal and self.noise.mean() > _NOISY_SHARE)

    @property
    def scale(self) -> np.ndarray:
        """What is left of each axis. Filtered noise wanders slowly, and would be mapped as if real."""
        return np.where(self.noise > 0, np.maximum(np.sqrt(self.predictable), _LEAST_SCALE), 1)

    @property
    def relevance(self) -> np.ndarray:
        """As `scale`, but whole for any axis with signal, since two states may differ along it alone."""
        return np.where(self.noise > 0, np.clip(np.sqrt(self.predictable / _PREDICTABLE), _LEAST_SCALE, 1), 1)

    @property
    def span(self) -> float:
        """About how many successive readings the filter blends into one."""
        return float(np.sqrt(self.noise / self.drift).max(initial=0)) + 1

    def jumps(self, readings: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """The rows at which the level from the past and the level from the future cannot be the same."""
        found = np.zeros(len(gaps), bool)
        for _ in range(_SEARCHES if self.noise.any() else 0):
            past, future = self._both_sides(readings, np.where(found, np.inf, gaps))
            surprise = np.square(past.mean - future.mean) / (past.variance + future.variance)
            peaks = _peaks((surprise @ self._tests.T).max(axis=1))
            if not peaks.size:
                break
            found[peaks] = True
        return found

    def smoothed(self, readings: np.ndarray, gaps: np.ndarray, jumps: np.ndarray) -> Levels:
        """Every row's level, given its whole path between the jumps."""
        if not self.noise.any():
            return Levels(readings, np.zeros_like(readings))
        past, future = self._both_sides(readings, np.where(jumps, np.inf, gaps))
        share = future.variance / (past.variance + future.variance)
        return Levels(future.mean + share * (past.mean - future.mean), (1 - share) * future.variance)

    def follow(
        self,
        readings: np.ndarray,
        gaps: np.ndarray,
        unit: np.ndarray,
        entered: np.ndarray,
        homes: Levels,
        memory: np.ndarray,
    ) -> np.ndarray:
        """Every row's level, given its past. It lets go at a jump.

        Where a unit has `entered` a state (elsewhere -1), its level starts afresh from that one's `homes`.
        Updates `memory`, (units, 4, axes): each unit's level, its variance, the evidence for a jump, and
        its last reading.
        """
        levels = np.empty_like(readings)
        _follow(readings, gaps, unit, entered, *homes, self.noise, self.drift, self._tests, memory, levels)
        return levels

    @property
    def _tests(self) -> np.ndarray:
        """Two χ² tests, as weights that put their limits at one: on all axes, and on those with signal."""
        axes = np.array([self.noise > 0, (self.noise > 0) & (self.predictable > _PREDICTABLE)])
        return np.asarray(axes / chdtri(np.maximum(axes.sum(axis=1), 1), _CHANCE)[:, None])

    def _forward(self, readings: np.ndarray, gaps: np.ndarray) -> Levels:
        levels = Levels(np.empty(readings.shape, np.float32), np.empty(readings.shape, np.float32))
        _filter(np.ascontiguousarray(readings), gaps, self.noise, self.drift, *levels)
        return levels

    def _both_sides(self, readings: np.ndarray, gaps: np.ndarray) -> tuple[Levels, Levels]:
        """Each row's level from the rows before it, and from itself and those after it."""
        mean, variance = (np.roll(field, 1, axis=0) for field in self._forward(readings, gaps))
        variance += np.minimum(gaps[:, None] * self.drift, UNKNOWN)
        future = self._forward(readings[::-1], np.roll(gaps[::-1], 1))
        return Levels(mean, variance), Levels(future.mean[::-1], future.variance[::-1])


def _stretches(readings: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A bounded number of rows, in runs from all over the history."""
    length = _TRAINING_ELEMENTS // (_STRETCHES * max(readings.shape[1], 1))
    if len(gaps) <= _STRETCHES * length:
        return readings, gaps
    rows = np.linspace(0, len(gaps) - length, _STRETCHES, dtype=int)[:, None] + np.arange(length)
    return readings[rows.ravel()], np.where(np.arange(length), gaps[rows], np.inf).ravel()


def _abrupt_steps(readings: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    squares = np.square(readings - np.roll(readings, 1, axis=0), dtype=np.float64)
    if not (squares.size and np.isfinite(gaps).any()):
        return np.zeros(len(gaps), bool)
    usual = np.median(squares[np.isfinite(gaps)], axis=0) / chdtri(1, 0.5)
    ratios = squares / np.maximum(usual, 1e-6)
    # Among few readings, jumps pass for the noise of the leading axis, and stand out only a little.
    return np.asarray(
        (ratios.sum(axis=1) > chdtri(len(usual), _CHANCE)) | (ratios[:, 0] > chdtri(1, _SUSPECT))
    )


def _peaks(values: np.ndarray) -> np.ndarray:
    """The position of the highest value in each run of values above one."""
    above = np.flatnonzero(values > 1)
    starts = np.diff(above, prepend=-2) > 1
    return np.asarray(above[np.lexsort((-values[above], starts.cumsum()))[starts]])


@kernel
def _filter(readings: Any, gaps: Any, noise: Any, drift: Any, means: Any, variances: Any) -> None:
    for row in range(len(readings)):
        for axis in range(len(noise)):
            mean, gain = readings[row, axis], 1.0
            if row and gaps[row] < np.inf:
                prior = variances[row - 1, axis] + gaps[row] * drift[axis]
                gain = prior / (prior + noise[axis])
                mean += (1 - gain) * (means[row - 1, axis] - mean)
            means[row, axis], variances[row, axis] = mean, gain * noise[axis]


@kernel
def _follow(
    readings: Any, gaps: Any, unit: Any, entered: Any, homes: Any, widths: Any, noise: Any, drift: Any,
    tests: Any, memory: Any, levels: Any,
) -> None:  # fmt: skip
    for row in range(len(readings)):
        own = memory[unit[row]]
        level, variance, evidence, last = own[0], own[1], own[2], own[3]
        state = entered[row]
        if state >= 0:  # a switch takes two readings, so the last one was in the new state already
            for axis in range(len(noise)):
                trust = noise[axis] / (widths[state, axis] + noise[axis])
                level[axis] = last[axis] + trust * (homes[state, axis] - last[axis])
                variance[axis], evidence[axis] = (1 - trust) * noise[axis], 0.0
        on_all = on_signal = 0.0
        for axis in range(len(noise)):
            variance[axis] += gaps[row] * drift[axis]
            surprise = (readings[row, axis] - level[axis]) / np.sqrt(variance[axis] + noise[axis])
            evidence[axis] = _MEMORY * evidence[axis] + np.sqrt(1 - _MEMORY**2) * surprise
            on_all += tests[0, axis] * evidence[axis] ** 2
            on_signal += tests[1, axis] * evidence[axis] ** 2
        lets_go = gaps[row] == np.inf or max(on_all, on_signal) > 1
        for axis in range(len(noise)):
            gain = 1.0 if lets_go else variance[axis] / (variance[axis] + noise[axis])
            level[axis] = levels[row, axis] = gain * readings[row, axis] + (1 - gain) * level[axis]
            variance[axis], last[axis] = gain * noise[axis], readings[row, axis]
            evidence[axis] *= not lets_go
