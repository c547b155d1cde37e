"""What all stages of training share: the optimiser, batches spread over threads, and progress."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from embedkit.core.graph import Graph
from embedkit.core.progress import Callback, Progress
from embedkit.core.threads import parallel_map
from embedkit.strategies.parametric.codebook import shuffled

_WARM_UP = 0.15
_SHARD_ROWS = 256  # fixed, so that sums do not depend on the number of threads

Gradients = Sequence[Tensor | None]


@dataclass
class TrainingLog:
    """Counts epochs over all stages, keeps their losses, and shows them to the callback."""

    callback: Callback | None = None
    n_epochs: int = 0
    get_embedding: Any = None
    get_kl: Any = None
    history: dict[str, list[float]] = field(default_factory=dict)
    stopped: bool = False

    @property
    def done(self) -> int:
        return sum(map(len, self.history.values()))

    def record(self, stage: str, loss: Tensor | float) -> None:
        if not math.isfinite(loss := float(loss)):
            raise FloatingPointError("Training has diverged. Lower the learning_rate, or leave it at 'auto'.")
        self.history.setdefault(stage, []).append(loss)
        if self.callback is not None:
            progress = Progress(self.done, self.n_epochs, self.get_embedding, self.get_kl)
            self.stopped = bool(self.callback(progress))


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
        for epoch in range(self.n_epochs):
            if self.log.stopped:
                return
            yield epoch

    def n_batches(self, n_rows: int) -> int:
        return math.ceil(n_rows / self.batch_size)

    def batches(self, n_rows: int) -> Sequence[Tensor]:
        """One epoch's rows, in batches of nearly equal size."""
        return shuffled(n_rows, self.generator).tensor_split(self.n_batches(n_rows))

    def shards(self, *tensors: Tensor, size: int = _SHARD_ROWS) -> list[tuple[Tensor, ...]]:
        """A batch in parts for the threads. A GPU takes it whole."""
        count = math.ceil(len(tensors[0]) / size) if self.divisible and tensors[0].is_cpu else 1
        return list(zip(*(tensor.tensor_split(count) for tensor in tensors), strict=True))


class Adam:
    """Adam with a rate that warms up, then falls to zero. Each group's rate is multiplied by its factor.

    This calls the kernel behind `torch.optim.AdamW`, whose import alone outlasts a small fit.
    """

    def __init__(self, groups: Sequence[tuple[Sequence[Tensor], float]], rate: float, n_steps: int) -> None:
        self.parameters = [parameter for parameters, _ in groups for parameter in parameters]
        self._groups = [(len(parameters), factor * rate) for parameters, factor in groups]
        self._means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._count = self.parameters[0].new_zeros(())
        self._step, self._n_steps = 0, n_steps

    @property
    def progress(self) -> float:
        return (self._step + 0.5) / self._n_steps

    def gradients(self, outputs: Any, slopes: Any) -> Gradients:
        """The parameters' gradients, given those of `outputs`."""
        return torch.autograd.grad(outputs, self.parameters, slopes, allow_unused=True)

    def step(self, shards: Sequence[Gradients]) -> None:
        """Take one step along the sum of the shards' gradients."""
        totals = [torch.zeros_like(parameter) for parameter in self.parameters]
        for shard in shards:
            for total, part in zip(totals, shard, strict=True):
                if part is not None:
                    total += part
        cooling = max(0, self.progress - _WARM_UP) / (1 - _WARM_UP)
        share = min(1, self.progress / _WARM_UP) * (1 + math.cos(math.pi * cooling)) / 2
        self._step += 1
        self._count += 1
        start = 0
        with torch.no_grad():
            for size, rate in self._groups:
                group = slice(start, start := start + size)
                torch._fused_adamw_(
                    self.parameters[group], totals[group], self._means[group], self._squares[group], [],
                    [self._count] * size, lr=rate * share, beta1=0.9, beta2=0.99, weight_decay=0.0, eps=1e-8,
                    amsgrad=False, maximize=False,
                )  # fmt: skip

    def descend(
        self, function: Callable[..., Tensor], shards: Sequence[Any], slope: Callable[[Tensor], Tensor]
    ) -> None:
        """One step on a loss of all the shards' outputs together, whose gradient `slope` gives."""
        outputs = parallel_map(lambda shard: function(*shard), shards)
        slopes = slope(torch.cat(outputs).detach()).split([len(output) for output in outputs])
        tasks = [partial(self.gradients, *pair) for pair in zip(outputs, slopes, strict=True)]
        self.step(parallel_map(lambda task: task(), tasks))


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


def blurred(
    inputs: Tensor, rows: Tensor, neighbors: Tensor, generator: torch.Generator, blur: float = 1.0
) -> Tensor:
    """Rows moved a little towards a neighbour, and by noise: new rows will not be exact copies."""
    own = inputs[rows]
    picks = torch.randint(neighbors.shape[1], rows.shape, generator=generator, device=rows.device)
    step = blur * (inputs[neighbors[rows, picks]] - own)
    noise = torch.empty_like(own).normal_(0, 0.25 / own.shape[1] ** 0.5, generator=generator)
    share = own.new_empty((len(rows), 1)).uniform_(0, 0.2, generator=generator)
    return own + share * step + noise * step.norm(dim=1, keepdim=True)
