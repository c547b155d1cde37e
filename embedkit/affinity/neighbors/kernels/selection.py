"""Picking the k nearest of many candidates.

A candidate's key is its float32 distance's bits above its row number, so that one integer comparison orders
by distance and gives ties to the lower row.
"""

from typing import Any

import numpy as np

from embedkit.core.kernels import inlined, kernel

LARGEST = np.finfo(np.float32).max
_EMPTY = (0x7F800000 << 32) | 0xFFFFFFFF  # the key of an infinite distance to row -1
_FARTHEST = 1e18  # its square is still a float32


@inlined
def key_of(distance: float, row: int) -> Any:
    return np.int64(np.float32(distance).view(np.int32)) << 32 | row & 0xFFFFFFFF


@inlined
def keep_smallest(keys: Any, base: Any, count: int, k: int) -> None:
    """Quickselect without branches on the data: afterwards the k-th smallest is at `base + k - 1`."""
    low, high, goal = base, base + count - 1, base + k - 1
    while low < high:
        middle = (low + high) >> 1
        pivot = keys[middle]
        keys[middle] = keys[high]
        split = np.uint64(low)
        for position in range(np.uint64(low), np.uint64(high)):
            key = keys[position]
            keys[position] = keys[split]
            keys[split] = key
            split += np.uint64(key < pivot)
        keys[high] = keys[split]
        keys[split] = pivot
        if np.int64(split) <= goal:
            low = np.int64(split) + 1
        if np.int64(split) >= goal:
            high = np.int64(split) - 1


@inlined
def finish_row(keys: Any, base: int, count: int, k: int) -> None:
    """Leave exactly k keys from `base` on."""
    for position in range(count, k):
        keys[base + position] = _EMPTY
    if count > k:
        keep_smallest(keys, base, count, k)


def unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and distances of (m, k) keys, nearest first."""
    halves = np.sort(keys).view(np.int32)
    return halves[:, 0::2], halves[:, 1::2].view(np.float32)


@kernel
def _select_rows(block: Any, unit: float, k: int, room: int, keys: Any) -> None:
    for row in range(len(block)):
        base, count, limit = row * room, 0, np.inf
        for column in range(block.shape[1]):
            if block[row, column] < limit:
                distance = min(abs(block[row, column]) / unit, _FARTHEST)
                keys[base + count] = key_of(distance, column)
                count += 1
                if count == room:
                    keep_smallest(keys, base, count, k)
                    count, limit = k, block[row, keys[base + k - 1] & 0xFFFFFFFF]
        finish_row(keys, base, count, k)


def nearest_in_block(block: np.ndarray, k: int, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """The columns of each row's k smallest finite distances, and those distances in multiples of `unit`."""
    keys = np.empty((len(block), 2 * k + 32), np.int64)
    _select_rows(block, unit, k, keys.shape[1], keys.ravel())
    return unpack(keys[:, :k])
