"""A linear layer on the CPU whose sums have a fixed order, so a row gives the same bits in any batch."""

from typing import Any

import numpy as np

from embedkit.core.kernels import kernel
from embedkit.core.simd import WIDE, load_wide, store

STRIP = 2 * WIDE


def in_strips(matrix: np.ndarray) -> np.ndarray:
    """(strips, rows, STRIP) float32: the matrix's columns in groups that a kernel keeps in registers."""
    padded = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % STRIP)))
    return np.array(padded.reshape(len(matrix), -1, STRIP).swapaxes(0, 1), np.float32, order="C")


class PackedLinear:
    """Weights in strips two vectors wide. The outputs that fill the last strip are minus infinity."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray, floor: float = -np.inf) -> None:
        self.strips, self.floor, spare = in_strips(weight), floor, -len(bias) % STRIP
        self.bias = np.pad(bias.astype(np.float32), (0, spare), constant_values=-np.inf)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """`max(rows @ weight + bias, floor)` and the filling. Spare columns of `rows` are ignored."""
        return multiply(rows, self.strips, self.bias, self.floor)


@kernel
def multiply(rows: Any, strips: Any, bias: Any, floor: float) -> Any:
    """`PackedLinear`, for other kernels too."""
    n, n_in, n_out = len(rows), strips.shape[1], len(bias)
    outputs = np.empty((n, n_out), np.float32)
    for first in range(0, n, 4):
        # The last group repeats its last row.
        r0, r1 = np.uint64(first), np.uint64(min(first + 1, n - 1))
        r2, r3 = np.uint64(min(first + 2, n - 1)), np.uint64(min(first + 3, n - 1))
        for column in range(0, n_out, STRIP):
            a0 = a1 = a2 = a3 = load_wide(bias, column)
            b0 = b1 = b2 = b3 = load_wide(bias, column + WIDE)
            offset = column * n_in
            for i in range(np.uint64(n_in)):
                low, high = load_wide(strips, offset), load_wide(strips, offset + WIDE)
                offset += STRIP
                a0, b0 = a0 + low * rows[r0, i], b0 + high * rows[r0, i]
                a1, b1 = a1 + low * rows[r1, i], b1 + high * rows[r1, i]
                a2, b2 = a2 + low * rows[r2, i], b2 + high * rows[r2, i]
                a3, b3 = a3 + low * rows[r3, i], b3 + high * rows[r3, i]
            for row, a, b in ((r0, a0, b0), (r1, a1, b1), (r2, a2, b2), (r3, a3, b3)):
                store(outputs, np.int64(row) * n_out + column, max(a, floor))
                store(outputs, np.int64(row) * n_out + column + WIDE, max(b, floor))
    return outputs
