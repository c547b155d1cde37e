"""Placing units' further readings on a pooled map, each tied to the place of the one before."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity import query_probabilities
from embedkit.core.device import chunk_elements
from embedkit.core.kernels import as_array, axes_of, kernel, primitive
from embedkit.core.progress import Callback
from embedkit.core.threads import parallel_for, slices
from embedkit.data.types import Matrix
from embedkit.optimize.insertion import insert
from embedkit.optimize.insertion.kernel import insert_rows
from embedkit.optimize.objectives.conditional import NewRows
from embedkit.strategies.frozen.reference import STIFFEST, ReferenceMap

_ROW_NS = 10_000


class Links(NamedTuple):
    """One for each new reading. The map's points are the new readings', then each unit's last one."""

    previous: np.ndarray  # the point before; -1 for a new unit
    stiffness: np.ndarray
    wanted: np.ndarray  # (readings, c) the step that the spring would have


class _Chain(NamedTuple):
    """Tied readings, path after path."""

    rows: np.ndarray
    previous: np.ndarray
    wanted: np.ndarray
    starts: np.ndarray  # of the runs in which each reading follows the one before


def place_paths(
    reference: ReferenceMap, features: Matrix, order: np.ndarray, links: Links, last_points: np.ndarray,
    callback: Callback | None,
) -> np.ndarray:  # fmt: skip
    """The readings' points. `order` lists the readings path after path.

    Neighbours are sought for many readings at once; only the descents have to wait for each other.
    """
    device, k = reference.embedding.device, reference.n_neighbors
    points = np.concatenate([np.zeros_like(links.wanted), last_points])
    free, tied = order[links.stiffness[order] <= 0], order[links.stiffness[order] > 0]
    if free.size:
        points[free] = reference.collect(features[free], ["embedding"], callback=callback)["embedding"].cpu()
    for part in slices(len(tied), 4 * chunk_elements(device) // max(k, features.shape[1])):
        rows = tied[part]
        found, p = query_probabilities(reference.index, features[rows], reference.perplexity, k)
        stiffness = torch.as_tensor(links.stiffness[rows], device=device).clamp(max=STIFFEST)
        new = NewRows(found.indices, p, p.new_empty((len(rows), points.shape[1])), stiffness)
        starts = np.flatnonzero(links.previous[rows] != np.append(-2, rows[:-1]))
        chain = _Chain(rows, links.previous[rows], links.wanted[rows], np.append(starts, len(rows)))
        _insert_chain(p, reference, new, chain, points)
    return points[: len(order)]


@kernel
def _insert_runs(
    first: int, last: int, chain: Any, origin: Any, placed: Any, points: Any, tree: Any, new: Any,
    dof: float, axes: Any, out: Any,
) -> None:  # fmt: skip
    for i in range(chain.starts[first], chain.starts[last]):
        for axis in range(len(axes)):
            new.anchors[i, axis] = (placed[chain.previous[i], axis] + chain.wanted[i, axis]) - origin[axis]
        insert_rows(i, i + 1, points, tree, new, dof, axes, out)
        for axis in range(len(axes)):
            placed[chain.rows[i], axis] = origin[axis] + out[0][i, axis]


def _insert_chain_on_cpu(
    p: Tensor, reference: ReferenceMap, new: NewRows, chain: _Chain, placed: np.ndarray
) -> None:
    (origin, points, tree), n_runs = reference.scaled_map, len(chain.starts) - 1
    arrays, out = (
        NewRows._make(map(as_array, new)),
        (np.empty_like(chain.wanted), np.empty(len(p), np.float32)),
    )
    fixed = (
        chain,
        origin.numpy(),
        placed,
        as_array(points),
        tree.arrays,
        arrays,
        reference.dof,
        axes_of(points),
    )
    parallel_for(n_runs, _ROW_NS * len(p) / n_runs, _insert_runs, *fixed, out)


@primitive(_insert_chain_on_cpu)
def _insert_chain(
    p: Tensor, reference: ReferenceMap, new: NewRows, chain: _Chain, placed: np.ndarray
) -> None:
    """Fill in the chain's rows of `placed`: the first reading of every run, then the second, and so on."""
    (origin, points, tree), lengths = reference.scaled_map, np.diff(chain.starts)
    for depth in range(lengths.max()):
        due = chain.starts[:-1][lengths > depth] + depth
        anchors = torch.as_tensor(placed[chain.previous[due]] + chain.wanted[due], device=p.device)
        rows = NewRows(*(part[torch.as_tensor(due, device=p.device)] for part in new))
        positions, _ = insert(points, tree, rows._replace(anchors=(anchors - origin).float()), reference.dof)
        placed[chain.rows[due]] = (origin + positions).cpu().numpy()
