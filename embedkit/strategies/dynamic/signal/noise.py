"""The sensors' noise, measured on the steps between successive readings."""

from dataclasses import dataclass

import numpy as np

from embedkit.core.modelfile.codec import storable
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import (
    ANGULAR,
    BLOCK_ELEMENTS,
    bounded,
    dense,
    directions,
    principal_axes,
    sample_rows,
    typical_rows,
    unit_for,
)
from embedkit.data.types import Matrix, Metric, is_sparse

_MOST_AXES = 64
_SAMPLE_ROWS = 20_000
_SAMPLE_ELEMENTS = 1 << 23
_LONGEST_GAP = 2  # over a longer one, a step is more drift than noise
_RIDGE = 1e-4  # no column's noise is taken to be less than this share of its variance
_STEPS_PER_AXIS = 2  # as many steps of uncorrelated noise are assumed, which matters where there are few


@storable("noise_axes")
@dataclass(frozen=True)
class NoiseAxes:
    """Axes on which the noise is uncorrelated and of variance one, whatever the columns' units.

    The first axis has the most variance beyond its noise. Wide rows keep only their principal components.
    """

    metric: str  # "cosine", "correlation" or "euclidean"
    centre: np.ndarray  # (features,)
    to_axes: np.ndarray  # (features, axes)
    from_axes: np.ndarray  # (axes, features)
    variances: np.ndarray  # (axes,)

    def check_stored(self) -> None:
        shape = len(self.centre), len(self.variances)
        if self.to_axes.shape != shape or self.from_axes.shape != shape[::-1]:
            raise ValueError("the noise axes do not match their features")

    @classmethod
    def fit(cls, features: Matrix, gaps: np.ndarray, metric: Metric) -> "NoiseAxes":
        metric = str(metric) if metric in ANGULAR else "euclidean"
        n, width = features.shape
        rows = sample_rows(n, min(_SAMPLE_ROWS, max(_SAMPLE_ELEMENTS // width, 200)))
        later, earlier = (dense(comparable(features[which], metric)) for which in (rows, rows - 1))
        typical = typical_rows(later)
        is_step = typical & typical_rows(earlier) & (gaps[rows] <= _LONGEST_GAP)
        centre = later[typical].mean(axis=0)
        unit = unit_for(np.abs(later[typical] - centre).max())
        sample, steps = (later[typical] - centre) / unit, (later - earlier)[is_step] / unit

        varies = np.ptp(sample, axis=0) > 0
        basis = principal_axes(sample, _MOST_AXES) if varies.sum() > _MOST_AXES else _columns(varies)
        sample, steps = sample @ basis, steps @ basis
        spread = np.sqrt(np.square(sample).mean(axis=0))
        kept = spread > 1e-6 * spread.max(initial=0) if varies.sum() > _MOST_AXES else spread > 0
        basis, spread = basis[:, kept], spread[kept]
        variances, axes = _rotation(sample[:, kept] / spread, steps[:, kept] / spread)
        from_axes = np.linalg.inv(axes) @ (basis * spread).T * unit
        return cls(metric, centre, basis / spread @ axes / unit, from_axes, variances)

    def apply(self, features: Matrix) -> np.ndarray:
        """(rows, axes) float32. It is worked out in float64, so that a row's batch does not matter."""
        readings = np.empty((features.shape[0], len(self.variances)), np.float32)

        def fill(rows: slice) -> None:
            block = comparable(features[rows], self.metric)
            if is_sparse(block):
                readings[rows] = bounded(block @ self.to_axes - self.centre @ self.to_axes)
            else:
                readings[rows] = bounded((block - self.centre) @ self.to_axes)

        parallel_map(fill, slices(len(readings), BLOCK_ELEMENTS // len(self.centre)))
        return readings


def comparable(features: Matrix, metric: str) -> Matrix:
    """Rows in float64 whose differences mean something under the metric."""
    return directions(features, metric) if metric in ANGULAR else features.astype(np.float64)


def _columns(chosen: np.ndarray) -> np.ndarray:
    return (np.arange(len(chosen))[:, None] == np.flatnonzero(chosen)).astype(np.float64)


def _rotation(sample: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Variances and axes of standardised rows, by a generalised eigenproblem against their noise."""
    from scipy.linalg import eigh

    width = sample.shape[1]
    if not width:
        return np.empty(0), np.empty((0, 0))
    noise = steps.T @ steps / (2 * len(steps)) if len(steps) else np.eye(width)
    trust = len(steps) / (len(steps) + _STEPS_PER_AXIS * width)
    noise = trust * noise + np.diag((1 - trust) * noise.diagonal() + _RIDGE)
    variances, axes = eigh(sample.T @ sample / len(sample), noise)
    return variances[::-1].copy(), axes[:, ::-1]
