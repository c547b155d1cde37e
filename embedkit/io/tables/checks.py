"""Numbers that are no readings: rows of totals, and codes such as -999 that stand for a gap."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from embedkit.io.tables.numbers import is_text, matches, read_cell
from embedkit.io.tables.table import Choice

_SUM = r"(?i)^\s*(grand |sub-?)?(totals?|sum|summe|gesamt):?\s*$"
_MEAN = r"(?i)^\s*(average|avg|mean|mittelwert):?\s*$"
_LABEL_COLUMNS = 8
_FOOTER_ROWS = 4
_GAP_CODE = re.compile(r"-\d+|-?9[9.]*9(\.25)?|32767|65535|.*e\+[23]\d")
_SAMPLE_CELLS = 100_000


class Totals:
    """Follows one table, block by block. Gaps count as zeros."""

    _sums: np.ndarray | float = 0.0
    _count = 0

    @np.errstate(all="ignore")
    def find(self, values: np.ndarray, carried: pa.Table, footer: bool) -> list[int]:
        """The rows of the next block that are called a total, and add up all since the last such row.

        With `footer`, also a row near the end that alone is called a mean, and is one.
        """
        has_mean = footer and _rows_called(_MEAN, carried[-_FOOTER_ROWS:])
        means = rows if has_mean and len(rows := _rows_called(_MEAN, carried)) == 1 else []
        found, start = [], 0
        for row in sorted({*_rows_called(_SUM, carried), *means}):
            self._add(values[start:row])
            expected = self._sums / (max(self._count, 1) if row in means else 1)
            agrees = abs(values[row] / expected - 1) <= (1e-2 if row in means else 1e-3)
            start = row
            if self._count > 1 and 2 * agrees.sum() >= max(((values[row] != 0) | (expected != 0)).sum(), 1):
                found.append(row)
                self._sums, self._count, start = 0.0, 0, row + 1
        self._add(values[start:])
        return found

    def _add(self, values: np.ndarray) -> None:
        sums = values.sum(axis=0)
        self._sums += sums if np.isfinite(sums).all() else values.sum(axis=0, where=np.isfinite(values))
        self._count += len(values)


def _rows_called(pattern: str, carried: pa.Table) -> list[int]:
    columns = list(filter(is_text, carried.columns))[:_LABEL_COLUMNS]
    return sorted({int(row) for column in columns for row in np.flatnonzero(matches(column, pattern))})


def prepared(values: Any, choice: Choice) -> Any:
    """The values with NaN for the numbers among `na_values`, and through `arcsinh` if that is asked for."""
    if not isinstance(values, np.ndarray):  # sparse
        return type(values)((prepared(values.data, choice), values.indices, values.indptr), values.shape)
    codes = [code for code in map(read_cell, choice.na_values) if np.isfinite(code)]
    exact = np.array(codes, np.result_type(values, np.float32))  # -99.9 is another number in float32
    values = np.where(np.isin(values, exact), np.nan, values) if codes else values
    return np.arcsinh(values / choice.arcsinh) if choice.arcsinh else values


def refuse_gap_codes(values: np.ndarray, places: list[str]) -> None:
    """Refuses a number such as -200 or 9999 that recurs in a column, far from all its other values."""
    sample = np.asfortranarray(values[:: values.size // _SAMPLE_CELLS + 1])
    for ends in (np.fmin.reduce(sample), np.fmax.reduce(sample)):
        codes = {j: str(ends[j]).removesuffix(".0") for j in np.flatnonzero((sample == ends).sum(0) >= 3)}
        for j, code in (item for item in codes.items() if _GAP_CODE.fullmatch(item[1])):
            rest = np.unique(sample[np.isfinite(sample[:, j]) & (sample[:, j] != ends[j]), j]).astype(float)
            is_far = len(rest) >= 5 and abs(rest - ends[j]).min() > np.ptp(rest)
            if is_far or (ends[j] <= -99 and len(rest) > 1 and rest[0] >= 0):  # or the only negative value
                advice = f"pass --na-values {code} if that stands for a gap, or else --na-values none"
                raise ValueError(f"{places[j]} often holds {code}, far from all else in it: {advice}")
