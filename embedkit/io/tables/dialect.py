"""How lines of delimited text split into cells."""

import csv
import re
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from embedkit.io.tables.numbers import matches

BLANK = ' \t"\x1a'  # a line of these and delimiters is no row
_ENCLOSED = re.compile(r'"[^"]*"|\[[^][]*(\]|$)')  # in quotes, or a vector
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\.?([eE][-+]?\d+)?\s*")
_WORD_VECTOR = re.compile(r'\d+ \d+ *|(?!".*")(?=.*\.\d)\S+( [-+.\deE]+)++ *')  # or the shape above them


class Dialect(NamedTuple):
    delimiter: str
    padded: bool = False  # a space follows each delimiter
    quoted: bool = True

    @classmethod
    def of(cls, lines: list[str], delimiter: str | None) -> "Dialect":
        """The dialect of a table's first lines. Their later half lies below any title."""
        body = [_ENCLOSED.sub("0", line)[:4096].strip(" ") for line in lines[len(lines) // 2 :][:25]]
        common = [mark for mark in ",\t;| " if 2 * sum(mark in line for line in body) > len(body)] or [","]
        # Commas are decimal marks too, and text holds any sign: the delimiter is what sets numbers apart.
        mark = delimiter or max(common, key=lambda mark: _score(mark.join(body).split(mark), mark))
        widest = max(lines, key=lambda line: line.count(mark))
        padded = mark == " " or 0 < widest.count(mark + " ") == widest.strip().count(mark)
        # Word vectors have spaces, no header and no quoting: any sign can be a word.
        return cls(mark, padded, quoted=not (mark == " " and _WORD_VECTOR.fullmatch(lines[0])))

    def split(self, line: str) -> list[str]:
        """A line's cells. Between tabs, where quoting is rare, a quote without a pair is text."""
        line = line.replace("\t", " ").strip(" ") if self.delimiter == " " else re.sub('" +$', '"', line)
        style: Any = {"skipinitialspace": self.padded, "quotechar": '"' if self.quoted else None}
        for spelling in (line, line.replace('\\"', '""')):  # Spark writes a quote as \"
            with suppress(csv.Error):
                return next(csv.reader([spelling], delimiter=self.delimiter, strict=True, **style))
        if self.delimiter == "\t":
            return line.split("\t")
        raise ValueError(f"has an unpaired quote, or a cell of over {csv.field_size_limit():,} characters")

    def split_all(self, lines: list[str], names: list[str], fewest: int) -> tuple[pa.Table, dict[int, str]]:
        """Columns of text, and what is wrong with each line that has under `fewest` cells or too many."""
        with suppress(pa.ArrowInvalid):
            if lines and (table := self._split_quickly(lines, len(names))) is not None:
                return table.rename_columns(names), {}
        width, rows, errors = len(names), [], {}
        for row, line in enumerate(lines):
            try:
                if len(cells := self.split(line)) < fewest or "".join(cells[width:]).strip():
                    plural = "s" * (len(cells) != 1)
                    raise ValueError(f"has {len(cells)} cell{plural} where the table has {width} columns")
            except ValueError as error:
                errors[row], cells = str(error), []
            rows.append(cells[:width] + [""] * (width - len(cells)))
        columns = zip(*rows, strict=True) if rows else [[]] * width
        return pa.table([pa.array(column, pa.string()) for column in columns], names), errors

    def _split_quickly(self, lines: list[str], width: int) -> pa.Table | None:
        """Arrow's reading, if each line is one complete row on which it agrees with `split`."""
        mark = f"\\x{ord(self.delimiter):02x}"
        text, cell = "\n".join(lines), f'(?:"(?:[^"]|"")*"|[^"{mark}]*)'
        has_quotes = self.quoted and '"' in text
        if has_quotes and (self.padded or not matches(pa.array(lines), f"^{cell}(?:{mark}{cell})*$").all()):
            return None
        if self.delimiter == " ":
            text = re.sub("  +", " ", "\n".join([line.replace("\t", " ").strip(" ") for line in lines]))
        elif self.padded:
            text = text.replace(self.delimiter + " ", self.delimiter)
        trailing = '"' not in lines[0] and lines[0].count(self.delimiter) == width and self.delimiter != " "
        keys, data = [str(j) for j in range(width + trailing)], text.encode()
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, quote_char=has_quotes and '"'),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
        )
        is_whole = len(table) == len(lines) and not (trailing and any(table[width].unique().to_pylist()))
        return table.select(range(width)) if is_whole else None


def _score(cells: list[str], mark: str) -> tuple[float, bool, int]:
    """The digits in cells that are numbers. Dates and names hold spaces too, so those only beat no digit."""
    digits = sum(map(str.isdigit, "".join(filter(_NUMBER.fullmatch, cells))))
    return (0.5 * (digits > 5) if mark == " " else digits), mark != " ", len(cells)
