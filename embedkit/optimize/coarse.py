"""Arranging a large map on a coarse graph first.

Clusters find their places slowly, the more so the more points they have. Groups of neighbours stand in for
the points meanwhile, so the many steps that keep clusters from tearing cost almost nothing.
"""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from embedkit.core.graph import Graph
from embedkit.core.kernels import primitive
from embedkit.core.seeds import generator
from embedkit.forces import Repulsion
from embedkit.optimize.descent import Objective, descend
from embedkit.optimize.layouts import random_layout
from embedkit.optimize.objectives.arrangement import NearStart
from embedkit.optimize.objectives.divergence import Divergence
from embedkit.optimize.schedules import COARSE_ROWS, coarse_schedule

_GROUP_SIZE = 16
_JITTER = 0.01


def arranged(
    graph: Graph,
    start: Tensor,
    repulsion: Repulsion,
    exaggeration: float,
    seed: int,
    near_start: bool = False,
) -> Tensor:
    """`start` after an exaggerated descent of groups of its points, themselves grouped if they are many.

    With `near_start`, the groups keep its overall shape.
    """
    groups, heads = _group(graph, seed)
    coarse, points = contract(groups, graph, len(heads)), start[heads]
    if COARSE_ROWS < len(heads) < len(start) / 2:
        points = arranged(coarse, points, repulsion, exaggeration, seed, near_start)
    objective: Objective = Divergence(coarse, Repulsion(repulsion.method, repulsion.angle, repulsion.dof))
    if near_start:
        objective = NearStart(objective, start[heads], lasting=0)
    points = descend(objective, points, coarse_schedule(len(heads), exaggeration)).points
    return points[groups].add_(
        random_layout(len(start), start.shape[1], seed).to(start.device), alpha=_JITTER
    )


def _group(graph: Graph, seed: int) -> tuple[Tensor, Tensor]:
    """Each row's group and each group's first row. Groups grow from random rows along the strongest edges."""
    n, device = graph.n_rows, graph.weights.device
    rows = torch.arange(n, device=device)
    chosen = torch.as_tensor(generator(seed, "leaders").random(n) < 1 / _GROUP_SIZE, device=device)
    head = rows.where(chosen, -1)
    for _ in range(2):
        grouped, best = head >= 0, torch.full_like(head, -1)
        for part, block in graph.blocks:
            edges = grouped.index_select(0, block.columns)
            edges &= (~grouped[part]).repeat_interleave(block.starts.diff(), output_size=len(edges))
            edges = edges.nonzero()[:, 0]
            # A weight's bits order as the weight does, and carry the head along below them.
            offers = block.weights[edges].view(torch.int32).long() << 32 | head[block.columns[edges]]
            owners = torch.searchsorted(block.starts, edges, right=True) - 1
            best[part].scatter_reduce_(0, owners, offers, "amax")
        head = head.where(best < 0, best & 0xFFFFFFFF)
    head = head.where(head >= 0, rows)
    is_head = head == rows
    return (is_head.cumsum(0) - 1)[head], is_head.nonzero()[:, 0]


def _contract_on_cpu(groups: Tensor, graph: Graph, n_groups: int) -> Graph:
    n, labels = graph.n_rows, groups.int()
    members = scipy.sparse.csc_array(
        (np.full(n, n_groups / n, np.float32), labels.numpy(), np.arange(n + 1, dtype=np.int32))
    )
    starts = (
        graph.starts.int() if len(graph.columns) < 2**31 else graph.starts
    )  # or SciPy widens every column
    relabelled = Graph(starts, labels.index_select(0, graph.columns), graph.weights).to_scipy(n_groups)
    return Graph.from_scipy(members.tocsr() @ relabelled, groups.device)


@primitive(_contract_on_cpu)
def contract(groups: Tensor, graph: Graph, n_groups: int) -> Graph:
    """The graph between groups, with a mean row mass of one.

    Edges inside a group stay, as loops: they exert no force, but keep a lone group from taking long steps.
    """
    keys, weights = [], []
    for rows, block in graph.blocks:  # most edges merge within their block, so the last sort is a small one
        between = groups[rows][block.edge_rows()] * n_groups + groups[block.columns]
        part = Graph.from_keys(between, block.weights * (n_groups / graph.n_rows), n_groups, n_groups)
        keys.append(part.edge_rows() * n_groups + part.columns)
        weights.append(part.weights)
    return Graph.from_keys(torch.cat(keys), torch.cat(weights), n_groups, n_groups)
