"""The multilayer perceptron that the built-in networks share."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from embedkit.core.device import chunk_elements, map_on, require_memory

_BYTES_PER_WEIGHT = 24  # itself, its gradients, Adam's moments and the best copy


class Dense(nn.Module):
    """A linear layer that starts at zero, so that building one draws nothing from the global generator."""

    def __init__(self, n_in: int, n_out: int, device: torch.device) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros((n_in, n_out), dtype=torch.float32, device=device))
        self.bias = nn.Parameter(self.weight.new_zeros(n_out))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.bias, rows, self.weight)

    def extra_repr(self) -> str:
        return "{}, {}".format(*self.weight.shape)


def perceptron(widths: Sequence[int], activation: type[nn.Module], device: torch.device) -> nn.Sequential:
    n_weights = sum(n_in * n_out for n_in, n_out in pairwise(widths))
    require_memory(
        _BYTES_PER_WEIGHT * n_weights, device, f"A network of {n_weights:,} weights", "Lower hidden."
    )
    layers = [(Dense(n_in, n_out, device), activation()) for n_in, n_out in pairwise(widths)]
    return nn.Sequential(*[part for layer in layers for part in layer][:-1])


def dense_layers(layers: nn.Module) -> list[Dense]:
    return [layer for layer in layers.children() if isinstance(layer, Dense)]


def randomize(layers: nn.Module, generator: torch.Generator, last: float, gain: float = 1.0) -> None:
    """Draw the weights of a `perceptron`, times `gain` in the hidden layers and `last` in the last."""
    with torch.no_grad():
        for layer in (dense := dense_layers(layers)):
            bound, is_last = len(layer.weight) ** -0.5, layer is dense[-1]
            layer.weight.uniform_(-bound, bound, generator=generator).mul_(last if is_last else gain)
            layer.bias.uniform_(-bound, bound, generator=generator).mul_(last if is_last else 1)


def block_rows(device: torch.device) -> int:
    """Rows whose activations, a few thousand at most for each, fit in memory together."""
    return max(1024, chunk_elements(device) // 4096)


def in_blocks(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """`function(inputs)` without gradients, in flat memory."""
    run, blocks = torch.no_grad()(function), inputs.split(block_rows(inputs.device))
    return torch.cat(map_on(inputs.device, run, blocks))
