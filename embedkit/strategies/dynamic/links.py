"""How firmly a link holds a unit to its place at the reading before."""

from dataclasses import dataclass

import numpy as np

from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import column_moments, sample_rows, typical_rows
from embedkit.data.time.points import usual_gap
from embedkit.data.types import Matrix

WEIGHTS = ("movement", "uniform", "guided")

_STILL = 0.1  # a unit that has not moved is held ten times as firmly as one that took a usual step
_FENCE = 2  # Tukey's fence for outliers, in interquartile ranges of the logarithm of the steps
_RARE = 0.05  # if fewer links than this show any move, a move is a jump
_RELEASE = 8  # how abruptly a link lets go beyond that bound
_FILTERED_JUMP = 0.4  # of an ordinary unfiltered step; the filter takes none as long unless it lets go
_STIFFEST = 1e12
_GUIDE_ROWS = 5000
_RIDGE = 0.05


@storable("step_statistics")
@dataclass(frozen=True)
class StepStatistics:
    """What is ordinary for these units. A field is zero until some link has shown it."""

    step: float = 0.0  # the root-mean-square step in the input, in which a jump counts as `jump`
    jump: float = 0.0  # the shortest step that is far out
    gap: float = 0.0  # the median time between readings

    def completed(self, steps: np.ndarray, gaps: np.ndarray) -> "StepStatistics":
        """A copy with the zero fields measured on these links. Both arrays are NaN where there is none."""
        step, jump, gap = self.step, self.jump, self.gap
        if not step and (moved := steps[steps > 0]).size:
            low, high = np.quantile(moved, [0.25, 0.75], method="lower")
            jump = float(high * max((high / low) ** _FENCE, 1.5))
            step = jump * float(np.sqrt(np.nanmean(np.minimum(steps / jump, 1) ** 2)))
            if moved.size < _RARE * np.count_nonzero(steps >= 0):
                jump = 2 * step
        return StepStatistics(step, jump, gap or usual_gap(gaps))

    def against(self, unfiltered: "StepStatistics") -> "StepStatistics":
        """For filtered steps: what the filter has stilled counts as still, not as the new ordinary."""
        return StepStatistics(unfiltered.step, max(self.jump, _FILTERED_JUMP * unfiltered.step), self.gap)

    def strayed(self, steps: np.ndarray) -> np.ndarray:
        """Which steps are so long that the unit may now belong elsewhere on the map."""
        return steps > min(self.jump, 2 * self.step)

    def stiffness(self, stability: float, weights: str, steps: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """λ·w/4 for each link, in the units of the forces; zero where there is no link."""
        w = np.ones(len(steps))
        if weights != "uniform":
            w /= np.maximum(gaps / (self.gap or 1), 1)
        if weights != "uniform" and self.step:
            # A spring's pull grows with its length, so even a weak one would hold back a jump across the map.
            w /= 1 + np.minimum(steps / self.jump, 1e3) ** _RELEASE
        if weights == "movement":
            w /= (steps / (self.step or 1)) ** 2 + _STILL
        return np.where(np.isnan(steps), 0, np.minimum(stability / 4 * w, _STIFFEST)).astype(np.float32)


@storable("step_projection")
@dataclass(frozen=True)
class StepProjection:
    """Turns a step in the input into one on the map: `axes` give its direction, `rate` its length."""

    axes: np.ndarray  # (features, n_components)
    rate: float

    @classmethod
    def fit(
        cls, features: Matrix, points: np.ndarray, previous: np.ndarray, steps: np.ndarray
    ) -> "StepProjection":
        """From the linear map that comes closest to a finished one."""
        from sklearn.linear_model import Ridge

        rows = sample_rows(len(points), _GUIDE_ROWS)
        rows = rows[typical_rows(features[rows])]
        sample = features[rows].astype(np.float64)
        spread = float(np.sqrt(np.square(column_moments(sample)[1]).sum())) or 1.0
        model = Ridge(alpha=_RIDGE * len(rows)).fit(sample / spread, points[rows].astype(np.float64))
        axes = model.coef_.reshape(points.shape[1], -1).T / spread
        # A regression shrinks what it cannot explain; the steps should have the map's own size.
        axes *= np.sqrt(points[rows].var(axis=0).sum() / ((sample @ axes).var(axis=0).sum() or 1))
        projected = step_lengths(features @ axes, previous)
        moved = steps > 0
        return cls(axes, float(np.median(projected[moved] / steps[moved])) if moved.any() else 0.0)

    def wanted(
        self, features: Matrix, earlier: Matrix, steps: np.ndarray, statistics: StepStatistics
    ) -> np.ndarray:
        """The map steps of rows that came from `earlier`; zero where `steps` is NaN."""
        directions = (features - earlier) @ self.axes
        lengths = np.linalg.norm(directions, axis=1)
        # A jump's link is let go anyway, and its length would swamp the digits of the others.
        wanted = self.rate * np.minimum(np.nan_to_num(steps), 10 * statistics.jump)
        return np.asarray(directions * (wanted / np.where(lengths > 0, lengths, np.inf))[:, None])
