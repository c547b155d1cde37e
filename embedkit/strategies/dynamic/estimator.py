"""Dynamic t-SNE."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from embedkit.affinity import Perplexity, build_index, check_perplexity
from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.arguments import check_choice, check_integer, check_number, check_seed
from embedkit.core.device import DeviceLike, computing, resolve_device
from embedkit.core.progress import Callback, reporting
from embedkit.data.preprocessing import InputSpace
from embedkit.data.time.readings import Readings
from embedkit.data.time.timeline import Timeline
from embedkit.data.time.times import Interval
from embedkit.data.types import Matrix, MatrixLike, Metric, MetricParams, RandomState, VectorLike
from embedkit.data.validation import device_of
from embedkit.novelty.crossfit import path_novelty
from embedkit.strategies.base import MapEstimator
from embedkit.strategies.dynamic.last_readings import LastReadings
from embedkit.strategies.dynamic.links import WEIGHTS
from embedkit.strategies.dynamic.online import Added, OnlineState
from embedkit.strategies.dynamic.problem import DynamicSettings, Problem
from embedkit.strategies.dynamic.results import Steps, SweepPoint
from embedkit.strategies.dynamic.sweep import sweep_point
from embedkit.strategies.saving import Saveable

_DEFAULT_STABILITY = {"frame": 1.0, "pooled": 0.012}
_GUIDED_FACTOR = 4  # a guide lets units move, so its springs can be stiffer
_SMALLEST_FRAME = 10


class DynamicTSNE(Saveable, MapEstimator):
    """t-SNE of units over time, which move on the map when they really change.

    Minimises Σ_t KL(P_t || Q_t) + λ/(2N) · Σ_t Σ_i w_it · |y_i(t) − y_i(t−1)|² over all frames jointly,
    where N is the mean frame size.

    Parameters
    ----------
    n_components : dimensions of the map
    stability : λ. 0 frees the frames and a huge value freezes them; "auto" is the scope's default.
    weights : "movement" holds a unit more firmly the less it changed and the less time has passed;
        "uniform" is w = 1; "guided" pulls each step towards one as long as the step in the input
    scope : "frame" gives each frame its own P, "pooled" builds one P over all readings, and "auto"
        pools when the usual frame has no more units than the perplexity
    interval : bin the times, by a number, a timedelta or text such as "15min"; a unit's readings in one
        bin are averaged and share a point
    perplexity : as for `TSNE`; a frame uses at most a fifth of its units
    metric, metric_params, scale, pca, device, n_jobs, random_state, verbose, callback : as for `TSNE`

    Attributes
    ----------
    embedding_ : the fitted frames' coordinates, in the form of the input; updates leave it alone
    scope_, stability_ : what "auto" stood for
    kl_divergence_, n_iter_ : the fit's KL divergence, averaged over the frames, and its steps
    n_frames_ : frames so far, updates included
    steps_ : `Steps` of the rows of the latest fit or update
    novelty_ : when pooled, the novelty of the latest update's rows, as in `Placement`; otherwise None
    n_features_in_, feature_names_in_ : as in scikit-learn
    """

    _saved = (
        "embedding_", "scope_", "stability_", "kl_divergence_", "n_iter_", "n_frames_", "steps_", "novelty_",
    )  # fmt: skip
    _parts: ClassVar = {"update_state": "_online", "n_unnamed_units": "_unnamed_units"}

    def __init__(
        self,
        n_components: int = 2,
        *,
        stability: float | str = "auto",
        weights: str = "movement",
        scope: str = "auto",
        interval: Interval | None = None,
        perplexity: Perplexity = 30.0,
        metric: Metric = "euclidean",
        metric_params: MetricParams = None,
        scale: bool = False,
        pca: int | None = None,
        device: DeviceLike = "auto",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        callback: Callback | None = None,
    ) -> None:
        self.n_components = n_components
        self.stability = stability
        self.weights = weights
        self.scope = scope
        self.interval = interval
        self.perplexity = perplexity
        self.metric = metric
        self.metric_params = metric_params
        self.scale = scale
        self.pca = pca
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.callback = callback

    def fit(
        self, X: MatrixLike, y: VectorLike = None, *, ids: VectorLike = None, times: VectorLike = None
    ) -> Self:
        """Map a (T, n, d) stack, a list of frames, or (rows, d) readings in long form.

        In long form, `ids` and `times` have one entry per row. Without `ids` the rows are one sensor's;
        without `times` each unit's rows are taken in order. For frames, `times` has one entry per frame
        and `ids` is one sequence for all frames or one for each; without it, rows match by position.
        """
        with computing(self.n_jobs), reporting(self.callback, self.verbose, "dynamic t-SNE") as callback:
            readings = Readings.of(X)
            problem, space, values, point_of_row = self._prepare(readings, ids, times)
            settings, timeline = problem.settings, problem.timeline
            solution = problem.solve(settings.stability, callback, point_of_row)
            map_steps = step_lengths(solution.points, timeline.previous)
            comparison = {"metric": settings.metric, "metric_params": settings.metric_params}
            novelty = None
            if problem.index is not None:
                unit = problem.index.distance_unit
                novelty = path_novelty(values, timeline, space, unit, scale=self.scale, **comparison)
            self._online, self._last_readings = OnlineState.after(problem, solution, novelty)

        self._unnamed_units = len(timeline.unit_ids) if ids is None else 0
        self._adopt_space(space, settings.n_components)
        self.embedding_ = readings.in_input_form(solution.points[point_of_row])
        self.scope_, self.stability_ = "pooled" if settings.pooled else "frame", settings.stability
        self.kl_divergence_, self.n_iter_ = solution.kl_divergence, solution.n_iter
        self.n_frames_, self.novelty_ = timeline.n_frames, None
        self.steps_ = Steps.of(timeline, problem.steps, map_steps, point_of_row)
        return self

    def fit_transform(
        self, X: MatrixLike, y: VectorLike = None, *, ids: VectorLike = None, times: VectorLike = None
    ) -> Any:
        """As `fit`, returning coordinates in the form of X: a stack, a list, or one row per row."""
        return deepcopy(self.fit(X, ids=ids, times=times).embedding_)

    def update(self, X: MatrixLike, *, ids: VectorLike = None, time: Any = None) -> Any:
        """Map a further frame without moving the past, and return its coordinates.

        `time` defaults to one usual gap after the last. Several frames can be added at once, in any form
        that `fit` takes, with `time` in the place of `times`.
        """
        check_is_fitted(self)
        assert self.space_ is not None
        online, last_readings = self._online, self._last_readings
        with computing(self.n_jobs), reporting(self.callback, self.verbose, "dynamic t-SNE") as callback:
            readings = Readings.of(X, self.space_.columns)
            values = self.space_.check(readings.values, owner=type(self).__name__)
            timeline, point_of_row, values = _as_points(
                self._new_rows(readings, ids, time), values, self.interval
            )
            if len(point_of_row):
                online.check_order(last_readings, timeline)
                device = resolve_device(self.device, len(point_of_row), device_of(readings.example))
                added = online.add(last_readings, self.space_.apply(values), timeline, device, callback)
            else:
                added = Added(np.empty((0, self._n_features_out), np.float32), *np.empty((3, 0), np.float32))
        self.n_frames_, first_frame = online.n_frames, online.n_frames - timeline.n_frames
        self.novelty_ = added.novelty[point_of_row] if online.settings.pooled else None
        self.steps_ = Steps.of(timeline, added.input_step, added.map_step, point_of_row, first_frame)
        return readings.in_input_form(added.points[point_of_row])

    def sweep(
        self,
        X: MatrixLike,
        *,
        ids: VectorLike = None,
        times: VectorLike = None,
        stabilities: Sequence[float] | None = None,
    ) -> list[SweepPoint]:
        """Fidelity against movement for each λ: by default 0, and 1/16 to 16 times this estimator's own.

        The affinities are computed once, and the estimator stays as it is.
        """
        if stabilities is not None:
            stabilities = [
                check_number("stability", value, low=0) for value in np.ravel(stabilities).tolist()
            ]
        with computing(self.n_jobs), reporting(self.callback, self.verbose, "dynamic t-SNE") as callback:
            problem = self._prepare(Readings.of(X), ids, times)[0]
            if stabilities is None:
                middle = problem.settings.stability or _default_stability(
                    problem.settings.pooled, self.weights
                )
                stabilities = [0.0, *(middle * 4.0**power for power in range(-2, 3))]
            return [sweep_point(problem, stability, callback) for stability in stabilities]

    def _prepare(
        self, readings: Readings, ids: Any, times: Any
    ) -> tuple[Problem, InputSpace, Matrix, np.ndarray]:
        """The problem, its preprocessing, its points' values before that, and each row's point."""
        if self.metric == "precomputed":
            raise ValueError(
                "DynamicTSNE follows units through their features; metric cannot be 'precomputed'."
            )
        timeline, point_of_row, values = _as_points(
            readings.timeline(ids, times), readings.values, self.interval
        )
        space, features = InputSpace.fit(values, scale=self.scale, pca=self.pca)
        device = resolve_device(self.device, features.shape[0], device_of(readings.example))
        problem = Problem(features, timeline, self._settings(features, timeline), device)
        return problem, replace(space, columns=readings.columns), values, point_of_row

    def _settings(self, features: Matrix, timeline: Timeline) -> DynamicSettings:
        perplexity = check_perplexity(self.perplexity, features.shape[0])
        pooled = check_choice("scope", self.scope, ("auto", "frame", "pooled")) == "pooled"
        if self.scope == "auto" and timeline.n_frames > 1:
            usual_size = np.median(timeline.frame_sizes[timeline.frame])
            pooled = bool(usual_size <= max(_SMALLEST_FRAME, *perplexity))
        if self.scope == "frame" and timeline.frame_sizes.max() == 1:
            raise ValueError(
                "Every frame holds one unit, so there is nothing to map within frames. Use scope='pooled', "
                "or an interval that gathers readings into frames."
            )
        automatic = isinstance(self.stability, str) and check_choice("stability", self.stability, ["auto"])
        params = self.metric_params
        if self.metric in ("seuclidean", "mahalanobis"):  # these learn from the rows, and must do so once
            params = getattr(build_index(features, self.metric, params), "params", None)
        build_index(features[:2], self.metric, params)  # refuses a bad metric
        return DynamicSettings(
            n_components=check_integer("n_components", self.n_components),
            pooled=pooled,
            stability=_default_stability(pooled, self.weights)
            if automatic
            else check_number("stability", self.stability, low=0),
            weights=check_choice("weights", self.weights, WEIGHTS),
            perplexity=perplexity,
            metric=self.metric,
            metric_params=dict(params or {}),
            seed=check_seed(self.random_state),
        )

    def _new_rows(self, readings: Readings, ids: Any, time: Any) -> Timeline:
        """An update's timeline, with the ids and times that were left out filled in."""
        n_rows, sizes = readings.values.shape[0], readings.sizes
        if not n_rows:
            return Timeline.of(0)
        if ids is None:
            if not self._unnamed_units:
                raise ValueError("This map was fitted with ids, so update needs ids too.")
            if (sizes or self._unnamed_units > 1) and set(sizes or [n_rows]) != {self._unnamed_units}:
                raise ValueError(
                    f"Without ids, rows are matched by position, so a frame needs {self._unnamed_units} "
                    f"rows; got {max(sizes or [n_rows])}. Pass ids, counting the fitted rows from 0."
                )
            ids = None if sizes else np.arange(n_rows) % self._unnamed_units
        if time is not None:
            return readings.timeline(ids, time)
        # In the frame scope, a single table is a single frame.
        counted = readings.timeline(ids, None if sizes or self._online.settings.pooled else 0)
        ids = counted.unit_ids[counted.unit]
        return Timeline.of(n_rows, ids, self._online.next_times(self._last_readings, ids, counted.frame))

    def _export_state(self) -> dict[str, Any]:
        return {**super()._export_state(), "last_readings": self._last_readings.to_arrays()}

    def _import_state(self, state: dict[str, Any]) -> None:
        super()._import_state(state)
        self._last_readings = LastReadings.from_arrays(**state["last_readings"])


def _default_stability(pooled: bool, weights: str) -> float:
    return _DEFAULT_STABILITY["pooled" if pooled else "frame"] * (
        _GUIDED_FACTOR if weights == "guided" else 1
    )


def _as_points(
    rows: Timeline, values: Matrix, interval: Interval | None
) -> tuple[Timeline, np.ndarray, Matrix]:
    """One point per unit and bin, in an order that does not depend on the rows' own."""
    points, point_of_row = rows.points(interval if len(rows.unit) else None)
    order, counts = np.lexsort((rows.frame, point_of_row)), np.bincount(point_of_row)
    if len(counts) == len(order):
        return points, point_of_row, values[order]
    sums = scipy.sparse.csr_array((np.repeat(1 / counts, counts), order, np.cumsum([0, *counts])))
    return points, point_of_row, sums @ values
