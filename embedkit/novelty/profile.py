"""What one population of ordinary rows is like, and how far a row is from it in each view."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import column_moments, dense, directions
from embedkit.data.missing import gaps_of, has_gaps, with_column_means
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, is_sparse
from embedkit.novelty.calibration import ViewLimit
from embedkit.novelty.frames import FrameChoice
from embedkit.novelty.views.constants import ConstantColumns
from embedkit.novelty.views.patches import Patches
from embedkit.novelty.whitening import Whitening

MOVED_SCORE = 10.0  # for each constant column that has moved
LEFT_OUT_ROUNDING = 1e-5  # of a point's squared length
_LEADING = ("local", "neighbors")
_LOCAL_ROOM = 100.0  # a patch is this much tighter than the whole, so a wandering direction needs more room


@dataclass(frozen=True)
class Design:
    """The choices that the profiles of all folds share."""

    local: FrameChoice
    linear: FrameChoice
    has_patches: bool

    def fit(self, rows: Matrix, runs: np.ndarray | None, frame: InputSpace | None = None) -> "Profile":
        """The profile of rows without gaps, uncalibrated. `frame` is their local one, if that is known."""
        frame = frame or self.local.fit(rows)
        points = frame.points(rows)
        if self.linear == self.local:
            whitening = Whitening.of_features(frame, points[:, : frame.width], runs)
        else:
            linear_frame = self.linear.fit(rows)
            whitening = Whitening.of_features(linear_frame, linear_frame.points(rows), runs)
        profile = Profile(frame, whitening, spread=(column_moments(rows)[1] * frame.factor) ** 2)
        if self.has_patches:
            if runs is not None:
                profile.damping = _damping(frame, points, runs)
            profile.patches = Patches.fit(profile.damped(points))
        return profile


def _damping(frame: InputSpace, points: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """A matrix that shrinks the directions in which the points wander, and leaves the others."""
    whitening = Whitening.of_features(frame, points - points.mean(axis=0), runs)
    return whitening.rotation / np.sqrt(1 + _LOCAL_ROOM * whitening.room) @ np.linalg.inv(whitening.rotation)


@storable("ordinary_rows")
@dataclass
class Profile:
    """The views of one population. Only those with an entry in `limits` count, and the constant columns.

    Parts are None where they do not apply, as for precomputed distances, or where format 1 lacks them.
    """

    frame: InputSpace | None = None  # to the points that the patches cover
    whitening: Whitening | None = None
    patches: Patches | None = None
    damping: np.ndarray | None = None  # (width, width), applied to those points
    spread: np.ndarray | None = None  # (n_features,) each column's variance in the frame's units
    angular: str | None = None  # "cosine" or "correlation": rows count by their directions
    imputer: Whitening | None = None  # fills gaps, if `whitening` is not of the rows as they come
    constants: ConstantColumns | None = None
    limits: dict[str, ViewLimit] = field(default_factory=dict)

    def check_stored(self) -> None:
        if self.patches is not None:
            assert self.frame is not None
            width = self.frame.width + (self.frame.axes is not None)
            damped = self.damping is None or self.damping.shape == (width, width)
            if self.patches.centres.shape[1] != width or not damped:
                raise ValueError("the patches do not match their frame")

    def fill(self, values: Matrix) -> Matrix:
        """Checked rows with their gaps filled."""
        if imputer := self.imputer or self.whitening:
            return imputer.fill(values)
        return with_column_means(values, self.frame.shift) if self.frame and has_gaps(values) else values

    def rows(self, values: Matrix) -> Matrix:
        """Checked rows as the views take them."""
        values = self.fill(values)
        return directions(values, self.angular) if self.angular else values

    def damped(self, points: np.ndarray) -> np.ndarray:
        return points if self.damping is None else (points @ self.damping).astype(np.float32)

    def distances(self, rows: Matrix, slack: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """How far `rows(values)` are in each view, in that view's own unit."""
        if self.frame is None:
            return {}
        points, found = self.frame.points(rows), {}
        if self.patches:
            slack = np.zeros(len(points)) if slack is None else slack
            found["local"] = self.patches.distances(self.damped(points), slack)[0]
        if self.whitening:
            features = points[:, : self.frame.width] if self.is_reduced else self.whitening.frame.points(rows)
            found["linear"] = self.whitening.distances(features)
        if self.frame.axes is not None:
            squares = np.square(points, dtype=np.float64)
            found["residual"] = np.sqrt(
                (squares[:, -1] - LEFT_OUT_ROUNDING * squares.sum(axis=1)).clip(min=0)
            )
        return found

    @cached_property
    def is_reduced(self) -> bool:
        """Whether the linear view works on the frame's components, not on all columns."""
        return self.whitening is not None and self.whitening.frame.axes is not None

    def measure(self, values: Matrix, isolation: np.ndarray | None) -> dict[str, np.ndarray]:
        """The `distances` of checked rows, with their `isolation` on the map's index if that counts."""
        if not has_gaps(values):
            found = self.distances(directions(values, self.angular) if self.angular else values)
        else:
            found = self.distances(self.rows(values), self._slack(values))
        return found if isolation is None else found | {"neighbors": isolation}

    def _slack(self, values: Matrix) -> np.ndarray | None:
        """A filled gap may be off by its column's whole spread, which the patches allow for."""
        if self.spread is None or self.patches is None:
            return None
        gaps = gaps_of(values)
        return (gaps @ self.spread if is_sparse(gaps) else (gaps * self.spread).sum(axis=1)) / (
            self.patches.centres.shape[1]
        )

    def scores(self, values: Matrix, isolation: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Each view's score of checked rows, which is 1 at that view's limit."""
        scores = self.over_limits(self.measure(values, isolation))
        if self.constants is not None and len(self.constants.columns):
            scores["constant"] = MOVED_SCORE * self.constants.count(values)
        return scores

    def over_limits(self, distances: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: limit(distances[name]) for name, limit in self.limits.items() if name in distances}

    def blame(self, values: Matrix, view: str) -> np.ndarray:
        """(m, n_features) non-negative numbers that rank the columns behind the rows' scores in a view."""
        assert self.frame is not None
        if view == "constant" and self.constants:
            return self.constants.blame(values)
        rows = dense(self.rows(values))
        if view == "linear" and self.whitening:
            return self.whitening.contributions(rows - self.whitening.mean)
        offsets, axes = (rows - self.frame.shift) * self.frame.factor, self.frame.axes
        if axes is not None:
            offsets -= offsets @ axes @ axes.T
        if view == "local" and self.patches:
            local = self.patches.offsets(self.damped(self.frame.points(rows)))
            local = local if self.damping is None else local @ self.damping.T
            if axes is None:
                return np.square(local)
            lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
            offsets = local[:, :-1] @ axes.T + offsets * local[:, -1:] / np.where(lengths > 0, lengths, 1)
        return np.square(offsets)

    def calibrated(self, distances: dict[str, np.ndarray]) -> Self:
        """A copy whose limits are those of these distances of ordinary rows."""
        limits = {name: ViewLimit.fit(found, leading=name in _LEADING) for name, found in distances.items()}
        return replace(self, limits=limits)

    def recalibrated(self, values: Matrix, isolation: np.ndarray | None) -> Self:
        """A copy to which these checked rows are ordinary, also in constant columns that they often move."""
        found, constants = self.measure(values, isolation), self.constants
        profile = self.calibrated({name: found[name] for name in self.limits})
        return replace(profile, constants=constants and constants.still_in(values))
