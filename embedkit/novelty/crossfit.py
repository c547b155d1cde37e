"""Calibrating novelty on held-out rows, where leaving out one row at a time would mislead.

Principal components that have followed the noise of their own rows spread those rows more widely than new
ones, so that nothing seems novel. Readings over time lie beside those just before and after them, so that
everything seems novel.
"""

from math import ceil

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.neighbors.indexes import build_index
from embedkit.core.seeds import generator
from embedkit.data.matrices import sample_rows
from embedkit.data.preprocessing import InputSpace
from embedkit.data.time.timeline import Timeline, count_within
from embedkit.data.types import Matrix, MatrixLike, Metric, MetricParams
from embedkit.novelty.calibration import CALIBRATION_ROWS, SCORED_NEIGHBORS, NoveltyScale, isolation

_FOLDS = 10
_ENOUGH_ROWS = 500
_HARMLESS_LEVERAGE = 0.002


def cross_fitted_novelty(
    X: MatrixLike, space: InputSpace, *, scale: bool, metric: Metric, metric_params: MetricParams
) -> NoveltyScale | None:
    """The scale for `isolation`, or None if the fitted rows X can calibrate it themselves."""
    if space.axes is None or not _follows_noise(values := space.check(X, finite=False), space):
        return None
    n = values.shape[0]
    order, size = generator(0, "folds").permutation(n), min(n // _FOLDS, CALIBRATION_ROWS)
    folds = [order[fold * size : (fold + 1) * size] for fold in range(min(_FOLDS, ceil(_ENOUGH_ROWS / size)))]
    scores = [
        _scores(*_refitted(values, held, held, space, scale), metric, metric_params, n) for held in folds
    ]
    return NoveltyScale.fit(torch.cat(scores))


def path_novelty(
    values: Matrix, timeline: Timeline, space: InputSpace, distance_unit: float,
    *, scale: bool, metric: Metric, metric_params: MetricParams,
) -> NoveltyScale | None:  # fmt: skip
    """The scale for `isolation` of distances in `distance_unit`, or None if the readings are too few.

    Every unit's path is cut into stretches. A fold takes another stretch from each unit, so that no stage
    which all units pass through is held out whole.
    """
    n, unit = values.shape[0], timeline.unit
    if n < 2 * _FOLDS:
        return None
    fold_of_row = (count_within(unit) * _FOLDS // np.bincount(unit)[unit] + unit) % _FOLDS
    features = None if _follows_noise(values, space) else space.apply(values)
    rng, scores = generator(0, "folds"), []
    for fold in np.unique(fold_of_row):
        held = np.flatnonzero(fold_of_row == fold)
        scored = rng.permutation(held)[: ceil(len(held) * CALIBRATION_ROWS / n)]
        if features is None:
            known, new = _refitted(values, held, scored, space, scale)
        else:
            known, new = features[fold_of_row != fold], features[scored]
        scores.append(_scores(known, new, metric, metric_params, n, distance_unit))
    return NoveltyScale.fit(torch.cat(scores))


def _refitted(
    values: Matrix, held: np.ndarray, scored: np.ndarray, space: InputSpace, scale: bool
) -> tuple[Matrix, Matrix]:
    """The rows that are not `held`, and the `scored` ones, on the components of the former alone."""
    assert space.axes is not None
    others = values[np.setdiff1d(np.arange(values.shape[0]), held)]
    refitted, features = InputSpace.fit(others, scale=scale, pca=space.axes.shape[1])
    return features, refitted.apply(values[scored])


def _scores(
    known: Matrix, new: Matrix, metric: Metric, params: MetricParams, n_rows: int, unit: float = 1.0
) -> Tensor:
    k = min(SCORED_NEIGHBORS, n_rows - 1) * known.shape[0] // n_rows  # reaches as far among the fewer rows
    index = build_index(known, metric, params, exact=True)
    return isolation(index.query(new, k).distances * (index.distance_unit / unit))


def _follows_noise(values: Matrix, space: InputSpace) -> bool:
    enough = space.axes is not None and values.shape[0] >= 2 * _FOLDS
    return enough and _leverage(values, space) >= _HARMLESS_LEVERAGE


def _leverage(values: Matrix, space: InputSpace) -> float:
    """The share of a row's weakest component that is due to its own pull on that component's axis."""
    assert space.axes is not None
    if space.axes.shape[1] >= values.shape[0] // 2:
        return 1.0  # the components all but reproduce their own rows
    sample = values[sample_rows(values.shape[0], 256)]
    components = space.apply(sample)
    residual = np.median(space.left_out(sample, components))
    variances = np.square(components, dtype=np.float64).mean(axis=0)
    return float(residual / values.shape[0] / variances[variances > 0].min(initial=np.inf))
