import gc
import sys

from embedkit.cli.console import say
from embedkit.cli.options import Machine, Reading, SavedModel


def stream(model: SavedModel, reading: Reading, machine: Machine) -> None:
    """Place CSV or JSON Lines from standard input as they arrive. A bad line is flagged, not fatal."""
    from embedkit.cli.placing import Placer
    from embedkit.cli.streaming import Streamer
    from embedkit.io.stream.arrivals import ahead, arrivals
    from embedkit.io.stream.read import read_stream
    from embedkit.io.tables.table import abridged
    from embedkit.io.tables.text import line_batches

    options = reading.read_options()
    streamer = Streamer(Placer(model, machine))
    gc.freeze()  # or each batch's many small objects set off a sweep through all of torch's
    if sys.stdin.isatty():
        say("Reading rows from the keyboard. End with Ctrl-D.")
    # A thread that is still waiting in the buffered reader would abort the interpreter's exit.
    source = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    lines = line_batches(arrivals(source.read), options.encoding)
    batches = read_stream(lines, options, reading.choice(model=streamer.placer.model))
    for index, rows in enumerate(batches if machine.n_jobs == 1 else ahead(batches)):
        if index == 0 and rows.codec.features:
            say(f"Features: {abridged(rows.codec.features)}")
        sys.stdout.buffer.write(streamer.answer(rows))
        sys.stdout.buffer.flush()
    streamer.finish()
