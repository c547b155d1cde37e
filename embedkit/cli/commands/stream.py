import sys
from pathlib import Path
from typing import Annotated

import typer

from embedkit.cli.collector import collect_only_new_objects
from embedkit.cli.console import say
from embedkit.cli.options import Machine, Reading, SavedModel
from embedkit.cli.streaming import Monitoring, input_lines


def stream(
    model: SavedModel,
    monitoring: Monitoring,
    reading: Reading,
    machine: Machine,
    state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Resume the alarms from this file, and save them there."),
    ] = None,
) -> None:
    """Place CSV or JSON Lines from standard input as they arrive, and raise alarms. Bad lines are flagged."""
    from embedkit.io.stream.answers import Answerer, Keys
    from embedkit.io.stream.arrivals import ahead
    from embedkit.io.stream.read import read_stream
    from embedkit.io.tables.table import abridged
    from embedkit.io.targets import check_targets
    from embedkit.monitor.checkpoint import resumed

    options = reading.read_options()
    check_targets([state], [model])
    fitted = machine.load(model)
    keys = Keys(monitoring.unit, monitoring.time, monitoring.time_format).or_those_of(fitted)
    with resumed(fitted, state, monitoring.max_units) as checkpoint:
        answerer = Answerer(checkpoint, keys, say)
        collect_only_new_objects()
        if sys.stdin.isatty():
            say("Reading rows from the keyboard. End with Ctrl-D.")
        choice = keys.added_to(reading.choice(model=fitted))
        batches = read_stream(input_lines(options.encoding), options, choice)
        for index, rows in enumerate(batches if machine.n_jobs == 1 else ahead(batches)):
            if index == 0 and rows.codec.features:
                say(f"Features: {abridged(rows.codec.features)}")
            sys.stdout.buffer.write(rows.encode(answerer.answer(rows).columns))
            sys.stdout.buffer.flush()
            checkpoint.save_if_due()
    if answerer.n_bad and answerer.n_bad == answerer.n_rows:
        raise ValueError(f"no line could be placed; {answerer.first_error}")
    say(answerer.summary())
