"""Training all weights by their gradients: on a map's coordinates, or on the KL divergence itself."""

from functools import partial

import torch
from torch import Tensor, nn

from embedkit.forces import exact_repulsion
from embedkit.forces.student import LEAST_Z, student
from embedkit.strategies.parametric.networks.base import Network
from embedkit.strategies.parametric.networks.optimizer import Adam
from embedkit.strategies.parametric.networks.problem import Problem, TrainingSet, draw_neighbors
from embedkit.strategies.parametric.networks.training import Stage

_TOLERANCE = 0.03  # of the map's size; past it a miss counts by the root of its length
_EXAGGERATED_SHARE = 0.4


def _trainable(network: nn.Module) -> list[tuple[list[Tensor], float]]:
    return [([parameter for parameter in network.parameters() if parameter.requires_grad], 1.0)]


def regress(body: nn.Module, examples: TrainingSet, stage: Stage, blur: float = 1.0) -> None:
    """Imitate coordinates under a concave loss, which puts a doubtful row in a cluster, not between two."""
    n = len(examples.inputs)
    optimizer = Adam(_trainable(body), stage.rate, stage.n_epochs * stage.n_batches(n))

    def slope(wanted: Tensor, loss: Tensor, outputs: Tensor) -> Tensor:
        misses = outputs - wanted
        squared = misses.square().sum(dim=1, keepdim=True) + _TOLERANCE**2
        roots = squared**0.25
        loss += (roots - _TOLERANCE**0.5).sum()
        return misses * (roots / squared)

    for _ in stage.epochs():
        loss = examples.inputs.new_zeros(())
        body.train()
        for rows in stage.batches(n):
            shards = stage.shards(examples.blurred(rows, stage.generator, blur))
            optimizer.descend(body, shards, partial(slope, examples.targets[rows], loss))
        body.eval()
        stage.log.record("imitate", loss / n)


def lower_kl(network: Network, problem: Problem, stage: Stage, exaggeration: float) -> None:
    """Steps on edges drawn from the whole P; on all rows at once when they are no more than such a batch.

    The network ends with the weights that had the lowest KL divergence.
    """
    inputs, objective, n = problem.inputs, problem.objective, len(problem.inputs)
    optimizer = Adam(_trainable(network), stage.rate, stage.n_epochs * stage.n_batches(n))
    masses = objective.graph.row_sums(objective.graph.weights)

    def pull() -> float:
        return float(exaggeration ** max(0.0, 1 - optimizer.progress / _EXAGGERATED_SHARE))

    def exact_slope(points: Tensor) -> Tensor:
        return objective.slope(points, pull()).gradient

    def run_epoch() -> None:
        if n <= stage.batch_size:
            optimizer.descend(network, stage.shards(inputs), exact_slope)
            return
        partners = draw_neighbors(objective.graph, 1, stage.generator)[:, 0]
        for rows in stage.batches(n):
            shards = stage.shards(inputs[torch.cat([rows, partners[rows]])])
            optimizer.descend(network, shards, partial(edge_slope, masses[rows] * pull(), problem.dof))

    def snapshot() -> dict[str, Tensor]:
        return {name: value.clone() for name, value in network.state_dict().items()}

    lowest, best = objective.cost(network.predict(inputs)), snapshot()
    for _ in stage.epochs():
        network.train()
        run_epoch()
        network.eval()
        if (cost := objective.cost(network.predict(inputs))) < lowest:
            lowest, best = cost, snapshot()
        stage.log.record("kl", cost)
    network.load_state_dict(best)


def edge_slope(masses: Tensor, dof: float, points: Tensor) -> Tensor:
    """An estimate of the KL's gradient from random rows, followed in `points` by a drawn neighbour of each.

    Each edge pulls both its ends by half. The rows are a fair sample of the map, so their repulsion among
    themselves, over their own Z, stands for that of all.
    """
    heads, tails = points.chunk(2)
    steps = heads - tails
    pull = steps * (masses * student(steps.square().sum(dim=1), dof)[0] / 2)[:, None]
    push = exact_repulsion(heads, heads, dof)
    weight = len(heads) / (push.sums - 1).sum().clamp(min=LEAST_Z)
    return torch.cat([pull - weight * push.vectors, -pull])
