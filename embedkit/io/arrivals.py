"""Lines from a pipe, handed over as soon as they are complete and together when they come fast."""

import codecs
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from embedkit.io.text import KEEP_UNDECODED, MAX_LINE, detect_encoding

_READ_BYTES = 1 << 16
_WAITING_READS = 32  # bounds the memory: beyond it the sender has to wait


def arrivals(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Whatever has arrived since the last call, waiting only when nothing has."""
    waiting: queue.Queue[bytes | Exception] = queue.Queue(_WAITING_READS)

    def listen() -> None:
        try:
            while piece := read(_READ_BYTES):
                waiting.put(piece)
            waiting.put(b"")
        except Exception as error:
            waiting.put(error)

    # A pipe holds few rows, so a thread empties it while the last batch is being placed.
    threading.Thread(target=listen, daemon=True).start()
    while True:
        *pieces, last = [waiting.get() for _ in range(max(waiting.qsize(), 1))]
        if data := b"".join(piece for piece in (*pieces, last) if isinstance(piece, bytes)):
            yield data
        if isinstance(last, Exception):
            raise last
        if not last:
            return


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
