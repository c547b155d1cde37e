from pathlib import Path
from typing import Annotated

import typer

from embedkit.cli.options import Reading, Time, TimeFormat, Unit


def plot(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="A table of coordinates, as the commands write.")
    ],
    reading: Reading,
    output: Annotated[
        Path, typer.Option("--output", "-o", "--plot", help="Picture to write: png, pdf, svg or html.")
    ] = Path("map.png"),
    color: Annotated[
        str | None, typer.Option("--color", "--label", metavar="COL", help="Column to colour by.")
    ] = None,
    coordinates: Annotated[
        str | None, typer.Option(metavar="COLS", help="Such as x,y. Default: tsne_1, tsne_2, ...")
    ] = None,
    hover: Annotated[
        list[str] | None,
        typer.Option(metavar="COLS", help="Columns that a page holds. Default: all but measurements."),
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="TABLE|MODEL", help="A map to draw in grey underneath.")
    ] = None,
    unit: Unit = None,
    time: Time = None,
    time_format: TimeFormat = None,
    interval: Annotated[str | None, typer.Option(help="Bin the times: a number, or 15min, 1h, 1d.")] = None,
    title: Annotated[str | None, typer.Option(help="Text above the map.")] = None,
    palette: Annotated[
        str | None,
        typer.Option(help="A Matplotlib colormap, colours (red,#0a0) or pairs (ok=green,bad=red)."),
    ] = None,
    names: Annotated[bool, typer.Option(help="Write names on the clusters.")] = True,
    plot_features: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA", help="Put these rows' feature values in the page, to explain selections."
        ),
    ] = None,
) -> None:
    """Draw coordinates as a figure or an interactive page; with --id and --time, as trails or a film."""
    from embedkit.cli.existing_map import read_map
    from embedkit.cli.outputs import Outputs
    from embedkit.cli.pictures import row_options, time_options
    from embedkit.cli.written_maps import WrittenMap, read_reference
    from embedkit.plot import View

    outputs = Outputs.checked(
        [table, reference, plot_features], None, None, output, plot_features is not None
    )
    source = read_map(table, coordinates, reading, keep=[color, unit, time, *(hover or ())])
    written = WrittenMap.of(source)
    # States colour the map unless another column is asked for.
    labels = source.labels([color] if color else None) if color or "state" not in written.results else {}
    if outputs.is_page:
        written = written.for_page(hover, list(labels))
    if plot_features is not None:
        written = written.with_features(plot_features)
    view = View(
        source.table.features,
        reference=reference and read_reference(reference),
        interval=interval,
        title=title,
        names=names,
        palette=_palette(palette),
        **time_options(source, unit, time, time_format),
        **row_options(written.rows, outputs, written.results, next(iter(labels), None)),
    )
    outputs.draw([view])


def _palette(text: str | None) -> str | list[str] | dict[str, str] | None:
    if text is None or not {",", "="} & set(text):
        return text
    parts = [part.strip() for part in text.split(",")]
    return {part.rpartition("=")[0]: part.rpartition("=")[2] for part in parts} if "=" in text else parts
