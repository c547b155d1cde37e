"""Lines from a pipe, handed over as soon as they are complete and together when they come fast."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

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
