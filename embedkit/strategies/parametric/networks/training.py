"""What the training of all networks shares: stages of epochs, examples, and progress."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import torch
from torch import Tensor, nn

from embedkit.affinity import build_index
from embedkit.core.graph import Graph
from embedkit.core.progress import Callback, Progress
from embedkit.strategies.parametric.networks.codebook import shuffled

_SHARD_ROWS = 256  # fixed, so that sums do not depend on the number of threads
_LARGEST_BATCH = 512
_DRAWN_NEIGHBORS = 15
_NEAREST_NEIGHBORS = 10


@dataclass
class TrainingLog:
    """Counts epochs over all stages, keeps their losses, and shows them to the callback."""

    callback: Callback | None
    get_embedding: Callable[[], Tensor]
    get_kl: Callable[[], float] = lambda: math.nan
    n_epochs: int = 0
    history: dict[str, list[float]] = field(default_factory=dict)
    stopped: bool = False

    def record(self, stage: str, loss: Tensor | float) -> None:
        if not math.isfinite(loss := float(loss)):
            raise FloatingPointError("Training has diverged. Lower the learning_rate, or leave it at 'auto'.")
        self.history.setdefault(stage, []).append(loss)
        if self.callback is not None:
            done = sum(map(len, self.history.values()))
            self.stopped = bool(self.callback(Progress(done, self.n_epochs, self.get_embedding, self.get_kl)))


@dataclass
class Stage:
    """One run of epochs over the rows."""

    n_epochs: int
    batch_size: int
    rate: float
    generator: torch.Generator
    log: TrainingLog
    divisible: bool = True  # False for a module whose rows interact or that draws random numbers

    def epochs(self) -> Iterator[int]:
        return takewhile(lambda _: not self.log.stopped, range(self.n_epochs))

    def n_batches(self, n_rows: int) -> int:
        return math.ceil(n_rows / self.batch_size)

    def batches(self, n_rows: int) -> Sequence[Tensor]:
        """One epoch's rows, in batches of nearly equal size."""
        return shuffled(n_rows, self.generator).tensor_split(self.n_batches(n_rows))

    def shards(self, *tensors: Tensor, size: int = _SHARD_ROWS) -> list[tuple[Tensor, ...]]:
        """A batch in parts for the threads. A GPU takes it whole."""
        count = math.ceil(len(tensors[0]) / size) if self.divisible and tensors[0].is_cpu else 1
        return list(zip(*(tensor.tensor_split(count) for tensor in tensors), strict=True))


@dataclass(frozen=True)
class Overrides:
    """The sizes and rates that the user has set. None leaves one to the network."""

    n_regions: int | None = None
    epochs: int | None = None
    kl_epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None


@dataclass
class Trainer:
    """Makes stages from a network's defaults and the user's overrides."""

    overrides: Overrides
    generator: torch.Generator
    log: TrainingLog

    def imitation(self, n_rows: int, n_epochs: int, rate: float) -> Stage:
        """The stage that learns a given map."""
        chosen = self.overrides
        batch = chosen.batch_size or min(_LARGEST_BATCH, max(64, n_rows // 16))
        return Stage(chosen.epochs or n_epochs, batch, chosen.learning_rate or rate, self.generator, self.log)

    def descent(self, n_epochs: int, rate: float) -> Stage:
        """The stage that lowers the KL divergence."""
        chosen = self.overrides
        n_epochs = n_epochs if chosen.kl_epochs is None else chosen.kl_epochs
        return Stage(n_epochs, chosen.batch_size or _LARGEST_BATCH, rate, self.generator, self.log)


def epochs_for(n_rows: int, usual: int, fewest: int, most: int) -> int:
    return min(most, max(fewest, round(usual * math.sqrt(60_000 / n_rows))))


def snapshot(network: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in network.state_dict().items()}


def keep_best(
    network: nn.Module, stage: Stage, run_epoch: Callable[[], None], kl: Callable[[], float]
) -> None:
    """Run the stage's epochs, and end with the weights that had the lowest KL divergence."""
    lowest, best = kl(), snapshot(network)
    for _ in stage.epochs():
        network.train()
        run_epoch()
        network.eval()
        if (cost := kl()) < lowest:
            lowest, best = cost, snapshot(network)
        stage.log.record("kl", cost)
    network.load_state_dict(best)


@dataclass
class TrainingSet:
    """Rows, and where they belong on the map."""

    inputs: Tensor  # (n, inputs)
    targets: Tensor  # (n, n_components)
    neighbors: Tensor  # (n, k) rows nearby in the input space

    @classmethod
    def of_map(
        cls, inputs: Tensor, targets: Tensor, graph: Graph, generator: torch.Generator
    ) -> "TrainingSet":
        return cls(inputs, targets, draw_neighbors(graph, _DRAWN_NEIGHBORS, generator, power=2))

    @classmethod
    def of_new_rows(cls, new: Tensor, targets: Tensor, held: Tensor, places: Tensor) -> "TrainingSet":
        """New rows, then those that are held at their `places`, each of which is its own neighbour."""
        neighbors, own = nearest_rows(new), len(new) + torch.arange(len(held), device=new.device)
        neighbors = torch.cat([neighbors, own[:, None].expand(-1, neighbors.shape[1])])
        return cls(torch.cat([new, held]), torch.cat([targets, places]), neighbors)

    def blurred(self, rows: Tensor, generator: torch.Generator, blur: float = 1.0) -> Tensor:
        """Rows moved a little towards a neighbour, and by noise: new rows will not be exact copies."""
        own = self.inputs[rows]
        picks = torch.randint(self.neighbors.shape[1], rows.shape, generator=generator, device=rows.device)
        step = blur * (self.inputs[self.neighbors[rows, picks]] - own)
        noise = torch.empty_like(own).normal_(0, 0.25 / own.shape[1] ** 0.5, generator=generator)
        share = own.new_empty((len(rows), 1)).uniform_(0, 0.2, generator=generator)
        return own + share * step + noise * step.norm(dim=1, keepdim=True)


def nearest_rows(points: Tensor) -> Tensor:
    """The positions of each point's ten nearest others."""
    index = build_index(points.cpu().numpy(), device=points.device)
    return index.own_neighbors(min(_NEAREST_NEIGHBORS, len(points) - 1)).indices.long()


def draw_neighbors(graph: Graph, count: int, generator: torch.Generator, power: int = 1) -> Tensor:
    """(n, count) neighbours of each row, drawn evenly in proportion to their affinity to this `power`."""
    drawn = torch.empty((graph.n_rows, count), dtype=torch.int64, device=graph.starts.device)
    strata = torch.arange(count, device=drawn.device)
    for rows, block in graph.blocks:
        # Whole numbers: a running sum of floats does not repeat exactly on a GPU.
        running = (block.weights**power * 2.0**40).long().add_(1).cumsum(0)
        bounds = torch.nn.functional.pad(running, (1, 0))[block.starts]
        shifts = torch.rand((block.n_rows, 1), generator=generator, dtype=torch.float64, device=drawn.device)
        marks = bounds[:-1, None] + (bounds.diff()[:, None] * ((strata + shifts) / count)).long()
        drawn[rows] = block.columns[
            torch.searchsorted(running, marks, right=True).clamp_(max=len(running) - 1)
        ]
    return drawn
