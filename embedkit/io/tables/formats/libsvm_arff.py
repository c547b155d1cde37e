"""The text formats of machine-learning tools: libsvm and Weka's ARFF."""

import io
import re
from collections.abc import Iterator

import pyarrow as pa

from embedkit.io.tables.layout import column_names
from embedkit.io.tables.table import MAX_MATRIX_COLUMNS, Block, matrix_blocks
from embedkit.io.tables.text import Source

# After any comments and rows of zeros, a label and pairs such as 12:0.5.
LIBSVM_START = r"((#.*|[-+\d.,]* *)\n)*+[-+]?\d+(\.\d+)?(,\d+)*([ \t]+(qid|\d+):[-+\d.eE]+)++\s*?(#|\n|$)"
_ARFF_DATE = re.compile(r"(?i)^(\s*@attribute\s.+?\s)date(\s+[\"'y].*|\s*)$")
_ARFF_NUMBER = re.compile(r"(?i)^(\s*@attribute\s.+?\s)(integer|real)\s*(\[.*)?$")


def read_libsvm(source: Source) -> Iterator[Block]:
    """Features are named by their indices, so that files agree whichever of them happen to occur."""
    from sklearn.datasets import load_svmlight_file

    lines = [row for _, text in source.lines() if (row := text.partition("#")[0].strip())]
    matrix, _ = load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True, multilabel=True)
    known = [int(name) for name in source.choice.model_names or () if name.isdecimal()]
    first = min([matrix.indices.min(initial=1), *known])
    matrix.resize(len(lines), max(matrix.shape[1], first + (source.choice.model_width or 0)))
    names = list(map(str, range(first, matrix.shape[1])[:MAX_MATRIX_COLUMNS]))
    return matrix_blocks(matrix[:, first:], {"label": [row.split(maxsplit=1)[0] for row in lines]}, names)


def read_arff(source: Source) -> Iterator[Block]:
    import arff

    # The library knows no dates, ranges or tabs after keywords, and cuts the decimals off an "integer".
    lines = (_ARFF_NUMBER.sub(r"\1real", _ARFF_DATE.sub(r"\1string", text)) for _, text in source.lines())
    content = arff.load(re.sub(r"^(\s*@\w+)\t", r"\1 ", line) for line in lines)
    names, rows = column_names([name for name, _ in content["attributes"]]), content["data"]
    cells = pa.table({name: [row[j] for row in rows] for j, name in enumerate(names)})
    labels = [name for name in names if cells[name].type == pa.string()]  # classes can be named 0 and 1
    yield Block(cells, range(1, len(rows) + 1), "data row", labels=labels)
