"""What a dynamic map reports beside its coordinates."""

from dataclasses import dataclass
from functools import wraps
from inspect import unwrap
from typing import Any, NamedTuple, TypeVar

import numpy as np

from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.modelfile.codec import storable
from embedkit.core.progress import Callback
from embedkit.data.time.tables import Changes, Episodes, Transitions
from embedkit.data.time.timeline import split_frames
from embedkit.data.types import MatrixLike, Output
from embedkit.metrics.temporal import movement_correlation, preservation
from embedkit.strategies.dynamic.problem import Problem

# These are defined where plots can reach them without importing torch.
storable("episodes")(Episodes)
storable("transitions")(Transitions)
storable("changes")(Changes)

_Estimator = TypeVar("_Estimator", bound=type[Any])


def set_output_in_long_form(estimator: _Estimator) -> _Estimator:
    """scikit-learn wraps `fit_transform` to give a table with X's index. Frames and windows cannot be one."""
    as_table = estimator.fit_transform

    @wraps(as_table)
    def fit_transform(self: Any, X: MatrixLike, *args: Any, **kwargs: Any) -> Output:
        is_table = self.window is None and split_frames(X) is None
        return (as_table if is_table else unwrap(as_table))(self, X, *args, **kwargs)

    estimator.fit_transform = fit_transform
    return estimator


@storable("steps")
@dataclass(frozen=True, eq=False)
class Steps:
    """How far each row's unit has come since its reading before. One entry per row, frame after frame.

    A long `map_step` with a short `input_step` is an artefact of the map.

    Attributes
    ----------
    ids, frame : ndarray of shape (n_rows,)
        The row's unit, and the number of its frame; -1 for a row that an update skipped.
    input_step, map_step : ndarray of shape (n_rows,)
        The distance after preprocessing and filtering, and on the map; NaN at a unit's first reading.
    """

    ids: np.ndarray
    frame: np.ndarray
    input_step: np.ndarray
    map_step: np.ndarray


class SweepPoint(NamedTuple):
    """Fidelity and movement at one λ. `movement` is the mean step over the map's root-mean-square radius."""

    stability: float
    kl_divergence: float
    preservation: float
    movement: float
    movement_correlation: float


def sweep_point(problem: Problem, stability: float, callback: Callback | None) -> SweepPoint:
    """Solve and score. A pooled map's neighbourhoods are judged among all readings, as one frame."""
    solution, timeline, settings = problem.solve(stability, callback), problem.timeline, problem.settings
    features, points, linked = problem.features, solution.points, timeline.previous >= 0
    metric, params, units = settings.metric, settings.metric_params, timeline.unit
    frames = np.zeros_like(timeline.frame) if settings.pooled else timeline.frame
    steps, radius = step_lengths(points, timeline.previous)[linked], np.sqrt(points.var(axis=0).sum())
    return SweepPoint(
        stability,
        solution.kl_divergence,
        preservation(
            features, points, ids=np.arange(len(points)), times=frames, metric=metric, metric_params=params
        ),
        float(steps.mean() / radius) if steps.any() else 0.0,
        movement_correlation(
            features, points, ids=units, times=timeline.frame, metric=metric, metric_params=params
        ),
    )
