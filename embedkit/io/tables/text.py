"""Bytes as lines of text, for files and streams alike."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import pyarrow as pa

from embedkit.io.tables.table import BLOCK_BYTES, ReadOptions

Line = tuple[int, str]  # its number, counted from 1, and its text without the line end
MAX_LINE = 16 << 20
COMPRESSIONS: dict[str, Callable[[Path, str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path, mode: (pa.input_stream if mode == "rb" else pa.output_stream)(path, "zstd"),
}
_PIECE_BYTES = 4 << 20


def open_bytes(path: Path) -> IO[bytes]:
    """A file's content, decompressed if its name says so."""
    if path.suffix.lower() != ".zip":
        return COMPRESSIONS.get(path.suffix.lower(), open)(path, "rb")
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(members) != 1:
            raise ValueError(f"the archive holds {len(members)} files; it must hold one table")
        return archive.open(members[0])


def detect_encoding(start: bytes) -> str:
    # Whole lines, in whole pairs of bytes for UTF-16: half a character would rule out the right encoding.
    sample = start[: (start.rfind(b"\n") + 1) & ~1 or None] if len(start) >= 4096 else start
    # Numbers and units are no prose, so the library's judgement of language is turned off.
    found = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=1, threshold=10, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    return found.encoding if found else "utf_8"


def line_batches(
    pieces: Iterable[bytes], encoding: str | None, errors: str = "replace"
) -> Iterator[list[str]]:
    """The lines that each piece completes. An endless line is cut at MAX_LINE, or refused if errors are."""
    pieces = iter(pieces)
    start = next(pieces, b"")
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    unfinished, after_return = "", False
    for text in codecs.iterdecode(chain([start], pieces), encoding or detect_encoding(start), errors):
        # A carriage return ends its line at once: the line feed that may follow must not be waited for.
        text, after_return = text.removeprefix("\n" if after_return else ""), text.endswith("\r")
        *lines, unfinished = (unfinished[:MAX_LINE] + line_ends.decode(text, final=True)).split("\n")
        yield [line.removeprefix("\ufeff") for line in lines]
        if errors == "strict" and len(unfinished) >= MAX_LINE:
            raise ValueError(f"a line is longer than the limit of {MAX_LINE:,} characters")
    yield [unfinished.removeprefix("\ufeff")]


def read_lines(path: Path, options: ReadOptions, notes: list[str]) -> Iterator[Line]:
    """The lines of a text file after those to skip. `notes` is told of an encoding that may be wrong."""
    with open_bytes(path) as file:
        start = file.read(_PIECE_BYTES)
        encoding = options.encoding or detect_encoding(start)
        notes += ["Windows-1252 text"] if encoding == "cp1252" else []
        batches = line_batches(
            chain([start], iter(partial(file.read, _PIECE_BYTES), b"")), encoding, "strict"
        )
        try:
            yield from islice(enumerate(chain.from_iterable(batches), 1), options.skip, None)
        except UnicodeDecodeError as error:
            place = bytes(error.object[max(error.start - 20, 0) : error.end + 20])
            raise ValueError(f"{place!r} is not {encoding} text: pass --encoding, such as cp1252") from None


def line_blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Lines in lists of about BLOCK_BYTES. There is one list at least."""
    block: list[Line] = []
    size = 0
    for line in lines:
        if size >= BLOCK_BYTES:
            yield block
            block, size = [], 0
        block.append(line)
        size += len(line[1]) + 128  # short lines cost memory too
    yield block
