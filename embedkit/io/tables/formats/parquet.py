"""Parquet files, and folders of them as Dask and Spark write."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

import pyarrow as pa

from embedkit.io.tables.layout import column_names
from embedkit.io.tables.table import Block, block_rows
from embedkit.io.tables.text import Source


def read_parquet(source: Source) -> Iterator[Block]:
    from pyarrow.parquet import ParquetFile

    path, n_rows = source.path, 0
    parts = [part.relative_to(path).as_posix() for part in path.rglob("*.p*q*")] if path.is_dir() else [""]
    # Writers keep files such as _SUCCESS for themselves, and part.2 comes before part.10.
    parts = [part for part in parts if not re.search("(^|/)[._]", part) and not (path / part).is_dir()]
    parts.sort(key=lambda part: re.sub(r"\d+", lambda number: number[0].zfill(20), part))
    if not parts:
        raise ValueError("a folder must hold Parquet files, one 10x matrix or a zarr store of AnnData")
    for part in parts:
        keys = dict(re.findall("([^/=]+)=([^/]*)/", part))  # a folder such as year=2024 stands for a column
        with ParquetFile(path / part, buffer_size=1 << 16, pre_buffer=False) as file:
            schema = file.schema_arrow
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            labels = [name for name in schema.names if name in index] + list(keys)
            batches = file.iter_batches(block_rows(max(len(schema), 64)), use_threads=False)
            is_empty = part == parts[-1] and n_rows + file.metadata.num_rows == 0
            for batch in [schema.empty_table()] if is_empty else batches:
                columns = batch.columns + [pa.repeat(unquote(value), len(batch)) for value in keys.values()]
                cells = pa.table(columns, column_names([*schema.names, *keys]))
                yield Block(cells, range(n_rows + 1, n_rows + len(cells) + 1), labels=labels)
                n_rows += len(cells)
