"""The file formats. A new one is a function from a path to `Block`s, and a line in `READERS`."""

from collections.abc import Callable, Iterator
from pathlib import Path

from embedkit.io.tables.formats import arrays, delimited, parquet, single_cell, workbook
from embedkit.io.tables.table import Block, ReadOptions
from embedkit.io.tables.text import COMPRESSIONS

Reader = Callable[[Path, ReadOptions], Iterator[Block]]

# Any other name is taken for delimited text.
READERS: dict[str, Reader] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], workbook.read_workbook),
    **dict.fromkeys([".parquet", ".pq"], parquet.read_parquet),
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".h5ad": single_cell.read_h5ad,
}
_UNREAD = {".json", ".jsonl", ".pkl", ".pickle", ".pt", ".h5", ".feather", ".mat", ".mtx", ".rds", ".loom"}


def reader_for(path: Path) -> Reader:
    name = path.name.lower()
    suffix = Path(name).suffix
    inner = Path(name.removesuffix(suffix)).suffix if suffix in (*COMPRESSIONS, ".zip") else suffix
    if inner in _UNREAD or (inner in READERS and suffix not in READERS):
        raise ValueError("the formats are delimited text (also compressed), Parquet, xlsx, npy, npz and h5ad")
    return READERS.get(suffix, delimited.read_delimited)
