"""The `embedkit` command. Its modules import nothing heavy until they run, so that `--help` is instant."""

import errno
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

from embedkit import __version__
from embedkit.cli.collector import collect_only_new_objects, collect_seldom
from embedkit.cli.commands import check, demo, fit, info, place, plot, serve, stream, track, train
from embedkit.cli.console import say
from embedkit.cli.options import with_option_groups

_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in (demo, fit, place, train, stream, serve, track, check, plot, info):
    _name = _module.__name__.rpartition(".")[2]
    app.command(_name)(with_option_groups(getattr(_module, _name)))


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """t-SNE from a file to a picture. Start with `embedkit demo`."""
    if version:
        print(f"embedkit {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def run(arguments: Sequence[str]) -> int:
    """Runs one command and returns its exit status. A failure is one line on standard error."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return int(app(list(arguments), prog_name="embedkit", standalone_mode=False) or 0)
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if error.errno in _CLOSED_PIPE and not error.filename:
            return 141
        problem = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    except (ValueError, ImportError, MemoryError) as error:
        problem = str(error) or "out of memory"
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's usage errors have no public base class
            raise
        say(f"error: {error.format_message()}")
        return 2
    say(f"error: {problem}")
    return 1


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    say(f"warning: {message}")


def main() -> None:
    # Unwinding, unlike the default action, removes the scratch file of a write in progress.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    sys.setswitchinterval(0.0005)  # in a stream, the model's threads must not wait long for the parser's
    collect_seldom()
    status = run(sys.argv[1:])
    if status:  # output that a closed pipe or a full disk refused must not fail again at exit
        with suppress(OSError):
            sys.stdout.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    collect_only_new_objects()
    sys.exit(status)
