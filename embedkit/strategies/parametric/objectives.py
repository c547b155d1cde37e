"""Training any network: on a map's coordinates, or on the KL divergence itself."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from embedkit.forces import exact_repulsion
from embedkit.forces.student import LEAST_Z, student
from embedkit.optimize import Divergence
from embedkit.strategies.parametric.forward import forward
from embedkit.strategies.parametric.networks import RegionNetwork, Rescaled
from embedkit.strategies.parametric.regions import choose
from embedkit.strategies.parametric.training import Adam, Stage, blurred, draw_neighbors

_TOLERANCE = 0.03  # of the map's size; past it a miss counts by its length, not its square
_EXAGGERATED_SHARE = 0.4
_CENTRE_RATE = 3.0  # relative to the slopes', in reaches
_OFFSET_SHARD_ROWS = 8192


def _trainable(network: nn.Module) -> list[tuple[list[Tensor], float]]:
    return [([parameter for parameter in network.parameters() if parameter.requires_grad], 1.0)]


def regress(
    network: Rescaled, inputs: Tensor, targets: Tensor, neighbors: Tensor, stage: Stage, blur: float = 1.0
) -> None:
    """Imitate coordinates under a robust loss: a row that cannot be fitted should not drag others along."""
    n = len(inputs)
    optimizer = Adam(_trainable(network), stage.rate, stage.n_epochs * stage.n_batches(n))
    targets = (targets - network.centre) / network.size

    def slope(wanted: Tensor, loss: Tensor, outputs: Tensor) -> Tensor:
        misses = outputs - wanted
        lengths = (misses.square().sum(dim=1, keepdim=True) + _TOLERANCE**2).sqrt()
        loss += (lengths - _TOLERANCE).sum()
        return misses / lengths

    for _ in stage.epochs():
        loss = inputs.new_zeros(())
        network.train()
        for rows in stage.batches(n):
            shards = stage.shards(blurred(inputs, rows, neighbors, stage.generator, blur))
            optimizer.descend(network.body, shards, partial(slope, targets[rows], loss))
        network.eval()
        stage.log.record("imitate", loss / n)


def lower_kl(
    network: nn.Module, inputs: Tensor, divergence: Divergence, stage: Stage, exaggeration: float = 1.0
) -> None:
    """Descend on the KL divergence of the outputs, and end with the best weights seen."""
    if stage.log.stopped or not stage.n_epochs:
        return
    if isinstance(network, RegionNetwork):
        run_epoch, outputs = _on_offsets(network, inputs, divergence, stage)
    else:
        run_epoch = _on_weights(network, inputs, divergence, stage, exaggeration)
        outputs = partial(forward, network, inputs)

    def snapshot() -> dict[str, Tensor]:
        return {name: value.clone() for name, value in network.state_dict().items()}

    lowest, best = divergence.cost(outputs()), snapshot()
    for _ in stage.epochs():
        network.train()
        run_epoch()
        network.eval()
        if (cost := divergence.cost(outputs())) < lowest:
            lowest, best = cost, snapshot()
        stage.log.record("kl", cost)
    network.load_state_dict(best)


def _on_offsets(
    network: RegionNetwork, inputs: Tensor, divergence: Divergence, stage: Stage
) -> tuple[Callable[[], None], Callable[[], Tensor]]:
    """The choice of region has no gradient. The rest is so cheap that every step takes all rows."""
    regions = network.regions
    codes, chosen = choose(network, inputs)
    shards = stage.shards(regions.localize(codes, chosen), chosen, size=_OFFSET_SHARD_ROWS)
    groups = [([regions.slopes], 1.0), ([regions.centres], _CENTRE_RATE * float(regions.reaches.median()))]
    optimizer = Adam(groups, stage.rate, stage.n_epochs)

    def run_epoch() -> None:
        optimizer.descend(regions.position, shards, lambda points: divergence.slope(points, 1.0).gradient)

    return run_epoch, torch.no_grad()(lambda: torch.cat([regions.position(*shard) for shard in shards]))


def _on_weights(
    network: nn.Module, inputs: Tensor, divergence: Divergence, stage: Stage, exaggeration: float
) -> Callable[[], None]:
    """Steps on edges drawn from the whole P; on all rows at once when they are no more than such a batch."""
    n, graph, dof = len(inputs), divergence.graph, divergence.repulsion.dof
    optimizer = Adam(_trainable(network), stage.rate, stage.n_epochs * stage.n_batches(n))
    masses = graph.row_sums(graph.weights)

    def pull() -> float:
        return float(exaggeration ** max(0.0, 1 - optimizer.progress / _EXAGGERATED_SHARE))

    def on_all_rows() -> None:
        shards = stage.shards(inputs)
        optimizer.descend(network, shards, lambda points: divergence.slope(points, pull()).gradient)

    def on_edges() -> None:
        partners = draw_neighbors(graph, 1, stage.generator)[:, 0]
        for rows in stage.batches(n):
            shards = stage.shards(inputs[torch.cat([rows, partners[rows]])])
            optimizer.descend(network, shards, partial(edge_slope, masses[rows] * pull(), dof))

    return on_all_rows if n <= stage.batch_size else on_edges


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
