"""Turning a distance-like score into a calibrated novelty."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from embedkit.core.kernels import kernel
from embedkit.core.modelfile.codec import storable
from embedkit.data.labels import NOVEL_ABOVE

# Scores enough to hold the false alarms at 0.99 to 1% ± 0.16%.
CALIBRATION_ROWS = 4096
_BEYOND_LIMIT, _FEWEST_BEYOND = 0.005, 3  # a share of the ordinary rows, and a number of them
_KNEE, _LEADING_KNEE, _SCORE_AT_KNEE = 0.9, 0.3, 0.2
_MOST_BEYOND = 0.025
_SMALLEST_LIMIT = 1e-4  # for rows that never scatter; all views measure in units near one


@storable("view_limit")
@dataclass(frozen=True)
class ViewLimit:
    """Turns one view's distances into scores: 1 at `limit`, and in proportion beyond.

    Scores stay low up to a `knee`. The leading view ranks ordinary rows best, so the others have theirs
    late, and only speak up about unusual rows.
    """

    knee: float
    limit: float

    def check_stored(self) -> None:
        if not 0 < self.knee < self.limit < np.inf:
            raise ValueError("a view has no limit")

    @classmethod
    def fit(cls, distances: np.ndarray, *, leading: bool) -> "ViewLimit":
        """From the distances of ordinary rows."""
        beyond = np.clip(_FEWEST_BEYOND / len(distances), _BEYOND_LIMIT, _MOST_BEYOND)
        knee, limit = np.quantile(distances, [_LEADING_KNEE if leading else _KNEE, 1 - beyond]).tolist()
        limit = limit if limit > 1e-10 else _SMALLEST_LIMIT
        return cls(float(np.clip(knee, _SCORE_AT_KNEE * limit, 0.99 * limit)), limit)

    def times(self, factor: float) -> "ViewLimit":
        return ViewLimit(self.knee * factor, self.limit * factor)

    @cached_property
    def lines(self) -> tuple[float, float, float]:
        """The slope up to the knee, and the slope and intercept from there to the limit."""
        steep = (1 - _SCORE_AT_KNEE) / (self.limit - self.knee)
        return _SCORE_AT_KNEE / self.knee, steep, 1 - steep * self.limit

    def __call__(self, distances: np.ndarray) -> np.ndarray:
        return _bent(np.asarray(distances, np.float64), *self.lines, self.limit)


@kernel
def _bent(distances: Any, gentle: float, steep: float, intercept: float, limit: float) -> Any:
    return np.minimum(np.maximum(gentle * distances, steep * distances + intercept), distances / limit)


@storable("ordinary_scores")
@dataclass
class NoveltyScale:
    """Maps a non-negative score to the share of ordinary rows that score lower.

    `scores` (m,) are the sorted scores of ordinary rows that were held out. A further ordinary
    row is equally likely to fall in any of their m + 1 gaps, so its novelty is uniform.
    """

    scores: np.ndarray

    def check_stored(self) -> None:
        if self.scores.ndim != 1 or len(self.scores) == 0:
            raise ValueError("the novelty scale has no scores")

    @classmethod
    def fit(cls, scores: np.ndarray) -> "NoveltyScale":
        ordered = np.sort(scores.astype(np.float64))
        kept = min(len(ordered), CALIBRATION_ROWS)
        return cls(ordered[np.arange(1, kept + 1) * (len(ordered) + 1) // (kept + 1) - 1])

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Novelty in [0, 1] as float32, shaped like `scores`."""
        return self.assess(np.asarray(scores, np.float64).ravel())[1].reshape(np.shape(scores))

    def assess(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For (m,) float64 scores, their ratio to the limit and their novelty, both as float32."""
        return _assess(scores, self.limit, *self.curve)

    @cached_property
    def limit(self) -> float:
        """The score above which a row is flagged."""
        knots, shares = self.curve
        if shares[-1] >= NOVEL_ABOVE:
            return float(np.interp(NOVEL_ABOVE, shares, knots))
        return float(knots[-1] * ((1 - shares[-1]) / (1 - NOVEL_ABOVE)) ** 0.25)

    @cached_property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Rising scores, and the novelty at each."""
        # Tied scores (discrete data) count as low up to just past the tie, so they raise no alarm.
        values, first, counts = np.unique(self.scores, return_index=True, return_counts=True)
        knots = np.stack([values, np.maximum(values * (1 + 1e-5), _SMALLEST_LIMIT)], axis=1).ravel()
        ranks = np.stack([first + (values > _SMALLEST_LIMIT), first + counts], axis=1).ravel()
        knots = np.maximum.accumulate(knots)
        return np.append(0.0, knots), np.append(0, ranks) / (len(self.scores) + 1)


@kernel
def _assess(scores: Any, limit: float, knots: Any, shares: Any) -> Any:
    ranks = np.empty(len(scores), np.float32)
    for i in range(len(scores)):
        score = scores[i]
        if score < knots[-1]:
            low, high = 0, len(knots) - 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if knots[middle] <= score else (low, middle)
            ranks[i] = shares[low] + (shares[high] - shares[low]) * (score - knots[low]) / (
                knots[high] - knots[low]
            )
        else:  # past the highest ordinary score the last gap closes quickly, so that far rows still rank
            ranks[i] = 1 - (1 - shares[-1]) * (knots[-1] / score) ** 4
    return np.minimum(scores / limit, 1e38).astype(np.float32), ranks
