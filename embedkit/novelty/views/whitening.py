"""The global view: the rows as one Gaussian, in which a broken correlation stands out in any units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from embedkit.core.modelfile.codec import storable
from embedkit.core.seeds import generator
from embedkit.core.threads import slices
from embedkit.data.matrices import BLOCK_ELEMENTS, dense, sample_rows
from embedkit.data.missing import gap_rows, has_gaps, with_column_means, with_rows_filled
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix
from embedkit.novelty.folds import run_means, stretches
from embedkit.novelty.views.frames import FrameChoice, in_units, without_wild_rows

_RIDGE = 1e-7
_CHANGE_SPAN = 0.05  # of a run
_ROOM, _MOST_ROOM = 1000.0, 25.0  # at the most, a trend can go on for some five times as long
_SELDOM = 0.1  # a column that leaves its usual value less often than this is given a deviation ...
_RANGE = 5.0  # ... of at least its range over this
_BLAME_RIDGES = (0.05, 1e-3, 1e-5, _RIDGE)
_RECONSTRUCTIONS = 10
_COMPLETIONS = 8


@storable("whitening")
@dataclass
class Whitening:
    """`frame.apply(x) @ rotation` has unit variance in every direction, on the rows that it was fitted to.

    The frame standardises the columns, and takes wide rows to their principal components. A direction that
    wandered during the reference will wander on, so `room` adds to its variance.
    """

    frame: InputSpace
    rotation: np.ndarray  # (k, k)
    room: np.ndarray  # (k,)

    def check_stored(self) -> None:
        k = self.frame.width
        if self.frame.shift is None or self.rotation.shape != (k, k) or self.room.shape != (k,):
            raise ValueError("the whitening's arrays do not agree")

    @classmethod
    def fit(cls, values: Matrix, runs: np.ndarray | None = None) -> Self:
        """Fit to checked rows, which may have gaps. `runs` numbers series that are each in time order."""
        values = completed(values)
        tame = without_wild_rows(values)
        frame = FrameChoice(FrameChoice.axes_for(*values.shape), "deviation").fit(values[tame])
        features = frame.points(values[tame])[:, : frame.width]
        return cls.of_features(frame, features, None if runs is None else runs[tame])

    @classmethod
    def of_features(cls, frame: InputSpace, features: np.ndarray, runs: np.ndarray | None) -> Self:
        """Fit to rows that `frame` has centred."""
        points = features.astype(np.float64)
        deviations = _deviations(points)
        correlation = points.T @ points / len(points) / np.outer(deviations, deviations)
        np.fill_diagonal(correlation, 1 + _RIDGE)
        sizes, axes = np.linalg.eigh(correlation)
        rotation = axes / np.sqrt(sizes.clip(min=_RIDGE)) / deviations[:, None]
        if runs is None:
            return cls(frame, rotation, np.zeros(len(rotation)))
        turn, room = _wandering(points @ rotation, runs)
        return cls(frame, rotation @ turn, room)

    @property
    def mean(self) -> np.ndarray:
        assert self.frame.shift is not None
        return self.frame.shift

    @cached_property
    def axes(self) -> np.ndarray:
        """(n_features, k): `(x - mean) @ axes` is whitened."""
        return self.frame.matrix() @ self.rotation

    def apply(self, values: Matrix) -> np.ndarray:
        """Checked rows, with or without gaps, as (m, k) whitened points."""
        return self.frame.points(self.fill(values))[:, : self.frame.width] @ self.rotation

    @property
    def is_reduced(self) -> bool:
        return self.frame.axes is not None

    @cached_property
    def damped_rotation(self) -> np.ndarray:
        """`rotation` with the room allowed for, at a size that does not depend on how much that is."""
        weights = 1 / (1 + self.room)
        return self.rotation * np.sqrt(weights / weights.mean())

    @cached_property
    def _precision(self) -> np.ndarray:
        return self.damped_rotation @ self.damped_rotation.T

    def contributions(self, deviations: np.ndarray, free: Sequence[np.ndarray] = ()) -> np.ndarray:
        """How much of its squared distance a row would lose if each column took its most likely value.

        `deviations` are rows less `mean`. A ridge keeps a near-exact relation from blaming all its columns
        for the fault of one. Each row takes the largest ridge under which it still stands out. A row may
        also move along its row of each array in `free`, at no cost.
        """
        standardised = in_units(self.frame, deviations)
        if self.is_reduced:
            return np.square(standardised)
        blame, undecided = np.zeros(deviations.shape), np.ones(len(deviations), bool)
        directions = [in_units(self.frame, part) for part in free]
        for ridge, precision, usual in self._ridge_precisions:
            drops, squared = _drops(standardised, precision, directions)
            chosen = undecided & ((squared > usual) | (ridge == _RIDGE))
            blame[chosen], undecided = drops[chosen], undecided & ~chosen
        return blame

    @cached_property
    def _ridge_precisions(self) -> list[tuple[float, np.ndarray, float]]:
        """For each ridge, the precision matrix and a squared distance that ordinary rows seldom reach."""
        root = np.linalg.inv(self.damped_rotation)
        sizes, axes = np.linalg.eigh(root.T @ root)
        ladder = []
        for ridge in _BLAME_RIDGES:
            shares = sizes / (sizes + ridge)
            usual = shares.sum() + 3 * np.sqrt(2 * np.square(shares).sum())
            ladder.append((ridge, (axes / (sizes + ridge)) @ axes.T, usual))
        return ladder

    def fill(self, values: Matrix, around: Matrix | None = None) -> Matrix:
        """The rows with each gap at its conditional mean, given the row's other columns.

        With `around`, each row's Gaussian is centred on its row there, in place of the mean.
        """
        if not has_gaps(values):
            return values

        def filled(rows: np.ndarray) -> np.ndarray:
            block, centres = dense(values[rows]), self.mean if around is None else dense(around[rows])
            gaps = np.isnan(block)
            known = np.where(gaps, 0, in_units(self.frame, block - centres))
            guesses = (self._rebuilt if self.is_reduced else self._solved)(known, gaps)
            return np.where(gaps, centres + guesses / self.frame.factor, block)

        return with_rows_filled(values, gap_rows(values), filled)

    def _solved(self, known: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        pulls, counts = np.einsum("ri,ij->rj", known, self._precision), gaps.sum(axis=1)
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            for part in slices(len(alike), BLOCK_ELEMENTS // count**2):
                rows = alike[part, None]
                columns = np.nonzero(gaps[alike[part]])[1].reshape(-1, count)
                system = self._precision[columns[:, :, None], columns[:, None]]
                known[rows, columns] = -np.linalg.solve(system, pulls[rows, columns, None])[:, :, 0]
        return known

    def _rebuilt(self, known: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        assert self.frame.axes is not None
        for _ in range(_RECONSTRUCTIONS):
            known = np.where(gaps, known @ self.frame.axes @ self.frame.axes.T, known)
        return known


def _drops(rows: np.ndarray, precision: np.ndarray, free: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """What each column adds to a row's squared distance, and that distance, `free` directions aside."""
    curvatures, pending = precision.diagonal(), [*free, rows]
    while len(pending) > 1:  # Gram-Schmidt, under the precision
        direction, *others = pending
        pull = direction @ precision
        size = (pull * direction).sum(axis=1, keepdims=True).clip(min=1e-300)
        curvatures = curvatures - np.square(pull) / size
        pending = [other - direction * (pull * other).sum(axis=1, keepdims=True) / size for other in others]
    pulls = pending[0] @ precision
    squared = (pulls * pending[0]).sum(axis=1).clip(min=0)
    # A column that is all of a free direction has drowned out the others.
    has_room = curvatures > 1e-12 * precision.diagonal()
    return np.where(has_room, np.square(pulls) / np.where(has_room, curvatures, 1), squared[:, None]), squared


def completed(values: Matrix) -> Matrix:
    """Rows with gaps filled by stochastic EM, so that they scatter as complete rows would.

    Conditional means alone would make the reference look tighter than new rows are.
    """
    if not has_gaps(values):
        return values
    rng, guess = generator(0, "gaps"), with_column_means(values)
    for _ in range(_COMPLETIONS):
        guess = Whitening.fit(guess).fill(values, around=guess[rng.permutation(guess.shape[0])])
    return guess


def _deviations(points: np.ndarray) -> np.ndarray:
    """The standard deviations of centred points, raised for columns that seldom or never change."""
    deviations, sample = np.sqrt(np.square(points).mean(axis=0)), points[sample_rows(len(points), 512)]
    low, high = np.quantile(sample, [_SELDOM, 1 - _SELDOM], axis=0)
    deviations = np.maximum(deviations, (low == high) * np.ptp(points, axis=0) / _RANGE)
    varies = deviations > 1e-5 * deviations.max()
    # `ConstantColumns` is stricter with the others.
    return np.where(varies, deviations, np.median(deviations[varies]) if varies.any() else 1.0)


def _wandering(points: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A turn of whitened points that parts slow directions from quick ones, and the room that each needs.

    Room grows with the variance of the means over thirds of a run. What only some runs do averages out, and
    many runs have shown more of a trend's course than one has.
    """
    order, runs = np.argsort(runs, kind="stable"), np.unique(runs, return_inverse=True)[1]
    points, runs = points[order], runs[order]
    lag = max(1, int(_CHANGE_SPAN * len(runs) / (runs[-1] + 1)))
    changes = (points[lag:] - points[:-lag])[runs[lag:] == runs[:-lag]]
    turn = np.linalg.eigh(changes.T @ changes)[1]
    centred = (points - run_means(points, runs)[runs]) @ turn
    variances = run_means(centred, stretches(runs, 3)).var(axis=0)
    return turn, np.minimum(_ROOM * variances**2 / (runs[-1] + 1), _MOST_ROOM)
