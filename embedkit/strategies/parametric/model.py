"""A trained network with everything that using it needs."""

import math
from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from embedkit.core.device import computing
from embedkit.core.kernels import uses_kernels
from embedkit.core.threads import parallel_map, slices
from embedkit.data.types import Matrix
from embedkit.strategies.parametric.inputs import InputScaling
from embedkit.strategies.parametric.networks.base import ArrayFunction, Network
from embedkit.strategies.parametric.networks.layers import block_rows
from embedkit.strategies.parametric.summary import Summary

_FEW_ROWS = 96
_BLOCK_ROWS = 1024, 8192
_BLOCK_VALUES = 1 << 21


@dataclass
class Model:
    scaling: InputScaling
    network: Network
    summary: Summary
    n_components: int
    _kernels: ArrayFunction | None = field(default=None, init=False)
    _weights: list[Tensor] = field(default_factory=list, init=False)
    _versions: list[int] | None = field(default=None, init=False)

    @property
    def device(self) -> torch.device:
        return self.summary.centres.device

    def as_module(self) -> nn.Sequential:
        """Raw rows to coordinates. The network is shared, not copied."""
        parts = OrderedDict(prepare=self.scaling.as_module().to(self.device), network=self.network)
        return nn.Sequential(parts).eval()

    def apply(self, values: Matrix, n_jobs: int | None) -> np.ndarray:
        """The coordinates of checked rows."""
        n, scaling, kernels = values.shape[0], self.scaling, self._current_kernels()
        embedding = np.empty((n, self.n_components), np.float32)

        def fill(rows: slice) -> None:
            points = scaling.points(values[rows])
            if kernels:
                embedding[rows] = kernels(scaling.inputs(points))
            else:
                inputs = torch.from_numpy(scaling.inputs(points)).to(self.device)
                embedding[rows] = self.network.predict(inputs).cpu().numpy()

        if kernels and n <= _FEW_ROWS and scaling.space.axes is None and scaling.frame.axes is None:
            fill(slice(n))  # no library starts threads here, and limiting them would take longer than this
            return embedding
        size = _kernel_block_rows(n, values.shape[1]) if kernels else block_rows(self.device)
        with computing(n_jobs):
            parallel_map(fill, slices(n, size))
        return embedding

    def _current_kernels(self) -> ArrayFunction | None:
        """The network's kernels hold a copy of its weights, which the user may have changed since."""
        if not uses_kernels(self.summary.centres):
            return None
        if [tensor._version for tensor in self._weights] != self._versions:
            self._kernels = self.network.on_kernels()
            weights = *self.network.parameters(), *self.network.buffers()
            # A tensor that was unpickled under `inference_mode` keeps no count of its changes.
            self._weights = [tensor for tensor in weights if not tensor.is_inference()]
            self._versions = [tensor._version for tensor in self._weights]
        return self._kernels

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_kernels": None, "_weights": [], "_versions": None}


def _kernel_block_rows(n: int, n_columns: int) -> int:
    """Large blocks, whose rows share their searches, but at least two, so that a stream uses two cores."""
    largest = int(np.clip(_BLOCK_VALUES // n_columns, *_BLOCK_ROWS))
    return max(_FEW_ROWS, math.ceil(n / (2 * (n // (2 * largest) + 1))))
