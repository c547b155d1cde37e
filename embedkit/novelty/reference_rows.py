"""The reference rows that a detector learns from, and the learning itself."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np
from scipy.stats import rankdata

from embedkit.affinity import NeighborIndex
from embedkit.core.modelfile.codec import storable
from embedkit.core.seeds import generator
from embedkit.core.threads import parallel_map
from embedkit.data.matrices import ANGULAR, dense, directions, sample_rows
from embedkit.data.missing import has_gaps
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, Metric, is_sparse
from embedkit.novelty.calibration import CALIBRATION_ROWS
from embedkit.novelty.folds import Folds, held_out_folds, independent_values
from embedkit.novelty.frames import MOST_AXES, FrameChoice, without_wild_rows
from embedkit.novelty.profile import Design, Profile
from embedkit.novelty.temporal import Series
from embedkit.novelty.views.constants import ConstantColumns
from embedkit.novelty.views.isolation import held_out_isolation
from embedkit.novelty.whitening import Whitening, completed

_MOST_ROWS, _FEWEST_ROWS = 32_768, 4096
# Held-out stretches still border on the reference, and a short, slow series has not shown its extremes.
_LEAST_MARGIN, _MOST_MARGIN, _FEW_VALUES = 1.03, 2.0, 30
_MOST_NUMBERS = 1 << 24
_ENOUGH_SCORES = 2000  # of independent rows; they hold the false alarms to 1% ± 0.2%


def sampled(values: Matrix) -> np.ndarray:
    """The rows to learn from, in their order: all, or as many as keep time and memory bounded."""
    width = max(1, values.size // values.shape[0])
    return sample_rows(values.shape[0], int(np.clip(_MOST_NUMBERS // width, _FEWEST_ROWS, _MOST_ROWS)))


@storable("row_comparison")
@dataclass(frozen=True)
class Comparison:
    """How a model compares rows, as far as novelty follows it."""

    angular: str | None = None
    scale: bool = False
    pca: int | None = None
    linear: bool = True  # whether differences between rows mean anything to the metric

    @classmethod
    def of(cls, metric: Metric, space: InputSpace | None = None) -> Self:
        scale = space is not None and space.factor is not None and bool(np.ptp(space.factor))
        pca = None if space is None or space.axes is None else space.width
        angular = str(metric) if metric in ANGULAR and not scale else None
        return cls(angular, scale, pca, not callable(metric) and metric != "haversine")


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

    def learn(self) -> tuple[Profile, np.ndarray]:
        """The calibrated profile, and the scores of held-out rows."""
        angular = self.comparison.angular
        rows = completed(self.values)
        rows = directions(rows, angular) if angular else rows
        tame = without_wild_rows(rows)
        rows, positions = (rows, self.positions) if tame.all() else (rows[tame], self.positions[tame])
        design = self._design(*rows.shape)
        rows = rows if design.linear.n_axes else dense(rows)
        frame = design.local.fit(rows)
        labels = (None if codes is None else codes[positions] for codes in (self.groups, self.units))
        folds = held_out_folds(frame.points(rows), *labels)

        def fit(held: np.ndarray | None) -> Profile:
            if held is None:
                return design.fit(rows, folds.runs, frame)
            return design.fit(rows[~held], None if folds.runs is None else folds.runs[~held])

        held_out, scored = _chosen_folds(folds)
        profile, *others = parallel_map(fit, [None, *held_out])
        parts = [other.distances(rows[some]) for other, some in zip(others, scored, strict=True)]
        distances = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if self.index is not None:
            distances = distances if self.comparison.linear else {}
            distances["neighbors"] = held_out_isolation(
                self.index, positions[np.concatenate(scored)], self.groups
            )

        if folds.runs is not None and profile.whitening:
            n_values = independent_values(profile.whitening.apply(rows), folds.runs)
            margin = min(_LEAST_MARGIN + _FEW_VALUES / n_values, _MOST_MARGIN)
            distances = {name: _with_longer_tail(found, margin) for name, found in distances.items()}
        imputer = Whitening.fit(self.values) if angular or has_gaps(self.values) else None
        constants = self.constants.without_rare(self.values)
        profile = replace(profile, angular=angular, imputer=imputer, constants=constants)
        profile = profile.calibrated(distances)
        return profile, np.max(list(profile.over_limits(distances).values()), axis=0)

    def _design(self, n_rows: int, n_columns: int) -> Design:
        needed, pca = FrameChoice.axes_for(n_rows, n_columns), self.comparison.pca
        wanted = min(pca, MOST_AXES) if pca and pca < n_columns else None
        if needed:
            choice = FrameChoice(min(needed, wanted or needed), "range")
            return Design(choice, choice, self.index is None)
        local = FrameChoice(wanted, "range" if self.comparison.scale else "shared")
        return Design(local, FrameChoice(None, "deviation"), self.index is None)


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
