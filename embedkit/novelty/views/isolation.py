"""The view from the map's own neighbours, for sparse rows, precomputed distances and any other metric."""

import numpy as np
import torch

from embedkit.affinity import NeighborIndex
from embedkit.novelty.folds import copy_counts

SCORED_NEIGHBORS = 30  # more would reach out of small clusters, and make them seem thinly populated
_SEARCHED = 512
_WINDOW = 0.1  # of the rows, on either side of a row in time


def isolation(distances: np.ndarray) -> np.ndarray:
    """From (rows, k) sorted neighbour distances, the mean of the first three over the root of the last.

    The plain distance mistakes thinly populated regions for new ones, and the full ratio cannot tell how far
    out a row is. The root does well on both counts.
    """
    distances = distances[:, :SCORED_NEIGHBORS]
    last = np.where(distances < np.inf, distances, 0).max(axis=1)  # a missing neighbour is infinitely far
    return np.minimum(distances[:, :3], last[:, None]).mean(axis=1) / np.sqrt(np.where(last > 0, last, 1))


def held_out_isolation(index: NeighborIndex, rows: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The isolation of reference rows without their copies, their group and their neighbours in time."""
    found = index.own_neighbors(min(_SEARCHED, index.n_rows - 1), torch.from_numpy(rows))
    neighbors, distances = found.indices.cpu().numpy(), found.distances.cpu().numpy()
    related = np.arange(distances.shape[1]) < copy_counts(distances, index.n_rows)[:, None]
    lags = np.abs(neighbors - rows[:, None])
    if groups is not None:
        related |= groups[neighbors] == groups[rows, None]
    elif _in_time_order(lags[:, :3]):
        related |= lags < _WINDOW * index.n_rows
    farthest = np.where(distances < np.inf, distances, 0).max(axis=1)
    unrelated = np.sort(np.where(related, np.inf, distances), axis=1)
    unrelated[:, 0] = np.minimum(unrelated[:, 0], farthest)  # if none is left, the next is at least so far
    return isolation(unrelated)


def _in_time_order(lags: np.ndarray) -> bool:
    """Whether adjacent rows are neighbours far more often than rows a few places apart.

    Rows that are merely sorted by class are neighbours equally often at all short lags.
    """
    counts = np.bincount(lags.ravel(), minlength=9)
    return bool(counts[1] > 1.5 * counts[5:9].mean() + 4 * np.sqrt(counts[1]))
