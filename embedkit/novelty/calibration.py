"""Turning a distance-like score into a calibrated novelty."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from embedkit.core.modelfile.codec import storable
from embedkit.data.labels import on_host

# Scores enough to hold the false alarms at 0.99 to 1% ± 0.16%.
CALIBRATION_ROWS = 4096
SCORED_NEIGHBORS = 30  # more would reach out of small clusters, and make them seem thinly populated


def isolation(distances: torch.Tensor) -> torch.Tensor:
    """From (rows, k) sorted neighbour distances, the mean of the first three over the root of the last.

    The plain distance mistakes thinly populated regions for new ones, and the full ratio cannot tell how far
    out a row is. The root does well on both counts.
    """
    last = distances.nan_to_num(posinf=0).amax(dim=1)  # a missing neighbour is infinitely far
    return distances[:, :3].minimum(last[:, None]).mean(dim=1).div_(last.sqrt_()).nan_to_num_(0)


@storable("ordinary_scores")
@dataclass
class NoveltyScale:
    """Maps a non-negative score to the share of ordinary rows that score lower.

    `scores` (m,) are sorted scores of ordinary rows, each computed without the row itself. A further
    ordinary row is equally likely to fall in any of their m + 1 gaps, so its novelty is uniform.
    """

    scores: np.ndarray

    def check_stored(self) -> None:
        if self.scores.ndim != 1 or len(self.scores) == 0:
            raise ValueError("the novelty scale has no scores")

    @classmethod
    def fit(cls, scores: torch.Tensor | np.ndarray) -> "NoveltyScale":
        ordered = np.sort(on_host(scores).astype(np.float64))
        kept = min(len(ordered), CALIBRATION_ROWS)
        return cls(ordered[np.arange(1, kept + 1) * (len(ordered) + 1) // (kept + 1) - 1])

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Novelty in [0, 1] as float32, shaped like `scores`."""
        knots, shares = self._curve
        top = knots[-1]
        # Past the highest ordinary score the last gap closes quickly, so that far rows still rank.
        closed = 1 - (top / np.maximum(scores, top, dtype=np.float64)) ** 4
        return (np.interp(scores, knots, shares) + (1 - shares[-1]) * closed).astype(np.float32)

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        # Tied scores (discrete data) count as low up to just past the tie, so they raise no alarm.
        values, first, counts = np.unique(self.scores, return_index=True, return_counts=True)
        knots = np.stack([values, np.maximum(values * (1 + 1e-5), 1e-300)], axis=1).ravel()
        ranks = np.stack([first + (values > 0), first + counts], axis=1).ravel()
        knots = np.maximum.accumulate(knots)
        return np.append(0.0, knots), np.append(0, ranks) / (len(self.scores) + 1)
