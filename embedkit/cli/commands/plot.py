from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from embedkit.cli.options import Machine, Reading, Time, TimeFormat, Unit

if TYPE_CHECKING:
    from embedkit.cli.inputs import Input
    from embedkit.plot import View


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
        typer.Option(metavar="COLS", help="Columns that a page holds. Default: all."),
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
    from embedkit.cli.pictures import row_options, split_results, time_options
    from embedkit.plot import View

    outputs = Outputs.checked(
        [table, reference, plot_features], None, None, output, plot_features is not None
    )
    source = read_map(table, coordinates, reading, keep=[color, unit, time, *(hover or ())])
    embedding, options = source.table.features, time_options(source, unit, time, time_format)
    if plot_features is not None:
        source = _with_features(source, plot_features)
    results, rest = split_results(source)
    # States colour the map unless another column is asked for.
    labels = source.labels([color] if color else None) if color or "state" not in results else {}
    options |= row_options(rest, outputs, results, next(iter(labels), None), hover)
    options |= {"interval": interval, "title": title, "names": names, "palette": _palette(palette)}
    outputs.draw([View(embedding, reference=reference and _reference(reference), **options)])


def _with_features(source: "Input", path: Path) -> "Input":
    """The table's rows with the features of another file, less those that the table carries itself."""
    from embedkit.cli.inputs import Input
    from embedkit.io.tables.read import TableReader
    from embedkit.io.tables.table import Table

    reading, carried = Reading(missing="fill"), source.table.carried
    data = TableReader(path, reading.read_options(), reading.choice()).read()
    if len(data) != len(carried):
        raise ValueError(f"{path} has {len(data):,} rows but the map has {len(carried):,}")
    if data.feature_names is None:
        return Input(Table(data.features, None, carried), source.reader)
    kept = {j: name for j, name in enumerate(data.feature_names) if name not in carried.column_names}
    return Input(Table(data.features[:, list(kept)], list(kept.values()), carried), source.reader)


def _reference(path: Path) -> "View":
    from embedkit.cli.existing_map import read_map
    from embedkit.cli.pictures import reference_view, saved_map_view
    from embedkit.core.modelfile import is_model_file

    if is_model_file(path):
        return saved_map_view(Machine().load(path))
    source = read_map(path, None)
    return reference_view(source.table.features, source.labels(None))


def _palette(text: str | None) -> str | list[str] | dict[str, str] | None:
    if text is None or not {",", "="} & set(text):
        return text
    parts = [part.strip() for part in text.split(",")]
    return {part.rpartition("=")[0]: part.rpartition("=")[2] for part in parts} if "=" in text else parts
