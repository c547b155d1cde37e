"""The one detector behind every estimator's `place`, `contributions` and `calibrate`."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from embedkit.affinity import NeighborIndex
from embedkit.core.modelfile.codec import storable
from embedkit.core.threads import parallel_map, slices
from embedkit.data.labels import NOVEL_ABOVE
from embedkit.data.matrices import BLOCK_ELEMENTS, dense, sample_rows
from embedkit.data.missing import gaps_of, has_gaps, with_column_means
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, Metric, is_sparse
from embedkit.novelty.calibration import CALIBRATION_ROWS, NoveltyScale, ViewLimit
from embedkit.novelty.design import Comparison
from embedkit.novelty.profile import Profile, Scores, joined
from embedkit.novelty.reference_rows import ReferenceRows
from embedkit.novelty.temporal import Series, TemporalBaseline
from embedkit.novelty.views.isolation import held_out_isolation

FEWEST_ORDINARY_ROWS = 20  # to set a limit from
_FEWEST_NEW_ROWS = 5
_BLOCK_ROWS = 1024


class Assessment(NamedTuple):
    """For each row, a score that is 1 at the limit, and its rank among ordinary rows' scores."""

    score: np.ndarray
    novelty: np.ndarray


@storable("novelty_detector")
@dataclass
class Detector:
    """Judges checked rows, with or without gaps, each on its own. It keeps no rows and never changes.

    A row's score is that of the view in which it is farthest out, in the profile that suits it best. Under
    some metrics one view is the row's `isolation` among its neighbours on the map's index: see `needs_index`.
    """

    profiles: list[Profile]  # that of the fit, and one for each population taken in since
    scale: NoveltyScale
    comparison: Comparison
    space: InputSpace | None = None  # applied first, for a format 1 model, which lacks its raw rows
    temporal: TemporalBaseline | None = None  # for `Monitor`, of the rows as `followed` gives them

    def check_stored(self) -> None:
        if not self.profiles or not all(profile.limits for profile in self.profiles):
            raise ValueError("the detector has no views")
        if len({profile.n_features for profile in self.profiles}) > 1:
            raise ValueError("the detector's profiles are not of the same columns")

    @classmethod
    def fit(cls, reference: ReferenceRows) -> Self:
        profile, scores, temporal = reference.learn()
        return cls([profile], NoveltyScale.fit(scores), reference.comparison, temporal=temporal)

    @classmethod
    def of_index(cls, index: NeighborIndex, groups: np.ndarray | None = None) -> Self:
        """For rows of which only the distances are known."""
        rows = sample_rows(index.n_rows, CALIBRATION_ROWS)
        return cls.of_scores(
            Profile(), "neighbors", NoveltyScale.fit(held_out_isolation(index, rows, groups))
        )

    @classmethod
    def of_scores(
        cls, profile: Profile, view: str, scale: NoveltyScale, space: InputSpace | None = None
    ) -> Self:
        """With one view, whose distances for ordinary rows are known."""
        limit = ViewLimit.fit(scale.scores, leading=True)
        profile = replace(profile, limits={view: limit})
        return cls([profile], NoveltyScale(limit(scale.scores)), Comparison(profile.angular), space)

    @classmethod
    def of_features(
        cls,
        features: Matrix,
        space: InputSpace,
        metric: Metric,
        *,
        units: np.ndarray | None = None,
        index: NeighborIndex | None = None,
    ) -> Self:
        """For a model that has its rows only as `space` made them."""
        reference = ReferenceRows.take(features, Comparison.of(metric), units=units, index=index)
        return replace(cls.fit(reference), space=space)

    @property
    def needs_index(self) -> bool:
        return "neighbors" in self.profiles[0].limits

    @property
    def has_columns(self) -> bool:
        """False if the rows are precomputed distances."""
        return self.profiles[0].n_features is not None

    def assess(self, values: Matrix, isolation: np.ndarray | None = None) -> Assessment:
        """Both results are float32, and NaN for a row that has nothing but gaps."""
        scores = self._scores(values, isolation)
        # A row of nothing but gaps has one in its first column.
        if has_gaps(values if is_sparse(values) else values[:, 0]):
            scores[gaps_of(values).sum(axis=1) == values.shape[1]] = np.nan
        return Assessment(*self.scale.assess(scores))

    def views(self, values: Matrix, isolation: np.ndarray | None = None) -> Scores:
        """Each view's scores, which are 1 at its own limit, in the profile that suits each row best."""
        found = [self._views(profile, values, isolation) for profile in self.profiles]
        best, rows = _best_profiles(found, values), np.arange(values.shape[0])
        names, zeros = dict.fromkeys(name for views in found for name in views), np.zeros(len(rows))
        return {name: np.array([views.get(name, zeros) for views in found])[best, rows] for name in names}

    def contributions(self, values: Matrix) -> np.ndarray:
        """(m, n_features) float32 shares of each row's score, which sum to one. A gap has none."""
        if not self.has_columns:
            raise ValueError("Precomputed distances have no columns that could explain a score.")
        shares = np.zeros(values.shape, np.float32)

        def explain(rows: slice) -> None:
            blame = self._blame(values[rows])
            blame[np.isnan(dense(values[rows]))] = 0
            totals = blame.sum(axis=1, keepdims=True)
            shares[rows] = blame / np.where(totals > 0, totals, 1)

        parallel_map(explain, slices(values.shape[0], min(_BLOCK_ROWS, BLOCK_ELEMENTS // values.shape[1])))
        return shares

    def fill(self, values: Matrix) -> Matrix:
        """The rows with each gap at its most likely value, given the row's other columns."""
        if self.space is not None and self.space.shift is not None:
            return with_column_means(values, self.space.shift) if has_gaps(values) else values
        return self.profiles[0].fill(values)

    def calibrated(self, values: Matrix, isolation: np.ndarray | None = None) -> Self:
        """A detector whose limit is that of these ordinary rows, which the reference did not include."""
        known = np.flatnonzero(gaps_of(values).sum(axis=1) < values.shape[1])
        if len(known) < FEWEST_ORDINARY_ROWS:
            raise ValueError(
                f"calibrate needs at least {FEWEST_ORDINARY_ROWS} ordinary rows, and some hundreds to hold "
                f"the false alarms near 1%; got {len(known)}."
            )
        temporal = self._temporal_for(values)
        rows = known[sample_rows(len(known), 4 * CALIBRATION_ROWS)]
        values, isolation = values[rows], None if isolation is None else isolation[rows]
        profiles = self.profiles
        if len(profiles) == 1:
            profiles = [profiles[0].recalibrated(self._inputs(values), isolation)]
        detector = replace(self, profiles=profiles, temporal=temporal)
        return replace(detector, scale=NoveltyScale.fit(detector._scores(values, isolation)))

    def including(self, values: Matrix) -> Self:
        """A detector to which rows like these are ordinary too. No row becomes more novel."""
        n = values.shape[0]
        if not self.has_columns or n < _FEWEST_NEW_ROWS:
            return self
        n_flagged = np.count_nonzero(self.assess(values).novelty > NOVEL_ABOVE)
        if n_flagged < 2 * (1 + (1 - NOVEL_ABOVE) * n):  # no more than chance explains
            return self
        reference = ReferenceRows.take(self._inputs(values), self.comparison)
        profile, scores, _ = replace(reference, series=None).learn()
        # On the common scale, the new profile's limit must fall where the first one's does.
        factor = NoveltyScale.fit(scores).limit / self.scale.limit
        limits = {name: limit.times(factor) for name, limit in profile.limits.items()}
        return replace(self, profiles=[*self.profiles, replace(profile, limits=limits)])

    def followed(self, values: np.ndarray) -> np.ndarray:
        """Rows as `temporal` takes them, gaps and all. Those of a population taken in later are all gaps."""
        first = self.profiles[0]
        rows = np.array(values if self.space is None else self.space.apply(values), np.float64)
        if first.angular:
            rows = np.where(np.isnan(rows), np.nan, first.rows(rows))
        if len(self.profiles) > 1:
            scores = [_highest(self._views(profile, values, None), values) for profile in self.profiles]
            rows[np.argmin(scores, axis=0) > 0] = np.nan
        return rows

    def by_input_column(self, blame: np.ndarray) -> np.ndarray:
        """A format 1 model may know its rows only by their principal components."""
        if self.space is None or self.space.axes is None:
            return blame
        return blame @ np.square(self.space.axes).T

    def _temporal_for(self, values: Matrix) -> TemporalBaseline | None:
        series = Series.take(values, None) if self.has_columns and self.comparison.linear else None
        if series is not None:
            rows = self.followed(series.values)
            series = Series.take(rows[~np.isnan(rows).all(axis=1)], None)
        if series is None:
            return self.temporal
        return self.temporal.calibrated(series) if self.temporal else TemporalBaseline.fit(series)

    def _inputs(self, values: Matrix) -> Matrix:
        if self.space is None or self.space.shift is None:
            return values
        return self.space.apply(self.fill(values))

    def _views(self, profile: Profile, values: Matrix, isolation: np.ndarray | None) -> Scores:
        m = values.shape[0]
        # Two blocks even for a few hundred rows, so that a stream uses more than one core.
        size = min(_BLOCK_ROWS, max(96, (m + 1) // 2))
        size = size if is_sparse(values) else min(size, BLOCK_ELEMENTS // values.shape[1])
        if m <= size:
            return profile.scores(self._inputs(values), isolation)

        def score(rows: slice) -> Scores:
            return profile.scores(self._inputs(values[rows]), None if isolation is None else isolation[rows])

        return joined(parallel_map(score, slices(m, size)))

    def _scores(self, values: Matrix, isolation: np.ndarray | None) -> np.ndarray:
        found = (_highest(self._views(profile, values, isolation), values) for profile in self.profiles)
        return reduce(np.minimum, found)

    def _blame(self, values: Matrix) -> np.ndarray:
        inputs = self._inputs(values)
        found = [profile.scores(inputs) for profile in self.profiles]
        best, blame = _best_profiles(found, values), np.zeros(inputs.shape)
        for number in np.unique(best):
            rows = np.flatnonzero(best == number)
            scores = {name: part[rows] for name, part in found[number].items()}
            blame[rows] = self.profiles[number].blame(inputs[rows], scores)
        return self.by_input_column(blame)


def _highest(views: Scores, values: Matrix) -> np.ndarray:
    return reduce(np.maximum, views.values()) if views else np.zeros(values.shape[0])


def _best_profiles(found: list[Scores], values: Matrix) -> np.ndarray:
    return np.argmin([_highest(views, values) for views in found], axis=0)
