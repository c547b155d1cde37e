from dataclasses import dataclass
from typing import Annotated

import typer

from embedkit.cli.options import Data, Machine, Reading, SavedModel, Targets


def _flag(text: str, name: str, metavar: str | None = None) -> object:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="A whole batch")


@dataclass(frozen=True)
class Batch:
    together: Annotated[
        bool, _flag("Let the rows inform each other, and give new groups islands.", "--together")
    ] = False
    correct: Annotated[bool, _flag("Remove the batch's shift first. Implies --together.", "--correct")] = (
        False
    )
    batch: Annotated[
        str | None, _flag("Column that names each row's batch. Implies --correct.", "--batch", "COL")
    ] = None


def place(
    saved: SavedModel,
    data: Data,
    targets: Targets,
    batch: Batch,
    reading: Reading,
    machine: Machine,
    calibrate: Annotated[
        bool,
        typer.Option("--calibrate", help="The rows are known to be ordinary: reset the limit from them."),
    ] = False,
) -> None:
    """Place new rows on a saved map, with their novelty and predicted labels.

    Row by row, the file may exceed memory. With --together, --model saves a map that holds the rows too.
    """
    from embedkit.cli.outputs import Outputs
    from embedkit.cli.placing import PlacingJob

    together = batch.together or batch.correct or batch.batch is not None
    if calibrate and (together or targets.model is None):
        raise ValueError("--calibrate needs --model to save the new limit in, and goes without --together")
    if targets.model is not None and not (together or calibrate):
        raise ValueError("--model saves a map that --together has extended, or that --calibrate has reset")
    outputs = Outputs.checked(
        [saved, data], targets.output, targets.model, targets.plot, targets.plot_features
    )
    model = machine.load(saved)
    if getattr(model, "scope_", None) == "frame":
        raise ValueError(f"{saved} tracks units over time: continue it with `embedkit track --resume`")
    if together and not hasattr(model, "place_batch"):
        raise ValueError(f"--together needs a map that `embedkit fit` saved, which {saved} is not")

    job = PlacingJob(model, data, reading.read_options(), reading.choice([batch.batch], model=model), outputs)
    if together:
        job.place_together(batch.correct, batch.batch)
    elif calibrate:
        job.calibrate()
    else:
        job.place_in_chunks()
