"""Adam on batches that are spread over threads."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from embedkit.core.device import map_on

_WARM_UP = 0.15

Gradients = Sequence[Tensor | None]


def backpropagate(outputs: Tensor, slopes: Tensor, parameters: Sequence[Tensor]) -> Gradients:
    """The parameters' gradients, given those of `outputs`."""
    # Passing `slopes` to torch as they are would make it import sympy, which outlasts a small fit.
    return torch.autograd.grad((outputs * slopes).sum(), parameters, allow_unused=True) if parameters else ()


class Adam:
    """Adam with a rate that warms up, then falls to zero. Each group's rate is multiplied by its factor.

    It takes torch's functional form: making a `torch.optim.Adam` imports dynamo, which outlasts a small fit.
    """

    def __init__(self, groups: Sequence[tuple[Sequence[Tensor], float]], rate: float, n_steps: int) -> None:
        self.parameters = [parameter for parameters, _ in groups for parameter in parameters]
        self._groups = [(len(parameters), factor * rate) for parameters, factor in groups if parameters]
        self._means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._counts = [parameter.new_zeros(()) for parameter in self.parameters]
        self._step, self._n_steps = 0, n_steps

    @property
    def progress(self) -> float:
        return (self._step + 0.5) / self._n_steps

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
        start = 0
        with torch.no_grad():
            for size, rate in self._groups:
                group = slice(start, start := start + size)
                adam(
                    self.parameters[group], totals[group], self._means[group], self._squares[group], [],
                    self._counts[group], lr=rate * share, beta1=0.9, beta2=0.99, weight_decay=0.0, eps=1e-8,
                    amsgrad=False, maximize=False, fused=True,
                )  # fmt: skip

    def descend(
        self,
        function: Callable[..., Tensor],
        shards: Sequence[Sequence[Tensor]],
        slope: Callable[[Tensor], Tensor],
    ) -> None:
        """One step on a loss of all the shards' outputs together, whose gradient `slope` gives."""
        device = shards[0][0].device
        outputs = map_on(device, lambda shard: function(*shard), shards)
        slopes = slope(torch.cat(outputs).detach()).split([len(output) for output in outputs])
        pairs = list(zip(outputs, slopes, strict=True))
        self.step(map_on(device, lambda pair: backpropagate(*pair, self.parameters), pairs))
