"""What one population of ordinary rows is like, and how far a row is from it in each view.

| View | Measures |
|---|---|
| local | the distance from the nearest patches, with the columns weighed as the map weighs them |
| rescaled | the same with every column in its own unit, if their units differ |
| neighbors | in place of those two, the row's isolation on the map's index |
| linear | the Mahalanobis distance from all rows |
| residual | the length that principal components leave out, for wide rows and under `pca` |
| constant | how many columns that never varied have moved |
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import dense, directions
from embedkit.data.missing import gaps_of, has_gaps, with_column_means
from embedkit.data.types import Matrix
from embedkit.novelty.calibration import ViewLimit
from embedkit.novelty.views.constants import ConstantColumns
from embedkit.novelty.views.local import LocalView, left_out
from embedkit.novelty.views.projection import Projection
from embedkit.novelty.views.whitening import Whitening

MOVED_SCORE = 10.0  # for each constant column that has moved
SMALLEST_RESIDUAL = 3e-3  # less is rounding, in a frame whose points have a length of about one
_LEADING = ("local", "neighbors")

Scores = dict[str, np.ndarray]


def joined(parts: list[Scores]) -> Scores:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@storable("ordinary_rows")
@dataclass
class Profile:
    """The views of one population. Those count that have `limits`, and the constant columns.

    Parts are absent where they do not apply, as for precomputed distances, or where format 1 lacks them.
    """

    local_views: dict[str, LocalView] = field(default_factory=dict)
    whitening: Whitening | None = None
    constants: ConstantColumns | None = None
    angular: str | None = None  # "cosine" or "correlation": rows count by their directions
    imputer: Whitening | None = None  # fills gaps, if `whitening` is not of the rows as they come
    limits: dict[str, ViewLimit] = field(default_factory=dict)

    def check_stored(self) -> None:
        if len({part.frame.n_features for part in self._parts}) > 1:
            raise ValueError("the views are not of the same columns")
        if self.constants and not np.isin(self.constants.columns, np.arange(self.n_features or 0)).all():
            raise ValueError("the constant columns are not among the views' columns")

    @property
    def _parts(self) -> list[LocalView | Whitening]:
        return [part for part in (*self.local_views.values(), self.whitening, self.imputer) if part]

    @property
    def n_features(self) -> int | None:
        """None if the rows are distances."""
        return next((part.frame.n_features for part in self._parts), None)

    @cached_property
    def reducing_view(self) -> str | None:
        """The local view whose components give the residual. A reduced `whitening` shares them."""
        return next((name for name, view in self.local_views.items() if view.frame.axes is not None), None)

    def fill(self, values: Matrix) -> Matrix:
        """Checked rows with their gaps filled."""
        if imputer := self.imputer or self.whitening:
            return imputer.fill(values)
        return with_column_means(values, self._parts[0].frame.shift) if self._parts else values

    def distances(self, rows: Matrix, gaps: Matrix | None = None) -> Scores:
        """How far out whole rows, or their directions, are in each view, in that view's own unit."""
        points = {name: view.project(rows) for name, view in self.local_views.items()}
        found = {name: view.distances(points[name], gaps) for name, view in self.local_views.items()}
        components = points.get(self.reducing_view or "")
        if self.whitening and self.whitening.is_reduced:
            components = self._components(rows) if components is None else components
            found["linear"] = self._whiten.lengths(components)
        elif self.whitening:
            found["linear"] = self._whiten.lengths(rows)
        if components is not None:
            found["residual"] = np.maximum(components[:, -1] - SMALLEST_RESIDUAL, 0, dtype=np.float64)
        return found

    @cached_property
    def _components(self) -> Projection:
        assert self.whitening is not None
        return Projection(self.whitening.frame)

    @cached_property
    def _whiten(self) -> Projection:
        assert self.whitening is not None
        frame = None if self.whitening.is_reduced else self.whitening.frame
        return Projection.by(self.whitening.damped_rotation, frame)

    def rows(self, values: Matrix) -> Matrix:
        """Checked rows as `distances` takes them."""
        return self._directed(self.fill(values))

    def _directed(self, rows: Matrix) -> Matrix:
        return directions(rows, self.angular) if self.angular else rows

    def _measure(self, values: Matrix, isolation: np.ndarray | None) -> Scores:
        if has_gaps(values):
            found = self.distances(self.rows(values), gaps_of(values))
        else:
            found = self.distances(self._directed(values))
        return found if isolation is None else found | {"neighbors": isolation}

    def scores(self, values: Matrix, isolation: np.ndarray | None = None) -> Scores:
        """Each view's score of checked rows, which is 1 at that view's limit."""
        scores = self.over_limits(self._measure(values, isolation))
        if self.constants is not None and len(self.constants.columns):
            scores["constant"] = MOVED_SCORE * self.constants.count(values)
        return scores

    def over_limits(self, distances: Scores) -> Scores:
        return {name: limit(distances[name]) for name, limit in self.limits.items() if name in distances}

    def blame(self, values: Matrix, scores: Scores) -> np.ndarray:
        """(m, n_features) non-negative numbers that rank the columns behind these rows' `scores`."""
        # The linear view also speaks for the neighbours, which name no columns.
        scores = {"linear": np.zeros(values.shape[0])} | scores if self.whitening else scores
        names, leading = list(scores), np.argmax(list(scores.values()), axis=0)
        exact = ["linear"] if self.whitening and not self.whitening.is_reduced else []
        for name in filter(scores.__contains__, [*exact, "constant"]):
            leading[scores[name] > 1] = names.index(name)  # where it flags a row too, it says best why
        blame = np.zeros(values.shape)
        for position in np.unique(leading):
            rows = np.flatnonzero(leading == position)
            blame[rows] = self._blame_in(names[position], values[rows])
        return blame

    def _blame_in(self, view: str, values: Matrix) -> np.ndarray:
        if view == "constant" and self.constants:
            return self.constants.blame(values)
        rows = dense(self.rows(values))
        if view in self.local_views:
            return np.square(self.local_views[view].offsets(rows))
        assert self.whitening is not None
        if view == "linear":
            # A fault in one column changes a row's length and mean, and so all of its direction.
            free = {None: [], "cosine": [rows], "correlation": [np.ones_like(rows), rows]}[self.angular]
            return self.whitening.contributions(rows - self.whitening.mean, free)
        reducing = self.local_views.get(self.reducing_view or "", self.whitening)
        return np.square(left_out(reducing.frame, rows))

    def calibrated(self, distances: Scores) -> Self:
        """A copy whose limits are those of these distances of ordinary rows."""
        limits = {name: ViewLimit.fit(found, leading=name in _LEADING) for name, found in distances.items()}
        return replace(self, limits=limits)

    def recalibrated(self, values: Matrix, isolation: np.ndarray | None) -> Self:
        """A copy to which these checked rows are ordinary, also in constant columns that they often move."""
        found = self._measure(values, isolation)
        profile = self.calibrated({name: found[name] for name in self.limits})
        return replace(profile, constants=self.constants and self.constants.still_in(values))
