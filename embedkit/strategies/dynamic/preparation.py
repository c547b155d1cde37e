"""From a fit's readings to the problem that its descent solves."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse

from embedkit.affinity import check_perplexity
from embedkit.affinity.neighbors.distances import resolve_metric
from embedkit.core.arguments import check_choice, check_dof, check_integer, check_number, check_seed
from embedkit.core.device import resolve_device
from embedkit.data.missing import has_gaps
from embedkit.data.preprocessing import InputSpace
from embedkit.data.time.gaps import interpolated
from embedkit.data.time.points import Points, usual_gap
from embedkit.data.time.readings import Readings, stack_rows
from embedkit.data.time.tables import Changes
from embedkit.data.time.timeline import Timeline
from embedkit.data.time.windows import WindowBuffer
from embedkit.data.types import Matrix, is_sparse
from embedkit.data.validation import as_matrix, device_of, with_column_names
from embedkit.novelty.gaps import filled
from embedkit.strategies.dynamic.links import WEIGHTS, StepStatistics
from embedkit.strategies.dynamic.problem import Problem
from embedkit.strategies.dynamic.settings import DynamicSettings, default_stability, hides_change, must_pool
from embedkit.strategies.dynamic.signal.changes import largest_changes
from embedkit.strategies.dynamic.signal.markov import switches
from embedkit.strategies.dynamic.signal.model import Memory, SignalModel, Tracked

if TYPE_CHECKING:
    from embedkit.strategies.dynamic.estimator import DynamicTSNE

_USUAL_PERPLEXITY = 30.0


@dataclass(frozen=True)
class Preparation:
    """Everything of a fit but its descent."""

    problem: Problem
    points: Points  # their values are as read, with any gaps
    rows: np.ndarray  # for each row of the result, its row of the input
    windows: WindowBuffer | None
    space: InputSpace
    signal: SignalModel
    memory: Memory
    states: np.ndarray  # for each point
    changes: Changes


def prepare(model: "DynamicTSNE", readings: Readings, timeline: Timeline) -> Preparation:
    """Samples become windows, rows become points, and those are filled, scaled and filtered."""
    _check_choices(model)
    values, columns, rows, windows = readings.values, readings.columns, np.arange(len(timeline.unit)), None
    if model.window is not None:
        windows = WindowBuffer.of(model.window, model.step, values.shape[1], columns)
        windows.advance_clocks(timeline)
        values, rows = windows.push_checked(values, timeline)
        timeline, columns = timeline[rows], windows.names
        if len(rows) < 2:
            raise ValueError(
                f"X fills {len(rows)} window(s) of {model.window} samples; at least 2 are needed."
            )
    points = Points.of(timeline, as_matrix(values, min_rows=2, finite=False), model.interval)
    gap, n_frames = usual_gap(points.timeline.gaps), points.timeline.n_frames
    is_long = readings.sizes is None
    if is_long and model.interval is None and model.scope != "pooled":
        points = points.on_common_ticks(gap)
    timeline, along = points.timeline, points.timeline.path_order
    space, features = InputSpace.fit(whole_values(points, columns), scale=model.scale, pca=model.pca)
    settings = replace(_settings(model, features), common_ticks=timeline.n_frames < n_frames)

    gaps = path_gaps(timeline.gaps, gap)[along]
    signal, tracked, memory = SignalModel.fit(features[along], gaps, model.metric, model.smooth)
    pooled = must_pool(model.scope, timeline, settings.perplexity, is_long)
    if model.scope == "auto" and is_long and not pooled:
        pooled = hides_change(tracked.readings, timeline, float(signal.level_filter.noise.sum()))
    stability = default_stability(pooled, model.weights) if model.stability == "auto" else settings.stability
    span = signal.level_filter.span if signal.filters else 1.0
    settings = replace(settings, pooled=pooled, stability=stability, filter_span=span)

    by_frame, device = (
        np.argsort(along),
        resolve_device(model.device, len(along), device_of(readings.example)),
    )
    problem = Problem(tracked.features[by_frame], timeline, settings, device)
    if signal.filters:
        unfiltered = StepStatistics().completed(settings.steps(features, timeline.previous), problem.gaps)
        problem.statistics = problem.statistics.against(unfiltered)
    changes = _changes(points, features[along], tracked, gaps, settings)
    space = replace(space, columns=columns)
    return Preparation(
        problem, points, rows, windows, space, signal, memory, tracked.states[by_frame], changes
    )


def path_gaps(gaps: np.ndarray, usual: float) -> np.ndarray:
    """Times between readings as the signal model takes them: in usual gaps, and infinite for NaN."""
    return np.where(np.isnan(gaps), np.inf, gaps / (usual or 1))


def whole_values(points: Points, columns: tuple[str, ...] | None) -> Matrix:
    """Gaps are filled along their unit's path, and where that is silent, from the row's other columns."""
    if not has_gaps(points.values):
        return points.values
    return as_matrix(
        filled(with_column_names(along_paths(points), columns) if columns else along_paths(points), "fill")
    )


def along_paths(points: Points) -> Matrix:
    timeline, along = points.timeline, points.timeline.path_order
    if is_sparse(points.values):
        return points.values
    return interpolated(points.values[along], timeline.times.clock[along], timeline.previous[along] < 0)[
        np.argsort(along)
    ]


def _check_choices(model: "DynamicTSNE") -> None:
    if model.metric == "precomputed":
        raise ValueError("DynamicTSNE follows units by their features; metric cannot be 'precomputed'.")
    if model.window is None and model.step is not None:
        raise ValueError("step is the distance from one window to the next, so it needs a window.")
    check_choice("scope", model.scope, ("auto", "frame", "pooled"))
    check_choice("smooth", model.smooth, ("auto", True, False))


def _settings(model: "DynamicTSNE", features: Matrix) -> DynamicSettings:
    """All but what depends on the scope and the filter."""
    n, automatic = features.shape[0], isinstance(model.stability, str)
    if automatic:
        check_choice("stability", model.stability, ["auto"])
    lowered = min(_USUAL_PERPLEXITY, max((n - 1) / 3, 1.0))
    return DynamicSettings(
        n_components=check_integer("n_components", model.n_components),
        pooled=False,
        stability=0.0 if automatic else check_number("stability", model.stability, low=0),
        weights=check_choice("weights", model.weights, WEIGHTS),
        perplexity=check_perplexity(lowered if model.perplexity is None else model.perplexity, n),
        metric=model.metric,
        # Some metrics learn from the rows, and must do so once.
        metric_params=resolve_metric(model.metric, model.metric_params, features)[1],
        seed=check_seed(model.random_state),
        dof=check_dof(model.dof),
    )


def _changes(
    points: Points, features: Matrix, tracked: Tracked, gaps: np.ndarray, settings: DynamicSettings
) -> Changes:
    """`features`, `tracked` and `gaps` come path after path."""
    splits = largest_changes(tracked.readings, gaps, switches(tracked.states, gaps))
    count, timeline = len(splits.row), points.timeline
    means = stack_rows(
        [_means(features, splits.start, splits.row), _means(features, splits.row, splits.stop)]
    )
    size = settings.steps(means, np.append(np.full(count, -1), np.arange(count)))[count:]
    order = np.argsort(-size, kind="stable")
    at = splits.row[order]
    point = timeline.path_order[at]
    first_rows = np.unique(points.of_row, return_index=True)[1]
    return Changes(
        unit=timeline.ids[point],
        time=timeline.times.values[point],
        row=first_rows[point],
        size=size[order],
        score=splits.score[order],
        before=tracked.states[at - 1],
        after=tracked.states[at],
    )


def _means(features: Matrix, starts: np.ndarray, stops: np.ndarray) -> Matrix:
    counts = stops - starts
    ends = np.append(0, counts.cumsum())
    rows = np.arange(ends[-1]) + np.repeat(starts - ends[:-1], counts)
    return (
        scipy.sparse.csr_array((np.repeat(1 / counts, counts), rows, ends), (len(counts), features.shape[0]))
        @ features
    )
