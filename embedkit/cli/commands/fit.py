from math import isqrt
from typing import Annotated, Any

import typer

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


def fit(
    data: Data,
    targets: Targets,
    mapping: Mapping,
    reading: Reading,
    machine: Machine,
    label: Labels = None,
    group: Group = None,
    coordinates: Coordinates = None,
    perplexity: Perplexity = None,
    global_weight: Annotated[
        float, typer.Option(help="From 0 to 1: keep the distances between clusters too. Try 0.3.")
    ] = 0.0,
    images: Annotated[
        bool, typer.Option("--images", help="Rows are square images: show them on hover.")
    ] = False,
    animate: Annotated[bool, typer.Option("--animate", help="Play the descent in the html page.")] = False,
) -> None:
    """Map the rows of a file with t-SNE, or adopt an existing map so that new rows can be placed on it."""
    from embedkit import plot
    from embedkit.cli.inputs import usual_perplexity
    from embedkit.cli.mapping import MappingJob

    job = MappingJob.prepare(data, targets, label, coordinates, reading, mapping, group=group)
    table = job.data.table
    if (images or animate) and not job.outputs.is_page:
        raise ValueError("--images and --animate need a page: add --plot map.html")
    if images and isqrt(width := table.features.shape[1]) ** 2 != width:
        raise ValueError(f"--images needs a square number of features, not {width}")
    if animate and job.adopted is not None:
        raise ValueError("an adopted map has no descent to animate")
    if global_weight and job.adopted is not None:
        raise ValueError("--global-weight shapes a new map, so it cannot go with --coordinates")
    arguments: dict[str, Any] = (
        job.data.arguments(mapping)
        | machine.arguments()
        | {"perplexity": usual_perplexity(perplexity, len(table))}
    )
    arguments["missing"] = job.missing
    descent = plot.Descent() if animate else None
    from embedkit import TSNE, FrozenMap

    embedding, cells = job.adopted, job.data.cells
    if embedding is None and cells is not None and cells.components is not None:
        # As in `embed`, the file's own components are mapped. The model adopts that map, and takes genes.
        tsne = TSNE(**arguments, global_weight=global_weight, callback=descent).set_params(pca=None)
        embedding = tsne.fit_transform(cells.components)
    model: TSNE | FrozenMap
    if embedding is None:
        model = TSNE(**arguments, global_weight=global_weight, callback=descent)
        embedding = model.fit_transform(table.named_features(), groups=job.groups)
    else:
        del arguments["n_components"]
        model = FrozenMap(**arguments)
        model.fit(table.named_features(), embedding, groups=job.groups)
    job.finish(model, embedding, descent, images=table.features if images else None)
