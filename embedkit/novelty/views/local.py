"""The local view: how far a row is from the sheet or cluster that it lies nearest to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import column_moments
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, is_sparse
from embedkit.novelty.views.frames import in_units
from embedkit.novelty.views.patches import Patches
from embedkit.novelty.views.projection import Projection
from embedkit.novelty.views.whitening import Whitening

_ROOM = 4.0


@storable("local_view")
@dataclass
class LocalView:
    """Patches that cover `frame.points(rows) @ damping`."""

    frame: InputSpace
    patches: Patches
    damping: np.ndarray | None = None  # shrinks the directions that wander, and leaves the others
    spread: np.ndarray | None = None  # (n_features,) each column's variance in the frame's units

    def check_stored(self) -> None:
        width = self.frame.width + (self.frame.axes is not None)
        damped = self.damping is None or self.damping.shape == (width, width)
        if self.frame.shift is None or self.patches.centres.shape[1] != width or not damped:
            raise ValueError("the patches do not match their frame")

    @classmethod
    def fit(cls, frame: InputSpace, rows: Matrix, runs: np.ndarray | None) -> Self:
        points, damping = Projection(frame)(rows), None
        if runs is not None:
            damping = _damping(frame, points - points.mean(axis=0), runs)
            points = np.ascontiguousarray(Projection.by(damping)(points)[:, :-1])
        return cls(frame, Patches.fit(points), damping, np.square(column_moments(rows)[1] * frame.factor))

    @cached_property
    def project(self) -> Projection:
        return Projection(self.frame)

    @cached_property
    def _damp(self) -> Projection | None:
        return None if self.damping is None else Projection.by(self.damping)

    def distances(self, points: np.ndarray, gaps: Matrix | None = None) -> np.ndarray:
        """For `project(rows)`. A filled gap may be off by its column's whole spread, which is allowed for."""
        slack = np.zeros(len(points))
        if gaps is not None and self.spread is not None:
            slack = (
                gaps @ self.spread if is_sparse(gaps) else (gaps * self.spread).sum(axis=1)
            ) / points.shape[1]
        return self.patches.distances(self._damp(points) if self._damp else points, slack)[0]

    def offsets(self, rows: np.ndarray) -> np.ndarray:
        """(m, n_features): the step from the sheet to each row, in the frame's units."""
        points = self.project(rows)
        steps = self.patches.offsets(self._damp(points)[:, :-1] if self._damp else points)
        if self.frame.axes is None:
            return steps
        outside = left_out(self.frame, rows)
        lengths = np.linalg.norm(outside, axis=1, keepdims=True)
        return steps[:, :-1] @ self.frame.axes.T + outside * steps[:, -1:] / np.where(lengths > 0, lengths, 1)


def _damping(frame: InputSpace, points: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """A patch is much tighter than the whole, so it needs more room than the linear view does.

    The more the slowest direction has wandered, the less any other is trusted to stay. One that dwarfs the
    others, as a counter does, is first brought down to their size.
    """
    whitening = Whitening.of_features(frame, points, runs)
    directions = np.linalg.inv(whitening.rotation)
    sizes = np.square(directions).sum(axis=1)
    dominance = np.maximum(sizes / np.quantile(sizes, 0.5, method="lower"), 1)
    room = _ROOM * whitening.room.max() * whitening.room * dominance
    damping = whitening.rotation / np.sqrt(1 + room) @ directions
    return damping / (np.sqrt((points @ damping).var(axis=0).sum()) or 1)  # so that all folds measure alike


def left_out(frame: InputSpace, rows: np.ndarray) -> np.ndarray:
    """(m, n_features): the part of each row that the frame's axes miss."""
    assert frame.axes is not None
    scaled = in_units(frame, rows - frame.shift)
    return scaled - scaled @ frame.axes @ frame.axes.T
