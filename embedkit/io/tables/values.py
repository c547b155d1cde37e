"""Carried columns as the values that estimators and pictures take: labels, ids and times."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from itertools import chain, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedkit.io.tables.numbers import (
    NumberReader,
    count_matches,
    is_missing,
    is_numeric,
    is_quantity,
    is_text,
)

_DATES = [
    *(
        mark.join(order)
        for mark in "/-"
        for year in ("%Y", "%y")
        for order in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *("%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d", "%Y-%m-%d", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y", ""),
]
_CLOCKS = ["", "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"]
MAX_CLASSES = 50
_LABEL_NAME = re.compile(
    r"(?i)(predicted_.*|labels?|class|target|y|cluster|category|cell_?type|leiden|louvain)"
)


def as_keys(column: pa.ChunkedArray) -> np.ndarray:
    """Cells as text that compares the way it reads: no outer spaces, one spelling of accents."""
    if not is_text(column):
        column = pa.chunked_array(
            [["" if cell is None else str(cell) for cell in column.to_pylist()]], pa.string()
        )
    distinct = pc.dictionary_encode(pc.utf8_trim_whitespace(column.fill_null("")).combine_chunks())
    keys = np.array(
        [unicodedata.normalize("NFC", key) for key in distinct.dictionary.to_pylist()], dtype=object
    )
    return np.asarray(keys[distinct.indices.to_numpy()])


def as_labels(column: pa.ChunkedArray, numbers: NumberReader) -> np.ndarray:
    """Floats for a quantity, with NaN for gaps; text for classes, also when a few integers name them."""
    keys = as_keys(column)
    if not is_numeric(column):
        return keys
    values = numbers.read([column])[:, 0]
    known = np.isfinite(values)
    is_code = is_text(column) and count_matches(column, r"^\s*0\d") > 0
    is_class = (values[known] % 1 == 0).all() and len(np.unique(values[known])) <= MAX_CLASSES
    if is_code or is_class or not all(map(is_missing, keys[~known])):
        return keys
    return np.where(known, values, np.nan)


def class_column(carried: pa.Table) -> str | None:
    """The column that looks most like classes: by its name, or else by having few distinct cells."""
    names, most = carried.column_names, min(MAX_CLASSES, len(carried) // 2)
    few = (name for name in names if 1 < len(set(as_keys(carried[name]))) <= most)
    return next(chain(filter(_LABEL_NAME.fullmatch, names), few), None)


def as_times(column: pa.ChunkedArray, numbers: NumberReader, time_format: str | None = None) -> np.ndarray:
    """Numbers, dates or ISO 8601 text. Other spellings are read if one format alone fits every cell."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not is_text(column) and time_format is None:
        zoned = getattr(column.type, "tz", None) is not None
        return np.array(column.to_pylist(), dtype=object) if zoned else np.asarray(column.to_numpy())
    keys = as_keys(column)
    distinct = list(dict.fromkeys(keys))
    if "" in distinct:
        raise ValueError(f"data row {list(keys).index('') + 1} has no time")
    if time_format is None and (not distinct or is_quantity(distinct[0])):
        if all(re.fullmatch(r"-?\d+", key) for key in distinct):
            return keys
        values = numbers.read([column])[:, 0]
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            raise ValueError(f"the time of data row {bad[0] + 1}: {numbers.complaint(keys[bad[0]])}")
        return values
    if time_format is None and re.match(r"\d{4}-(W?\d\d)(-\d\d?)?($|[ T]\d\d(?!.*[AP]M))", distinct[0]):
        return keys
    dates = dict(zip(distinct, _read_dates(distinct, time_format), strict=True))
    return np.array([dates[key] for key in keys], dtype=object)


def _read_dates(texts: list[str], time_format: str | None) -> list[Any]:
    if time_format is not None:
        return [datetime.strptime(text, time_format) for text in texts]
    readings: dict[str, list[datetime]] = {}
    unread = []
    for day in _DATES:
        # Spreadsheets leave the clock out at midnight, so one column can hold several of these.
        formats = [f"{day} {clock}".strip() for clock in _CLOCKS]
        dates = list(takewhile(bool, (_first_fit(text, formats) for text in texts)))
        if len(dates) < len(texts):
            unread.append(len(dates))
        elif dates not in readings.values():
            readings[formats[0]] = dates
    if not readings:
        raise ValueError(
            f"cannot read the time {texts[max(unread)]!r}: pass --time-format, such as '%d/%m/%Y %H:%M'"
        )
    if len(readings) > 1:
        options = " or ".join(map(repr, readings))
        raise ValueError(
            f"in dates such as {texts[0]!r} the day or the month could be first: pass --time-format {options}"
        )
    return next(iter(readings.values()))


def _first_fit(text: str, formats: list[str]) -> Any:
    """The date that the text spells, or None. The format that fits moves to the front for the next text."""
    for i, candidate in enumerate(formats):
        with suppress(ValueError):
            date = datetime.strptime(text, candidate)
            formats.insert(0, formats.pop(i))
            return date
    return None
