"""The reference rows that a detector learns from, and the learning itself."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from operator import call
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata

from embedkit.affinity import NeighborIndex
from embedkit.core.seeds import generator
from embedkit.core.threads import parallel_map
from embedkit.data.matrices import dense, directions, sample_rows
from embedkit.data.missing import has_gaps
from embedkit.data.types import Matrix, is_sparse
from embedkit.novelty.calibration import CALIBRATION_ROWS
from embedkit.novelty.design import Comparison, Design
from embedkit.novelty.folds import Folds, held_out_folds, independent_values
from embedkit.novelty.profile import Profile, Scores, joined
from embedkit.novelty.temporal import Series, TemporalBaseline
from embedkit.novelty.views.constants import ConstantColumns
from embedkit.novelty.views.frames import without_wild_rows
from embedkit.novelty.views.isolation import held_out_isolation
from embedkit.novelty.views.whitening import Whitening, completed

_MOST_ROWS, _FEWEST_ROWS = 32_768, 4096
_MOST_NUMBERS = 1 << 24
_FEW_ROWS = 10
_RECURRING_MARGIN = 1.01  # for rounding
_FEW_VALUES, _MOST_MARGIN = 30, 2.0  # a series with so few independent values has its limit doubled
_ENOUGH_SCORES = 2000  # of independent rows; they hold the false alarms to 1% ± 0.2%


def sampled(values: Matrix) -> np.ndarray:
    """The rows to learn from, in their order: all, or as many as keep time and memory bounded."""
    width = max(1, values.size // values.shape[0])
    return sample_rows(values.shape[0], int(np.clip(_MOST_NUMBERS // width, _FEWEST_ROWS, _MOST_ROWS)))


@dataclass
class ReferenceRows:
    """A copy of all that a detector needs, so that fitting it can wait. Its size is bounded."""

    values: Matrix
    positions: np.ndarray  # of those rows in the whole reference
    comparison: Comparison
    constants: ConstantColumns
    groups: np.ndarray | None = None  # for the whole reference, as are the next two
    units: np.ndarray | None = None
    index: NeighborIndex | None = None  # if its neighbours take the place of the patches
    series: Series | None = None  # stretches of consecutive rows, for the limits over time

    @classmethod
    def take(
        cls,
        values: Matrix,
        comparison: Comparison,
        *,
        groups: np.ndarray | None = None,
        units: np.ndarray | None = None,
        index: NeighborIndex | None = None,
    ) -> Self:
        positions = sampled(values)
        if comparison.angular and is_sparse(values):
            comparison = replace(comparison, angular="cosine")  # centring would fill the rows
        series = Series.take(values, groups if units is None else units) if comparison.linear else None
        constants = ConstantColumns.find(values)
        return cls(values[positions], positions, comparison, constants, groups, units, index, series)

    def learn(self) -> tuple[Profile, np.ndarray, TemporalBaseline | None]:
        """The calibrated profile, the scores of held-out rows, and the limits over time."""
        angular = self.comparison.angular
        rows = completed(self.values)
        rows = directions(rows, angular) if angular else rows
        tame = without_wild_rows(rows)
        profile, distances, temporal = self._cross_fit(
            rows if tame.all() else rows[tame], self.positions[tame]
        )
        imputer = Whitening.fit(self.values) if angular or has_gaps(self.values) else None
        constants = self.constants.without_rare(self.values)
        profile = replace(profile, angular=angular, imputer=imputer, constants=constants)
        profile = profile.calibrated(distances)
        return profile, np.max(list(profile.over_limits(distances).values()), axis=0), temporal

    def _cross_fit(
        self, rows: Matrix, positions: np.ndarray
    ) -> tuple[Profile, Scores, TemporalBaseline | None]:
        """The profile of all rows, held-out rows' distances from profiles of the others, and `_temporal`."""
        design = Design.of(rows, self.comparison, has_index=self.index is not None)
        rows = rows if design.linear.n_axes else dense(rows)
        main = design.main.fit(rows)
        labels = (None if codes is None else codes[positions] for codes in (self.groups, self.units))
        folds = held_out_folds(main.points(rows), *labels)

        def fit(held: np.ndarray | None) -> Profile:
            if held is None:
                return design.fit(rows, folds.runs, main)
            return design.fit(rows[~held], None if folds.runs is None else folds.runs[~held])

        held_out, scored = _chosen_folds(folds)
        tasks: list[Callable[[], Any]] = [self._temporal, *(partial(fit, held) for held in [None, *held_out])]
        temporal, profile, *others = parallel_map(call, tasks)
        parts = [other.distances(rows[some]) for other, some in zip(others, scored, strict=True)]
        parts = [_with_recurring(part, profile, rows[some]) for part, some in zip(parts, scored, strict=True)]
        if rows.shape[0] < _FEW_ROWS:  # folds of a few rows can be so tight as to flag the reference itself
            parts.append(profile.distances(rows))
            scored.append(np.arange(rows.shape[0]))
        distances = joined(parts) if self.comparison.linear or self.index is None else {}
        if self.index is not None:
            chosen = positions[np.concatenate(scored)]
            distances["neighbors"] = held_out_isolation(self.index, chosen, self.groups)
        if folds.runs is not None:
            margins = _margins(profile, rows, folds.runs)
            distances = {name: _with_longer_tail(found, margins[name]) for name, found in distances.items()}
        return profile, distances, temporal

    def _temporal(self) -> TemporalBaseline | None:
        return self.series and TemporalBaseline.fit(self.series, self.comparison.angular)


def _with_recurring(held_out: Scores, profile: Profile, rows: Matrix) -> Scores:
    """A row that repeats will come again, so it counts as no nearer than the final profile finds it."""
    own = profile.distances(rows)
    _, kinds, counts = np.unique(
        np.array(list(own.values())), axis=1, return_inverse=True, return_counts=True
    )
    floor = _RECURRING_MARGIN * (counts[kinds.ravel()] > 1)
    return {name: np.maximum(found, floor * own[name]) for name, found in held_out.items()}


def _margins(profile: Profile, rows: Matrix, runs: np.ndarray) -> dict[str, float]:
    """A factor on each view's limit, since a short, slow series has not shown its extremes."""

    def margin(points: np.ndarray) -> float:
        return min(1 + _FEW_VALUES / independent_values(points, runs), _MOST_MARGIN)

    assert profile.whitening is not None
    # Whitening blows up directions that were quiet by chance, so a short series seems to renew itself.
    features = profile.whitening.frame.points(rows)[:, : profile.whitening.frame.width]
    overall = max(margin(features), margin(features @ profile.whitening.rotation))
    local = {name: margin(view.project(rows)) for name, view in profile.local_views.items()}
    return defaultdict(lambda: overall, local)


def _with_longer_tail(distances: np.ndarray, margin: float) -> np.ndarray:
    """The highest distances times `margin`, and the usual ones nearly as they are."""
    return distances * margin ** ((rankdata(distances) / len(distances)) ** 4)


def _chosen_folds(folds: Folds) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """A mask of each fold that is needed, and the positions of those of its rows that are scored."""
    numbers, sizes = np.unique(folds.fold, return_counts=True)
    if folds.independent:
        numbers = numbers[: np.searchsorted(np.cumsum(sizes), _ENOUGH_SCORES) + 1]
    masks, rng = [folds.fold == number for number in numbers], generator(0, "folds")
    share = CALIBRATION_ROWS / sizes[: len(numbers)].sum()
    return masks, [rng.permutation(np.flatnonzero(mask))[: ceil(share * mask.sum())] for mask in masks]
