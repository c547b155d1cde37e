from typing import Annotated

import typer

from embedkit.cli.console import say
from embedkit.cli.options import (
    Coordinates,
    Data,
    Group,
    Labels,
    Machine,
    Mapping,
    Perplexity,
    Reading,
    Targets,
)


def train(
    data: Data,
    targets: Targets,
    mapping: Mapping,
    reading: Reading,
    machine: Machine,
    label: Labels = None,
    group: Group = None,
    coordinates: Coordinates = None,
    perplexity: Perplexity = None,
    smooth: Annotated[
        bool, typer.Option("--smooth", help="A plain MLP: continuous, but fewer neighbours kept.")
    ] = False,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data. Default: by its size.")] = None,
) -> None:
    """Train a network that maps rows in one pass, for `stream` and `place`."""
    from embedkit.cli.inputs import usual_perplexity
    from embedkit.cli.mapping import MappingJob

    job = MappingJob.prepare(data, targets, label, coordinates, reading, mapping, group=group)
    table = job.data.table

    from embedkit import ParametricTSNE

    model = ParametricTSNE(
        perplexity=usual_perplexity(perplexity, len(table)),
        network="smooth" if smooth else "auto",
        epochs="auto" if epochs is None else epochs,
        missing=job.missing,
        **job.data.arguments(mapping),
        **machine.arguments(),
    )
    if job.adopted is not None:
        model.set_params(n_components=job.adopted.shape[1])
    model.fit(table.named_features(), embedding=job.adopted, groups=job.groups)
    if model.held_out_:
        say(str(model.held_out_))
    job.finish(model, model.embedding_)
