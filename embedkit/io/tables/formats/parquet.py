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
            pandas = schema.pandas_metadata or {"index_columns": [], "columns": []}
            labels = [
                column["name"] for column in pandas["columns"] if column["pandas_type"] == "categorical"
            ]
            labels += [*pandas["index_columns"], *keys]
            batches = file.iter_batches(block_rows(max(len(schema), 64)), use_threads=False)
            is_empty = part == parts[-1] and n_rows + file.metadata.num_rows == 0
            for cells in [schema.empty_table()] if is_empty else map(pa.table, batches):
                while any(map(pa.types.is_struct, cells.schema.types)):
                    cells = cells.flatten()  # to motor.speed, as in JSON
                for key in (key for key in keys if key not in schema.names):
                    cells = cells.append_column(key, pa.repeat(unquote(keys[key]), len(cells)))
                cells = cells.rename_columns(column_names(cells.column_names))
                yield Block(cells, range(n_rows + 1, n_rows + len(cells) + 1), labels=labels)
                n_rows += len(cells)
