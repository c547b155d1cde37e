"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from embedkit.io.tables.layout import column_names
from embedkit.io.tables.table import Block, ReadOptions, block_rows, choose_entry


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Block]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        schema = file.schema_arrow
        stored = (schema.pandas_metadata or {}).get("index_columns", [])
        batches = file.iter_batches(block_rows(max(len(schema), 64)), use_threads=False)
        start = 0
        for batch in batches if file.metadata.num_rows else [pa.RecordBatch.from_pylist([], schema)]:
            cells = pa.Table.from_batches([batch]).replace_schema_metadata()
            cells = cells.rename_columns(column_names(cells.column_names, cells.num_columns))
            positions = np.arange(start + 1, start + len(cells) + 1)
            block = Block(cells, positions, index=[name for name in stored if isinstance(name, str)])
            _lift_vectors(block, options.key)
            yield block
            start += len(cells)


def _lift_vectors(block: Block, key: str | None) -> None:
    """A column of equally long lists, as embeddings are often stored, is the matrix of features."""
    lists = [
        field.name
        for field in block.cells.schema
        if hasattr(field.type, "value_field") and pa.types.is_floating(field.type.value_type)
    ]
    if not lists and key is None:
        return
    name = choose_entry(key, lists, "column of vectors")
    vectors = block.cells[name].combine_chunks()
    lengths = vectors.value_lengths().fill_null(0).to_numpy()
    if (uneven := np.flatnonzero(lengths != lengths[:1])).size:
        row = uneven[0]
        raise ValueError(
            f"row {block.positions[row]}, column {name!r}: {lengths[row]} values, not {lengths[0]}"
        )
    values = vectors.flatten().to_numpy(zero_copy_only=False)
    block.matrix = values.reshape(len(vectors), lengths.max(initial=0))
    block.cells = block.cells.drop_columns([name])
