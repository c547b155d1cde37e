import sys
from pathlib import Path
from typing import Annotated

import typer

from embedkit.cli.collector import collect_only_new_objects
from embedkit.cli.console import say
from embedkit.cli.options import Machine, Reading, SavedModel
from embedkit.cli.streaming import Monitoring, input_lines


def serve(
    model: SavedModel,
    monitoring: Monitoring,
    reading: Reading,
    machine: Machine,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where alarms are kept. Default: MODEL as .state.npz.")
    ] = None,
    no_state: Annotated[bool, typer.Option("--no-state", help="Keep nothing across restarts.")] = False,
    host: Annotated[str, typer.Option(help="Any address that others can reach needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes a free one.")] = 8000,
    token: Annotated[
        str | None, typer.Option(envvar="EMBEDKIT_TOKEN", help="A secret that every request must bear.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further host name, such as a proxy's.")
    ] = None,
) -> None:
    """Place rows that come over HTTP or standard input, raise alarms, and show them on a live page."""
    from embedkit.serve import Server

    if state and no_state:
        raise ValueError("pass either --state or --no-state")
    server = Server(
        model,
        host=host,
        port=port,
        token=token,
        allowed_hosts=allow_host or (),
        id_column=monitoring.unit,
        time_column=monitoring.time,
        time_format=monitoring.time_format,
        state=None if no_state else state or "auto",
        max_units=monitoring.max_units,
        device=machine.device,
        n_jobs=machine.n_jobs,
        say=say,
        options=reading.read_options(),
        choice=reading.choice(),
    )
    with server:
        collect_only_new_objects()
        say(f"Serving {model} at {server.url}{'?token=TOKEN' if token else ''}")
        if sys.stdin is not None and not sys.stdin.isatty():
            server.feed(input_lines(reading.encoding))
        server.wait()
