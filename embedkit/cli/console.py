"""Messages and progress. They go to standard error, so that standard output can be piped."""

import sys
from typing import Any


def printable(message: str) -> str:
    """One line, in which a file's text cannot act on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(message.splitlines()))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def is_watched() -> bool:
    return sys.stderr.isatty()


def progress_bar(unit: str, total: int | None = None) -> Any:
    from tqdm import tqdm

    return tqdm(total=total, unit=f" {unit}", unit_scale=total is None, leave=False, disable=not is_watched())
