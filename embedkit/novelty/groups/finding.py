"""A batch's novelty, from its pools and from each row alone, and the groups of rows that are new together."""

from typing import NamedTuple

import numpy as np
import torch

from embedkit.novelty.detector import Assessment
from embedkit.novelty.groups.baseline import Baseline
from embedkit.novelty.groups.components import FAR, number_groups
from embedkit.novelty.groups.pooling import Displacements, Pools, lengths
from embedkit.novelty.groups.scores import pooled_scores, tightening

_FRINGE = 0.97  # the novelty from which a row may join a group
_JUST_NOVEL = 1.02  # the least score that a grouped row is given
_NOVEL_ALONE = 1.2  # the score from which a row's own novelty outweighs an ordinary pool
_BY_CHANCE, _MOSTLY = 0.1, 0.5  # shares of a pool that are novel alone
_SUPPORT = (0.5, 0.8), (0.75, 1.1)  # from a pool's mean novelty alone to a factor on its score
_GROSS_OUTLIER = 4.0  # spreads, or pooled limits where those are wider


class Findings(NamedTuple):
    """For each of m rows."""

    score: np.ndarray  # 1 at a novelty of 0.99
    novelty: np.ndarray
    group: np.ndarray  # -1, or a number from 0, the largest group first


def find_groups(
    points: np.ndarray,
    displacements: Displacements,
    baseline: Baseline,
    *,
    allowance: np.ndarray,
    alone: Assessment | None,
    device: torch.device,
) -> Findings:
    """Judge a batch's points.

    `allowance` is the length of displacement that a correction may have left in each row. `alone` is what
    the rows score by themselves, and NaN where that says nothing.
    """
    pools = Pools.of(points, displacements.spreads, device)
    displacements, pooled, limits = pooled_scores(displacements, pools, baseline, allowance)

    if not allowance.any():
        pooled *= tightening(pooled, baseline)

    # Near copies are one piece of evidence, so a tight group, like a stray row, has to stand out alone.
    own = lengths(displacements.vectors) / displacements.spreads / (_GROSS_OUTLIER * np.maximum(limits, 1))
    own_novelty, is_judged = baseline.novelty(own), np.zeros(len(points), bool)
    if alone is not None:
        is_judged = ~np.isnan(alone.score)
        own, own_novelty = np.where(is_judged, alone, (own, own_novelty))
    if baseline.is_made_up:  # real rows differ from made-up ones in any case, but not in their own novelty
        pooled *= np.where(is_judged, np.interp(pools.mean(pools.mean(own_novelty)), *_SUPPORT), 1)
    fringe, is_flagged = baseline.score_at(_FRINGE), own > 1
    if not baseline.is_made_up:
        # A corrected row has no score of its own. Its distance stands in, though a broad kind's is long too.
        length = lengths(displacements.vectors[:, : baseline.sample.shape[1]])
        is_flagged |= ~is_judged & (length > np.hypot(baseline.longest, allowance)) & (pooled > fringe)
    pooled = _with_flags(pooled, is_flagged, pools)
    by_itself = (own > np.maximum(pooled, _NOVEL_ALONE)) | (is_judged & (not pools.is_full))
    score, novelty = np.where(by_itself, (own, own_novelty), (pooled, baseline.novelty(pooled)))

    strength = np.maximum(pooled * pools.is_full, np.where(own > FAR, own, 0))
    group = number_groups(strength, pools, displacements, fringe)
    raised = (group >= 0) & (score < _JUST_NOVEL)
    score[raised], novelty[raised] = _JUST_NOVEL, max(baseline.novelty(np.array(_JUST_NOVEL)), 0.9901)
    return Findings(score.astype(np.float32), novelty.astype(np.float32), group)


def _with_flags(pooled: np.ndarray, is_flagged: np.ndarray, pools: Pools) -> np.ndarray:
    """A row's own novelty sees other things, such as a broken correlation, so its flags are evidence too."""
    share = pools.mean(pools.mean(is_flagged.astype(float)))
    at_least = np.where(is_flagged & (share > _MOSTLY), 1.0, 0.0)
    return np.asarray(np.maximum(pooled, at_least) * (1 + np.maximum(share - _BY_CHANCE, 0)))
