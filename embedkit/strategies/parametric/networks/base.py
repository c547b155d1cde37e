"""What the estimator asks of a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from embedkit.strategies.parametric.networks.layers import in_blocks
from embedkit.strategies.parametric.networks.problem import Problem
from embedkit.strategies.parametric.networks.training import Trainer

ArrayFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Architecture:
    """All that it takes to build an untrained network for a given number of inputs."""

    kind: str  # a key of `KINDS`
    n_components: int
    hidden: tuple[int, ...]
    module: nn.Module | None = None


class Network(nn.Module, ABC):
    """A torch module from scaled inputs to coordinates, which knows how to train itself."""

    default_hidden: ClassVar[tuple[int, ...]]
    needs_map: ClassVar[bool] = False  # whether it can only start from a finished map
    takes_all_columns: ClassVar[bool] = False  # if not, very wide rows are reduced to their main axes

    @abstractmethod
    def __init__(self, architecture: Architecture, n_inputs: int, device: torch.device) -> None:
        super().__init__()

    @abstractmethod
    def initialize(self, inputs: Tensor, generator: torch.Generator) -> None:
        """Draw the first weights, before any costly work."""

    @abstractmethod
    def fit(self, problem: Problem, trainer: Trainer) -> None:
        """Train, from the problem's map if it has one."""

    @abstractmethod
    def learn_rows(
        self, new: Tensor, targets: Tensor, held: Tensor, trainer: Trainer, *, n_groups: int, n_trained: float
    ) -> None:
        """Learn to send the inputs `new` to `targets`, while the inputs `held` stay where they are.

        The new rows form `n_groups` separate groups, and join `n_trained` rows that were learned earlier.
        """

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Take the weights from a model file."""
        self.load_state_dict(weights)

    def on_kernels(self) -> ArrayFunction | None:
        """The forward pass as CPU kernels, which give a row the same bits in any batch, if there are any."""
        return None

    def predict(self, inputs: Tensor) -> Tensor:
        """The forward pass without gradients, in flat memory."""
        if kernels := self.on_kernels():
            return in_blocks(lambda block: torch.from_numpy(kernels(block.contiguous().numpy())), inputs)
        return in_blocks(self, inputs)
