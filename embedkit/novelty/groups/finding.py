"""A batch's pooled novelty, and the groups of rows that are new together."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components

from embedkit.novelty.detector import Assessment
from embedkit.novelty.groups.baseline import Baseline
from embedkit.novelty.groups.pooling import POOL_SIZE, Displacements, Evidence, Pools, lengths

SMALLEST_GROUP = 10

_CORE = 1.15  # a group has `SMALLEST_GROUP` rows that score this high
_FRINGE = 0.97  # and takes in the rows around them that have this novelty
_COHESION = (1.3, 3.0), (0.75, 0.3)  # by its mean score, the share of its neighbours that must lie in it
_MEMBER = 0.5  # that share for a single row
_LEAST_SHARE = 0.35  # of the group's mean score
_GAP_RANK = 4
_NOVEL_ALONE = 1.2  # the score from which a row's own novelty outweighs an ordinary pool
_FAR_ALONE = 1.5  # the score from which a row's own novelty counts towards a group
_MOSTLY = 0.5
_CHANCE_FLAGS = 0.1  # the share of a pool that may be novel alone without meaning anything
_BULK = 0.5, 0.75  # quantiles
_FEWEST_TO_TIGHTEN = 4 * POOL_SIZE
_CAUTION, _MOST_TIGHTENING = 0.9, 1.4
_SUPPORT = (0.5, 0.8), (0.75, 1.1)  # from a pool's mean novelty alone to a factor on its score
_JUST_NOVEL = 1.02
_LONE_OUTLIER = 4.0  # spreads, or pooled limits where those are wider
_LINK = 2.0  # rows farther apart than this many of their usual gaps are not linked
_SAME_WAY = 0.7  # nor are rows whose pooled displacements have a lower cosine
_DROPPED_SHARE = 0.4  # of an ordinary pooled displacement
_DROPPED_IF_SHIFTED = 0.6
_DROPPED_TAIL = 1.5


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

    # Near copies are one piece of evidence, so a tight group, like a stray row, has to stand out alone.
    own = _relative_displacement(displacements, limits)
    own_novelty = baseline.novelty(own)
    is_judged = np.zeros(len(points), bool) if alone is None else ~np.isnan(alone.score)
    if alone is not None:
        own, own_novelty = np.where(is_judged, alone, (own, own_novelty))
    if not allowance.any():
        pooled *= _tightening(pooled, baseline)
    if baseline.is_made_up:  # real rows differ from made-up ones in any case, but not in their own novelty
        pooled *= np.where(is_judged, np.interp(pools.mean(pools.mean(own_novelty)), *_SUPPORT), 1)
    # A row's own novelty sees other things, such as a broken correlation, and adds to the evidence.
    flagged = pools.mean(pools.mean((own > 1) * 1.0))
    pooled = np.maximum(pooled, (own > 1) & (flagged > _MOSTLY)) * (1 + (flagged - _CHANCE_FLAGS).clip(0))
    by_itself = (own > np.maximum(pooled, _NOVEL_ALONE)) | (is_judged & (not pools.is_full))
    score, novelty = np.where(by_itself, (own, own_novelty), (pooled, baseline.novelty(pooled)))

    strength = np.maximum(pooled * pools.is_full, np.where(own > _FAR_ALONE, own, 0))
    group = _connect(strength, pools, displacements, baseline.score_at(_FRINGE))
    raised = (group >= 0) & (score < _JUST_NOVEL)
    score[raised], novelty[raised] = _JUST_NOVEL, max(baseline.novelty(np.array(_JUST_NOVEL)), 0.9901)
    return Findings(score.astype(np.float32), novelty.astype(np.float32), group)


def pooled_scores(
    displacements: Displacements, pools: Pools, baseline: Baseline, allowance: np.ndarray | float = 0.0
) -> tuple[Displacements, np.ndarray, np.ndarray]:
    """The displacements as they count, each row's pooled offset over its limit, and that limit."""
    displacements, dropped_noise = _weigh_dropped(displacements, pools, baseline, bool(np.any(allowance)))
    evidence = Evidence.of(displacements, pools)
    leeway = np.hypot(allowance, dropped_noise) / pools.mean(displacements.spreads)
    limits = np.hypot(baseline.limits(evidence), leeway)
    return displacements, evidence.offset / limits, limits


def _weigh_dropped(
    displacements: Displacements, pools: Pools, baseline: Baseline, is_shifted: bool
) -> tuple[Displacements, float]:
    """Shrink the columns that the reference lacks until ordinary rows add little there; and that little.

    What ordinary neighbours share in those columns is read from the batch's median. But a batch may be all
    new, and no ordinary batch varies more there than along the weakest component that was kept.
    """
    vectors, width = displacements.vectors, baseline.sample.shape[1]
    if vectors.shape[1] == width:
        return displacements, 0.0
    most = np.sqrt(vectors.shape[1] - width) * baseline.sample.std(axis=0).min()
    usual = min(float(np.median(lengths(pools.mean(vectors[:, width:])))), float(most))
    wanted = _DROPPED_SHARE * baseline.offsets[-1] * float(np.median(displacements.spreads))
    weight = wanted / usual if usual > wanted else 1.0
    weight = min(weight, _DROPPED_IF_SHIFTED) if is_shifted else weight  # most of a shift lies there
    vectors = np.column_stack([vectors[:, :width], weight * vectors[:, width:]])
    return displacements._replace(vectors=vectors), _DROPPED_TAIL * weight * usual


def _tightening(pooled: np.ndarray, baseline: Baseline) -> float:
    """By how much most of the batch is closer to the reference than held-out rows were.

    Those allow for a batch from another time or source, which this one then plainly is not.
    """
    if len(pooled) < _FEWEST_TO_TIGHTEN:
        return 1.0
    usual = np.quantile(baseline.scale.scores, _BULK) / baseline.limit
    return float(
        np.clip(_CAUTION * np.min(usual / np.quantile(pooled, _BULK).clip(min=1e-6)), 1, _MOST_TIGHTENING)
    )


def _relative_displacement(displacements: Displacements, limits: np.ndarray) -> np.ndarray:
    """A score for single rows where no detector applies. It is meant for gross outliers only."""
    sizes = lengths(displacements.vectors) / displacements.spreads
    return np.asarray(sizes / (_LONE_OUTLIER * np.maximum(limits, 1)))


def _connect(strength: np.ndarray, pools: Pools, displacements: Displacements, fringe: float) -> np.ndarray:
    """Number the connected sets of unusual rows that have a core, and that stand apart."""
    # A small group's pools reach into other groups, across a gap that is wide for both.
    gaps = np.maximum(pools.distances[:, :_GAP_RANK].max(axis=1), displacements.spreads)
    is_near = pools.distances <= _LINK * np.minimum(gaps[:, None], gaps[pools.members])
    unusual = strength > fringe
    labels = _components(unusual[:, None] & unusual[pools.members] & is_near, pools, displacements)

    # The thin edge of a known cluster is unusual too, but its rows have as many neighbours inward.
    inside = ((labels[pools.members] == labels[:, None]) & is_near).sum(axis=1) / is_near.sum(axis=1).clip(1)
    counts = np.bincount(labels)
    mean_strength = np.bincount(labels, strength.clip(max=_COHESION[0][1])) / counts
    is_cohesive = np.bincount(labels, inside) / counts >= np.interp(mean_strength, *_COHESION)
    # Known rows beside a far group score a little for having some of its rows in their pools.
    least = np.minimum(np.bincount(labels, strength) / counts * _LEAST_SHARE, _FAR_ALONE)
    is_member = ((inside >= _MEMBER) & (strength >= least[labels])) | (strength > _FAR_ALONE)
    sizes, cores = np.bincount(labels, is_member), np.bincount(labels, is_member & (strength > _CORE))
    groups = np.flatnonzero(is_cohesive & (cores >= SMALLEST_GROUP))
    numbers, evidence = np.full(len(sizes), -1), np.bincount(labels, strength)
    numbers[groups[np.lexsort((-evidence[groups], -sizes[groups]))]] = np.arange(len(groups))
    return np.where(is_member, numbers[labels], -1)


def _components(is_link: np.ndarray, pools: Pools, displacements: Displacements) -> np.ndarray:
    """Connect rows to those members of their pools that are linked and are displaced the same way."""
    headings = pools.mean(displacements.vectors)
    headings /= np.maximum(lengths(headings), 1e-30)[:, None]
    for slot, members in enumerate(pools.members.T):
        rows = np.flatnonzero(is_link[:, slot])
        is_link[rows, slot] = np.einsum("ij,ij->i", headings[rows], headings[members[rows]]) > _SAME_WAY
    ends, m = (np.nonzero(is_link)[0], pools.members[is_link]), len(is_link)
    links = scipy.sparse.coo_array((np.ones(len(ends[0]), bool), ends), (m, m))
    return np.asarray(connected_components(links, directed=False)[1])
