"""Barnes-Hut repulsion: a far group of points acts as one point at its centre of mass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedkit.core.device import chunk_elements
from embedkit.core.graph import inverse_permutation, starts_from
from embedkit.core.kernels import as_array, axes_of, inlined, kernel, primitive
from embedkit.core.simd import (
    WIDE,
    add_total_to_row,
    load_points_wide,
    load_wide,
    splat_point_wide,
    splat_wide,
    squared_norm,
    total,
)
from embedkit.core.threads import parallel_for
from embedkit.forces.mesh import bounding_box
from embedkit.forces.repulsion.base import Evaluation, RepulsionMethod
from embedkit.forces.student import Forces, student, student_lanes

_LEAF = 8  # points in a node that is not split
_GROUP = 48  # points that share one walk through the tree
_LIST = 1024  # far nodes and near points that are gathered before they are summed
_FIRST, _END, _NEXT = range(3)  # a node's points, and the node that follows its subtree
_MASS, _SIZE = 3, 4  # after a node's centre: its number of points and its longest side, squared


def _morton_codes(points: Tensor, bits: int) -> Tensor:
    """Each point's cell number along a Z-order curve of `2 ** bits` cells per axis."""
    low, high = bounding_box(points)
    d = points.shape[1]
    cells = ((points - low) * (2**bits / (high - low).max().clamp(min=1e-20))).long().clamp_(max=2**bits - 1)
    for shift in (16, 8, 4, 2, 1):
        mask = sum(1 << (bit // shift * shift * d + bit % shift) for bit in range(bits))
        if shift < bits:
            cells = (cells | cells << shift * (d - 1)) & mask
    return sum((cells[:, axis] << axis for axis in range(1, d)), cells[:, 0])


@kernel
def _build(points: Any, codes: Any, links: Any, nodes: Any, boxes: Any, stack: Any) -> int:
    """A binary tree over points in Z-order, with its nodes in the order of a depth-first walk."""
    d, count, depth = points.shape[1], 0, 1
    stack[0, 0], stack[0, 1] = 0, len(points)
    while depth:
        depth -= 1
        first, end = stack[depth, 0], stack[depth, 1]
        links[count, _FIRST], links[count, _END] = first, end
        count += 1
        if end - first > _LEAF:
            low, split = first, end - 1
            if codes[first] == codes[split]:
                split = (first + end) // 2
            else:  # the first code that has the highest bit in which the run differs
                while split - low > 1:
                    middle = (low + split) // 2
                    if codes[middle] ^ codes[first] < codes[middle] ^ codes[end - 1]:
                        low = middle
                    else:
                        split = middle
            stack[depth, 0], stack[depth, 1] = split, end
            stack[depth + 1, 0], stack[depth + 1, 1] = first, split
            depth += 2
    for node in range(count - 1, -1, -1):
        first, end, size = links[node, _FIRST], links[node, _END], np.float32(0)
        left = node + 1
        right = links[left, _NEXT] if end - first > _LEAF else 0
        links[node, _NEXT] = links[right, _NEXT] if right else left
        for axis in range(d):
            if right:
                low = min(boxes[left, 0, axis], boxes[right, 0, axis])
                high = max(boxes[left, 1, axis], boxes[right, 1, axis])
                moment = nodes[left, axis] * nodes[left, _MASS] + nodes[right, axis] * nodes[right, _MASS]
            else:
                low = high = moment = points[first, axis]
                for i in range(first + 1, end):
                    low, high = min(low, points[i, axis]), max(high, points[i, axis])
                    moment += points[i, axis]
            boxes[node, 0, axis], boxes[node, 1, axis], nodes[node, axis] = low, high, moment / (end - first)
            size = max(size, np.float32(high - low))
        nodes[node, _MASS], nodes[node, _SIZE] = end - first, size * size
    return count


@inlined
def _sum_list(
    points: Any, run: Any, listed: Any, count: int, dof: float, axes: Any, vectors: Any, sums: Any
) -> None:
    stride = listed.shape[1]
    for spare in range(count, count + WIDE):
        listed[_MASS, spare] = 0
    for i in range(run[_FIRST], run[_END]):
        here = splat_point_wide(points, i, axes)
        force, mass = here * 0.0, splat_wide(0.0)
        for j in range(0, count, WIDE):
            delta = here - load_points_wide(listed, j, stride, axes)
            u, w = student_lanes(squared_norm(delta), dof)
            w *= load_wide(listed, _MASS * stride + j)
            force, mass = force + (w * u) * delta, mass + w
        add_total_to_row(vectors, i, force)
        sums[i] += total(mass)


@kernel
def _walk(
    start: int, stop: int, groups: Any, boxes: Any, points: Any, links: Any, nodes: Any,
    angle: float, dof: float, axes: Any, vectors: Any, sums: Any, listed: Any,
) -> None:  # fmt: skip
    for group in groups[start:stop]:
        node, count = np.uint64(0), 0
        while node < len(links):
            gap = np.float32(0)
            for axis in range(len(axes)):
                centre = nodes[node, axis]
                listed[axis, count] = centre
                gap += (centre - min(max(centre, boxes[group, 0, axis]), boxes[group, 1, axis])) ** 2
            if nodes[node, _SIZE] <= np.float32(angle * angle) * gap:
                listed[_MASS, count] = nodes[node, _MASS]
                node, count = np.uint64(links[node, _NEXT]), count + 1
            else:
                if nodes[node, _MASS] <= _LEAF:
                    for i in range(np.uint64(links[node, _FIRST]), np.uint64(links[node, _END])):
                        for axis in range(len(axes)):
                            listed[axis, count] = points[i, axis]
                        listed[_MASS, count] = 1
                        count += 1
                node += np.uint64(1)
            if count >= _LIST or node == len(links):
                _sum_list(points, links[group], listed, count, dof, axes, vectors, sums)
                count = 0


def _tree_kernel(sources: Tensor, angle: float = 0.5, dof: float = 1.0) -> Forces:
    n, d = sources.shape
    row_bits = n.bit_length()
    keys = np.sort((_morton_codes(sources, min(21, (63 - row_bits) // d)).numpy() << row_bits) | np.arange(n))
    order = keys & ((1 << row_bits) - 1)
    points = as_array(sources).take(order, axis=0)
    links, nodes = np.empty((2 * n, 3), np.int32), np.empty((2 * n, 5), np.float32)
    boxes = np.empty((2 * n, 2, d), np.float32)
    links = links[: _build(points, keys >> row_bits, links, nodes, boxes, np.empty((128, 2), np.int64))]
    small = np.flatnonzero(links[:, _END] - links[:, _FIRST] <= _GROUP)
    groups = small[small >= np.maximum.accumulate(np.r_[0, links[small[:-1], _NEXT]])]  # the largest of them
    vectors, sums = np.zeros(points.shape, np.float32), np.zeros(n, np.float32)
    settings = float(angle), float(dof), axes_of(sources)
    arguments = groups, boxes, points, links, nodes, *settings, vectors, sums

    def walk(start: int, stop: int) -> None:
        _walk(start, stop, *arguments, np.zeros((_MASS + 1, _LIST + _LEAF + WIDE), np.float32))

    parallel_for(len(groups), 5000 if angle else 10 * n, walk)
    rank = inverse_permutation(torch.from_numpy(order)).numpy()
    return Forces(torch.from_numpy(vectors.take(rank, axis=0)), torch.from_numpy(sums.take(rank)))


@primitive(_tree_kernel)
def tree_repulsion(sources: Tensor, angle: float = 0.5, dof: float = 1.0) -> Forces:
    """Σ w·u·Δ and Σ w in 1 to 3 dimensions. A cell stands in for its points once its size over its distance
    is at most `angle`. Each point adds 1 to its own sum.
    """
    n, d = sources.shape
    device, bits = sources.device, 20
    codes, order = _morton_codes(sources, bits).sort(stable=True)
    points = sources[order]
    # Each level holds its cells' runs of points. In the last, every point is a cell.
    runs = [
        (codes >> d * shift).unique_consecutive(return_counts=True)[1] for shift in range(bits - 1, -1, -1)
    ]
    runs.append(torch.ones(n, dtype=torch.int64, device=device))
    levels = []
    for counts, finer in zip(runs, [*runs[1:], runs[-1]], strict=True):
        centres, low, high = (
            torch.segment_reduce(points, how, lengths=counts) for how in ("mean", "min", "max")
        )
        children = torch.searchsorted(starts_from(finer), starts_from(counts))
        levels.append((counts, centres, (high - low).amax(dim=1).square(), children))

    results = []
    for part in sources.split(max(1, chunk_elements(device) // (512 if angle else n))):
        sums = part.new_zeros((len(part), d + 1))
        who = torch.arange(len(part), device=device).repeat_interleave(len(runs[0]))
        cell = torch.arange(len(runs[0]), device=device).repeat(len(part))
        for counts, centres, sizes, children in levels:
            delta = part[who] - centres[cell]
            squared = delta.square().sum(dim=1)
            far = sizes[cell] <= angle**2 * squared
            u, w = student(squared, dof)
            w = w * counts[cell] * far
            terms = torch.cat([(w * u)[:, None] * delta, w[:, None]], dim=1)
            sums += torch.segment_reduce(
                terms, "sum", lengths=torch.bincount(who, minlength=len(part)), initial=0
            )
            who, cell = who[~far], cell[~far]
            if len(who) == 0:
                break
            fan = children[cell + 1] - children[cell]
            who = who.repeat_interleave(fan)
            cell = (children[cell] - starts_from(fan)[:-1]).repeat_interleave(fan)
            cell += torch.arange(len(cell), device=device)
        results.append(sums)
    both = torch.cat(results)
    return Forces(both[:, :d], both[:, d])


class BarnesHut(RepulsionMethod):
    most_dimensions = 3

    def prepare(self, points: Tensor) -> Evaluation:
        n, d = points.shape
        pairs_per_point = 100 / max(self.angle, 0.01) ** d
        nanoseconds = 2e5 + n * (100 + self.pair_ns * pairs_per_point)
        return Evaluation(nanoseconds, lambda: tree_repulsion(points, self.angle, self.dof))
