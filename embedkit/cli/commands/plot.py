from pathlib import Path
from typing import Annotated, Any

import typer

from embedkit.cli.options import Machine, Reading, Time, TimeFormat, Unit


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
        typer.Option(metavar="COLS", help="Columns that a page shows. Default: the first six."),
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="TABLE|MODEL", help="A map to draw in grey underneath.")
    ] = None,
    unit: Unit = None,
    time: Time = None,
    time_format: TimeFormat = None,
    title: Annotated[str | None, typer.Option(help="Text above the map.")] = None,
) -> None:
    """Draw coordinates as a figure or an interactive page; with --id and --time, as trails or a film."""
    from embedkit.cli.existing_map import read_map
    from embedkit.cli.inputs import coloured_by
    from embedkit.cli.outputs import Outputs
    from embedkit.core.modelfile import is_model_file
    from embedkit.io.tables.values import as_keys, as_times
    from embedkit.plot import View

    outputs = Outputs.checked([table, reference], None, picture=output)
    source = read_map(table, coordinates, reading, keep=[color, unit, time, *(hover or ())])
    fields: dict[str, Any] = coloured_by(source.labels([color] if color else None))
    if reference is not None:
        if is_model_file(reference):
            fields["reference"] = Machine().load(reference).embedding_
        else:
            fields["reference"] = read_map(reference, None).table.features
        if "novelty" in source.table.carried.column_names:
            fields["novelty"] = source.reader.numbers.read([source.column("novelty")])[:, 0]
    if unit:
        fields["ids"] = as_keys(source.column(unit))
    if time:
        fields["times"] = as_times(source.column(time), source.reader.numbers, time_format)
    if outputs.is_page:
        fields["hover"] = source.hover(hover)
    outputs.draw([View(source.table.features, title=title, **fields)])
