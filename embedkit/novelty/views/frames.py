"""Coordinates for judging rows, which do not depend on the columns' units."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from sklearn.utils.extmath import randomized_svd

from embedkit.data.matrices import (
    bounded,
    column_moments,
    column_ranges,
    mostly_filled,
    nonzero_counts,
    sample_rows,
    typical_rows,
    varies,
)
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, is_sparse

_NARROW = 128  # columns whose whole covariance is cheap to apply
_FEWEST_AXES, MOST_AXES = 24, 64
_AXES_SIZE = 1 << 20  # numbers; a model must stay portable
_SELDOM = 0.25  # a column that leaves its floor less often has not shown its whole range
_ROWS_FOR_AXES = 8192


@dataclass(frozen=True)
class FrameChoice:
    """How to centre, scale and reduce rows.

    `unit` is each column's "deviation", its "range", or "none" to leave the columns as they compare.
    Rows that are reduced never go by deviations, which would blow up rare pixels, words and genes.
    """

    n_axes: int | None
    unit: Literal["deviation", "range", "none"]

    @staticmethod
    def axes_for(n_rows: int, n_columns: int) -> int | None:
        """None if the rows can estimate their whole covariance; else how many components to keep."""
        if n_columns == 1 or n_columns <= min(_NARROW, n_rows // 3):
            return None
        return max(1, min(MOST_AXES, n_rows // 6, n_columns // 2, max(_FEWEST_AXES, _AXES_SIZE // n_columns)))

    def fit(self, values: Matrix) -> InputSpace:
        """The frame of checked rows without gaps. Its features have a size of about one."""
        mean, deviation = column_moments(values)
        by_deviation = self.unit == "deviation" and not self.n_axes
        units = _or_usual(deviation if by_deviation else _ranges(values, equal=self.unit == "none"), mean)
        if not by_deviation:
            units *= np.linalg.norm(deviation / units) or 1.0
        frame = InputSpace(len(mean), None, mean, 1 / units)
        return replace(frame, axes=self._leading_axes(values, frame)) if self.n_axes else frame

    def _leading_axes(self, values: Matrix, frame: InputSpace) -> np.ndarray:
        """Quick, approximate principal axes, as they are fitted again for every fold."""
        assert self.n_axes and frame.shift is not None
        sample = values[sample_rows(values.shape[0], _ROWS_FOR_AXES)]
        if is_sparse(sample):
            frame = replace(frame, shift=frame.shift * mostly_filled(sample))
        sizes, axes = randomized_svd(frame.apply(sample), self.n_axes, n_iter=2, random_state=0)[1:]
        axes = np.linalg.qr(axes[sizes > 1e-5 * sizes[0]].T.astype(np.float64))[0]
        return np.pad(axes, ((0, 0), (0, self.n_axes - axes.shape[1])))


def in_units(frame: InputSpace, deviations: np.ndarray) -> np.ndarray:
    """Centred rows in the frame's units, bounded as its features are, so that their squares stay finite."""
    with np.errstate(over="ignore"):
        return bounded(deviations * frame.factor)


def unit_ratio(values: Matrix) -> float:
    """The largest factor between a column's range and the median range."""
    ranges, known = _known_ranges(values)
    logs = np.log(ranges[known])
    return float(np.exp(np.abs(logs - np.median(logs)).max())) if known.any() else 1.0


def _known_ranges(values: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The columns' ranges, and which of them the rows have shown well."""
    lowest, highest = column_ranges(values)
    ranges = (highest.astype(np.float64) - lowest) * varies(lowest, highest)
    n_raised = nonzero_counts(values) if is_sparse(values) else (values > lowest).sum(axis=0)
    return ranges, (ranges > 0) & (n_raised >= _SELDOM * values.shape[0])


def _ranges(values: Matrix, *, equal: bool) -> np.ndarray:
    ranges, known = _known_ranges(values)
    if equal or not known.any():
        return np.full(len(ranges), ranges.max())
    return np.where(known, ranges, np.maximum(ranges, np.median(ranges[known])))


def _or_usual(units: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The units, with one for each constant column that keeps its rounding small."""
    usual = np.median(units[units > 0]) if units.any() else 0.0
    units = np.where(units > 0, units, np.maximum(usual, np.abs(mean)))
    return np.where(units > 0, units, 1.0)


def without_wild_rows(values: Matrix) -> np.ndarray:
    """A mask of all rows but the few that are absurdly far out in some column, in that column's own unit."""
    if is_sparse(values):
        return typical_rows(values)
    low, high = np.quantile(values[sample_rows(len(values), 1024)], [0.02, 0.98], axis=0, method="nearest")
    spread = high > low
    if not spread.any():
        return typical_rows(values)
    return typical_rows((values[:, spread] - low[spread]) / (high - low)[spread])
