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


def result_column(values: Any) -> pa.Array:
    """NaN and None become empty cells. Objects are text, even in a chunk that has none to show it."""
    is_text = isinstance(values, np.ndarray) and values.dtype == object
    return pa.array(values, pa.string() if is_text else None, from_pandas=True)


def short_floats(column: Any) -> Any:
    """A float32 column as the float64 numbers that its shortest digits spell."""
    return column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
