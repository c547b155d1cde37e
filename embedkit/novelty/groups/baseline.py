"""What pooled evidence looks like when nothing is new, learned by treating reference rows as a batch."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import torch

from embedkit.data.matrices import sample_rows
from embedkit.novelty.calibration import NoveltyScale
from embedkit.novelty.folds import held_out_folds
from embedkit.novelty.groups.pooling import (
    POOL_SIZE,
    REFERENCE_NEIGHBORS,
    Displacements,
    Evidence,
    Pools,
    lengths,
    nearest,
)

_MOST_ROWS = 10_000
_RUN = 100  # consecutive rows are sampled together, so that a sample keeps its neighbours in time
_ENOUGH_SCORES = 2000
_LEAST_SPREAD = 0.1  # of the usual one; copies in the reference have none
_BATCH_SHARES = (0.2, 0.5, 0.8)
_LEAST_OFFSET = 0.05
_UPPER = 0.9


@dataclass(frozen=True)
class Baseline:
    """The scale of `Evidence` for one reference.

    Where a batch is denser than the reference, its pools are so small that their rows share the reference's
    chance gaps. So the ordinary offset is measured for batches of several densities.
    """

    sample: np.ndarray  # some of the reference's points
    least_spread: float
    sparsities: np.ndarray  # of those batches, the densest first
    offsets: np.ndarray  # a high but ordinary offset in each
    scale: NoveltyScale
    longest: float = np.inf  # the displacement that 1% of single rows exceed
    is_made_up: bool = False  # the points only imitate the reference's rows, as for a network

    @classmethod
    def fit(cls, points: np.ndarray, groups: np.ndarray | None, device: torch.device) -> "Baseline":
        """From the reference's points. Rows with the same number in `groups` are held out together."""
        rows = _sample_runs(len(points), groups)
        sample = points[rows]
        floor = _least_spread(sample, device)
        fold = held_out_folds(sample, None if groups is None else groups[rows]).fold
        found = [_pretend(sample, fold, share, floor, device) for share in _BATCH_SHARES]
        trials = [evidence for evidence in found if evidence is not None]
        if not trials:  # too few rows to pool: no offset counts as high
            return cls(sample, floor, np.zeros(1), np.full(1, np.inf), NoveltyScale.fit(np.ones(1)))
        sparsities = np.minimum.accumulate([np.median(trial.sparsity) for trial in trials])[::-1]
        highs = [max(np.quantile(trial.offset, _UPPER), _LEAST_OFFSET) for trial in trials]
        offsets = np.maximum.accumulate(highs)[::-1]
        scores = [trial.offset / np.interp(trial.sparsity, sparsities, offsets) for trial in trials[:2]]
        scale = NoveltyScale.fit(_without_heavy_tail(np.concatenate(scores)))
        return cls(sample, floor, sparsities, offsets, scale, float(np.quantile(trials[0].length, 0.99)))

    def limits(self, evidence: Evidence) -> np.ndarray:
        """For each row, the offset that 1% of ordinary rows exceed."""
        return np.interp(evidence.sparsity, self.sparsities, self.offsets) * self.limit

    @property
    def limit(self) -> float:
        return max(float(np.quantile(self.scale.scores, 0.99)), 1.0)

    def score_at(self, novelty: float) -> float:
        return float(np.quantile(self.scale.scores, novelty)) / self.limit

    def novelty(self, scores: np.ndarray) -> np.ndarray:
        """From scores that are 1 at the limit."""
        return self.scale(scores * self.limit)


def _pretend(
    points: np.ndarray, fold: np.ndarray, share: float, least_spread: float, device: torch.device
) -> Evidence | None:
    """The evidence on batches of whole folds, each about that share of the points, against the rest."""
    names, fold = np.unique(fold, return_inverse=True)
    count, found = int(np.clip(round(share * len(names)), 1, len(names) - 1)), []
    for first in range(0, len(names), min(count, len(names) - count) or 1):
        is_batch = (fold - first) % len(names) < count
        batch, reference = points[is_batch], points[~is_batch]
        if min(len(batch), len(reference)) >= POOL_SIZE:
            neighbors = nearest(reference, batch, REFERENCE_NEIGHBORS, device)[0]
            displacements = Displacements.of(batch, reference, neighbors, least_spread)
            found.append(Evidence.of(displacements, Pools.of(batch, displacements.spreads, device)))
        if sum(len(evidence.offset) for evidence in found) >= _ENOUGH_SCORES:
            break
    return Evidence(*map(np.concatenate, zip(*found, strict=True))) if found else None


def _without_heavy_tail(scores: np.ndarray) -> np.ndarray:
    """Sorted scores that thin out at least exponentially.

    A rare kind of row may be held out whole. It is then a new group, and must not set the limit for those.
    """
    scores, (median, upper) = np.sort(scores), np.quantile(scores, [0.5, _UPPER])
    beyond = np.arange(len(scores), 0, -1) / (len(scores) + 1)
    halvings = np.log2(np.maximum((1 - _UPPER) / beyond, 1))
    return np.asarray(np.minimum(scores, upper + halvings * (upper - median) / np.log2(0.5 / (1 - _UPPER))))


def _sample_runs(n: int, groups: np.ndarray | None) -> np.ndarray:
    order = np.arange(n) if groups is None else np.argsort(groups, kind="stable")
    runs = sample_rows(ceil(n / _RUN), _MOST_ROWS // _RUN)
    return np.sort(order[np.isin(np.arange(n) // _RUN, runs)])


def _least_spread(points: np.ndarray, device: torch.device) -> float:
    some = points[sample_rows(len(points), 256)]
    neighbors = nearest(points, some, REFERENCE_NEIGHBORS, device)[0]
    usual = np.median(Displacements.of(some, points, neighbors, 0).spreads)
    radius = np.median(lengths(some - np.median(some, axis=0)))
    return float(max(_LEAST_SPREAD * usual, 1e-4 * radius) or 1e-6)
