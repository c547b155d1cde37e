"""How a line of delimited text splits into cells."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from embedkit.io.tables.numbers import count_matches

# Long words and punctuation say nothing about the delimiter, and can stall its detection for minutes.
_ODD_WORD = re.compile(r'[^,;\t| "\n]{29,}|[^,;\t| "\n\w.:+-]')


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    padded: bool  # a space follows each delimiter

    @classmethod
    def of(cls, lines: list[str], delimiter: str | None) -> "Dialect":
        if delimiter is None:
            import clevercsv

            found = clevercsv.Detector().detect(_ODD_WORD.sub("x", "".join(lines)), list(",;\t| "))
            delimiter = (found and found.delimiter) or ","
        widest = max(lines, key=lambda line: line.count(delimiter))
        spaces = widest.count(delimiter + " ")
        return cls(delimiter, delimiter == " " or 0 < spaces == widest.strip().count(delimiter))

    def reader(self, lines: Iterable[str]) -> Any:
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
        # Without `strict`, one unclosed quote would swallow the rows after it.
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.padded, strict=True)

    def is_blank(self, line: str) -> bool:
        return not line.strip(self.delimiter + ' \t\n"\x1a')

    def _quotes_are_plain(self, lines: list[str]) -> bool:
        """Whether quotes enclose whole cells within each line, where Arrow and `reader` agree."""
        mark = f"\\x{ord(self.delimiter):02x}"
        cell = f'(?:"(?:[^"]|"")*"|[^"{mark}]*)'
        return count_matches(pa.array(lines), f"^{cell}(?:{mark}{cell})*\\n?$") == len(lines)

    def split_quickly(self, lines: list[str], names: list[str]) -> pa.Table | None:
        """Columns of text, if each line is one complete row; otherwise None."""
        text = "\n".join(lines)  # Arrow skips the empty lines that this makes between ended ones
        if not lines or ('"' in text and (self.padded or not self._quotes_are_plain(lines))):
            return None
        if self.delimiter == " ":
            text = "\n".join([" ".join(line.split()) for line in lines])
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
