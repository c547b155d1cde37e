"""Pooled displacements as scores, which are 1 at the limit of ordinary rows."""

import numpy as np

from embedkit.novelty.groups.baseline import Baseline
from embedkit.novelty.groups.pooling import POOL_SIZE, Displacements, Evidence, Pools, lengths

# For the columns that `pca` dropped:
_DROPPED_SHARE = 0.4  # the most that they may usually add, as a share of an ordinary pooled displacement
_DROPPED_TAIL = 1.5  # what they add at the limit, as a multiple of the usual
_DROPPED_IF_SHIFTED = 0.6  # their highest weight after an uneven shift

_BULK = 0.5, 0.75  # the quantiles by which a batch is compared with the held-out rows
_FEWEST_TO_TIGHTEN = 4 * POOL_SIZE
_CAUTION, _MOST_TIGHTENING = 0.9, 1.4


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


def tightening(pooled: np.ndarray, baseline: Baseline) -> float:
    """By how much most of the batch is closer to the reference than held-out rows were.

    Those allow for a batch from another time or source, which this one then plainly is not.
    """
    if len(pooled) < _FEWEST_TO_TIGHTEN:
        return 1.0
    usual = np.quantile(baseline.scale.scores, _BULK) / baseline.limit
    ratio = np.min(usual / np.quantile(pooled, _BULK).clip(min=1e-6))
    return float(np.clip(_CAUTION * ratio, 1, _MOST_TIGHTENING))
