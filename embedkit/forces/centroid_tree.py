"""A map that never moves, summarised so that a few hundred sources stand for it around any position.

Points are grouped by eights, those groups by eights, and so on. Seen from a position, each level keeps
its groups as single masses, but for the eight that would err most, which are opened into the next level.
Every position so gets equally many sources, which suits vector units and GPUs, in any dimension and
whatever the map's extent.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.core.kernels import as_array, inlined, kernel
from embedkit.core.simd import LANES, at_most, load, load_points, lowest_bit, splat, squared_norm, store

OPENED = 8  # groups opened per level: the kernel sum then errs by about 2%, nearly the same everywhere
_WIDEST_TOP = 128


def spatial_order(points: Tensor) -> Tensor:
    """An order of (n, c) points in which every aligned run of 8, 16, 32, ... is compact: a k-d tree."""
    n = len(points)
    run = 1 << (n - 1).bit_length()
    order = torch.arange(n, device=points.device)
    while run > LANES:
        whole = n // run * run
        for part in (order[:whole].view(-1, run), order[whole:][None]):
            if part.numel():
                planes = points[part].transpose(1, 2).contiguous()
                widest = planes.var(dim=2, correction=0).argmax(dim=1)
                keys = planes[torch.arange(len(part), device=points.device), widest]
                part.copy_(part.gather(1, keys.argsort(dim=1, stable=True)))
        run //= 2
    return order


class _TreeArrays(NamedTuple):
    blocks: np.ndarray
    boxes: np.ndarray
    starts: np.ndarray
    blur: float
    source_blocks: int


@dataclass(frozen=True)
class CentroidTree:
    """`blocks[b]` holds eight sibling groups as rows: c coordinates, the mass, the mean squared radius.

    Level l is `blocks[starts[l]:starts[l + 1]]`, coarsest first. Its i-th group opens into the next
    level's i-th block. The last level holds the points themselves, and needs no bounding boxes.
    """

    blocks: Tensor  # (blocks, c + 2, 8) float32
    boxes: Tensor  # (blocks above the last level, 2c, 8): lowest, then highest coordinates
    starts: tuple[int, ...]

    @classmethod
    def build(cls, points: Tensor) -> "CentroidTree":
        """From (n, c) points in `spatial_order`."""
        n, c = points.shape
        depth = 0
        while n > _WIDEST_TOP * LANES**depth:
            depth += 1
        groups = points.new_zeros((n + -n % LANES ** (depth + 1), c + 2))
        groups[:n, :c], groups[:n, c], groups[n:, :c] = points, 1, points[-1]
        levels, boxes = [groups.view(-1, LANES, c + 2)], [points.new_empty((0, 2 * c))]
        low = high = groups[:, :c]
        for _ in range(depth):
            centres, masses, spreads = levels[0].split([c, 1, 1], dim=2)
            mass = masses.sum(dim=1, keepdim=True)
            shares = masses / mass.clamp(min=1)
            centre = (shares * centres).sum(dim=1, keepdim=True)
            spreads = spreads + (centres - centre).square().sum(dim=2, keepdim=True)
            spread = (shares * spreads).sum(dim=1, keepdim=True)
            levels.insert(0, torch.cat([centre, mass, spread], dim=2).view(-1, LANES, c + 2))
            low, high = low.view(-1, LANES, c).amin(dim=1), high.view(-1, LANES, c).amax(dim=1)
            boxes.insert(0, torch.cat([low, high], dim=1))
        starts = tuple(sum(map(len, levels[:level])) for level in range(depth + 2))
        corners = torch.cat(boxes).view(-1, LANES, 2 * c)
        return cls(torch.cat(levels).mT.contiguous(), corners.mT.contiguous(), starts)

    @property
    def blur(self) -> float:
        """The share of a group's squared radius to add to its squared distance.

        Past four dimensions a group's points lie, on average, farther off than its centre does.
        """
        return max(0.0, 1 - 4 / (self.blocks.shape[1] - 2))

    @property
    def source_blocks(self) -> int:
        """How many blocks stand for the map around one position."""
        return self.starts[1] + OPENED * (len(self.starts) - 2)

    @cached_property
    def arrays(self) -> _TreeArrays:
        """The tree as kernels take it."""
        return _TreeArrays(
            as_array(self.blocks), as_array(self.boxes), np.array(self.starts), self.blur, self.source_blocks
        )

    def sources(self, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Around each of (m, c) positions: (m, s, c) centres, (m, s) masses and (m, s) squared blurs."""
        (m, c), device, here = positions.shape, positions.device, positions[:, None]
        chosen = torch.arange(self.starts[1], device=device).expand(m, -1)
        levels = []
        for level, start in enumerate(self.starts[:-1]):
            groups = self.blocks[start + chosen].mT.flatten(1, 2)
            if level < len(self.starts) - 2:
                # The error is about spread / distance⁴; the box accounts for points far from the centre.
                low, high = self.boxes[start + chosen].mT.flatten(1, 2).split(c, dim=2)
                to_centre = 1 + (groups[..., :c] - here).square().sum(dim=2)
                to_box = 1 + (here.clamp(low, high) - here).square().sum(dim=2)
                errors = groups[..., c + 1] / to_centre / to_box
                opened = errors.argsort(dim=1, descending=True, stable=True)[:, :OPENED]
                groups[..., c].scatter_(1, opened, 0)
                chosen = chosen.gather(1, opened // LANES) * LANES + opened % LANES
            levels.append(groups)
        groups = torch.cat(levels, dim=1)
        return groups[..., :c], groups[..., c], groups[..., c + 1] * self.blur


@kernel
def gathering_room(tree: Any) -> Any:
    """For `gather_sources`: room for the sources, laid out like `blocks`, and then scratch space."""
    count = tree.source_blocks
    sources = np.empty((count, *tree.blocks.shape[1:]), np.float32)
    return sources, np.empty(count, np.int64), np.empty((count + 1, LANES), np.float32)


@inlined
def gather_sources(tree: Any, position: Any, axes: Any, room: Any) -> None:
    """`CentroidTree.sources` for one position, inside a kernel. It fills `room[0]`."""
    blocks, boxes, starts, (sources, chosen, merits), c = (
        tree.blocks,
        tree.boxes,
        tree.starts,
        room,
        len(axes),
    )
    size = (c + 2) * LANES
    first, last = 0, starts[1]
    for block in range(last):
        chosen[block] = block
    for level in range(len(starts) - 1):
        for block in range(first, last):
            origin = (starts[level] + chosen[block]) * size
            for offset in range(0, size, LANES):
                store(sources, block * size + offset, load(blocks, origin + offset))
        if level == len(starts) - 2:
            return
        for block in range(first, last):
            box = (starts[level] + chosen[block]) * 2 * c * LANES
            low, high = load_points(boxes, box, LANES, axes), load_points(boxes, box + c * LANES, LANES, axes)
            to_centre = 1.0 + squared_norm(load_points(sources, block * size, LANES, axes) - position)
            to_box = 1.0 + squared_norm(min(max(position, low), high) - position)
            store(merits, block * LANES, 0.0 - load(sources, (block + 1) * size - LANES) / to_centre / to_box)
        for slot in range(last, last + OPENED):
            block, lane = _lowest(merits, first, last)
            merits[block, lane], sources[block, c, lane] = 1.0, 0.0
            chosen[slot] = chosen[block] * LANES + lane
        first, last = last, last + OPENED


@inlined
def _lowest(values: Any, first: int, last: int) -> tuple[int, int]:
    """The row and lane of the first minimum of `values[first:last]`. The last row is overwritten."""
    lows = splat(1.0)
    for row in range(first, last):
        lows = min(load(values, row * LANES), lows)
    store(values, (len(values) - 1) * LANES, lows)
    low = values[-1, 0]
    for lane in range(1, LANES):
        low = values[-1, lane] if values[-1, lane] < low else low
    for row in range(first, last):
        found = at_most(load(values, row * LANES), low)
        if found:
            return row, lowest_bit(found)
    return first, 0
