"""Columns that never varied. Any change in one is novel, whatever its size and its unit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from embedkit.core.kernels import kernel
from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import ROUNDING, centred, column_ranges, dense, nonzero_counts, varies
from embedkit.data.types import Matrix, is_sparse

_RARE = 2  # a column that so few rows use could as well have been empty
_TOLERATED, _TOLERATED_ROWS = 0.01, 3


@storable("constant_columns")
@dataclass
class ConstantColumns:
    """The positions of those columns, their values, and the relative change that is only rounding."""

    columns: np.ndarray
    values: np.ndarray
    rounding: float

    def check_stored(self) -> None:
        if self.columns.ndim != 1 or self.values.shape != self.columns.shape:
            raise ValueError("the constant columns' arrays do not agree")

    @classmethod
    def find(cls, values: Matrix) -> Self:
        """The constant columns of all the reference rows."""
        lowest, highest = column_ranges(values)
        constant = ~varies(lowest, highest)
        return cls(np.flatnonzero(constant), highest[constant].astype(float), ROUNDING[values.dtype.itemsize])

    def without_rare(self, sample: Matrix) -> Self:
        """Leave out the empty columns if ordinary rows often use a column that no other does, as texts do.

        By Good and Turing's argument, new rows will do so about as often.
        """
        if self.values.all():
            return self
        counts = nonzero_counts(sample)
        n_rows = np.count_nonzero(nonzero_counts(sample[:, (counts > 0) & (counts <= _RARE)], axis=1))
        return self._only((self.values != 0) | (n_rows <= max(_TOLERATED_ROWS, _TOLERATED * sample.shape[0])))

    def still_in(self, values: Matrix) -> Self:
        """Those that later ordinary rows leave as they were, or as good as."""
        return self._only(self._moved(values).sum(axis=0) <= _TOLERATED / 2 * values.shape[0])

    def _only(self, kept: np.ndarray) -> Self:
        return replace(self, columns=self.columns[kept], values=self.values[kept])

    def _moved(self, values: Matrix) -> Matrix:
        """(m, constant columns): which have another value. A gap is no change."""
        rounding = max(self.rounding, ROUNDING[values.dtype.itemsize])
        if not is_sparse(values):
            return _differ(np.ascontiguousarray(values), self.columns, self.values, rounding)
        changes = centred(values[:, self.columns], self.values)
        with np.errstate(over="ignore"):
            return abs(changes * (1 / np.where(self.values, np.abs(self.values) * rounding, 1e-200))) > 1

    def count(self, values: Matrix) -> np.ndarray:
        return self._moved(values).sum(axis=1)

    def blame(self, values: Matrix) -> np.ndarray:
        blame = np.zeros(values.shape)
        blame[:, self.columns] = dense(self._moved(values))
        return blame


@kernel
def _differ(rows: Any, columns: Any, constants: Any, rounding: float) -> Any:
    moved = np.empty((len(rows), len(columns)), np.bool_)
    for row in range(len(rows)):
        for i in range(len(columns)):
            moved[row, i] = abs(rows[row, columns[i]] - constants[i]) > rounding * abs(constants[i])
    return moved
