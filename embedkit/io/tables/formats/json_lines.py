"""JSON Lines, or one JSON list of rows. A row is an object, which may nest others, or a list of numbers."""

import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Raw

from embedkit.io.tables.table import Block, abridged
from embedkit.io.tables.text import Line, Source, take_lines

Record = dict[str, Any]
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')
_LIST_OF_ROWS = re.compile(r'\s*(\[\s*[\[{\]]|\{\s*"metrics"\s*:\s*\[\s*\{)')  # the latter is Telegraf's
_FRAME = re.compile(r'\{"([^"]*":\{"\d+":|\d+":\{|columns":\[|schema":).*\s*$')  # pandas' other layouts


def read_json(source: Source) -> Iterator[Block]:
    lines: Iterator[Line] = (line for line in source.lines() if line[1].strip())
    unit, names, start = "line", Record(), "\n".join(text[:100] for _, text in source.head[:5])
    if _FRAME.match(start):
        raise ValueError("this JSON is one object: save a list of rows, as with pandas' orient='records'")
    if _LIST_OF_ROWS.match(start):
        lines, unit = enumerate(split_rows("".join(text for _, text in lines)), 1), "row"
    while block := take_lines(lines):
        nested = list(map(_record, block))
        records, tags = list(map(flattened, nested)), nested[0].get("tags")
        keys = dict.fromkeys(key for record in records for key in record)
        names = names or keys
        if new := [key for key in keys if key not in names]:
            warnings.warn(f"keys that the first rows lack are left out: {abridged(new)}", stacklevel=1)
        cells = pa.table({name: [cell_text(record.get(name)) for record in records] for name in names})
        yield Block(
            cells, [number for number, _ in block], unit, labels=list(tags) if type(tags) is dict else []
        )


def _record(line: Line) -> Record:
    try:
        record = decode_json(line[1])
    except ValueError as error:
        raise ValueError(f"line {line[0]}: {error}") from None
    return record if isinstance(record, dict) else {"vector": record}


def decode_json(text: str, decode: Callable[[str], Any] = msgspec.json.decode) -> Any:
    """Python and others write a gap as NaN, which JSON lacks. It is read as null."""
    if "NaN" in text or "Infinity" in text:
        text = _STRING_OR_NAN.sub(lambda found: found[1] or "null", text)
    return decode(text)


def split_rows(text: str) -> list[str]:
    """The text of each row of one or more lists of rows. Any other text is one row."""
    if not _LIST_OF_ROWS.match(text):
        return [text]
    lists = decode_json(text, msgspec.json.Decoder(list[Raw] | dict[str, list[Raw]]).decode_lines)
    return [str(row, "utf-8") for rows in lists for row in (rows["metrics"] if type(rows) is dict else rows)]


def flattened(record: Record, prefix: str = "") -> Record:
    """Nested keys as `motor.speed`. Telegraf's fields and tags keep their own names where those are free."""
    flat = {}
    for key, value in record.items():
        if type(value) is not dict:
            flat[prefix + key] = value
        else:
            is_bare = key in ("fields", "tags") and not value.keys() & (record.keys() | flat.keys())
            flat |= flattened(value, prefix if is_bare else f"{prefix}{key}.")
    return flat


def cell_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()
