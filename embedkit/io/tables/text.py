"""Bytes as lines of text, for files and streams alike."""

import codecs
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes
from xopen import xopen

from embedkit.io.tables.table import BLOCK_BYTES, Choice, ReadOptions

Line = tuple[int, str]  # its number, counted from 1, and its text without the line end
MAX_LINE = 16 << 20
UNREAD = "this format is not read: save the table as CSV, Parquet or another that --help lists"
# Tables are no prose, and a "charset=" in a cell says nothing about the file.
_BY_BYTES_ALONE: Any = {"steps": 1, "chunk_size": 1, "threshold": 10, "preemptive_behaviour": False}
_PIECE_BYTES = 4 << 20
_CONTROL = re.compile(rb"[\x04-\x08\x0e-\x19]")  # characters that no table has between its cells


def open_bytes(path: Path) -> IO[bytes]:
    """A file's content, decompressed."""
    if path.suffix.lower() != ".zip":
        return xopen(path, "rb", threads=0)
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(members) != 1:
            raise ValueError(f"the archive holds {len(members)} files; it must hold one table")
        return archive.open(members[0])


def detect_encoding(sample: bytes, is_cut: bool) -> str:
    # Whole lines, in whole pairs of bytes for UTF-16: half a character would rule out the right encoding.
    sample = sample[: (sample.rfind(b"\n") + 1) & ~1 or None] if is_cut else sample
    found = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], **_BY_BYTES_ALONE).best()
    return found.encoding if found else "utf_8"


def line_batches(pieces: Iterable[bytes], encoding: str | None, strict: bool = False) -> Iterator[list[str]]:
    """The lines that each piece completes.

    Unless `strict`, bytes that cannot be decoded become U+FFFD, and an endless line is cut at MAX_LINE.
    """
    pieces = iter(pieces)
    start, errors = next(pieces, b""), "strict" if strict else "replace"
    encoding, unfinished, after_return = encoding or detect_encoding(start, len(start) >= 4096), "", False
    for text in codecs.iterdecode(chain([start], pieces), encoding, errors):
        # A carriage return ends its line at once: the line feed that may follow must not be waited for.
        text, after_return = text.removeprefix("\n" if after_return else ""), text.endswith("\r")
        text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        *lines, unfinished = (unfinished[:MAX_LINE] + text.replace("\ufeff", "")).split("\n")
        yield lines
        if strict and len(unfinished) >= MAX_LINE:
            raise ValueError(f"a line is longer than the limit of {MAX_LINE:,} characters")
    yield [unfinished]


@dataclass
class Source:
    """A file for a format's reader. Text is opened once, since it may come from a pipe."""

    path: Path
    options: ReadOptions
    choice: Choice
    notes: list[str]  # how the file was read, where that is worth saying

    @cached_property
    def head(self) -> list[Line]:
        return first_lines(self._unread)

    def lines(self) -> Iterator[Line]:
        return chain(self.head, self._unread)

    @cached_property
    def _unread(self) -> Iterator[Line]:
        with open_bytes(self.path) as file:
            start = file.read(_PIECE_BYTES)
            encoding = self.options.encoding or detect_encoding(start, len(start) == _PIECE_BYTES)
            is_binary = start[:1024].count(0) > 3 or len(_CONTROL.findall(start[:1024])) > 24
            if is_binary and not self.options.encoding and encoding != "utf_16":
                is_utf_16 = self.path.suffix.lower() in (".csv", ".tsv", ".txt") and start[1] == 0
                raise ValueError("if this is UTF-16, pass --encoding utf-16-le" if is_utf_16 else UNREAD)
            self.notes += ["Windows-1252 text"] if encoding == "cp1252" else []
            pieces = chain([start], iter(partial(file.read, _PIECE_BYTES), b""))
            numbers, lines = count(1), chain.from_iterable(line_batches(pieces, encoding, strict=True))
            try:
                yield from islice(zip(numbers, lines, strict=False), self.options.skip, None)
            except UnicodeDecodeError as error:
                line = next(numbers) - 1 + bytes(error.object).count(b"\n", 0, error.start)
                raise ValueError(f"line {line} is not {encoding} text: pass --encoding") from None


def first_lines(lines: Iterator[Line], most: int = 1000) -> list[Line]:
    """The next lines: fewer than `most` if they are very long."""
    return [*islice(lines, 8), *take_lines(islice(lines, most), 1 << 18)]


def take_lines(lines: Iterator[Line], size: int | None = None) -> list[Line]:
    """The next lines, of about `size` bytes together: by default, a block."""
    taken, size = [], size or BLOCK_BYTES
    for line in lines:
        taken.append(line)
        if (size := size - len(line[1]) - 128) <= 0:  # short lines cost memory too
            break
    return taken
