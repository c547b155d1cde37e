"""Arranging a large map on a coarse graph first.

Clusters find their places slowly, the more so the more points they have. Groups of neighbours stand in for
the points meanwhile, so the many steps that keep clusters from tearing cost almost nothing.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.core.graph import Graph, starts_from
from embedkit.core.kernels import as_array, kernel, primitive
from embedkit.core.seeds import generator
from embedkit.core.threads import parallel_for, parallel_map, slices
from embedkit.forces import Repulsion
from embedkit.optimize.descent import Objective, descend
from embedkit.optimize.layouts import random_layout
from embedkit.optimize.objectives.arrangement import LEAST_WEIGHT, Landmarks, WithDistances
from embedkit.optimize.objectives.divergence import Divergence
from embedkit.optimize.schedules import COARSE_ROWS, coarse_schedule

_GROUP_SIZE = 16
_GROUPS_PER_PART = 1024
_JITTER = 0.01


class Grouping(NamedTuple):
    """Groups of a graph's neighbouring rows."""

    groups: Tensor  # (rows,): each row's group
    heads: Tensor  # (groups,): the row that each group grew from
    graph: Graph  # between the groups

    @classmethod
    def of(cls, graph: Graph, seed: int) -> "Grouping":
        groups, heads = _group(graph, seed)
        return cls(groups, heads, contract(groups, graph, len(heads)))

    @classmethod
    def singly(cls, graph: Graph) -> "Grouping":
        each = torch.arange(graph.n_rows, device=graph.weights.device)
        return cls(each, each, graph)


def arranged(
    grouping: Grouping,
    start: Tensor,
    repulsion: Repulsion,
    exaggeration: float,
    seed: int,
    landmarks: Landmarks | None = None,
) -> Tensor:
    """`start` after an exaggerated descent of groups of its points, themselves grouped if they are many."""
    groups, heads, coarse = grouping
    points, landmarks = start[heads], landmarks and landmarks.grouped(groups, heads)
    if COARSE_ROWS < len(heads) < len(start) / 2:
        points = arranged(Grouping.of(coarse, seed), points, repulsion, exaggeration, seed, landmarks)
    objective: Objective = Divergence(coarse, Repulsion(repulsion.method, repulsion.angle, repulsion.dof))
    if landmarks:
        objective = WithDistances(objective, landmarks, LEAST_WEIGHT, lasting=exaggeration)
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
    head = adopted(adopted(head, graph), graph)
    head = head.where(head >= 0, rows)
    is_head = head == rows
    return (is_head.cumsum(0) - 1)[head], is_head.nonzero()[:, 0]


@kernel
def _adopt_rows(
    start: int, stop: int, starts: Any, columns: Any, weight_bits: Any, head: Any, result: Any
) -> None:
    for i in range(start, stop):
        best = -1
        for edge in range(np.uint64(starts[i]), np.uint64(starts[i + 1] if head[i] < 0 else 0)):
            best = max(best, np.int64(weight_bits[edge]) << 32 | head[np.uint32(columns[edge])])
        result[i] = head[i] if best < 0 else best & 0xFFFFFFFF


def _adopted_kernel(head: Tensor, graph: Graph) -> Tensor:
    result, arrays = (
        torch.empty_like(head),
        (graph.starts, graph.columns, graph.weights.view(torch.int32), head),
    )
    parallel_for(len(head), len(graph.columns) / len(head), _adopt_rows, *map(as_array, (*arrays, result)))
    return result


@primitive(_adopted_kernel)
def adopted(head: Tensor, graph: Graph) -> Tensor:
    """Each row's head. One that has none, marked -1, takes that at the end of its strongest edge to any."""
    best = torch.full_like(head, -1)
    for part, block in graph.blocks:
        # A weight's bits order as the weight does, and carry the head along below them. No head gives -1.
        offers = block.weights.view(torch.int32).long() << 32 | head[block.columns]
        best[part].scatter_reduce_(0, block.edge_rows(), offers, "amax")
    return head.where((head >= 0) | (best < 0), best & 0xFFFFFFFF)


@kernel
def _contract_groups(members: Any, bounds: Any, edges: Any, groups: Any, n_groups: int, room: int) -> Any:
    """How many edges each group `members[bounds[g]:bounds[g + 1]]` has, and all their columns and sums."""
    (starts, columns, weights), counts = edges, np.empty(len(bounds) - 1, np.int64)
    new_columns, sums = np.empty(room + 1, np.int32), np.zeros(room + 1, np.float32)
    slots, end = np.full(n_groups, -1, np.int32), 0
    for group in range(len(counts)):
        first = end
        for i in members[bounds[group] : bounds[group + 1]]:
            for edge in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                new_columns[np.uint64(end)] = other = groups[np.uint32(columns[edge])]
                is_new = slots[np.uint32(other)] < first
                slots[np.uint32(other)] = slot = end if is_new else slots[np.uint32(other)]
                sums[np.uint64(slot)] += weights[edge]
                end += is_new
        counts[group] = end - first
    return counts, new_columns[:end].copy(), sums[:end].copy()


def _contract_on_cpu(groups: Tensor, graph: Graph, n_groups: int) -> Graph:
    members, bounds = groups.argsort(stable=True), starts_from(torch.bincount(groups, minlength=n_groups))
    edge_bounds, labels = starts_from(graph.starts.diff()[members])[bounds], as_array(groups.int())
    edges = tuple(map(as_array, (graph.starts, graph.columns, graph.weights)))

    def contract_part(part: slice) -> Graph:
        own, room = (
            bounds[part.start : part.stop + 1].numpy(),
            int(edge_bounds[part.stop] - edge_bounds[part.start]),
        )
        counts, columns, sums = map(
            torch.from_numpy, _contract_groups(members.numpy(), own, edges, labels, n_groups, room)
        )
        return Graph(starts_from(counts), columns, sums.mul_(n_groups / graph.n_rows))

    return Graph.stacked(parallel_map(contract_part, slices(n_groups, _GROUPS_PER_PART)))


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
