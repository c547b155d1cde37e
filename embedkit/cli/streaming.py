"""What `stream` and `serve` share: their options for units and times, and standard input."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import typer

from embedkit.cli.options import Time, TimeFormat, Unit


@dataclass(frozen=True)
class Monitoring:
    unit: Unit = None
    time: Time = None
    time_format: TimeFormat = None
    max_units: Annotated[
        int | None, typer.Option(min=1, help="Rows of any further unit are flagged. Default: 10,000.")
    ] = None


def input_lines(encoding: str | None) -> Iterator[list[str]]:
    """The lines of standard input, as soon as they are complete."""
    from embedkit.io.stream.arrivals import arrivals
    from embedkit.io.tables.text import line_batches

    # A thread that is still waiting in the buffered reader would abort the interpreter's exit.
    source = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    return line_batches(arrivals(source.read), encoding)
