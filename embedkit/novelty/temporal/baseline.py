"""The limits over time, and the readings that they are learned from."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import directions
from embedkit.data.types import Matrix, is_sparse
from embedkit.novelty.temporal.shifts import ShiftBaseline
from embedkit.novelty.temporal.stuck import StuckBaseline
from embedkit.novelty.views.frames import without_wild_rows
from embedkit.novelty.views.whitening import completed

MOST_COLUMNS = 2048
_FEWEST_ROWS, _MOST_ROWS = 30, 16_384
_MOST_NUMBERS = 1 << 21
_STRETCH_ROWS = 128


class Series(NamedTuple):
    """Readings in float64, each unit's together and in order of time."""

    values: np.ndarray
    units: np.ndarray  # counted from 0

    @classmethod
    def take(cls, values: Matrix, units: np.ndarray | None) -> Self | None:
        """A copy of bounded size; None for rows that are too few, too wide or sparse to follow over time."""
        n, width = values.shape
        if n < _FEWEST_ROWS or width > MOST_COLUMNS or is_sparse(values):
            return None
        if units is None or 2 * len(np.unique(units)) > n:  # units of one row make no sequences
            units = np.zeros(n, np.int64)
        rows, most = np.argsort(units, kind="stable"), min(_MOST_ROWS, _MOST_NUMBERS // width)
        if n > most:  # stretches keep the order of time, and spreading them keeps every regime
            starts = np.linspace(0, n - _STRETCH_ROWS, most // _STRETCH_ROWS).astype(np.int64)
            rows = rows[(starts[:, None] + np.arange(_STRETCH_ROWS)).ravel()]
        return cls(
            np.ascontiguousarray(values[rows], np.float64), np.unique(units[rows], return_inverse=True)[1]
        )


@storable("temporal_baseline")
@dataclass
class TemporalBaseline:
    """The limits for shifts, steps and stuck columns."""

    shifts: ShiftBaseline
    stuck: StuckBaseline

    def check_stored(self) -> None:
        if self.shifts.mean.shape != self.stuck.limits.shape:
            raise ValueError("the limits over time have different widths")

    @classmethod
    def fit(cls, series: Series, angular: str | None = None) -> Self:
        """Under an `angular` metric, rows count by their directions."""
        whole = completed(series.values)
        whole = directions(whole, angular) if angular else whole
        tame = without_wild_rows(whole)
        with_gaps, units = np.where(np.isnan(series.values), np.nan, whole)[tame], series.units[tame]
        return cls(ShiftBaseline.fit(whole[tame], units), StuckBaseline.fit(with_gaps, units))

    def calibrated(self, series: Series) -> Self:
        """A copy whose limits are those of later ordinary readings."""
        return type(self)(self.shifts.calibrated(*series), self.stuck.calibrated(*series))
