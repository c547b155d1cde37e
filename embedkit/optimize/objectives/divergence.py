"""The standard t-SNE objective: KL(P || Q), with Q normalised over the whole map."""

from dataclasses import dataclass
from math import log
from operator import call

import torch
from torch import Tensor

from embedkit.core.graph import Graph
from embedkit.core.threads import parallel_map
from embedkit.forces import Forces, Repulsion, attraction, edge_cost
from embedkit.forces.student import LEAST_Z
from embedkit.optimize.descent import Slope, step_sizes

_FEWEST_EDGES_TO_OVERLAP = 200_000


def both_forces(
    points: Tensor, graph: Graph, repulsion: Repulsion, exaggeration: float = 1.0
) -> tuple[Forces, Forces]:
    """Attraction and repulsion, side by side where that pays: the mesh's transforms use a single thread."""
    tasks = [lambda: attraction(points, graph, dof=repulsion.dof), lambda: repulsion(points)]
    if points.is_cpu and len(graph.columns) >= _FEWEST_EDGES_TO_OVERLAP:
        push, pull = parallel_map(call, tasks[::-1])
    else:
        pull, push = tasks[0](), tasks[1]()
    repulsion.observe(pull.sums, exaggeration)
    return pull, push


@dataclass
class Divergence:
    """The objective for `graph`, which is n times the joint P. `offset` is added to its cost."""

    graph: Graph
    repulsion: Repulsion
    offset: float = 0.0

    def slope(self, points: Tensor, exaggeration: float) -> Slope:
        pull, push = both_forces(points, self.graph, self.repulsion, exaggeration)
        weight = -len(points) / push.sums.sum().clamp(min=LEAST_Z)
        gradient = push.vectors.mul_(weight).add_(pull.vectors, alpha=exaggeration)
        return Slope(gradient, step_sizes(pull.sums, exaggeration))

    def cost(self, points: Tensor) -> float:
        n = len(points)
        z = float(self.repulsion(points).sums.sum(dtype=torch.float64))
        edges = float(edge_cost(points, self.graph, dof=self.repulsion.dof).sum(dtype=torch.float64))
        return edges / n + log(max(z, LEAST_Z) / n) + self.offset
