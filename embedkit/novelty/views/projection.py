"""A frame applied by a kernel: quick for one row as for many, and the same in any batch."""

from functools import cached_property
from typing import Any

import numpy as np

from embedkit.core.kernels import kernel
from embedkit.core.linear import STRIP, in_strips, multiply
from embedkit.core.simd import LANES, load, splat, store
from embedkit.data.matrices import LARGEST_FEATURE, dense
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, is_sparse

_BLOCK_ROWS = 16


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
    room, sums = np.zeros((min(len(rows), _BLOCK_ROWS), d + LANES), np.float32), np.empty(LANES, np.float32)
    no_bias = np.zeros(len(strips) * STRIP, np.float32)
    for first in range(0, len(rows), _BLOCK_ROWS):
        scaled = room[: len(rows) - first]
        for row in range(len(scaled)):
            source, target = rows[first + row], scaled[row]
            for i in range(d):
                target[i] = min(max((source[i] - shift[i]) * factor[i], -LARGEST_FEATURE), LARGEST_FEATURE)
        features = multiply(scaled, strips, no_bias, -np.inf) if reduces else scaled
        for row in range(len(scaled)):
            kept = 0.0
            for i in range(width):
                points[first + row, i] = min(max(features[row, i], -LARGEST_FEATURE), LARGEST_FEATURE)
                kept += np.float64(features[row, i]) ** 2
            lengths[first + row] = np.sqrt(kept)
            if reduces:
                squares, start = splat(0.0), row * scaled.shape[1]
                for at in range(start, start + d, LANES):
                    squares = squares + load(scaled, at) * load(scaled, at)
                store(sums, 0, squares)
                points[first + row, width] = np.sqrt(max(sums.sum() - kept, 0.0))
    return points, lengths
