"""A hidden Markov model with a Gaussian for each state, in which staying is far likelier than switching."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from embedkit.core.kernels import inlined, kernel
from embedkit.core.modelfile.codec import storable
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import sample_rows, typical_rows
from embedkit.data.time.timeline import count_within

MOST_STATES = 64
HIGHEST_RATE = 0.01

_BLOCK_ROWS = 1024
_MOMENT_ROWS = 20_000
_PRIOR_ROWS_PER_AXIS = 5  # with the states' common covariance
_RIDGE = 0.05
_WILD = 100  # standard deviations of the noise; a state of less range has no absurd reading
# The most that one reading counts for, in switches: too little to leave a state and return; and while the
# future is unknown, too little to leave.
_EVIDENCE, _EVIDENCE_ONLINE = 1.5, 0.8
_CERTAIN = 0.75
_MEMORY = 0.7  # of the misfit, which is a running mean of a unit's whitened residuals
_MISFIT_ROWS, _MISFIT_LAGS = 2000, 8
_NOVEL = 2.0  # times the squared misfit that 99% of held-out readings stay below
_LEAST_LIMIT = 0.8  # for each axis; white noise has a mean squared misfit of 0.18
_CLIP = 4.0  # squared residuals count up to this many limits, so that one wild reading founds no state
_SETTLED_ROWS = 50  # that a new state's mean follows
_NARROWING = 0.7  # of a new state's whitener, when its unit drifts out of it


@storable("state_model")
@dataclass
class StateModel:
    """The states of the fit, and after them those that updates have found."""

    means: np.ndarray  # (states, axes)
    whiteners: np.ndarray  # (states, axes, axes): (reading - mean) @ whitener has unit covariance
    rate: float  # of switches, per usual gap
    n_followed: np.ndarray  # (states,) the readings behind a new state's mean; zero for a state of the fit
    limits: np.ndarray  # (states,) of the squared misfit

    def check_stored(self) -> None:
        count, width = self.means.shape
        fits = self.whiteners.shape == (count, width, width)
        fits = fits and self.n_followed.shape == self.limits.shape == (count,)
        if not (fits and 0 < count <= MOST_STATES):
            raise ValueError("the states do not match their axes")

    @classmethod
    def estimate(cls, readings: np.ndarray, states: np.ndarray, rate: float) -> "StateModel":
        width, means, covariances, sizes = readings.shape[1], [], [], []
        for state in range(states.max() + 1):
            rows = np.flatnonzero(states == state)
            own = readings[rows[sample_rows(len(rows), _MOMENT_ROWS)]].astype(np.float64)
            own = own[typical_rows(own)] if np.ptp(own, axis=0).max(initial=0) > _WILD else own
            means.append(own.mean(axis=0))
            covariances.append((own - means[-1]).T @ (own - means[-1]) / len(own) + _RIDGE * np.eye(width))
            sizes.append(len(own))
        covariance, size = np.array(covariances), np.array(sizes)[:, None, None]
        # A broad state, such as a fault that runs away, must not widen the others.
        weight = size / (np.trace(covariance, axis1=1, axis2=2)[:, None, None] + 1) ** 2
        common, prior = (weight * covariance).sum(axis=0) / weight.sum(), _PRIOR_ROWS_PER_AXIS * width
        variances, axes = np.linalg.eigh((size * covariance + prior * common) / (size + prior))
        whiteners = axes / np.sqrt(np.maximum(variances, _RIDGE))[:, None]
        return cls(
            np.array(means), whiteners, float(rate), np.zeros(len(means), np.int64), np.zeros(len(means))
        )

    def decode(self, readings: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Each reading's likeliest state, given its whole path."""
        states, volumes = np.zeros(len(gaps), np.int64), self._log_volumes()
        if len(volumes) == 1:
            return states
        logs = np.empty((len(gaps), len(volumes)), np.float32)
        means, whiteners = self.means.astype(np.float32), self.whiteners.astype(np.float32)

        def fill(rows: slice) -> None:
            for state, volume in enumerate(volumes):
                residuals = (readings[rows] - means[state]) @ whiteners[state]
                logs[rows, state] = (
                    -volume - np.minimum(np.einsum("ij,ij->i", residuals, residuals), 1e30) / 2
                )

        parallel_map(fill, slices(len(gaps), _BLOCK_ROWS))
        _forward_backward(logs, gaps, self.rate, np.empty_like(logs), states)
        return states

    def calibrate(self, readings: np.ndarray, states: np.ndarray, gaps: np.ndarray) -> None:
        """Learn how far from each state a unit may be, by judging half of its readings by the others."""
        is_held = 2 * count_within(states) > np.bincount(states)[states]
        half = StateModel.estimate(readings[~is_held], states[~is_held], self.rate)
        position = np.arange(len(gaps))
        age = position - np.maximum.accumulate(np.where(np.isinf(gaps) | switches(states, gaps), position, 0))
        for state, (mean, whitener) in enumerate(zip(half.means, half.whiteners, strict=True)):
            rows = np.flatnonzero(is_held & (states == state))
            if len(rows):
                lags = np.arange(min(_MISFIT_LAGS, int(np.median(age[rows])) + 1))
                rows = rows[age[rows] >= lags[-1]]
                recent = readings[rows[sample_rows(len(rows), _MISFIT_ROWS), None] - lags]
                misfits = (np.average(recent, axis=1, weights=_MEMORY**lags) - mean) @ whitener
                self.limits[state] = _NOVEL * np.quantile(np.square(misfits).sum(axis=1), 0.99)
        self.limits = np.maximum(self.limits, _LEAST_LIMIT * (readings.shape[1] + 1))

    def follow(
        self, readings: np.ndarray, gaps: np.ndarray, unit: np.ndarray, memory: tuple[np.ndarray, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each reading's state given its past, and whether that is a switch.

        A unit that stays far from all states founds a new one. Updates `memory`: each unit's state (-1 if
        it is new), its belief in each state, and its misfit.
        """
        count, results = len(self.means), (np.empty(len(gaps), np.int64), np.empty(len(gaps), bool))
        known = self.means, self.whiteners, self._log_volumes(), self.n_followed, self.limits
        room = [np.pad(part, [(0, MOST_STATES - count)] + [(0, 0)] * (part.ndim - 1)) for part in known]
        count = _follow(readings, gaps, unit, *memory, *room, count, self.rate, *results)
        self.means, self.whiteners, _, self.n_followed, self.limits = (part[:count].copy() for part in room)
        return results

    def fitted_variances(self) -> np.ndarray:
        """(states, axes), of the readings in each state of the fit."""
        return np.asarray(np.square(np.linalg.inv(self.whiteners[self.n_followed == 0])).sum(axis=1))

    def _log_volumes(self) -> np.ndarray:
        return np.asarray(-np.linalg.slogdet(self.whiteners)[1])


def switches(states: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The rows at which a unit enters another state."""
    return np.asarray(np.isfinite(gaps) & (states != np.roll(states, 1)))


@inlined
def _advance(belief: Any, gap: float, rate: float) -> None:
    """Let a gap pass. After an endless one, all states are alike."""
    switched = min(gap * rate, 1.0)
    for state in range(len(belief)):
        belief[state] = (1 - switched) * belief[state] + switched / len(belief)


@inlined
def _observe(belief: Any, logs: Any, rate: float, most_evidence: float) -> None:
    best, total = -np.inf, 0.0
    for state in range(len(belief)):
        best = max(best, logs[state])
    for state in range(len(belief)):
        belief[state] *= np.exp(max(logs[state] - best, most_evidence * np.log(rate / len(belief))))
        total += belief[state]
    for state in range(len(belief)):
        belief[state] /= total


@kernel
def _forward_backward(logs: Any, gaps: Any, rate: float, beliefs: Any, states: Any) -> None:
    belief = np.zeros(logs.shape[1])
    for row in range(len(logs)):
        _advance(belief, gaps[row], rate)
        _observe(belief, logs[row], rate, _EVIDENCE)
        for state in range(len(belief)):
            beliefs[row, state] = belief[state]
    _advance(belief, np.inf, rate)
    for row in range(len(logs) - 1, -1, -1):
        for state in range(len(belief)):
            if beliefs[row, state] * belief[state] > beliefs[row, states[row]] * belief[states[row]]:
                states[row] = state
        _observe(belief, logs[row], rate, _EVIDENCE)
        _advance(belief, gaps[row], rate)


@inlined
def _whiten(reading: Any, mean: Any, whitener: Any, residual: Any) -> float:
    """Fill in the residual, and return its squared length."""
    squared = 0.0
    for axis in range(len(mean)):
        residual[axis] = 0.0
    for source in range(len(mean)):
        deviation = reading[source] - mean[source]
        for axis in range(len(mean)):
            residual[axis] += deviation * whitener[source, axis]
    for axis in range(len(mean)):
        squared += residual[axis] ** 2
    return squared


@inlined
def _copy_shape(whiteners: Any, volumes: Any, source: int, target: int, factor: float) -> None:
    width = whiteners.shape[1]
    for row in range(width):
        for column in range(width):
            whiteners[target, row, column] = factor * whiteners[source, row, column]
    volumes[target] = volumes[source] - width * np.log(factor)


@inlined
def _take_in(reading: Any, mean: Any, n_followed: Any, state: int) -> None:
    n_followed[state] = min(n_followed[state] + 1, _SETTLED_ROWS)
    for axis in range(len(mean)):
        mean[axis] += (reading[axis] - mean[axis]) / n_followed[state]


@inlined
def _settle(belief: Any, misfit: Any, state: int) -> None:
    for other in range(len(belief)):
        belief[other] = other == state
    for axis in range(len(misfit)):
        misfit[axis] = 0.0


@kernel
def _follow(
    readings: Any, gaps: Any, unit: Any, current: Any, beliefs: Any, misfits: Any,
    means: Any, whiteners: Any, volumes: Any, n_followed: Any, limits: Any,
    count: int, rate: float, states: Any, switched: Any,
) -> int:  # fmt: skip
    width = readings.shape[1]
    residual, logs = np.empty(width), np.empty(len(means))
    for row in range(len(readings)):
        reading, belief, misfit = readings[row], beliefs[unit[row]], misfits[unit[row]]
        state, best, likeliest = current[unit[row]], 0, 0
        for other in range(count):
            logs[other] = -volumes[other] - _whiten(reading, means[other], whiteners[other], residual) / 2
            best = other if logs[other] > logs[best] else best
        _advance(belief[:count], gaps[row], rate)
        _observe(belief[:count], logs, rate, _EVIDENCE_ONLINE)
        for other in range(count):
            likeliest = other if belief[other] > belief[likeliest] else likeliest
        state = likeliest if state < 0 or belief[likeliest] > _CERTAIN else state

        squared, lasting = _whiten(reading, means[best], whiteners[best], residual), 0.0
        limit = limits[best]
        weight = (1 - _MEMORY) * min(1.0, np.sqrt(_CLIP * limit / squared))
        for axis in range(width):
            misfit[axis] = _MEMORY * misfit[axis] + weight * residual[axis]
            lasting += misfit[axis] ** 2
        # A fault that keeps drifting is one state, which widens, and not a chain of them.
        if lasting > limit and n_followed[state] > 0 and squared < _CLIP**2 * limit:
            _copy_shape(whiteners, volumes, state, state, _NARROWING)
            _settle(belief, misfit, state)
        elif lasting > limit and count < len(means):
            _copy_shape(whiteners, volumes, state, count, 1.0)
            _take_in(reading, means[count], n_followed, count)
            limits[count] = limits[state]
            state, count = count, count + 1
            _settle(belief, misfit, state)
        elif n_followed[state] > 0 and best == state:
            _take_in(reading, means[state], n_followed, state)
        switched[row] = current[unit[row]] >= 0 and current[unit[row]] != state
        states[row] = current[unit[row]] = state
    return count
