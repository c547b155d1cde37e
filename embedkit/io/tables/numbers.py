"""Cells to numbers: one in a cell, with either decimal mark, or a whole vector, as embeddings are stored."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SPACES = " \u00a0\u202f'’"
_CURRENCY = "$€£¥"
_TEXT_TYPES = (pa.string().id, pa.large_string().id)
_SAMPLE_CELLS = 20_000
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal]}{_SPACES}]\d{{3}})+"
    digits = rf"(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return rf"^[-+−]?(?:[{_CURRENCY}] ?-?)?{digits}(?:[{_SPACES}]?[{_CURRENCY}])?$"


_NUMBER = {decimal: _pattern(decimal) for decimal in _OTHER_MARK}
# Quantities that cannot be read safely: 12%, (3.5), 3.5- and <0.1; 5.1 cm, 1.5D+02 and 1,23,456; several.
# Their columns count as numeric, so that they end in an error instead of passing for text.
_MARKED = rf"^(?:[-+−<>]?[{_CURRENCY}]?\d[\d.,]* ?%|\([{_CURRENCY}]?[\d.,]+\)|[\d.,]+-|[<>][\d.,]+)$"
_FOREIGN = r"^(?:-?\d+[.,]\d+(?: ?[^\d\s.,]{1,5}|[dD][-+]\d+)|\d\d?(?:,\d\d)+,\d{3}(?:\.\d+)?)$"
_SEVERAL = r"^-?\d[\d.eE+]*(?:[ \t;|]+-?\d[\d.eE+-]*)+$"
_QUANTITY = re.compile("|".join([*_NUMBER.values(), _MARKED, _FOREIGN, _SEVERAL, "^[-+]?(?i:inf(inity)?)$"]))
_GAP = re.compile(r"(?i)^(?:|[-–—]+|\?|\.|n/?a|<na>|-?nan|null|none|missing|#[a-z/0]+[!?]?)$")
_WRAPPERS = r"dtype=[\w.]+|[\w.]+\(|[)'\"]"  # as in array([np.float32(0.5), ...], dtype=float32)
_BARE = r"[-+]?\.?\d[\d.eE+-]*"
# Numbers in brackets, or four bare decimals and more.
_VECTOR = rf"^\s*(?:([\w.]*[\[({{]\s*)+[\"']?{_BARE}[\"')]?[\s,]+\S|(-?\d*\.\d[\deE+-]*[, ]+){{3}}-?\d)"
_SAMPLE_ROWS = 100


def is_quantity(cell: str) -> bool:
    return _QUANTITY.match(cell.strip()) is not None


def is_missing(cell: str) -> bool:
    return _GAP.match(cell.strip()) is not None


def read_cell(text: str, gap: str = _GAP.pattern) -> float:
    """One number with a decimal point: NaN for a gap, infinity for anything else."""
    with suppress(ValueError):
        return float(text)
    return np.nan if re.match(gap, text.strip()) else np.inf


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type.id in _TEXT_TYPES


def matches(cells: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def end_to_end(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """The cells of the columns of text as one column. Work on it is quick however wide the table is."""
    texts = [c if c.type.id == _TEXT_TYPES[0] else c.cast(pa.string()) for c in columns if is_text(c)]
    return pa.chunked_array([chunk for column in texts for chunk in column.chunks], pa.string())


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _cast(cells: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(cells.cast(pa.float64(), safe=False))


class NumberReader:
    """Reads the numbers of one file. Its decimal mark is settled by the first cells that show it."""

    def __init__(self, decimal: str | None = None, delimiter: str | None = None, gaps: Sequence[str] = ()):
        self.decimal = decimal
        # Files with semicolons mostly come from places where 1.234 can mean a thousand and more.
        self._point_is_safe = delimiter != ";"
        self.gap = "|".join([_GAP.pattern, *(f"^{re.escape(text)}$" for text in gaps)])

    def is_numeric(self, column: pa.ChunkedArray) -> bool:
        """Whether a column is meant to hold numbers, even if some of its cells do not."""
        if not is_text(column):
            return _is_number(column.type)
        cells = pc.utf8_trim_whitespace(column.drop_null())
        quantities = matches(cells, _QUANTITY.pattern)[~matches(cells, self.gap)]
        return bool(quantities.any() and quantities.mean() >= 0.5)

    def read(self, columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
        """The (n, d) values of d columns: NaN for a gap, infinity for any other cell that is no number."""
        cells = end_to_end(columns)
        if self.decimal is None:
            self._settle(cells.combine_chunks())
        if all(map(is_text, columns)):
            with suppress(pa.ArrowInvalid):
                return self._read_plain(cells).reshape(len(columns), -1).T
        return np.stack([self._read_column(column) for column in columns]).T

    def complaint(self, cell: object) -> str:
        """Why a cell gave no finite number."""
        if not (text := "" if cell is None else str(cell).strip()):
            return "the cell is empty"
        if any(re.match(pattern, text, re.ASCII) for pattern in _NUMBER.values()):
            if self.decimal is None and re.search(r"\d[.,]\d{3}\D*$", text):
                return f"{text!r} has a decimal or a thousands mark: pass --decimal . or --decimal ,"
            if not re.match(_NUMBER[mark := self.decimal or "."], text):
                return f"{text[:40]!r} is not a number where the decimal mark is {mark!r}"
            return f"{text[:40]!r} is too large, or one of --na-values"
        if re.match(_SEVERAL, text):
            return f"{text[:40]!r} holds several numbers: pass --delimiter"
        return f"{text[:40]!r} is not a {'finite ' if 'inf' in text.lower() else ''}number"

    def _settle(self, cells: pa.Array) -> None:
        text = bytes(cells.buffers()[2] or b"")
        if b"," not in text and (self._point_is_safe or b"." not in text):  # the usual case must be quick
            self.decimal = "." if re.search(rb"\.\d", text) else None
            return
        cells = cells.filter(matches(cells, "[.,]"))
        cells = pc.utf8_trim_whitespace(cells[:: len(cells) // _SAMPLE_CELLS + 1])
        fits = {mark: cells.filter(matches(cells, _NUMBER[mark])) for mark in _NUMBER}
        mark = max(fits, key=lambda mark: len(fits[mark]))
        lead = len(fits[mark]) - len(fits[_OTHER_MARK[mark]])  # cells that fit both marks cancel out
        # A few mistyped cells must not turn every 1.234 into a thousand and more.
        at_stake = matches(fits[mark], rf"^[^{mark}]*[{_OTHER_MARK[mark]}][^{mark}]*$").sum()
        if lead > (1 + at_stake // 100 if at_stake else 0):
            self.decimal = mark

    def _read_plain(self, cells: pa.ChunkedArray) -> np.ndarray:
        """Raises ArrowInvalid unless every cell is a bare number."""
        if self.decimal == "." or (self.decimal is None and self._point_is_safe):
            return _cast(cells)
        cells = pc.replace_substring(cells, ".", "?")
        return _cast(pc.replace_substring(cells, ",", ".") if self.decimal else cells)

    def _read_column(self, column: pa.ChunkedArray) -> np.ndarray:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return self._read_plain(pc.utf8_trim_whitespace(column)) if is_text(column) else _cast(column)
        cells = pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
        decimal, is_gap = self.decimal or ".", matches(cells, self.gap)
        valid = matches(cells, _NUMBER[decimal]) & ~matches(cells, "^[-+−].*[$€£¥] ?-")
        if self.decimal is None:
            valid &= ~matches(cells, "," if self._point_is_safe else "[.,]")
        cells = pc.if_else(valid, cells, "inf")
        cells = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[decimal]}{_SPACES}{_CURRENCY}]", "")
        cells = pc.replace_substring(pc.replace_substring(cells, "−", "-"), ",", ".")
        return np.where(is_gap, np.nan, _cast(cells))


def vector_width(column: pa.ChunkedArray) -> int:
    """The length that most of a column's vectors of numbers have; 0 if there is no such length."""
    sample, kind = column.slice(0, _SAMPLE_ROWS), getattr(column.type, "storage_type", column.type)
    if is_text(column) and matches(sample, _VECTOR).any():
        sample = sample.filter(matches(sample, r"\d"))
    elif not _is_list(kind):
        return 0
    flat, lengths = _entries(sample.combine_chunks())
    counts = np.bincount(lengths[lengths > 0], minlength=1)
    # Lists of any length, such as tokens, are no vectors. Nor are a few pairs of brackets in running text.
    return int(counts.argmax()) if NumberReader().is_numeric(flat) and 2 * counts.max() > counts.sum() else 0


def read_vectors(column: pa.ChunkedArray, width: int) -> np.ndarray:
    """(n, width) values. A row without a vector is NaN; one with a vector of another length is infinite."""
    flat, lengths = _entries(column.combine_chunks())
    is_ready, fits = pa.types.is_primitive(flat.type), lengths == width
    numbers = np.asarray(flat) if is_ready else NumberReader(".").read([pa.chunked_array([flat])])
    if fits.all():
        return numbers.reshape(-1, width)
    values = np.where(lengths > 1, np.inf, np.nan).repeat(width).reshape(-1, width)
    values[fits] = numbers[fits.repeat(lengths)].reshape(-1, width)
    return values


def _is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field") and (_is_number(kind.value_type) or _is_list(kind.value_type))


def _entries(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The entries of all vectors end to end, and how many each has. A vector may be nested, as [[1, 2]]."""
    if is_text(lists):
        if matches(lists, r"\w\(|['\"]").any():
            lists = pc.replace_substring_regex(lists, _WRAPPERS, " ")
        lists = pc.ascii_split_whitespace(pc.ascii_trim(pc.replace_substring(lists, ",", " "), "[](){} \n"))
    lists = getattr(lists, "storage", lists)
    flat, lengths = lists.flatten(), np.asarray(pc.list_value_length(lists).fill_null(0))
    if _is_list(flat.type):
        flat, inner = _entries(flat)
        lengths = np.diff(np.r_[0, inner.cumsum()][lengths.cumsum()], prepend=0)
    return flat, lengths
