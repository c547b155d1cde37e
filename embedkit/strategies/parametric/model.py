"""A trained network with everything that using it needs."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from embedkit.core.device import computing
from embedkit.core.kernels import uses_kernels
from embedkit.core.threads import parallel_map, slices
from embedkit.data.types import Matrix
from embedkit.strategies.frozen import Placement
from embedkit.strategies.parametric.forward import PackedRegions, block_rows, forward
from embedkit.strategies.parametric.inputs import InputScaling
from embedkit.strategies.parametric.networks import RegionNetwork
from embedkit.strategies.parametric.summary import Summary

_FEW_ROWS = 96


class NetworkPlacement(Placement):
    """A placement with coordinates and novelty only."""

    def transfer(self, labels: Any, *, numeric: bool | None = None) -> tuple[Any, Any]:
        raise ValueError(
            "A network keeps no training rows to take labels from. Use FrozenMap().fit(X, net.embedding_)."
        )


@dataclass
class Model:
    scaling: InputScaling
    network: nn.Module
    summary: Summary
    n_components: int
    _packed: PackedRegions | None = field(default=None, init=False)

    @property
    def device(self) -> torch.device:
        return self.summary.centres.device

    def as_module(self) -> nn.Sequential:
        """Raw rows to coordinates. The network is shared, not copied."""
        parts = OrderedDict(prepare=self.scaling.as_module().to(self.device), network=self.network)
        return nn.Sequential(parts).eval()

    def apply(self, values: Matrix, n_jobs: int | None, *, novelty: bool) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates of checked rows and, if asked for, their novelty."""
        n, scaling, packed = values.shape[0], self.scaling, self._current_packing()
        embedding, novelties = np.empty((n, self.n_components), np.float32), np.empty(n * novelty, np.float32)

        def fill(rows: slice) -> None:
            points = scaling.points(values[rows])
            if packed:
                embedding[rows] = packed(scaling.inputs(points))
            else:
                inputs = torch.from_numpy(scaling.inputs(points)).to(self.device)
                embedding[rows] = forward(self.network, inputs).cpu().numpy()
            if novelty:
                novelties[rows] = self.summary.novelty(points)

        if packed and n <= _FEW_ROWS and scaling.space.axes is None and scaling.frame.axes is None:
            fill(slice(n))  # no library starts threads here, and limiting them would take longer than this
            return embedding, novelties
        size = block_rows(self.device)
        with computing(n_jobs):
            # Two blocks even for a few hundred rows, so that a stream uses more than one core.
            parallel_map(fill, slices(n, min(size, max(_FEW_ROWS, (n + 1) // 2)) if packed else size))
        return embedding, novelties

    def _current_packing(self) -> PackedRegions | None:
        if not (isinstance(self.network, RegionNetwork) and uses_kernels(self.summary.centres)):
            return None
        if self._packed is None or self._packed.is_stale:
            self._packed = PackedRegions(self.network)
        return self._packed

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_packed": None}
