"""Equal rows all fall into one cell, however many they are, and every query near them would meet them all."""

from dataclasses import replace

import torch

from embedkit.affinity.neighbors.kernels.scan import Cells
from embedkit.affinity.neighbors.kernels.selection import tie_rank
from embedkit.core.device import chunk_elements
from embedkit.core.graph import starts_from
from embedkit.core.seeds import generator

_CROWDED = 1024


def with_few_copies(cells: Cells, most: int) -> Cells:
    """The cells with only those `most` copies of a point that win ties."""
    sizes, device = cells.starts.diff(), cells.points.device
    if int(sizes.max()) <= max(_CROWDED, most):
        return cells
    cell_of = torch.repeat_interleave(sizes, output_size=len(cells.order))
    positions = (sizes > _CROWDED)[cell_of].nonzero()[:, 0]
    positions = positions[tie_rank(cells.order[positions]).argsort()]
    d = cells.points.shape[1]
    step = max(1, chunk_elements(device) // d)
    mixer = torch.as_tensor(generator(0, "hashing").integers(2**62, size=d), device=device)
    hashes = [
        (cells.points[rows].view(torch.int32) * mixer).sum(dim=1)
        for rows in cells.order[positions].split(step)
    ]
    positions = positions[torch.cat(hashes).argsort(stable=True)]
    # Copies now stand together by tie rank. One is spare if the one `most` places before it is equal.
    kept = torch.ones_like(cell_of, dtype=torch.bool)
    for early, late in zip(positions[:-most].split(step), positions[most:].split(step), strict=True):
        equal = (cells.points[cells.order[early]] == cells.points[cells.order[late]]).all(dim=1)
        kept[late] = ~equal | (cell_of[early] != cell_of[late])
    if kept.all():
        return cells
    return replace(cells, order=cells.order[kept], starts=starts_from(kept)[cells.starts])
