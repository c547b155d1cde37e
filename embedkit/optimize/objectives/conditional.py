"""The objective of new rows on a fixed map: KL(p || q), with q normalised for each row alone."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from embedkit.forces.student import student
from embedkit.optimize.descent import Slope

TINY = 1e-30


class NewRows(NamedTuple):
    """What pulls on m new rows."""

    neighbors: Tensor  # (m, k) int32 rows of the map, nearest first; a missing one is -1 and has p = 0
    p: Tensor  # (m, k), each row summing to 1
    anchors: Tensor  # (m, c)
    stiffness: Tensor  # (m,): the cost gains stiffness · |y - anchor|²


@dataclass
class ConditionalDivergence:
    """The cost of m rows, each at the same number of trial positions. Without `sources`, only attraction."""

    near: Tensor  # (m, k, c) positions of the neighbours
    rows: NewRows
    dof: float
    sources: tuple[Tensor, Tensor, Tensor] | None = None  # `CentroidTree.sources` of every trial

    def slope(self, points: Tensor, exaggeration: float = 1.0) -> Slope:
        """Half the gradient. A step by the inverse curvature lands on the weighted mean of the pulls."""
        trials, stiffness = self._trials(points), self.rows.stiffness[:, None, None]
        delta, u = self._attraction(trials)
        pull = (self.rows.p[:, None] * u)[..., None]
        gradient = (pull * delta).sum(dim=2) + stiffness * (trials - self.rows.anchors[:, None])
        gradient = gradient.flatten(0, 1) - self._repulsion(points)[0]
        return Slope(gradient, 1 / (pull.sum(dim=2) + stiffness).flatten())

    def costs(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """(m, trials) KL divergences, and the same with the anchors' penalty."""
        trials, p = self._trials(points), self.rows.p[:, None]
        kl = (torch.xlogy(p, p) - self.dof * p * self._attraction(trials)[1].log()).sum(dim=2)
        kl += self._repulsion(points)[1].log().view_as(kl)
        stretch = (trials - self.rows.anchors[:, None]).square().sum(dim=2)
        return kl, kl + self.rows.stiffness[:, None] * stretch

    def cost(self, points: Tensor) -> float:
        return float(self.costs(points)[1].mean())

    def _trials(self, points: Tensor) -> Tensor:
        return points.unflatten(0, (len(self.near), -1))

    def _attraction(self, trials: Tensor) -> tuple[Tensor, Tensor]:
        delta = trials[:, :, None] - self.near[:, None]
        return delta, student(delta.square().sum(dim=3), self.dof)[0]

    def _repulsion(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The push, normalised for each position alone, and the kernel sum."""
        if self.sources is None:
            return torch.zeros_like(points), torch.ones_like(points[:, 0])
        centres, masses, blurs = self.sources
        delta = points[:, None] - centres
        u, w = student(delta.square().sum(dim=2) + blurs, self.dof)
        z = (masses * w).sum(dim=1) + TINY
        return ((masses * w * u)[..., None] * delta).sum(dim=1) / z[:, None], z
