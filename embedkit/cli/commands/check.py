from pathlib import Path
from typing import Annotated

import typer

from embedkit.cli.console import progress_bar, say
from embedkit.cli.options import Data, Labels, Machine, Mapping, Reading

_PICTURES = (".html", ".png", ".pdf", ".svg")
_MAX_RUNS = 64


def check(
    data: Data,
    mapping: Mapping,
    reading: Reading,
    machine: Machine,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Table to write: how well each row keeps its neighbours."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option("--plot", "--report", help="The report: html, png or pdf. Default: check.html."),
    ] = None,
    label: Labels = None,
    perplexities: Annotated[
        str | None, typer.Option(help="Comma-separated. Default: 10,30,100, less for few rows.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Maps per perplexity.")] = 3,
) -> None:
    """Refit over several perplexities and seeds, and report what holds throughout."""
    from embedkit.cli.inputs import Input
    from embedkit.cli.outputs import Outputs
    from embedkit.cli.refits import Refits
    from embedkit.io.tables.read import TableReader
    from embedkit.io.tables.results import with_results

    if output is not None and report is None and output.suffix.lower() in _PICTURES:
        output, report = None, output
    outputs = Outputs.checked([data], output, picture=report or Path("check.html"))
    outputs.check_dimensions(mapping.n_components)
    source = Input.read(TableReader(data, reading.read_options(), reading.choice(label or ())), mapping)
    outputs.check_rows(len(source.table))
    values = _perplexities(perplexities, len(source.table))
    if len(values) * seeds > _MAX_RUNS:
        raise ValueError(
            f"{len(values) * seeds} maps are more than a report can show; the limit is {_MAX_RUNS}"
        )

    refits = Refits(source, source.labels(label), mapping, machine)
    with progress_bar("maps", len(values) * seeds) as bar:
        for perplexity in values:
            refits.add(perplexity, seeds, bar.update)
    say(refits.verdict())
    if output is not None:
        outputs.write_table(with_results(source.table.carried, refits.results()))
    layout = refits.page_parts() if outputs.is_page else {}
    outputs.draw(
        refits.views(outputs.is_page),
        title=f"How far to trust the map of {data.name}",
        columns=max(seeds, 2),
        **layout,
    )


def _perplexities(text: str | None, n_rows: int) -> list[float]:
    if n_rows < 5:
        raise ValueError(f"{n_rows} rows are too few to compare maps")
    if text is None:
        largest = min(100, (n_rows - 1) / 3)
        return (
            [10, 30, 100] if largest == 100 else sorted({max(round(largest * s), 1) for s in (0.2, 0.5, 1)})
        )
    try:
        values = sorted({float(value) for value in text.split(",")})
    except ValueError:
        raise ValueError(f"--perplexities takes numbers such as 10,30,100, not {text!r}") from None
    if not all(0 < value < n_rows for value in values):
        raise ValueError(f"each perplexity must be above 0 and below the number of rows, {n_rows:,}")
    return values
