"""A batch's shift: one translation, and a bounded part that differs from one kind of row to the next.

Both are read from the reference's side. A reference row's nearest batch rows are the batch's version of it,
so their displacement is shift. A new kind of row is nobody's nearest as long as the known kinds are there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from embedkit.data.matrices import sample_rows
from embedkit.novelty.groups.baseline import Baseline
from embedkit.novelty.groups.pooling import (
    POOL_SIZE,
    REFERENCE_NEIGHBORS,
    Displacements,
    Evidence,
    Pools,
    lengths,
    mean_over,
    nearest,
)
from embedkit.novelty.groups.scores import pooled_scores

_MOST_ROWS = 5000  # of a batch, from which its shift is estimated
_SEARCH_ROWS = 2500  # on each side, while the translation is sought
_MOST_ROUNDS = 12
_CONVERGED = 0.04  # a step, in spreads
_SMALLEST = 0.25  # spreads; chance alone gives a batch without a shift nearly as much
_FEW_NOVEL = 0.05  # a batch with a smaller share of novel rows has no shift
_LEAST_GAIN = 0.05  # by which a translation must lower the scores
_ORDINARY = 0.85  # the median score of a batch that fits
_BROAD, _MOST, _WHOLE = 0.25, 0.6, 0.75  # shares of the reference's variance that a batch covers
_CLOSE_FIT = 1.2  # times the reference's own distances to its neighbours
_CLEARLY_MORE = 1.5  # times the mutual neighbours, for a search from another start to win
_CHOSEN = 40  # rows that a reference row chooses from a batch of the reference's size
_CLOSEST = 5  # reference rows whose local parts a batch row takes
_LOCAL_REACH = 3.0  # times the usual local part
_LEFT_OVER = 0.3  # of a row's local part, which may remain after the correction
_UNEVEN = 0.6  # spreads by which a known kind may still differ, in a batch that one translation does not fit


class Shift(NamedTuple):
    """What to take from each of m rows."""

    vectors: np.ndarray  # (m, w)
    allowance: np.ndarray  # (m,) the length by which that may be wrong
    size: float  # of the translation, in spreads


class _Matching(NamedTuple):
    """The batch's rows with their nearest reference rows."""

    forward: np.ndarray  # (m, k) reference rows
    displacements: Displacements
    mutual: np.ndarray  # (m,) how many of a batch row's neighbours choose it in turn

    def quantile(self, values: np.ndarray, level: float) -> float:
        """Over the batch rows, as far as they have a match."""
        return float(np.quantile(values, level, weights=self.mutual, method="inverted_cdf"))

    def median(self, values: np.ndarray) -> float:
        return self.quantile(values, 0.5)

    def is_notable(self, shift: np.ndarray) -> bool:
        return bool(np.linalg.norm(shift) > _SMALLEST * self.median(self.displacements.spreads))

    def mean_displacement(self) -> np.ndarray:
        """Rows that lie unusually far from their match count for less."""
        vectors, spreads = self.displacements
        sizes = lengths(vectors)
        weights = self.mutual / np.maximum(sizes, max(self.median(sizes), 1e-3 * self.median(spreads)))
        return np.asarray(weights @ vectors / weights.sum(), np.float32)


def estimate_shift(
    points: np.ndarray, baseline: Baseline, device: torch.device, all_novel: bool = False
) -> Shift | None:
    """The shift of one batch; None if it has none, or none that can be told from a new kind of row.

    `all_novel` says that nearly all of its rows are novel without a correction.
    """
    reference = baseline.sample
    if min(len(points), len(reference)) < POOL_SIZE:
        return None
    search = _Search(_some(points, _SEARCH_ROWS), _some(reference, _SEARCH_ROWS), baseline, device)
    translation = search.slight_translation() if all_novel else search.translation()
    if translation is None:
        return None

    rows = sample_rows(len(points), _MOST_ROWS)
    matching = _Search(points[rows], reference, baseline, device).match(translation)
    vectors, spreads = matching.displacements
    size, spread = float(np.linalg.norm(translation)), matching.median(spreads)
    if _fits(matching, Pools.of(points[rows], spreads, device), baseline):
        return Shift(np.broadcast_to(translation, points.shape), np.zeros(len(points)), size / spread)

    # A reference row chooses more rows from a larger batch, or it would see only those most like itself.
    count = np.clip(_CHOSEN * len(rows) // len(reference), REFERENCE_NEIGHBORS, 2 * _CHOSEN)
    chosen = nearest((points[rows] - translation)[:, : reference.shape[1]], reference, int(count), device)[0]
    local = mean_over(mean_over(vectors, chosen), matching.forward[:, :_CLOSEST])
    local = mean_over(local, nearest(points[rows], points, POOL_SIZE, device)[0])
    # Where the batch lacks a known kind, a new one may be taken for it. So the local part is bounded.
    sizes = lengths(local)
    reach = min(size, _LOCAL_REACH * matching.median(sizes[rows]))
    local *= (reach / np.maximum(sizes, reach or 1))[:, None]
    allowance = np.hypot(_LEFT_OVER * np.minimum(sizes, reach), min(reach, _UNEVEN * spread))
    return Shift(translation + local, allowance, size / spread)


def _fits(matching: _Matching, pools: Pools, baseline: Baseline) -> bool:
    """Whether one translation has left the known kinds ordinary."""
    evidence = Evidence.of(matching.displacements, pools)
    if matching.median(evidence.offset / baseline.limits(evidence)) < _ORDINARY:
        return True
    if baseline.is_made_up:  # beside made-up rows, the scores are too mild to show an uneven shift
        return False
    # Beyond a small `pca`, the kinds differ from zero without any shift. The scores allow for that.
    return matching.quantile(pooled_scores(matching.displacements, pools, baseline)[1], 0.9) < _ORDINARY


def _some(points: np.ndarray, count: int) -> np.ndarray:
    return points[sample_rows(len(points), count)]


@dataclass
class _Search:
    """Finds the translation that lays a batch over a reference, by iterated closest points."""

    points: np.ndarray
    reference: np.ndarray
    baseline: Baseline
    device: torch.device

    def translation(self) -> np.ndarray | None:
        zero = np.zeros(self.points.shape[1], np.float32)
        before = self.scores(zero)
        if np.mean(before > 1) < _FEW_NOVEL:
            return None
        shift, matching = self._refine(zero)
        # From a large shift the closest points are the wrong ones, but the means agree if the kinds do.
        between_means = np.median(self.points, axis=0)
        between_means[: self.reference.shape[1]] -= np.median(self.reference, axis=0)
        other, rival = self._refine(between_means)
        if rival.mutual.sum() > _CLEARLY_MORE * matching.mutual.sum() and self._breadth(rival) > _WHOLE:
            shift, matching = other, rival
        gain = np.mean(np.log1p(before) - np.log1p(self.scores(shift)))
        helps = gain > _LEAST_GAIN * np.mean(before / (1 + before))
        return shift if matching.is_notable(shift) and helps and self._is_credible(shift, matching) else None

    def slight_translation(self) -> np.ndarray | None:
        """One that hardly shows in the pools, as in what `pca` dropped or in a column that never varied.

        A batch that spans the reference and fits it is shifted, and not one new kind beside each old one.
        """
        shift, matching = self._refine(np.zeros(self.points.shape[1], np.float32))
        fits = matching.median(self.scores(shift)) < _ORDINARY
        return shift if fits and matching.is_notable(shift) and self._breadth(matching) > _WHOLE else None

    def match(self, shift: np.ndarray) -> _Matching:
        points = self.points - shift
        shared = np.ascontiguousarray(points[:, : self.reference.shape[1]])
        forward = nearest(self.reference, shared, 2 * REFERENCE_NEIGHBORS, self.device)[0]
        backward = nearest(shared, self.reference, REFERENCE_NEIGHBORS, self.device)[0]
        mutual = (backward[forward] == np.arange(len(points))[:, None, None]).sum(axis=(1, 2))
        displacements = Displacements.of(points, self.reference, forward, self.baseline.least_spread)
        return _Matching(forward, displacements, mutual + 1e-6)

    def _refine(self, shift: np.ndarray) -> tuple[np.ndarray, _Matching]:
        for _ in range(_MOST_ROUNDS):
            matching = self.match(shift)
            step = matching.mean_displacement()
            shift = shift + step
            if np.linalg.norm(step) < _CONVERGED * matching.median(matching.displacements.spreads):
                break
        return shift, matching

    def _is_credible(self, shift: np.ndarray, matching: _Matching) -> bool:
        """Some translation lays a new kind of row over an old one, so a partial match must be close."""
        breadth = self._breadth(matching)
        if breadth > _WHOLE or self.baseline.is_made_up:  # nothing fits made-up rows closely
            return breadth > _MOST
        if breadth < _BROAD and np.linalg.norm(shift) > matching.median(matching.displacements.spreads):
            return False
        moved = (self.points - shift)[:, : self.reference.shape[1]]
        neighbors, distances = nearest(self.reference, moved, REFERENCE_NEIGHBORS, self.device)
        own = nearest(self.reference, None, REFERENCE_NEIGHBORS, self.device)[1].mean(axis=1)
        return bool(np.mean(distances.mean(axis=1) <= _CLOSE_FIT * mean_over(own, neighbors)) > 0.5)

    def _breadth(self, matching: _Matching) -> float:
        """The variance of the matched part of the reference, as a share of the whole's."""
        own = nearest(self.reference, self.reference, matching.forward.shape[1], self.device)[0]
        whole = mean_over(self.reference, own).var(axis=0, dtype=np.float64).sum()
        matched = mean_over(self.reference, matching.forward)
        matched -= np.average(matched, axis=0, weights=matching.mutual)
        return float(np.average(lengths(matched) ** 2, weights=matching.mutual) / (whole or np.inf))

    def scores(self, shift: np.ndarray) -> np.ndarray:
        displacements = self.match(shift).displacements
        pools = Pools.of(self.points, displacements.spreads, self.device)
        return pooled_scores(displacements, pools, self.baseline)[1]
