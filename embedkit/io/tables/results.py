"""Result tables: the carried columns, followed by the results."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa


def coordinate_columns(embedding: np.ndarray) -> dict[str, np.ndarray]:
    return {f"tsne_{j + 1}": column for j, column in enumerate(embedding.T)}


def displaced(name: str, taken: Collection[str]) -> str:
    """A new name for an input column that has the name of a result."""
    while name in taken:
        name = f"input_{name}"
    return name


def with_results(carried: pa.Table, results: Mapping[str, Any]) -> pa.Table:
    taken = {*results, *carried.column_names}
    names = [displaced(name, taken) if name in results else name for name in carried.column_names]
    return pa.table([*carried.columns, *map(result_column, results.values())], names=[*names, *results])


def add_results(records: list[dict[str, Any]], results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """`with_results` for rows that are dictionaries, which it changes."""
    taken = set().union(*records)
    for name, values in results.items():
        for record in (record for record in records if name in record) if name in taken else ():
            record[displaced(name, record)] = record[name]
        for record, value in zip(records, python_values(result_column(values)), strict=True):
            record[name] = value
    return records


def result_column(values: Any) -> pa.Array:
    """NaN and None become empty cells. Objects are text, even in a chunk that has none to show it."""
    is_text = isinstance(values, np.ndarray) and values.dtype == object
    return pa.array(values, pa.string() if is_text else None, from_pandas=True)


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """A column's cells, with a float32 as the number that its shortest digits spell."""
    kind = column.type
    if kind == pa.float32():
        column = column.cast(pa.string()).cast(pa.float64())
    elif getattr(kind, "unit", None) == "ns":  # Python's own times stop at microseconds
        coarser = pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")
        try:
            column = column.cast(pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else coarser)
        except pa.ArrowInvalid:
            column = column.cast(pa.string())
    return list(column.to_pylist())
