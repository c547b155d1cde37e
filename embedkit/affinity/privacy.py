"""Keeping rows out of the averages that a model stores.

The mean of a cell that holds one row, or mostly copies of one, is that row.
"""

import hashlib

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity.neighbors.inverted_file import InvertedFile
from embedkit.core.device import chunk_elements
from embedkit.core.threads import slices

# Both in spacings of the centres. A step below a half leaves a row nearest to its own centre.
_NEAR, _STEP = 0.1, 0.4
_NEIGHBORS = 8
_SAME = 1e-4  # of the distance to the last neighbour; nearer centres share a set of near copies
_MOST_NEAR_COPIES = 17  # more rows that differ are a tight cluster


def off_the_rows(centres: Tensor, points: Tensor, cells: Tensor) -> Tensor:
    """The centres, with those that lie on most of their cell's points moved off in a random direction.

    Equal centres move alike, or their mean would give the row away again.
    """
    host = np.ascontiguousarray(centres.cpu().numpy())
    keys = host.view(f"V{host[0].nbytes}").ravel()
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) < 2:
        return centres
    distinct, kind = (torch.from_numpy(part).to(centres.device) for part in (host[firsts], kinds))
    own = torch.arange(len(distinct), device=centres.device)
    neighbors, squared = InvertedFile.build(distinct).query(distinct, min(_NEIGHBORS, len(own) - 1), own)
    squared = squared.where(squared > _SAME**2 * squared[:, -1:], squared[:, -1:]).amin(dim=1)
    spacings = squared.clamp(max=squared.median()).sqrt()
    lone = torch.from_numpy(_on_rows(distinct, points, kind[cells], _NEAR * spacings)).to(centres.device)

    # The seed is in no file, so the steps cannot be retraced.
    rng = np.random.default_rng(int.from_bytes(hashlib.sha256(keys.tobytes()).digest()))
    weights = torch.from_numpy(rng.standard_normal((len(lone), neighbors.shape[1], 1), np.float32))
    steps = (weights.to(centres.device) * (distinct[neighbors[lone]] - distinct[lone, None])).sum(dim=1)
    distinct[lone] += steps * (_STEP * spacings[lone] / steps.norm(dim=1).clamp(min=1e-30))[:, None]
    return distinct[kind]


def _on_rows(centres: Tensor, points: Tensor, cells: Tensor, reaches: Tensor) -> np.ndarray:
    """The centres that have most of their points within reach, if those are few or copies of one."""
    blocks = slices(len(points), chunk_elements(points.device) // points.shape[1])
    gaps = torch.cat([(points[rows] - centres[cells[rows]]).norm(dim=1) for rows in blocks])
    near, sizes = gaps < reaches[cells], np.bincount(cells.cpu().numpy(), minlength=len(centres))
    owners = cells[near].cpu().numpy()
    # Copies are equally far from their centre.
    pairs = np.unique(np.c_[owners, gaps[near].cpu().numpy().view(np.int32)], axis=0)
    n_near, n_distinct = (np.bincount(part, minlength=len(sizes)) for part in (owners, pairs[:, 0]))
    return np.flatnonzero((2 * n_near > sizes) & (n_distinct <= _MOST_NEAR_COPIES))
