from pathlib import Path
from typing import Annotated

import typer

from embedkit.cli.console import say
from embedkit.cli.options import Data, Labels, Machine, Mapping, PlotFeatures, Reading

_PICTURES = (".html", ".png", ".pdf", ".svg")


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
    plot_features: PlotFeatures = False,
    label: Labels = None,
    perplexities: Annotated[
        str | None, typer.Option(help="Comma-separated. Default: 10,30,100, less for few rows.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Maps per perplexity.")] = 3,
) -> None:
    """Refit over several perplexities and seeds, and report what holds throughout."""
    from embedkit import Refits, plot
    from embedkit.cli.inputs import Input
    from embedkit.cli.outputs import Outputs
    from embedkit.cli.pictures import row_options
    from embedkit.io.tables.read import TableReader
    from embedkit.io.tables.results import coordinate_columns, with_results

    if output is not None and report is None and output.suffix.lower() in _PICTURES:
        output, report = None, output
    report, values = report or Path("check.html"), _numbers(perplexities)
    outputs = Outputs.checked([data], output, picture=report, plots_features=plot_features)
    outputs.check_dimensions(mapping.n_components)
    source = Input.read_for_map(
        TableReader(data, reading.read_options(), reading.choice(label or ())), mapping
    )
    outputs.check_rows(len(source.table))
    outputs.check_features(source.table.features)

    settings = source.arguments(mapping) | machine.arguments()
    settings["missing"] = "fill" if reading.missing == "fill" else "error"
    refits = Refits(source.table.features, values, n_seeds=seeds, labels=source.labels(label), **settings)
    say(f"{refits.comparison()} {refits.verdict()}".strip())
    if output is not None:
        kept = {"kept_mean": refits.kept_mean, "kept_worst": refits.kept_worst}
        outputs.write_table(
            with_results(source.table.carried, coordinate_columns(refits.usual.embedding) | kept)
        )
    plot.save_report(
        report, refits, f"How far to trust the map of {data.name}", **row_options(source, outputs)
    )
    say(f"Wrote {report}")


def _numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(value) for value in text.split(",")]
    except ValueError:
        raise ValueError(f"--perplexities takes numbers such as 10,30,100, not {text!r}") from None
