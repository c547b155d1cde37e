"""What the training of all networks shares: stages of epochs, examples, and progress."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import torch
from torch import Tensor

from embedkit.core.progress import Callback, Progress
from embedkit.strategies.parametric.networks.codebook import shuffled

_SHARD_ROWS = 256  # fixed, so that sums do not depend on the number of threads
_SMALLEST_BATCH, LARGEST_BATCH = 64, 512
_FEWEST_BATCHES = 16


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

    def stage(self, n_epochs: int, batch_size: int, rate: float) -> Stage:
        chosen = self.overrides
        return Stage(
            n_epochs, chosen.batch_size or batch_size, chosen.learning_rate or rate, self.generator, self.log
        )


def usual_batch(n_rows: int) -> int:
    return min(LARGEST_BATCH, max(_SMALLEST_BATCH, n_rows // _FEWEST_BATCHES))
