"""Calibrating novelty when the principal components have followed the noise of their own rows.

Such rows lie farther apart in the components than new rows ever do, so a scale calibrated on them calls
nothing novel. Rows that took no part in finding the components score as new rows will.
"""

from math import ceil
from typing import Any

import numpy as np
import scipy.sparse
import torch

from embedkit.affinity.index import build_index
from embedkit.affinity.novelty import CALIBRATION_ROWS, SCORED_NEIGHBORS, NoveltyScale, isolation
from embedkit.core.preprocess import InputSpace, sample_rows
from embedkit.core.validation import Matrix

_FOLDS = 10
_ENOUGH_ROWS = 500
_HARMLESS_LEVERAGE = 0.002


def cross_fitted_novelty(
    X: Any, space: InputSpace, *, scale: bool, metric: Any, metric_params: Any
) -> NoveltyScale | None:
    """The scale for `isolation`, or None if the fitted rows X can calibrate it themselves."""
    if space.axes is None:
        return None
    values = space.check(X, finite=False)
    n = values.shape[0]
    if n < 2 * _FOLDS or _leverage(values, space) < _HARMLESS_LEVERAGE:
        return None
    order, size = np.random.default_rng(0).permutation(n), min(n // _FOLDS, CALIBRATION_ROWS)
    k = min(SCORED_NEIGHBORS, n - 1) * (n - size) // n  # reaches as far among the fewer rows
    scores = []
    for fold in range(min(_FOLDS, ceil(_ENOUGH_ROWS / size))):
        held = order[fold * size : (fold + 1) * size]
        others = values[np.setdiff1d(order, held)]
        refitted, features = InputSpace.fit(others, scale=scale, pca=space.axes.shape[1])
        index = build_index(features, metric, metric_params)
        found = index.query(refitted.apply(values[held]), k)
        scores.append(isolation(found.distances))
    return NoveltyScale.fit(torch.cat(scores))


def _leverage(values: Matrix, space: InputSpace) -> float:
    """The share of a row's weakest component that is due to its own pull on that component's axis."""
    assert space.axes is not None and space.shift is not None and space.factor is not None
    sample = values[sample_rows(values.shape[0], 256)]
    if scipy.sparse.issparse(sample):
        scaled, offset = sample.multiply(space.factor).tocsr(), space.shift * space.factor
        lengths = scaled.power(2).sum(axis=1) - 2 * (scaled @ offset) + offset @ offset
    else:
        lengths = np.square((sample - space.shift) * space.factor).sum(axis=1)
    components = space.apply(sample).astype(np.float64)
    residual = np.median(lengths - np.square(components).sum(axis=1))
    variances = np.square(components).mean(axis=0)
    if space.axes.shape[1] >= values.shape[0] // 2:
        return 1.0  # the components all but reproduce their own rows
    return float(residual / values.shape[0] / variances[variances > 0].min(initial=np.inf))
