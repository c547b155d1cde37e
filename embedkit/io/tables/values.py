"""Carried columns as the values that estimators and pictures take: labels, ids and times."""

import re
import unicodedata
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedkit.data.time.times import Times
from embedkit.io.tables.columns import select
from embedkit.io.tables.numbers import NumberReader, is_quantity, is_text, matches
from embedkit.io.tables.results import python_values

MAX_CLASSES = 50
_LABEL_NAME = re.compile(
    r"(?i)(predicted_.*|labels?|class|target|y|cluster|category|cell_?type|leiden|louvain)"
)


def as_keys(column: pa.ChunkedArray) -> np.ndarray:
    """Cells as text that compares the way it reads: no outer spaces, one spelling of accents."""
    if not is_text(column):
        column = pa.chunked_array(
            [["" if cell is None else str(cell) for cell in python_values(column)]], pa.string()
        )
    distinct = pc.dictionary_encode(pc.utf8_trim_whitespace(column.fill_null("")).combine_chunks())
    keys = np.array(
        [unicodedata.normalize("NFC", key) for key in distinct.dictionary.to_pylist()], dtype=object
    )
    return np.asarray(keys[distinct.indices.to_numpy()])


def joined_columns(carried: pa.Table, request: str) -> pa.ChunkedArray:
    """One column as it is, or several, such as `Date,Time`, as one of text with spaces between."""
    columns = carried.select(select([request], carried.column_names)).columns
    if len(columns) == 1:
        return columns[0]
    joined = pc.binary_join_element_wise(*(pa.array(as_keys(column), pa.string()) for column in columns), " ")
    return pa.chunked_array([pc.utf8_trim_whitespace(joined)])


def as_labels(column: pa.ChunkedArray, numbers: NumberReader) -> np.ndarray:
    """Floats for a quantity, with NaN for gaps; text for classes, also when a few integers name them."""
    keys = as_keys(column)
    if not numbers.is_numeric(column):
        return keys
    values = numbers.read([column])[:, 0]
    known = np.isfinite(values)
    is_code = is_text(column) and matches(column, r"^\s*0\d").any()
    is_class = (values[known] % 1 == 0).all() and len(np.unique(values[known])) <= MAX_CLASSES
    if is_code or is_class or np.isinf(values).any():
        return keys
    return values


def class_column(carried: pa.Table) -> str | None:
    """The column that looks most like classes: by its name, or else by having few distinct cells."""
    names, most = carried.column_names, min(MAX_CLASSES, len(carried) // 2)
    few = (name for name in names if 1 < len(set(as_keys(carried[name]))) <= most)
    return next(chain(filter(_LABEL_NAME.fullmatch, names), few), None)


def as_times(column: pa.ChunkedArray, numbers: NumberReader, time_format: str | None = None) -> Times:
    """Times as `Times.parse` reads them, but for numbers, which follow the file's decimal mark."""
    if not is_text(column):
        return Times.parse(column, time_format)
    keys = as_keys(column)
    if "" in keys:
        raise ValueError(f"data row {list(keys).index('') + 1} has no time")
    if time_format or not matches(column, "[.,]").any() or not is_quantity(keys[0]):
        return Times.parse(keys, time_format)
    values = numbers.read([column])[:, 0]
    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        raise ValueError(f"the time of data row {row + 1}: {numbers.complaint(keys[row])}")
    return Times.parse(values)
