"""How a line of delimited text splits into cells."""

import csv
import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from embedkit.io.tables.numbers import count_matches

_QUOTED = re.compile(r'"[^"]*"')
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    padded: bool  # a space follows each delimiter

    @classmethod
    def of(cls, lines: list[str], delimiter: str | None) -> "Dialect":
        """The dialect of a table's first lines. Their later half lies below any title."""
        body = [_QUOTED.sub("0", line[:4096]).strip(" ") for line in lines[len(lines) // 2 :][:25]]
        common = [mark for mark in ",\t;| " if 2 * sum(mark in line for line in body) > len(body)]
        marks = [mark for mark in common if mark != " "] or common or [","]
        # Commas are decimal marks too, and text holds any sign: the delimiter is what sets numbers apart.
        mark = delimiter or max(marks, key=lambda mark: _score(mark.join(body).split(mark)))
        widest = max(lines, key=lambda line: line.count(mark))
        return cls(mark, mark == " " or 0 < widest.count(mark + " ") == widest.strip().count(mark))

    def split(self, line: str) -> list[str]:
        if self.delimiter == " ":
            line = line.replace("\t", " ").strip(" ")
        try:
            return next(
                csv.reader([line], delimiter=self.delimiter, skipinitialspace=self.padded, strict=True)
            )
        except csv.Error as error:
            raise ValueError(f"has an unpaired quote or an overlong cell ({error})") from None

    def is_blank(self, line: str) -> bool:
        return not line.strip(self.delimiter + ' \t"\x1a')

    def split_quickly(self, lines: list[str], names: list[str]) -> pa.Table | None:
        """Columns of text, if each line is one complete row that Arrow reads as `split` does; else None."""
        text = "\n".join([line.strip(" \t") for line in lines] if self.delimiter == " " else lines)
        mark = f"\\x{ord(self.delimiter):02x}"
        cell = f'(?:"(?:[^"]|"")*"|[^"{mark}]*)'
        if not lines or (
            '"' in text
            and (self.padded or count_matches(pa.array(lines), f"^{cell}(?:{mark}{cell})*$") < len(lines))
        ):
            return None
        if self.delimiter == " ":
            text = re.sub("  +", " ", text.replace("\t", " "))
        elif self.padded:
            text = text.replace(self.delimiter + " ", self.delimiter)
        width = len(names)
        trailing = '"' not in lines[0] and lines[0].count(self.delimiter) == width and self.delimiter != " "
        keys = [str(j) for j in range(width + trailing)]
        data = text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(lines) or (trailing and pc.max(pc.binary_length(table[width])).as_py()):
            return None
        return table.select(range(width)).rename_columns(names)


def _score(cells: list[str]) -> tuple[int, int]:
    """The digits in cells that are whole numbers or decimals; for a line of names, how many cells."""
    return sum(map(str.isdigit, "".join(filter(_NUMBER.fullmatch, cells)))), len(cells)
