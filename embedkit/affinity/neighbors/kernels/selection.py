"""Picking the k nearest of many candidates.

A candidate's key is its float32 distance's bits above its row's tie rank, so that one integer comparison
orders candidates. Those under a limit are appended to a list. When the list grows long, the limit is lowered
until little more than k are left; only those are ever sorted.
"""

from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from embedkit.core.kernels import inlined, kernel
from embedkit.core.simd import AVX512, LANES, append_keys, at_most, load, lowest_bit

TILE = 128  # candidates that are offered at a time
NO_LIMIT = (0x7F800000 << 32) - 1  # above the key of every finite distance
EMPTY = NO_LIMIT + 1

_RANKS = 1 << 31
_STRIDE = 0x4F1BBCDD  # the golden section of `_RANKS`, which spreads any run of rows evenly
_INVERSE_STRIDE = pow(_STRIDE, -1, _RANKS)
_SHIFT = 1_000_003  # or row 0 would always come first

Rows = TypeVar("Rows", int, np.ndarray, Tensor)


@inlined
def tie_rank(rows: Rows) -> Rows:
    """A fixed shuffle of int64 row numbers, which breaks ties.

    By row order, the first of two stacked batches would win every tie, and look different on the map.
    """
    return (rows + _SHIFT) * _STRIDE & (_RANKS - 1)


@inlined
def key_of(distance: float, row: int) -> Any:
    return np.int64(np.float32(distance).view(np.int32)) << 32 | tie_rank(row)


@inlined
def list_sizes(k: int) -> tuple[int, int, int]:
    """The most keys that `shorten` leaves, the length at which it is due, and the room that a list needs."""
    return k + k // 4 + 4, 2 * k + 32, 2 * k + 32 + TILE + LANES


@inlined
def _offer_by_compression(keys: Any, end: int, distances: Any, ranks: Any, limit: int) -> Any:
    for at in range(0, len(ranks), LANES):
        end = append_keys(keys, end, load(distances, at), ranks, at, limit)
    return end


@inlined
def _offer_by_bits(keys: Any, end: int, distances: Any, ranks: Any, limit: int) -> Any:
    farthest = np.int32(limit >> 32).view(np.float32)
    for first in range(0, len(ranks), 64):
        near = 0
        for lane in range(0, min(64, len(ranks) - first), LANES):
            near |= at_most(load(distances, first + lane), farthest) << lane
        while near:
            at = np.uint64(first + lowest_bit(near))
            near &= near - 1
            keys[np.uint64(end)] = key = np.int64(np.float32(distances[at]).view(np.int32)) << 32 | ranks[at]
            end += key <= limit
    return end


# Append the keys of at most `limit` to `keys[:end]`, and return the new end. `ranks` fills whole lanes.
offer = _offer_by_compression if AVX512 else _offer_by_bits


@inlined
def shorten(keys: Any, count: int, k: int) -> tuple[Any, int]:
    """Keep k of the smallest of `keys[:count]`, or a few more. Returns their number, and the limit."""
    most, low, high, step = list_sizes(k)[0], -1, 0, 1 << 53
    for at in range(np.uint64(count)):
        high = max(high, keys[at])
    # Bisection, since counting suits vector units. The limit is usually a little below the largest key.
    while high - low > 1:
        limit, under = max(low + (high - low) // 2, high - step), 0
        for at in range(np.uint64(count)):
            under += keys[at] <= limit
        if under > most:
            high, step = limit, 2 * min(step, 1 << 61)
        else:
            low = limit
            if under >= k:
                break
    kept = np.uint64(0)
    for at in range(np.uint64(count)):
        keys[kept] = key = keys[at]
        kept += np.uint64(key <= low)
    return np.int64(kept), low


@inlined
def finish(keys: Any, count: int, k: int, left_out: int, result: Any) -> None:
    """Fill `result` with a list's smallest keys, but for that of row `left_out`."""
    if count > len(result):
        count = shorten(keys, count, k)[0]
    unwanted = tie_rank(left_out) if left_out >= 0 else -1
    for at in range(np.uint64(count)):
        result[at] = EMPTY if keys[at] & (_RANKS - 1) == unwanted else keys[at]
    for at in range(np.uint64(count), np.uint64(len(result))):
        result[at] = EMPTY


@kernel
def _unpack(keys: Any, places: Any, indices: Any, distances: Any) -> None:
    for i, place in enumerate(places):
        rows, bits = indices[place], distances[place].view(np.int32)
        for slot in range(len(rows)):
            key = keys[i, slot]
            row = ((key & (_RANKS - 1)) * _INVERSE_STRIDE - _SHIFT) & (_RANKS - 1)
            rows[slot], bits[slot] = row if key < EMPTY else -1, key >> 32


def write_nearest(keys: np.ndarray, places: np.ndarray, indices: np.ndarray, distances: np.ndarray) -> None:
    """Sort each row of `keys`, and write its nearest to that row of the results which `places` names."""
    keys.sort()
    _unpack(keys, places, indices, distances)
