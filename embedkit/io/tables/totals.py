"""Rows that sum up the rows above them, as spreadsheets have at the foot of a table."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedkit.io.tables.numbers import is_text

_SUM = r"(?i)^\s*(grand |sub-?)?(totals?|sum|summe|gesamt):?\s*$"
_MEAN = r"(?i)^\s*(average|avg|mean|mittelwert):?\s*$"
_LABEL_COLUMNS = 8
_FOOTER_ROWS = 4


class Totals:
    """Follows one table, block by block. Rows of NaN count as zeros."""

    def __init__(self) -> None:
        self._sums: np.ndarray | float = 0.0
        self._count = 0

    @np.errstate(all="ignore")
    def labelled_sums(self, values: np.ndarray, carried: pa.Table) -> list[int]:
        """The rows of the next block that are called a total, and add up all since the last such row."""
        found, start = [], 0
        for row in _rows_called(_SUM, carried):
            self._add(values[start:row])
            start = row
            if self._count > 1 and _agreement(values[row], self._sums, 1e-3) >= 0.5:
                found.append(row)
                self._sums, self._count, start = 0.0, 0, row + 1
        self._add(values[start:])
        return found

    @np.errstate(all="ignore")
    def footer(self, values: np.ndarray, carried: pa.Table) -> int | None:
        """Given the table's last block again, its row of means, if it has one."""
        means = _rows_called(_MEAN, carried)
        if len(means) == 1 and (below := len(values) - means[0]) <= min(_FOOTER_ROWS, self._count - 2):
            above = self._sums - values[-below:].sum(axis=0)
            if _agreement(values[-below], above / (self._count - below), 1e-2) >= 0.5:
                return means[0]
        return None

    def _add(self, values: np.ndarray) -> None:
        sums = values.sum(axis=0)
        self._sums = self._sums + (np.nansum(values, axis=0) if np.isnan(sums).any() else sums)
        self._count += len(values)


def _rows_called(pattern: str, carried: pa.Table) -> list[int]:
    columns = [column for column in carried.columns if is_text(column) and len(column)][:_LABEL_COLUMNS]
    hits = (pc.indices_nonzero(pc.match_substring_regex(column, pattern)) for column in columns)
    return sorted({row for rows in hits for row in rows.to_pylist()})


def _agreement(row: np.ndarray, expected: np.ndarray | float, tolerance: float) -> float:
    """The share of cells that are as expected, leaving out those where both are zero."""
    is_close = np.abs(row - expected) / np.abs(expected) <= tolerance
    return int(is_close.sum()) / max(int(((row != 0) | (expected != 0)).sum()), 1)
