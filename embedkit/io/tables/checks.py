"""Numbers that are no readings: rows of totals, and codes such as -999 that stand for a gap."""

import re

import numpy as np
import pyarrow as pa

from embedkit.io.tables.numbers import is_text, matches
from embedkit.io.tables.table import Choice

_SUM = r"(?i)^\s*(grand |sub-?)?(totals?|sum|summe|gesamt):?\s*$"
_MEAN = r"(?i)^\s*(average|avg|mean|mittelwert):?\s*$"
_LABEL_COLUMNS = 8
_FOOTER_ROWS = 4
_GAP_CODE = re.compile(r"-\d+|-?9[9.]*9(\.25)?|32767|65535|.*e\+[23]\d")
_SAMPLE_CELLS = 4_000_000


class Totals:
    """Follows one table, block by block. Gaps count as zeros."""

    def __init__(self) -> None:
        self._sums: np.ndarray | float = 0.0
        self._count = 0

    @np.errstate(all="ignore")
    def find(self, values: np.ndarray, carried: pa.Table, footer: bool) -> list[int]:
        """The rows of the next block that are called a total, and add up all since the last such row.

        With `footer`, also a row near the end that alone is called a mean, and is one.
        """
        means = _rows_called(_MEAN, carried) if footer else []
        means = means if len(means) == 1 and means[0] >= len(values) - _FOOTER_ROWS else []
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
        self._sums = self._sums + values.sum(axis=0, where=np.isfinite(values))
        self._count += len(values)


def _rows_called(pattern: str, carried: pa.Table) -> list[int]:
    columns = list(filter(is_text, carried.columns))[:_LABEL_COLUMNS]
    return sorted({int(row) for column in columns for row in np.flatnonzero(matches(column, pattern))})


def prepared(values: np.ndarray, choice: Choice) -> np.ndarray:
    """The values with NaN for the numbers among `na_values`, and through `arcsinh` if that is asked for."""
    codes = [
        float(text) for text in choice.na_values if re.fullmatch(r"[-+]?\.?\d+\.?\d*([eE][-+]?\d+)?", text)
    ]
    exact = np.array(codes, np.result_type(values, np.float32))  # -99.9 is another number in float32
    values = np.where(np.isin(values, exact), np.nan, values) if codes else values
    return np.arcsinh(values / choice.arcsinh) if choice.arcsinh else values


def refuse_gap_codes(values: np.ndarray, names: list[str]) -> None:
    """Refuses a number such as -200 or 9999 that recurs in a column, far from all its other values."""
    sample = values[:: values.size // _SAMPLE_CELLS + 1]
    for extremes in (np.fmin.reduce(sample), np.fmax.reduce(sample)):
        for j in np.flatnonzero((sample == extremes).sum(axis=0) >= 3):
            if _GAP_CODE.fullmatch(code := str(extremes[j]).removesuffix(".0")):
                rest = np.unique(sample[abs(sample[:, j] - extremes[j]) > 0, j]).astype(float)
                if len(rest) >= 5 and abs(rest - extremes[j]).min() > np.ptp(rest):
                    raise ValueError(
                        f"column {names[j]!r} holds {code} again and again, far from its other values: "
                        f"pass --na-values {code} if that stands for a gap, or else --na-values none"
                    )
