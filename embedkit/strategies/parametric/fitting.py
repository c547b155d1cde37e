"""A fit from start to finish: scaled inputs, their summary, and a network trained on P."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity import Affinities
from embedkit.core import seeds
from embedkit.core.device import computing
from embedkit.core.graph import inverse_permutation
from embedkit.core.progress import Callback
from embedkit.core.threads import parallel_map, slices
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, Metric
from embedkit.forces import Repulsion
from embedkit.optimize import Divergence
from embedkit.strategies.parametric.inputs import InputScaling
from embedkit.strategies.parametric.model import Model
from embedkit.strategies.parametric.networks import KINDS, Network
from embedkit.strategies.parametric.networks.training import Trainer, TrainingLog
from embedkit.strategies.parametric.settings import NetworkSettings
from embedkit.strategies.parametric.summary import Summary, held_out_count

_MOST_ROWS_FOR_FRAME = 10_000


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
    settings: NetworkSettings, space: InputSpace, values: Matrix, metric: Metric, generator: torch.Generator
) -> tuple[Model, Tensor]:
    """A model with its scaling and summary but a fresh network, and that network's training inputs."""
    n, device = values.shape[0], generator.device
    order = seeds.generator(settings.seed, "held out").permutation(n)
    seen = space.apply(values[order[: -held_out_count(n)][:_MOST_ROWS_FOR_FRAME]])
    scaling = InputScaling.fit(
        space, seen, metric, reduce=not KINDS[settings.architecture.kind].takes_all_columns
    )
    points = torch.from_numpy(points_of(scaling, values)).to(device)
    summary = Summary.fit(points[torch.from_numpy(order).to(device)], generator)
    network, inputs = settings.new_network(scaling.width, device), scaling.inputs(points)
    network.initialize(inputs, generator)
    return Model(scaling, network, summary, settings.architecture.n_components), inputs


def train(
    network: Network,
    inputs: Tensor,
    affinities: Affinities,
    start: Tensor | None,
    settings: NetworkSettings,
    generator: torch.Generator,
    callback: Callback | None,
    *,
    keep_frame: bool,
) -> tuple[dict[str, list[float]], float]:
    """Train in place, from the map `start` if given. Returns the losses and the final KL divergence."""
    order, rank = affinities.order, inverse_permutation(affinities.order)
    inputs, start = inputs[order], None if start is None else start[order]
    objective = Divergence(affinities.graph, Repulsion(dof=settings.dof))
    log = TrainingLog(
        callback, lambda: network.predict(inputs)[rank], lambda: objective.cost(network.predict(inputs))
    )
    network.fit(inputs, start, objective, Trainer(settings.overrides, generator, log), keep_frame=keep_frame)
    return log.history, log.get_kl()
