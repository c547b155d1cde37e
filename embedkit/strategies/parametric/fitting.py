"""What a fit prepares for its network: scaled inputs, their summary, P, and a map to start from."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity import Affinities, own_probabilities
from embedkit.core import seeds
from embedkit.core.device import computing
from embedkit.core.threads import parallel_map, slices
from embedkit.data.matrices import sample_rows
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, Metric, MetricParams
from embedkit.forces.centroid_tree import spatial_order
from embedkit.strategies.frozen.adoption import MapSample
from embedkit.strategies.parametric.evaluation import Split, divergence
from embedkit.strategies.parametric.inputs import InputScaling
from embedkit.strategies.parametric.model import Model
from embedkit.strategies.parametric.networks import KINDS
from embedkit.strategies.parametric.networks.problem import Problem
from embedkit.strategies.parametric.settings import NetworkSettings
from embedkit.strategies.parametric.summary import Summary, held_out_count
from embedkit.strategies.standard import TSNE

_MOST_ROWS_FOR_FRAME = 10_000
_CHECKED_ROWS = 1024


@contextmanager
def training(
    settings: NetworkSettings, device: torch.device, n_jobs: int | None
) -> Iterator[torch.Generator]:
    """Threads, gradients even inside a caller's `no_grad`, and a private source of randomness."""
    # A user's module may draw from the global generators, as dropout does.
    custom, gpus = settings.architecture.module is not None, [device] if device.type == "cuda" else []
    forked = torch.random.fork_rng(gpus, enabled=custom)
    with computing(n_jobs), torch.inference_mode(False), torch.enable_grad(), forked:
        if custom:
            torch.default_generator.manual_seed(settings.seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(settings.seed)
        yield torch.Generator(device).manual_seed(settings.seed)


def points_of(scaling: InputScaling, values: Matrix) -> np.ndarray:
    """The points of training rows, which the scaling from now on leaves unclipped."""
    blocks = slices(values.shape[0], max(1024, (1 << 20) // values.shape[1]))
    points = np.concatenate(parallel_map(lambda rows: scaling.points(values[rows]), blocks))
    scaling.admit(points)
    return points


def untrained_model(
    settings: NetworkSettings,
    space: InputSpace,
    values: Matrix,
    metric: Metric,
    params: MetricParams,
    generator: torch.Generator,
) -> tuple[Model, Tensor]:
    """A model with its scaling and summary but a fresh network, and that network's training inputs."""
    n, device = values.shape[0], generator.device
    order = seeds.generator(settings.seed, "held out").permutation(n)
    seen = space.apply(values[order[: -held_out_count(n)][:_MOST_ROWS_FOR_FRAME]])
    scaling = InputScaling.fit(
        space, seen, metric, params, reduce=not KINDS[settings.architecture.kind].takes_all_columns
    )
    points = torch.from_numpy(points_of(scaling, values)).to(device)
    summary = Summary.fit(points[torch.from_numpy(order).to(device)], generator)
    network, inputs = settings.new_network(scaling.width, device), scaling.inputs(points)
    network.initialize(inputs, generator)
    return Model(scaling, network, summary, settings.architecture.n_components), inputs


def pose(
    inputs: Tensor, split: Split, given: Tensor | None, settings: NetworkSettings, verbose: int
) -> Problem:
    """The rows that are not held out, with their P and the map that training starts from."""
    start = scale = None
    if given is not None:
        start, scale = given[split.learned], _kernel_scale(given, split.whole, settings.dof)
    elif settings.starts_from_map:
        tsne = TSNE(
            settings.architecture.n_components,
            init="random" if settings.from_scratch else "pca",
            dof=settings.dof,
            random_state=settings.seed,
            verbose=verbose,
        )
        start = torch.from_numpy(tsne.fit(split.affinities).embedding_).to(inputs.device)
    order, objective = split.affinities.order, divergence(split.affinities, settings.dof)
    return Problem(inputs[split.learned[order]], objective, None if start is None else start[order], scale)


def _kernel_scale(given: Tensor, affinities: Affinities, dof: float) -> float:
    """The width of the kernel on a user's map. A map of other rows is refused."""
    assert affinities.index is not None
    rows = torch.as_tensor(sample_rows(len(given), _CHECKED_ROWS), device=given.device)
    found, p = own_probabilities(affinities.index, affinities.perplexity, affinities.n_neighbors, rows)
    sample = MapSample.of(given, rows, found, p)
    sample.check_correspondence()
    return sample.kernel_scale(spatial_order(sample.points), dof)
