"""A frame applied by a kernel: quick for one row as for many, and the same in any batch."""

from functools import cached_property
from typing import Any

import numpy as np

from embedkit.core.kernels import kernel
from embedkit.core.simd import LANES, load, splat, store
from embedkit.data.matrices import LARGEST_FEATURE, dense
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, is_sparse

STRIP = 4 * LANES


def in_strips(matrix: np.ndarray) -> np.ndarray:
    """(strips, rows, STRIP) float32: the matrix's columns in groups that a kernel keeps in registers."""
    padded = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % STRIP)))
    return np.ascontiguousarray(padded.reshape(len(matrix), -1, STRIP).swapaxes(0, 1), np.float32)


class Projection:
    """`frame.points` in float32."""

    def __init__(self, frame: InputSpace) -> None:
        self._frame = frame

    @cached_property
    def _parts(self) -> tuple[object, ...]:
        frame = self._frame
        strips = np.empty((0, 0, STRIP), np.float32) if frame.axes is None else in_strips(frame.axes)
        return frame.shift, frame.factor, strips, frame.width

    @classmethod
    def by(cls, matrix: np.ndarray, frame: InputSpace | None = None) -> "Projection":
        """The product of a matrix and rows, which a `frame` without axes standardises first."""
        d = len(matrix)
        shift, factor = (frame.shift, frame.factor) if frame else (np.zeros(d), np.ones(d))
        return cls(InputSpace(d, None, shift, factor, matrix))

    def __call__(self, rows: Matrix) -> np.ndarray:
        if is_sparse(rows) and self._frame.axes is not None:
            return self._frame.points(rows)
        return _project(np.ascontiguousarray(dense(rows)), *self._parts)[0]

    def lengths(self, rows: Matrix) -> np.ndarray:
        """The lengths of the rows' features. Further columns of the rows are ignored."""
        return _project(np.ascontiguousarray(dense(rows)), *self._parts)[1]


@kernel
def _project(rows: Any, shift: Any, factor: Any, strips: Any, width: int) -> Any:
    d, reduces = len(shift), len(strips) > 0
    points, lengths = np.empty((len(rows), width + reduces), np.float32), np.empty(len(rows))
    scaled, features = np.zeros(d + STRIP, np.float32), np.zeros(max(d, len(strips) * STRIP), np.float32)
    sums = np.empty(LANES, np.float32)
    for row in range(len(rows)):
        for i in range(d):
            scaled[i] = min(max((rows[row, i] - shift[i]) * factor[i], -LARGEST_FEATURE), LARGEST_FEATURE)
        for strip in range(len(strips)):
            a = b = c = e = splat(0.0)
            for i in range(d):
                x, at = scaled[i], (strip * d + i) * STRIP
                a, b = a + load(strips, at) * x, b + load(strips, at + LANES) * x
                c, e = c + load(strips, at + 2 * LANES) * x, e + load(strips, at + 3 * LANES) * x
            for part, lanes in enumerate((a, b, c, e)):
                store(features, strip * STRIP + part * LANES, lanes)

        result, kept = features if reduces else scaled, 0.0
        for i in range(width):
            points[row, i] = min(max(result[i], -LARGEST_FEATURE), LARGEST_FEATURE)
            kept += np.float64(result[i]) ** 2
        lengths[row] = np.sqrt(kept)
        if reduces:
            squares = splat(0.0)
            for at in range(0, d, LANES):
                squares = squares + load(scaled, at) * load(scaled, at)
            store(sums, 0, squares)
            points[row, width] = np.sqrt(max(sums.sum() - kept, 0.0))
    return points, lengths
