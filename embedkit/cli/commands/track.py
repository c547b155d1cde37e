from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedkit.cli.console import say
from embedkit.cli.options import (
    Data,
    Labels,
    Machine,
    Mapping,
    Perplexity,
    Reading,
    Targets,
    Time,
    TimeFormat,
    Unit,
)

if TYPE_CHECKING:
    from embedkit import DynamicTSNE


def track(
    data: Data,
    targets: Targets,
    mapping: Mapping,
    reading: Reading,
    machine: Machine,
    unit: Unit = None,
    time: Time = None,
    time_format: TimeFormat = None,
    label: Labels = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Continue a saved model; earlier points stay put.")
    ] = None,
    stability: Annotated[
        float | None, typer.Option(help="How firmly points are held between frames.")
    ] = None,
    scope: Annotated[
        str | None, typer.Option(help="frame: compare units at each time. pooled: compare all readings.")
    ] = None,
    interval: Annotated[str | None, typer.Option(help="Bin the times: a number, or 15min, 1h, 1d.")] = None,
    perplexity: Perplexity = None,
) -> None:
    """Follow sensors or other units over time, from a table with one row per unit and time."""
    from embedkit.cli.inputs import Input
    from embedkit.cli.outputs import Outputs
    from embedkit.cli.pictures import row_options, saved_map_view, time_options
    from embedkit.io.tables.read import TableReader
    from embedkit.io.tables.results import coordinate_columns, with_results
    from embedkit.io.tables.values import as_keys, as_times
    from embedkit.io.targets import check_targets
    from embedkit.plot import View

    outputs = Outputs.checked([data], targets.output, targets.model, targets.plot, targets.plot_features)
    check_targets([outputs.table, outputs.picture], [resume])  # only the model may take its place
    given = {"stability": stability, "scope": scope, "interval": interval, "perplexity": perplexity}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    model = None
    if resume is not None:
        model = _resumed(resume, machine, has_settings=bool(settings) or mapping != Mapping())
        saved = getattr(model, "annotations_", {})
        unit, time = unit or saved.get("id_column"), time or saved.get("time_column")
        time_format = time_format or saved.get("time_format")
    outputs.check_dimensions(model.n_components if model else mapping.n_components)

    choice = reading.choice([unit, time, *(label or ())], model)
    source = Input.read(
        TableReader(data, reading.read_options(frames=True), choice), None if model else mapping
    )
    table = source.table
    outputs.check_rows(len(table))
    outputs.check_features(table.features)
    if unit is None and time is None:
        if table.carried.column_names[:2] != ["frame", "unit"]:
            raise ValueError(
                "name the columns of units and times with --id and --time; one sensor needs only --time"
            )
        unit, time = "unit", "frame"
    if time is None:
        say("Without --time, each unit's rows are taken to be in order of time.")
    ids = as_keys(source.column(unit)) if unit else None
    if ids is not None and "" in ids:
        raise ValueError(f"{data}: data row {list(ids).index('') + 1} has no {unit}")
    times = as_times(source.column(time), source.reader.numbers, time_format) if time else None

    old_map = saved_map_view(model) if model and outputs.picture else None
    if model is None:
        from embedkit import DynamicTSNE

        model = DynamicTSNE(**settings, **mapping.arguments(), **machine.arguments())
        embedding = model.fit_transform(table.named_features(), ids=ids, times=times)
    else:
        embedding = model.update(table.features, ids=ids, time=times)
    say(f"{model.n_frames_:,} frames; scope {model.scope_}; stability {model.stability_:g}")
    results = {
        **coordinate_columns(embedding),
        "input_step": model.steps_.input_step,
        "map_step": model.steps_.map_step,
    }
    if model.novelty_ is not None:
        results["novelty"] = model.novelty_
    outputs.write_table(with_results(table.carried, results))
    if outputs.picture:
        options = row_options(source, outputs, results, next(iter(source.labels(label))) if label else None)
        options |= time_options(source, unit, time, time_format)
        outputs.draw([View(embedding, interval=model.interval, reference=old_map, **options)])
    # The model goes last: if anything fails, the same file can be tracked again.
    outputs.save_model(model, {"id_column": unit, "time_column": time, "time_format": time_format})


def _resumed(path: Path, machine: Machine, has_settings: bool) -> "DynamicTSNE":
    if has_settings:
        raise ValueError("a resumed model keeps its settings: leave out the options that shape the map")
    model = machine.load(path)
    if not hasattr(model, "update"):
        raise ValueError(f"{path} was not made by `embedkit track`: use it with `embedkit place`")
    return model
