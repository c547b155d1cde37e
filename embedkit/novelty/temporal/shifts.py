"""Lasting shifts and sudden steps, judged along whitened directions.

Four terms describe a unit at each reading: the reading itself, a fast and a slow running mean (as in the
MEWMA chart of Lowry et al. 1992), and the step from the reading before. Each is squared and taken over its
usual variance in each direction, and their weighted sum is compared with that of held-out readings.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from embedkit.core.modelfile.codec import storable
from embedkit.data.labels import NOVEL_ABOVE
from embedkit.novelty.temporal.terms import INDEPENDENT_STEP, MEAN_WEIGHTS, follow
from embedkit.novelty.views.whitening import Whitening

_FOLDS = 5
_MARGIN = 1.4  # of the limit over the held-out readings' 0.99 quantile, since an alarm is held
_CENTRE_ROOM = 30  # the reference's own mean is uncertain, the more so the slower a direction moves


class ShiftMemory(NamedTuple):
    """What is remembered of each unit. Zeros describe one that has not been seen."""

    counts: np.ndarray  # (units,) readings
    liveliness: np.ndarray  # (units,) the variance of its steps along its offset, over the usual one
    directions: np.ndarray  # (units, 4, k): last reading, both running means, the variance of its steps
    gaps: np.ndarray  # (units, n_features) which columns the last reading lacked


class Shifts(NamedTuple):
    """One entry for each reading."""

    score: np.ndarray  # 1 at the limit
    term: np.ndarray  # the largest of the four
    vector: np.ndarray  # (m, k) that term's vector over its variances


@storable("shift_baseline")
@dataclass
class ShiftBaseline:
    """How far ordinary readings, their running means and their steps reach."""

    mean: np.ndarray  # (n_features,)
    axes: np.ndarray  # (n_features, k)
    variances: np.ndarray  # (4, k), by term
    limit: float = 1.0

    def check_stored(self) -> None:
        width, k = self.axes.shape
        if (self.mean.shape, self.variances.shape) != ((width,), (4, k)) or not self.limit > 0:
            raise ValueError("the limits for shifts do not agree")

    @classmethod
    def fit(cls, values: np.ndarray, units: np.ndarray) -> "ShiftBaseline":
        """`values` are float64 readings without gaps, each unit's together and in order of time."""
        baseline = cls._uncalibrated(values, units)
        if baseline.axes.shape[1] < values.shape[1]:  # principal components are too slow to find five times
            values = (values - baseline.mean) @ baseline.axes
        scores = []
        for held in np.array_split(np.arange(len(values)), _FOLDS):
            others = cls._uncalibrated(np.delete(values, held, axis=0), np.delete(units, held))
            scores.append(others._ordinary_scores(values[held], units[held]))
        return baseline._with_limit(np.concatenate(scores))

    def calibrated(self, values: np.ndarray, units: np.ndarray) -> "ShiftBaseline":
        return self._with_limit(self._ordinary_scores(values, units))

    def _ordinary_scores(self, values: np.ndarray, units: np.ndarray) -> np.ndarray:
        return self.scan(values, units, self.blank_memory(int(units.max()) + 1), adapt=False).score

    def _with_limit(self, scores: np.ndarray) -> "ShiftBaseline":
        highest = float(np.quantile(scores, NOVEL_ABOVE)) * self.limit
        return replace(self, limit=_MARGIN * highest or 1.0)  # were all rows equal, any limit would do

    @classmethod
    def _uncalibrated(cls, values: np.ndarray, units: np.ndarray) -> "ShiftBaseline":
        whitening = Whitening.fit(values, units)
        points = (values - whitening.mean) @ whitening.axes
        steps = np.diff(points, axis=0)[units[1:] == units[:-1]]
        step_variance = np.square(steps).mean(axis=0) if len(steps) else 0 * whitening.room
        # A direction without any variance is measured as the whitening measures it.
        step_variance = np.where(step_variance > 1e-12, step_variance, INDEPENDENT_STEP)
        offsets = _share_between_units(points, units)
        fast, slow = (_variance_of_mean(points, weight, offsets) for weight in MEAN_WEIGHTS)
        n_independent = len(values) * _kept_by_mean(MEAN_WEIGHTS[1]) / slow
        room = whitening.room + _CENTRE_ROOM / n_independent
        variances = np.array([1 + whitening.room, fast + room, slow + room, step_variance])
        return cls(whitening.mean, np.ascontiguousarray(whitening.axes), variances)

    def blank_memory(self, n_units: int) -> ShiftMemory:
        width, k = self.axes.shape
        return ShiftMemory(
            np.zeros(n_units), np.zeros(n_units), np.zeros((n_units, 4, k)), np.zeros((n_units, width), bool)
        )

    def scan(
        self,
        values: np.ndarray,
        units: np.ndarray,
        memory: ShiftMemory,
        after_pause: np.ndarray | None = None,
        *,
        adapt: bool = True,
    ) -> Shifts:
        """Score readings in the given order, and update `memory`. No step is judged `after_pause`."""
        after_pause = np.zeros(len(values), bool) if after_pause is None else after_pause
        deviations = values - self.mean
        terms, vector = follow(deviations, units, after_pause, self.axes, self.variances, *memory, adapt)
        return Shifts(terms.sum(axis=1) / self.limit, terms.argmax(axis=1), vector)

    def contributions(self, term: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """(m, n_features): by how much each term would fall if that column alone were put right."""
        curvature = (1 / self.variances) @ np.square(self.axes).T
        return np.square(vector @ self.axes.T) / np.where(curvature > 0, curvature, np.inf)[term]


def _kept_by_mean(weight: float) -> float:
    """The share of independent readings' variance that their running mean has."""
    return weight / (2 - weight)


def _share_between_units(points: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The share of each direction's variance that is the units' own offsets, which no mean removes."""
    starts = np.flatnonzero(np.diff(units, prepend=-1))
    sizes = np.diff(starts, append=len(units))
    between = (np.square(np.add.reduceat(points, starts)) / sizes[:, None]).sum(axis=0)
    return np.clip((between - len(starts)) / max(len(units) - len(starts), 1), 0, 1)


def _variance_of_mean(points: np.ndarray, weight: float, offsets: np.ndarray) -> np.ndarray:
    measured = np.square(scipy.signal.lfilter([weight], [1, weight - 1], points, axis=0)).mean(axis=0)
    return np.maximum(measured, offsets + (1 - offsets) * _kept_by_mean(weight))
