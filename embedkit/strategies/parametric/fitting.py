"""A fit from start to finish: a map, a network that imitates it, and descent on the KL divergence."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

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
from embedkit.strategies.parametric.forward import forward
from embedkit.strategies.parametric.inputs import InputScaling
from embedkit.strategies.parametric.model import Model
from embedkit.strategies.parametric.networks import RegionNetwork, Rescaled, randomize
from embedkit.strategies.parametric.objectives import lower_kl, regress
from embedkit.strategies.parametric.regions import TrainingSet, cut_map, fit_offsets, learn_choice
from embedkit.strategies.parametric.settings import NetworkSettings
from embedkit.strategies.parametric.summary import Summary, held_out_count
from embedkit.strategies.parametric.training import Stage, TrainingLog, draw_neighbors

_VOTERS = 15
_EXAGGERATION = 12.0
_SMOOTH_BLUR = 2.0  # an MLP learns the training rows by heart sooner than prototypes do
_MOST_ROWS_FOR_FRAME = 10_000


@contextmanager
def training(
    settings: NetworkSettings, device: torch.device, n_jobs: int | None
) -> Iterator[torch.Generator]:
    """Threads, gradients even inside a caller's `no_grad`, and a private source of randomness."""
    # A user's module may draw from the global generators, as dropout does.
    custom, gpus = settings.kind == "custom", [device] if device.type == "cuda" else []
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
    scaling = InputScaling.fit(space, seen, metric, reduce=settings.kind != "custom")
    points = torch.from_numpy(points_of(scaling, values)).to(device)
    summary = Summary.fit(points[torch.from_numpy(order).to(device)], generator)
    network, inputs = settings.blank_network(scaling.width, device), scaling.inputs(points)
    if settings.kind == "regions":
        randomize(network.bend, generator, last=0)
    elif settings.kind == "smooth":
        randomize(network.body, generator, last=1)
    else:
        _check_module(network.body, inputs[:2], settings.n_components)
    return Model(scaling, network, summary, settings.n_components), inputs


def _check_module(module: nn.Module, inputs: Tensor, n_components: int) -> None:
    wanted = f"module must map (rows, {inputs.shape[1]}) features to (rows, {n_components}) coordinates"
    try:
        outputs = module(inputs)
    except RuntimeError as error:
        raise ValueError(f"{wanted}, but it failed: {error}") from error
    if getattr(outputs, "shape", None) != (len(inputs), n_components):
        found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        raise ValueError(f"{wanted}; for {len(inputs)} rows it gave {found}.")
    if not outputs.requires_grad:
        raise ValueError("module has no parameters to train.")


def train(
    model: Model,
    inputs: Tensor,
    affinities: Affinities,
    targets: Tensor | None,
    settings: NetworkSettings,
    generator: torch.Generator,
    callback: Callback | None,
    *,
    keep_frame: bool,
) -> tuple[dict[str, list[float]], float]:
    """Train in place, on `targets` if given, then on the KL. Returns the losses and the final KL."""
    n, network, order = len(inputs), model.network, affinities.order
    inputs, rank = inputs[order], inverse_permutation(order)
    divergence = Divergence(affinities.graph, Repulsion(dof=settings.dof))
    log = TrainingLog(callback)
    log.get_embedding = lambda: forward(network, inputs)[rank]
    log.get_kl = lambda: divergence.cost(forward(network, inputs))
    imitation = Stage(*settings.imitation(n), generator, log, settings.kind != "custom")
    descent = Stage(*settings.descent(n), generator, log, imitation.divisible)
    log.n_epochs = imitation.n_epochs * (targets is not None) + descent.n_epochs * (not keep_frame)

    if targets is not None:
        neighbors = draw_neighbors(affinities.graph, _VOTERS, generator, power=2)
        _imitate(network, inputs, targets[order], neighbors, settings, imitation)
    elif isinstance(network, Rescaled):
        network.size.fill_(n**0.25)
    if not keep_frame:
        lower_kl(network, inputs, divergence, descent, _EXAGGERATION if targets is None else 1.0)
    return log.history, log.get_kl()


def _imitate(
    network: Any, inputs: Tensor, targets: Tensor, neighbors: Tensor, settings: NetworkSettings, stage: Stage
) -> None:
    if isinstance(network, RegionNetwork):
        count = settings.n_regions(len(inputs))
        network.regions, homes = cut_map(inputs[:, : network.width], targets, count, stage.generator)
        examples = TrainingSet(inputs, targets, homes, neighbors)
        learn_choice(network, examples, stage)
        fit_offsets(network, examples, stage.generator)
    else:
        network.centre = targets.mean(dim=0)
        network.size = (targets - network.centre).square().mean().sqrt().clamp(min=1e-30)
        regress(network, inputs, targets, neighbors, stage, _SMOOTH_BLUR)
