"""The text formats of machine-learning tools: libsvm and Weka's ARFF."""

import io
import re
from collections.abc import Iterator

import pyarrow as pa

from embedkit.io.tables.layout import column_names
from embedkit.io.tables.table import MAX_MATRIX_COLUMNS, Block, matrix_blocks
from embedkit.io.tables.text import Source

# After any comments and rows of zeros, a label and pairs such as 12:0.5.
LIBSVM_START = r"((#.*|[-+\d.,]*\s*)\n)*+[-+]?\d+(\.\d+)?(,\d+)*([ \t]+(qid|\d+):[-+\d.eE]+)++\s*?(#|\n|$)"


def read_libsvm(source: Source) -> Iterator[Block]:
    """Features are named by their indices, so that files agree whichever of them happen to occur."""
    from sklearn.datasets import load_svmlight_file

    lines = [row for _, text in source.lines() if (row := text.partition("#")[0].strip())]
    matrix, _ = load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True, multilabel=True)
    known = [int(name) for name in source.choice.model_names or () if name.isdecimal()]
    first = min(matrix.indices.min(), *known, 1)
    stop = max(matrix.shape[1], max(known, default=0) + 1, first + (source.choice.model_width or 0))
    matrix.resize(len(lines), stop)
    names = list(map(str, range(first, stop)[:MAX_MATRIX_COLUMNS]))
    labels = [re.split(r"\s", row, maxsplit=1)[0] for row in lines]
    return matrix_blocks(matrix[:, first:], {"label": labels}, names)


def read_arff(source: Source) -> Iterator[Block]:
    import arff

    # The library knows no dates, which are carried as text anyway.
    lines = (
        re.sub(r"(?i)^(\s*@attribute\s.+?\s)date(\s+[\"'y].*)?$", r"\1string", text)
        for _, text in source.lines()
    )
    content = arff.load(re.sub(r"^(\s*@\w+)\t", r"\1 ", line) for line in lines)
    names, rows = column_names([name for name, _ in content["attributes"]]), content["data"]
    kinds = dict(zip(names, (kind for _, kind in content["attributes"]), strict=True))
    labels = [name for name, kind in kinds.items() if kind not in ("NUMERIC", "REAL", "INTEGER")]
    cells = pa.table({name: [row[j] for row in rows] for j, name in enumerate(names)})
    yield Block(cells, range(1, len(rows) + 1), "data row", labels=labels)
