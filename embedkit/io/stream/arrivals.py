"""Lines from a pipe, handed over as soon as they are complete and together when they come fast."""

import codecs
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

from embedkit.io.tables.text import KEEP_UNDECODED, MAX_LINE, detect_encoding

Item = TypeVar("Item")

_READ_BYTES = 1 << 16
_WAITING_READS = 64  # bounds the memory: beyond it the sender has to wait


def gathered(items: Iterable[Item], limit: int) -> Iterator[list[Item]]:
    """Draws up to `limit` items ahead on a thread, and yields all that are ready, waiting only for one."""
    waiting: queue.Queue[tuple[Item] | Exception | None] = queue.Queue(limit)

    def draw() -> None:
        try:
            for item in items:
                waiting.put((item,))
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=draw, daemon=True).start()
    while True:
        ready = [waiting.get() for _ in range(max(waiting.qsize(), 1))]
        yield [entry[0] for entry in ready if isinstance(entry, tuple)]
        if isinstance(ready[-1], Exception):
            raise ready[-1]
        if ready[-1] is None:
            return


def ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, with the next being made while the caller works on the last."""
    return chain.from_iterable(gathered(items, 1))


def arrivals(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Whatever has arrived since the last call. A pipe holds few rows, so a thread keeps emptying it."""
    return filter(None, map(b"".join, gathered(iter(lambda: read(_READ_BYTES), b""), _WAITING_READS)))


def line_batches(pieces: Iterable[bytes], encoding: str | None = None) -> Iterator[list[str]]:
    """The lines that each piece completes, without their ends. An endless line is cut at MAX_LINE."""
    decoder = None
    start, partial, after_return = b"", "", False
    for piece in chain(pieces, [b""]):
        final = not piece
        if decoder is None:
            start += piece
            if not final and len(start) < _READ_BYTES and b"\n" not in start and b"\r" not in start:
                continue
            decoder = codecs.getincrementaldecoder(encoding or detect_encoding(start))(KEEP_UNDECODED)
            piece = start
        text = decoder.decode(piece, final)
        if not text and not final:
            continue
        # A carriage return ends its line at once: the line feed that may follow must not be waited for.
        ends_in_return = text.endswith("\r")
        text = text.removeprefix("\n") if after_return else text
        after_return = ends_in_return
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        lines = text.split("\n")
        lines[0] = partial + lines[0]
        partial = "" if final else lines.pop()[:MAX_LINE]
        if lines:
            yield [line.removeprefix("\ufeff") for line in lines]
