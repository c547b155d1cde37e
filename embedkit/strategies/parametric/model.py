"""A trained network with everything that using it needs."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from embedkit.core.threads import parallel_map, slices
from embedkit.core.validation import Matrix
from embedkit.strategies.frozen import Placement
from embedkit.strategies.parametric.forward import block_rows, forward
from embedkit.strategies.parametric.intake import Intake
from embedkit.strategies.parametric.summary import Summary


class NetworkPlacement(Placement):
    """A placement with coordinates and novelty only."""

    def transfer(self, labels: Any, *, numeric: bool | None = None) -> tuple[Any, Any]:
        raise ValueError(
            "A network keeps no training rows to take labels from. Use FrozenMap().fit(X, net.embedding_)."
        )


@dataclass
class Model:
    intake: Intake
    network: nn.Module
    summary: Summary
    n_components: int

    @property
    def device(self) -> torch.device:
        return self.summary.centres.device

    def as_module(self) -> nn.Sequential:
        """Raw rows to coordinates. The network is shared, not copied."""
        parts = OrderedDict(prepare=self.intake.as_module().to(self.device), network=self.network)
        return nn.Sequential(parts).eval()

    def apply(self, values: Matrix, *, novelty: bool) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates of checked rows and, if asked for, their novelty."""
        n, device = values.shape[0], self.device
        embedding, novelties = np.empty((n, self.n_components), np.float32), np.empty(n * novelty, np.float32)

        def fill(rows: slice) -> None:
            points = torch.from_numpy(self.intake.points(values[rows])).to(device)
            embedding[rows] = forward(self.network, self.intake.inputs(points)).cpu().numpy()
            if novelty:
                novelties[rows] = self.summary.novelty(points)

        # Two blocks even for a batch of a few hundred, so that a stream uses more than one core.
        parallel_map(fill, slices(n, min(block_rows(device), max(128, (n + 1) // 2))))
        return embedding, novelties
