"""The file formats. A new one is a function from a `Source` to `Block`s, and a line in `FORMATS`."""

import re
from collections.abc import Callable, Iterator

from embedkit.io.tables.formats import (
    arrays,
    delimited,
    json_lines,
    libsvm_arff,
    parquet,
    single_cell,
    workbook,
)
from embedkit.io.tables.table import Block
from embedkit.io.tables.text import Source

# Each reader, with a pattern for its files' suffixes and one for the start of a text of any other name.
FORMATS: dict[Callable[[Source], Iterator[Block]], tuple[str, str | None]] = {
    workbook.read_workbook: ("xls[xmb]?|ods", None),
    parquet.read_parquet: ("parquet|parq|pq", None),
    arrays.read_npy: ("npy", None),
    arrays.read_npz: ("npz", None),
    arrays.read_matlab: ("mat", None),
    arrays.read_matrix_market: (r"mtx(\.\w+)?", None),
    single_cell.read_cells: ("h5ad|h5|zarr", None),
    single_cell.read_fcs: ("fcs", None),
    libsvm_arff.read_arff: ("arff", r"(?i)(\s*%.*\n)*+\s*@relation"),
    libsvm_arff.read_libsvm: ("libsvm", libsvm_arff.LIBSVM_START),
    json_lines.read_json: ("jsonl?|ndjson", r'\s*(\{\s*"|\[\s*[\[{]|\[\s*-?\d[^\]\n]*\]\s*\n)'),
}


def read_blocks(source: Source) -> Iterator[Block]:
    """The rows of a file or folder. Text in no other format is delimited."""
    path = source.path
    readers = [read for read, (suffix, _) in FORMATS.items() if re.search(rf"(?i)\.({suffix})$", path.name)]
    try:
        if single_cell.is_single_cell(path):
            readers = [single_cell.read_cells]
        elif path.is_dir():
            readers = [parquet.read_parquet]
        elif not readers:
            head = "\n".join(text for _, text in source.head)
            readers = [read for read, (_, start) in FORMATS.items() if start and re.match(start, head)]
        yield from (readers or [delimited.read_delimited])[0](source)
    except (ValueError, OSError, ImportError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own, and lets others slip on a bad file
        raise ValueError(f"the file is damaged or not what its name says ({error})") from error
