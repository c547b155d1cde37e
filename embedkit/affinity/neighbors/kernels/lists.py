"""Each row's nearest so far, fed with blocks of distances."""

from typing import Any

import numpy as np

from embedkit.affinity.neighbors.kernels.selection import (
    NO_LIMIT,
    TILE,
    finish,
    key_of,
    list_sizes,
    offer,
    shorten,
    tie_rank,
    write_nearest,
)
from embedkit.core.kernels import inlined, kernel
from embedkit.core.simd import LANES, at_most, load, lowest_bit

_FARTHEST = 1e18  # its square is still a float32


class NearestLists:
    """The k smallest finite distances of each of `n_rows`, in multiples of `unit`."""

    def __init__(self, n_rows: int, k: int, unit: float) -> None:
        self.k, self.unit = k, unit
        keys, limits = np.empty((n_rows, list_sizes(k)[2]), np.int64), np.full(n_rows, NO_LIMIT)
        self.lists = keys, np.zeros(n_rows, np.int64), limits, np.full(n_rows + LANES, np.inf, np.float32)

    def offer(self, block: np.ndarray, first: int = 0) -> None:
        """The distances from consecutive rows, from `first` on. The rows before those get theirs too."""
        _offer_block(block, first, 1 / self.unit, self.k, self.lists)

    def nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's columns, nearest first, and their distances."""
        keys = _finish_lists(self.lists, self.k)
        results = np.empty((len(keys), self.k), np.int32), np.empty((len(keys), self.k), np.float32)
        write_nearest(keys, np.arange(len(keys)), *results)
        return results


@inlined
def _shorten_if_due(lists: Any, row: int, k: int) -> None:
    keys, counts, limits, farthest = lists
    if counts[row] > list_sizes(k)[1]:
        counts[row], limits[row] = shorten(keys[row], counts[row], k)
        farthest[row] = np.int32(limits[row] >> 32).view(np.float32)


@inlined
def _offer_back(tile: Any, start: int, count: int, row: int, k: int, lists: Any) -> None:
    """Offer `row` to `count` rows from `start` on, whose distances from it are in `tile`."""
    keys, counts, limits, farthest = lists
    for at in range(0, count, LANES):
        near = at_most(load(tile, at) - load(farthest, start + at), 0.0) & ((1 << min(LANES, count - at)) - 1)
        while near:
            place = at + lowest_bit(near)
            near, other = near & (near - 1), start + place
            keys[other, counts[other]] = key = key_of(tile[place], row)
            counts[other] += key <= limits[other]
            _shorten_if_due(lists, other, k)


@kernel
def _offer_block(block: Any, first: int, scale: float, k: int, lists: Any) -> None:
    (keys, counts, limits, _), n = lists, block.shape[1]
    ranks, tile = np.empty(n + -n % LANES, np.int32), np.empty(TILE, np.float32)
    for column in range(len(ranks)):
        ranks[column] = tie_rank(column)
    # Tile by tile, so that the lists of the tile's columns stay in the cache.
    for start in range(0, n, TILE):
        for row in range(first, first + len(block)):
            values = block[row - first, start : start + TILE]
            for at in range(len(values)):
                tile[at] = min(abs(values[at]) * scale, _FARTHEST) if values[at] < np.inf else np.inf
            tile[len(values) :] = np.inf
            counts[row] = offer(keys[row], counts[row], tile, ranks[start : start + TILE], limits[row])
            _shorten_if_due(lists, row, k)
            _offer_back(tile, start, min(TILE, first - start), row, k, lists)


@kernel
def _finish_lists(lists: Any, k: int) -> Any:
    keys, counts, _, _ = lists
    results = np.empty((len(keys), list_sizes(k)[0]), np.int64)
    for row in range(len(keys)):
        finish(keys[row], counts[row], k, -1, results[row])
    return results
