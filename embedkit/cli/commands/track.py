from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedkit.cli.console import say
from embedkit.cli.options import (
    Data,
    Group,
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


def _tracking(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Tracking", show_default=False)


@dataclass(frozen=True)
class Tracking:
    """The arguments of `DynamicTSNE` that only this command has. None leaves one at its default."""

    stability: Annotated[float | None, _tracking("How firmly points are held between frames.")] = None
    scope: Annotated[str | None, _tracking("frame: compare units at each time. pooled: all readings.")] = None
    smooth: Annotated[
        bool | None, _tracking("Filter each unit's readings. Default: if noisy.", "--smooth/--no-smooth")
    ] = None
    interval: Annotated[str | None, _tracking("Bin the times: a number, or 15min, 1h, 1d.")] = None
    window: Annotated[int | None, _tracking("Describe raw signals in windows of this many samples.")] = None
    step: Annotated[int | None, _tracking("Samples from one window to the next. Default: a window.")] = None
    perplexity: Perplexity = None

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def track(
    data: Data,
    targets: Targets,
    tracking: Tracking,
    mapping: Mapping,
    reading: Reading,
    machine: Machine,
    unit: Unit = None,
    time: Time = None,
    time_format: TimeFormat = None,
    label: Labels = None,
    group: Group = None,
    episodes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Table to write: each unit's stays in a state.")
    ] = None,
    changes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Table to write: who changed, when and how much.")
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Continue a saved model; earlier points stay put.")
    ] = None,
    extend: Annotated[
        bool, typer.Option("--extend", help="With --resume: grow a pooled map to hold these readings.")
    ] = False,
) -> None:
    """Follow sensors or other units over time, from a table with one row per unit and time."""
    from embedkit.cli.outputs import Outputs
    from embedkit.cli.tracking import Columns, TrackedFile
    from embedkit.core.atomic import locked
    from embedkit.io.tables.write import check_table_target
    from embedkit.io.targets import check_targets

    outputs = Outputs.checked([data], targets.output, targets.model, targets.plot, targets.plot_features)
    check_targets([outputs.table, outputs.picture, episodes, changes], [data, resume])
    check_targets([outputs.model, episodes, changes], [])
    for path in filter(None, (episodes, changes)):
        check_table_target(path)
    if resume and (tracking.arguments() or group or mapping != Mapping()):
        raise ValueError("a resumed model keeps its settings: leave out the options that shape the map")
    if resume and changes:
        raise ValueError("--changes describes a fit; with --resume, see --episodes and the column input_step")
    if extend and not (resume and outputs.model):
        raise ValueError("--extend grows a saved map: it needs --resume, and --model to keep the result")

    # From loading to saving: of two runs at once, the later save would lose the other's readings.
    with locked(outputs.model) if resume and outputs.model else nullcontext():
        model = _resumed(resume, machine) if resume else None
        if model and not model.n_states_ and episodes:
            raise ValueError(f"{resume} was saved without states: track its readings again for --episodes")
        outputs.check_dimensions(model.n_components if model else mapping.n_components)
        columns = Columns(unit, time, time_format, None).as_before(model)
        tracked = TrackedFile.read(data, reading, columns, label or [], group, outputs, model or mapping)
        if model is None:
            tracked.fit(
                {"perplexity": None} | tracking.arguments() | mapping.arguments() | machine.arguments()
            )
        elif not tracked.resume(model, extend):
            say("Nothing is new, so no file was written.")
            return
        tracked.write(episodes, changes)


def _resumed(path: Path, machine: Machine) -> "DynamicTSNE":
    model = machine.load(path)
    if not hasattr(model, "update"):
        raise ValueError(f"{path} was not made by `embedkit track`: use it with `embedkit place`")
    return model
