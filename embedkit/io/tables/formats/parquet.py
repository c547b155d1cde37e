"""Parquet files, and folders of them as Dask and Spark write."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from embedkit.io.tables.layout import column_names
from embedkit.io.tables.table import Block, block_rows
from embedkit.io.tables.text import Source


def read_parquet(source: Source) -> Iterator[Block]:
    from pyarrow.parquet import ParquetFile

    n_rows, parts = 0, _parts(source.path) if source.path.is_dir() else [source.path]
    for part in parts:
        # Folders such as year=2024 hold a column that their files leave out.
        keys = dict(name.split("=", 1) for name in part.relative_to(source.path).parent.parts if "=" in name)
        with ParquetFile(part, buffer_size=1 << 16, pre_buffer=False) as file:
            schema = file.schema_arrow
            index = [
                name
                for name in (schema.pandas_metadata or {}).get("index_columns", [])
                if name in schema.names
            ]
            batches = file.iter_batches(block_rows(max(len(schema), 64)), use_threads=False)
            if part == parts[-1] and n_rows + file.metadata.num_rows == 0:
                batches = [pa.RecordBatch.from_pylist([], schema)]
            for batch in batches:
                columns = {key: pa.repeat(unquote(value), len(batch)) for key, value in keys.items()}
                cells = pa.table(dict(zip(column_names(schema.names), batch.columns, strict=True)) | columns)
                yield Block(cells, range(n_rows + 1, n_rows + len(cells) + 1), labels=[*index, *keys])
                n_rows += len(cells)


def _parts(folder: Path) -> list[Path]:
    """A folder's files in the order of their numbers, without those that its writer keeps for itself."""
    parts = [
        path
        for path in folder.rglob("*.p*q*")
        if not re.search("(^|/)[._]", path.relative_to(folder).as_posix())
    ]
    if not parts:
        raise ValueError("a folder must hold Parquet files, one 10x matrix or a zarr store of AnnData")
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))
