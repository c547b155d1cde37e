"""Cells to numbers, with either decimal mark."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SPACES = " \u00a0\u202f'’"
_CURRENCY = "$€£¥"
_SAMPLE_CELLS = 20_000
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal]}{_SPACES}]\d{{3}})+"
    digits = rf"(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return rf"^[-+−]?(?:[{_CURRENCY}] ?-?)?{digits}(?:[{_SPACES}]?[{_CURRENCY}])?$"


_NUMBER = {decimal: _pattern(decimal) for decimal in _OTHER_MARK}
# Quantities that cannot be read safely: 12%, (3.5), 3.5-, <0.1, 5.1 cm, and several from a wrong split.
# Their columns count as numeric, so that they end in an error instead of passing for text.
_UNSAFE = (
    rf"^(?:[-+−<>]?[{_CURRENCY}]?\d[\d.,]* ?%|\([{_CURRENCY}]?[\d.,]+\)|[\d.,]+-|[<>][\d.,]+"
    r"|-?\d+[.,]\d+ ?[^\d\s.,]{1,5}|-?\d+[.,]\d+[dD][-+]\d+|\d\d?(?:,\d\d)+,\d{3}(?:\.\d+)?)$"
)
_SEVERAL = r"^-?\d[\d.eE+]*(?:[ \t;|]+-?\d[\d.eE+-]*)+$"
_QUANTITY = "|".join([*_NUMBER.values(), _UNSAFE, _SEVERAL])
_MISSING = r"(?i)^(?:|-+|\?|\.|n/?a|<na>|nan|null|none|missing|[-+]?inf(?:inity)?|#[a-z/0]+[!?]?)$"
_quantity, _missing = re.compile(_QUANTITY), re.compile(_MISSING)


def is_quantity(cell: str) -> bool:
    return _quantity.match(cell.strip()) is not None


def is_missing(cell: str) -> bool:
    return _missing.match(cell.strip()) is not None


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def count_matches(cells: pa.ChunkedArray, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(cells, pattern)).as_py() or 0)


def is_numeric(column: pa.ChunkedArray) -> bool:
    """Whether a column is meant to hold numbers, even if some of its cells do not."""
    if not is_text(column):
        kind = column.type
        return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))
    with suppress(pa.ArrowInvalid):
        column.slice(0, 8).cast(pa.float64())  # a failing cast is slow in proportion to its length
        return bool(np.isfinite(_cast(column)).any())
    cells = pc.utf8_trim_whitespace(column.drop_null())
    quantities = count_matches(cells, _QUANTITY)
    return quantities > 0 and 2 * quantities >= len(cells) - count_matches(cells, _MISSING)


def are_plain_numbers(columns: Sequence[pa.ChunkedArray]) -> bool:
    """Whether columns of text hold only bare, finite numbers without leading zeros, judged all at once."""
    if any(column.type != pa.string() for column in columns):
        return False
    try:
        _cast(_end_to_end([column.slice(0, 1) for column in columns]))
        cells = _end_to_end(columns)
        return bool(np.isfinite(_cast(cells)).all()) and not count_matches(cells, r"^0\d")
    except pa.ArrowInvalid:
        return False


def _end_to_end(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())


def _cast(cells: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy())


class NumberReader:
    """Reads the numbers of one file. Its decimal mark is settled by the first cells that show it."""

    def __init__(self, decimal: str | None = None, delimiter: str | None = None):
        self.decimal = decimal
        # Files with semicolons mostly come from places where 1.234 can mean a thousand and more.
        self._point_is_safe = delimiter != ";"

    def read(self, columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
        """The (n, d) values of d columns, with NaN for each cell that is not plainly a number."""
        if self.decimal is None:
            self._settle(_end_to_end([column.cast(pa.string()) for column in columns if is_text(column)]))
        if all(column.type == pa.string() for column in columns):
            with suppress(pa.ArrowInvalid):
                return self._read_plain(_end_to_end(columns)).reshape(len(columns), -1).T
        return np.stack([self._read_column(column) for column in columns]).T

    def complaint(self, cell: object) -> str:
        """Why `read` gave no finite number for this cell."""
        text = "" if cell is None else str(cell).strip()
        if not text:
            return "the cell is empty"
        if any(re.match(pattern, text, re.ASCII) for pattern in _NUMBER.values()):
            if self.decimal is None and re.search(r"\d[.,]\d{3}\D*$", text):
                return f"{text!r} has a decimal or a thousands mark: pass --decimal . or --decimal ,"
            if not re.match(_NUMBER[mark := self.decimal or "."], text):
                return f"{text[:40]!r} is not a number where the decimal mark is {mark!r}"
        if re.match(_SEVERAL, text):
            return f"{text[:40]!r} holds several numbers: pass --delimiter"
        return f"{text[:40]!r} is not a {'finite ' if 'inf' in text.lower() else ''}number"

    def _settle(self, cells: pa.ChunkedArray) -> None:
        cells = cells.combine_chunks()
        text = cells.buffers()[2].to_pybytes() if cells.buffers()[2] else b""
        if b"." not in text and b"," not in text:  # a table of counts never settles, so this must be quick
            return
        cells = cells.filter(pc.match_substring_regex(cells, "[.,]"))
        cells = pc.utf8_trim_whitespace(cells[:: len(cells) // _SAMPLE_CELLS + 1])
        fits = {mark: cells.filter(pc.match_substring_regex(cells, _NUMBER[mark])) for mark in _NUMBER}
        mark = max(fits, key=lambda mark: len(fits[mark]))
        lead = len(fits[mark]) - len(fits[_OTHER_MARK[mark]])  # cells that fit both marks cancel out
        # A few mistyped cells must not turn every 1.234 into a thousand and more.
        at_stake = count_matches(fits[mark], rf"^[^{mark}]*[{_OTHER_MARK[mark]}][^{mark}]*$")
        if lead > (1 + at_stake // 100 if at_stake else 0):
            self.decimal = mark
        elif self._point_is_safe and len(fits["."]) and not count_matches(cells, ","):
            self.decimal = "."  # as these cells are about to be read

    def _read_plain(self, cells: pa.ChunkedArray) -> np.ndarray:
        """Raises ArrowInvalid unless every cell is a bare number."""
        if self.decimal == "." or (self.decimal is None and self._point_is_safe):
            return _cast(cells)
        cells = pc.replace_substring(cells, ".", "?")
        return _cast(pc.replace_substring(cells, ",", ".") if self.decimal else cells)

    def _read_column(self, column: pa.ChunkedArray) -> np.ndarray:
        if not is_text(column):
            try:
                return _cast(column)
            except pa.ArrowNotImplementedError:
                return np.full(len(column), np.nan)
        cells = pc.utf8_trim_whitespace(column)
        with suppress(pa.ArrowInvalid):
            return self._read_plain(cells)
        decimal = self.decimal or "."
        valid = pc.match_substring_regex(cells, _NUMBER[decimal])
        if self.decimal is None:
            unsure = pc.match_substring_regex(cells, "," if self._point_is_safe else "[.,]")
            valid = pc.and_not(valid, unsure)
        cells = pc.if_else(valid, cells, "nan")
        cells = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[decimal]}{_SPACES}{_CURRENCY}]", "")
        cells = pc.replace_substring(pc.replace_substring(cells, "−", "-"), ",", ".")
        return _cast(pc.replace_substring_regex(cells, "^[-+]-.*", "nan"))
