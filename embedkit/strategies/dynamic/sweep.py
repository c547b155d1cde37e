"""What one value of λ costs in fidelity and saves in movement."""

import numpy as np

from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.progress import Callback
from embedkit.metrics.temporal import movement_correlation, preservation
from embedkit.strategies.dynamic.problem import Problem
from embedkit.strategies.dynamic.results import SweepPoint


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
