"""A stream of CSV or JSON Lines: its first lines show which, and where the features are."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from embedkit.io.stream.csv_lines import CsvCodec
from embedkit.io.stream.json_lines import BATCH, JsonCodec
from embedkit.io.stream.rows import Rows, unreadable
from embedkit.io.tables.formats.json_lines import decode_json, split_rows
from embedkit.io.tables.table import Choice, ReadOptions, abridged
from embedkit.io.tables.text import Line, line_batches

MAX_OPENING_LINES = 100
_ENTRIES = msgspec.json.Decoder(list[msgspec.Raw])


def read_stream(batches: Iterable[list[str]], options: ReadOptions, choice: Choice) -> Iterator[Rows]:
    """Parses each batch of lines before asking for the next. `choice` must give the model's width."""
    codec: CsvCodec | JsonCodec | None = None
    csv, count, held = CsvCodec(options, choice), 0, list[Line]()
    for batch in batches:
        lines = [line for line in enumerate(batch, count + 1) if line[0] > options.skip and line[1].strip()]
        count += len(batch)
        for number, text in lines[: MAX_OPENING_LINES - len(held)] if codec is None else ():
            if (is_json := _is_json(text)) or (not unreadable(text) and csv.examine(number, text)):
                codec = JsonCodec(options, choice) if is_json else csv
                break
        held += lines  # until the columns are known
        if codec is not None:
            yield from codec.parse([line for line in held if line[0] >= codec.start])
            held.clear()
        elif len(held) >= MAX_OPENING_LINES:
            break
    if held:
        wanted = abridged(choice.model_names or []) or f"{choice.model_width} numbers"
        raise ValueError(f"no opening line is CSV or JSON with the model's features ({wanted}){csv.problem}")


def read_body(body: bytes, options: ReadOptions, choice: Choice, max_rows: int | None = None) -> list[Rows]:
    """The rows of a whole request: CSV, JSON Lines, one JSON object, or a JSON list of lists or objects."""
    lines = [line for batch in line_batches([body], options.encoding) for line in batch]
    rows = _json_rows(text) if _is_json(text := " ".join(lines)) or text.startswith(BATCH) else None
    if max_rows and (sum(map(bool, lines)) - 1 if rows is None else len(rows)) > max_rows:
        raise ValueError(f"a request holds at most {max_rows:,} rows: send them in parts")
    if rows is not None:
        return list(JsonCodec(options, choice).parse(list(enumerate(rows, 1))))
    try:
        return list(read_stream([lines], options, choice))
    except ValueError:
        if text.lstrip().startswith(("[", "{")):
            _check_json(text)
        raise


def _json_rows(text: str) -> list[str]:
    """A list that holds any list or object is a list of rows, even if its first entry is no row."""
    with suppress(ValueError):
        entries = [str(entry, "utf-8") for entry in decode_json(text, _ENTRIES.decode)]
        if any(entry.startswith(("[", "{")) for entry in entries):
            return entries
    return split_rows(text)


def _check_json(text: str) -> None:
    try:
        decode_json(text, msgspec.json.Decoder(msgspec.Raw).decode_lines)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the body is not valid JSON: {error}") from None


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return bytes(decode_json(text, msgspec.json.Decoder(msgspec.Raw).decode)).lstrip()[:1] in b"[{"
    return False
