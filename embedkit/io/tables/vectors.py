"""Columns with a whole vector in each cell, as embeddings are stored: Arrow lists and tensors, or text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedkit.io.tables.numbers import NumberReader, is_text, matches

_WRAPPERS = r"dtype=[\w.]+|[\w.]+\(|\)"  # as in array([np.float32(0.5), ...], dtype=float32)
_NUMBER = r"[-+]?\.?\d[\d.eE+-]*"
_VECTOR = rf"^\s*(?:(?:[\w.]*[\[({{]\s*)+{_NUMBER}\)?[\s,]+\S|(?:-?\d*\.\d[\deE+-]*[, ]+){{3}}{_NUMBER})"
_SAMPLE_ROWS = 100


def vector_width(column: pa.ChunkedArray) -> int:
    """The length that most of a column's vectors of numbers have; 0 if there is no such length."""
    sample = column.slice(0, _SAMPLE_ROWS)
    kind = getattr(getattr(column.type, "storage_type", column.type), "value_field", None)
    if is_text(column) and matches(sample, _VECTOR).any():
        sample = sample.filter(matches(sample, r"\d"))
    elif kind is None or not (pa.types.is_integer(kind.type) or pa.types.is_floating(kind.type)):
        return 0
    lists, lengths = _as_lists(sample)
    counts = np.bincount(lengths[lengths > 0], minlength=1)
    # Lists of any length, such as tokens, are no vectors. Nor are a few pairs of brackets in running text.
    is_numeric = NumberReader().is_numeric(lists.flatten())
    return int(counts.argmax()) if is_numeric and 2 * counts.max() > counts.sum() else 0


def read_vectors(column: pa.ChunkedArray, width: int) -> np.ndarray:
    """(n, width) values. A row without a vector is NaN; one with a vector of another length is infinite."""
    lists, lengths = _as_lists(column)
    fits = lengths == width
    flat = (lists if fits.all() else lists.filter(fits)).flatten()
    numbers = NumberReader(".").read([pa.chunked_array([flat])]) if is_text(flat) else np.asarray(flat)
    if fits.all():
        return numbers.reshape(-1, width)
    values = np.where(lengths > 1, np.inf, np.nan).repeat(width).reshape(-1, width)
    values[fits] = numbers.reshape(-1, width)
    return values


def _as_lists(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    lists = column.combine_chunks()
    if is_text(lists):
        if matches(lists, r"\w\(").any():
            lists = pc.replace_substring_regex(lists, _WRAPPERS, " ")
        lists = pc.ascii_split_whitespace(pc.ascii_trim(pc.replace_substring(lists, ",", " "), "[](){} \n"))
    lists = getattr(lists, "storage", lists)
    return lists, np.asarray(pc.list_value_length(lists).fill_null(0))
