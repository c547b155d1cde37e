"""The file formats. A new one is a function from a `Source` to `Block`s, and a line in `FORMATS`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from embedkit.io.tables.formats import arrays, delimited, json_lines, learning, parquet, single_cell, workbook
from embedkit.io.tables.table import Block
from embedkit.io.tables.text import UNREAD, Source


@dataclass(frozen=True)
class Format:
    read: Callable[[Source], Iterator[Block]]
    name: str = "(?!)"  # a pattern that ends the file's name, or that of a file in the folder
    start: str = "(?!)"  # a pattern that starts the text of a file with any other name


FORMATS = [
    Format(workbook.read_workbook, name=r"\.(xls[xmb]?|ods)"),
    Format(single_cell.read_cells, name=single_cell.NAME),
    Format(single_cell.read_fcs, name=r"\.fcs"),
    Format(parquet.read_parquet, name=r"\.(parquet|parq|pq)"),
    Format(arrays.read_npy, name=r"\.npy"),
    Format(arrays.read_npz, name=r"\.npz"),
    Format(arrays.read_matlab, name=r"\.mat"),
    Format(arrays.read_matrix_market, name=r"\.mtx(\.(gz|bz2|xz|zst))?"),
    Format(learning.read_arff, start=r"(?i)(\s*%.*\n)*+\s*@relation"),
    Format(learning.read_libsvm, start=learning.LIBSVM_START),
    Format(json_lines.read_json, start=r'\s*(\{\s*"|\[\s*[\[{]|\[\s*-?\d[^\]\n]*\]\s*\n)'),
    Format(delimited.read_delimited, start=r"(?i)(?!\s*(<[?!]|<html|%PDF|\(dp\d))"),
]


def find_format(source: Source) -> Format:
    path = source.path
    if path.is_dir():
        is_cells = single_cell.is_single_cell(path)
        return Format(single_cell.read_cells if is_cells else parquet.read_parquet)
    if named := [form for form in FORMATS if re.search(f"(?i)({form.name})$", path.name)]:
        return named[0]
    start = "\n".join(text for _, text in source.head)
    for form in FORMATS:
        if re.match(form.start, start):
            return form
    raise ValueError(UNREAD)


def read_blocks(source: Source) -> Iterator[Block]:
    try:
        yield from find_format(source).read(source)
    except (ValueError, OSError, ImportError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own, and lets others slip on a bad file
        raise ValueError(f"the file is damaged or not what its name says ({error})") from error
