"""Carried columns as the values that estimators and pictures take: labels, ids and times."""

import re
import unicodedata

import numpy as np
import pyarrow as pa

from embedkit.data.time.times import Times
from embedkit.io.tables.columns import select
from embedkit.io.tables.numbers import NumberReader, is_quantity, is_text, matches
from embedkit.io.tables.results import python_values

MAX_CLASSES = 50
_LABEL = re.compile(r"(?i)predicted_.*|labels?|class|target|y|cluster|category|cell_?type|leiden|louvain")


def as_keys(column: pa.ChunkedArray) -> np.ndarray:
    """Cells as text that compares the way it reads: no outer spaces, one spelling of accents."""
    if not is_text(column):
        texts = [None if cell is None else str(cell) for cell in python_values(column)]
        column = pa.chunked_array([texts], pa.string())
    distinct = column.fill_null("").combine_chunks().dictionary_encode()
    keys = [unicodedata.normalize("NFC", key.strip()) for key in distinct.dictionary.to_pylist()]
    return np.array(keys, object)[distinct.indices.to_numpy()]


def joined_columns(carried: pa.Table, request: str) -> pa.ChunkedArray:
    """One column as it is, or several, such as `Date,Time`, as one of text with spaces between."""
    columns = carried.select(select([request], carried.column_names)).columns
    if len(columns) == 1:
        return columns[0]
    return pa.chunked_array([list(map(" ".join, zip(*map(as_keys, columns), strict=True)))], pa.string())


def as_labels(column: pa.ChunkedArray, numbers: NumberReader) -> np.ndarray:
    """Floats for a quantity, with NaN for gaps; text for classes, also when a few integers name them."""
    if not numbers.is_numeric(column) or (is_text(column) and matches(column, r"^\s*0\d").any()):
        return as_keys(column)
    values = numbers.read([column])[:, 0]
    known = np.unique(values[np.isfinite(values)])
    is_class = (known % 1 == 0).all() and len(known) <= MAX_CLASSES
    return as_keys(column) if is_class or np.isinf(values).any() else values


def class_column(carried: pa.Table) -> str | None:
    """The column that looks most like classes: by its name, or else by having few distinct cells."""
    names, most = carried.column_names, min(MAX_CLASSES, len(carried) // 2)
    few = (name for name in names if 1 < len(set(as_keys(carried[name]))) <= most)
    return next(filter(_LABEL.fullmatch, names), None) or next(few, None)


def as_times(column: pa.ChunkedArray, numbers: NumberReader, time_format: str | None = None) -> Times:
    """Times as `Times.parse` reads them, but for decimals, which follow the file's decimal mark."""
    if not is_text(column):
        return Times.parse(column, time_format)
    keys, values = as_keys(column), None
    if not time_format and matches(column, "[.,]").any() and is_quantity(keys[0]):
        values = numbers.read([column])[:, 0]
    for row in np.flatnonzero(keys == "" if values is None else ~np.isfinite(values)):
        raise ValueError(f"the time of data row {row + 1}: {numbers.complaint(keys[row])}")
    return Times.parse(keys if values is None else values, time_format)
