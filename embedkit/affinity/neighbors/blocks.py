"""Exact neighbours from blocks of distances, a few queries at a time."""

import threading
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch

from embedkit.affinity.neighbors.kernels.lists import NearestLists
from embedkit.affinity.neighbors.kernels.scan import Neighbors
from embedkit.core.threads import parallel_map, slices

BLOCK_ELEMENTS = 1 << 19


def non_negative(block: np.ndarray, rows: Sequence[int] | np.ndarray) -> np.ndarray:
    """The distances of these rows, checked."""
    if not block.min() >= 0:
        row, column = np.argwhere(~(block >= 0))[0]
        raise ValueError(
            f"Negative values in data: distances must be numbers of at least 0, but row {rows[row]} has "
            f"{block[row, column]:g}."
        )
    return block


def nearest_by_blocks(
    distances_of: Callable[[slice], np.ndarray],
    shape: tuple[int, int],
    k: int,
    unit: float,
    skip: np.ndarray | None,
    device: torch.device,
    elements: int = BLOCK_ELEMENTS,
) -> Neighbors:
    """The k smallest in each row of a matrix of `shape`, whose rows `distances_of` computes on demand.

    `skip` names for each row a column to leave out. Distances come in multiples of `unit`. A block has
    about this many `elements`.
    """
    m, width = shape
    indices, distances = np.empty((m, k), np.int32), np.empty((m, k), np.float32)

    def fill(rows: slice) -> None:
        block = non_negative(distances_of(rows), range(m)[rows])
        if skip is not None:
            block[np.arange(len(block)), skip[rows]] = np.inf
        lists = NearestLists(len(block), k, unit)
        lists.offer(block)
        indices[rows], distances[rows] = lists.nearest()

    parallel_map(fill, slices(m, max(8, min(elements // width, 256 + m // 8))))
    return Neighbors(torch.from_numpy(indices).to(device), torch.from_numpy(distances).to(device))


def nearest_by_triangle(
    distances_of: Callable[[slice], np.ndarray],
    n: int,
    k: int,
    unit: float,
    device: torch.device,
    elements: int,
) -> Neighbors:
    """Each of n rows' k nearest others, from half of a symmetric matrix.

    `distances_of` computes some rows, as far as the column of the last of them.
    """
    lists, lock = NearestLists(n, k, unit), threading.Lock()

    def offer(rows: slice) -> None:
        block = non_negative(distances_of(rows), range(n)[rows])
        np.fill_diagonal(block[:, rows], np.inf)
        with lock:
            lists.offer(block, rows.start)

    n_strips = max(8, n * n // 2 // elements)  # of equal area
    bounds = np.unique(np.ceil(n * np.linspace(0, 1, n_strips + 1) ** 0.5).astype(int))
    parallel_map(offer, [slice(*pair) for pair in pairwise(bounds.tolist())])
    return Neighbors(*(torch.from_numpy(part).to(device) for part in lists.nearest()))
