"""Dynamic t-SNE."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from embedkit.affinity import Perplexity, check_perplexity
from embedkit.affinity.neighbors.distances import resolve_metric
from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.arguments import check_choice, check_dof, check_integer, check_number, check_seed
from embedkit.core.device import DeviceLike, computing, resolve_device
from embedkit.core.progress import Callback, reporting
from embedkit.data.preprocessing import InputSpace
from embedkit.data.time.readings import Readings
from embedkit.data.time.timeline import Timeline
from embedkit.data.time.times import Interval
from embedkit.data.types import Matrix, MatrixLike, Metric, MetricParams, Output, RandomState, VectorLike
from embedkit.data.validation import device_of
from embedkit.novelty.detector import Detector
from embedkit.strategies.dynamic.last_readings import LastReadings
from embedkit.strategies.dynamic.links import WEIGHTS
from embedkit.strategies.dynamic.problem import Problem
from embedkit.strategies.dynamic.results import Steps, SweepPoint
from embedkit.strategies.dynamic.settings import DynamicSettings, default_stability
from embedkit.strategies.dynamic.sweep import sweep_point
from embedkit.strategies.dynamic.updates import Added, UpdateState
from embedkit.strategies.placing import PlacingEstimator

_SMALLEST_FRAME = 10


# Results take the form of the input, so scikit-learn must not turn them into tables: a stack is none.
class DynamicTSNE(PlacingEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """t-SNE of units over time, which move on the map when they really change.

    Minimises Σ_t KL(P_t || Q_t) + λ/(2N) · Σ_t Σ_i w_it · |y_i(t) − y_i(t−1)|² over all frames jointly,
    where N is the mean frame size.

    Parameters
    ----------
    n_components : int, default=2
        Dimensions of the map.
    stability : float or "auto", default="auto"
        λ. 0 frees the frames and a huge value freezes them; "auto" is the scope's default.
    weights : {"movement", "uniform", "guided"}, default="movement"
        "movement" holds a unit more firmly the less it changed and the less time has passed; "uniform" is
        w = 1; "guided" pulls each step towards one as long as the step in the input.
    scope : {"auto", "frame", "pooled"}, default="auto"
        "frame" gives each frame its own P, and "pooled" builds one P over all readings. "auto" pools when
        the usual frame has no more units than the perplexity.
    interval : float, timedelta or str, default=None
        Bin the times, as in 10 or "15min". A unit's readings in one bin are averaged and share a point.
    perplexity : float or list of float, default=30
        As for `TSNE`. A frame uses at most a fifth of its units.
    metric : str or callable, default="euclidean"
        Any metric of `TSNE` but "precomputed".
    metric_params : dict, default=None
        Arguments of the metric.
    dof : float, default=1
        The map's kernel is (1 + d²/dof) ** -dof; below 1, clusters split more finely.
    scale : bool, default=False
        Standardise the columns, once over all frames.
    pca : int, default=None
        Reduce to this many principal components first.
    device : str or torch.device, default="auto"
        "auto", "cpu" or "cuda".
    n_jobs : int, default=None
        Threads; None or -1 for all cores.
    random_state : int, Generator or RandomState, default=None
        Seed. None acts as 0.
    verbose : int, default=0
        Show a progress bar with the live KL divergence.
    callback : callable, default=None
        Called with a `Progress` after every step; a true result stops the descent.

    Attributes
    ----------
    embedding_ : ndarray, tensor or list
        The fitted readings' coordinates, in the form of the input. Updates leave it alone.
    scope_ : str
        "frame" or "pooled".
    stability_ : float
        The λ that was used.
    kl_divergence_ : float
        The fit's KL divergence, averaged over the frames.
    n_iter_ : int
        The fit's steps.
    n_frames_ : int
        Frames so far, updates included.
    steps_ : Steps
        How far each row of the latest fit or update moved.
    novelty_ : ndarray or None
        When pooled, the novelty of the latest update's rows, as in `Placement`.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str
        Their names, if the input had any.

    References
    ----------
    Rauber, Falcão and Telea, "Visualizing time-dependent data using dynamic t-SNE", EuroVis 2016.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import DynamicTSNE
    >>> rng = np.random.default_rng(0)
    >>> frames = rng.normal(size=(60, 5)) + rng.normal(0, 0.1, (4, 60, 5))
    >>> dyn = DynamicTSNE()
    >>> dyn.fit_transform(frames[:3]).shape
    (3, 60, 2)
    >>> dyn.update(frames[3]).shape
    (60, 2)
    """

    _saved = (
        "embedding_", "scope_", "stability_", "kl_divergence_", "n_iter_", "n_frames_", "steps_", "novelty_",
    )  # fmt: skip
    _parts: ClassVar = {"update_state": "_update_state", "n_unnamed_units": "_unnamed_units"}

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
        dof: float = 1.0,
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
        self.dof = dof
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
        """Map readings over time.

        Parameters
        ----------
        X : array-like of shape (T, n, d) or (n_rows, d), or list of frames
            A stack of frames, a list of them, or readings in long form.
        y : None
            Not used.
        ids : array-like, default=None
            In long form, each row's unit; without it the rows are one sensor's. For frames, one sequence
            for all or one for each; without it, rows match by position.
        times : array-like, default=None
            One for each row in long form, or for each frame. By default each unit's readings count 0, 1, ...

        Returns
        -------
        self : DynamicTSNE
        """
        with computing(self.n_jobs), reporting(self.callback, self.verbose, "dynamic t-SNE") as callback:
            readings = Readings.of(X)
            problem, space, values, point_of_row = self._prepare(readings, ids, times)
            settings, timeline = problem.settings, problem.timeline
            solution = problem.solve(settings.stability, callback, point_of_row)
            map_steps = step_lengths(solution.points, timeline.previous)
            self._update_state, self._last_readings = UpdateState.after(problem, solution)

        self._unnamed_units = len(timeline.unit_ids) if ids is None else 0
        self._adopt_space(space, settings.n_components)
        self._prepare_detector(values, units=timeline.unit)
        self.embedding_ = readings.in_input_form(solution.points[point_of_row])
        self.scope_, self.stability_ = "pooled" if settings.pooled else "frame", settings.stability
        self.kl_divergence_, self.n_iter_ = solution.kl_divergence, solution.n_iter
        self.n_frames_, self.novelty_ = timeline.n_frames, None
        self.steps_ = Steps.of(timeline, (problem.steps, map_steps), point_of_row)
        return self

    def fit_transform(
        self, X: MatrixLike, y: VectorLike = None, *, ids: VectorLike = None, times: VectorLike = None
    ) -> Output:
        """As `fit`, and return the coordinates.

        Returns
        -------
        embedding : ndarray, tensor or list
            In the form of X: a stack, a list, or one row per row.
        """
        return deepcopy(self.fit(X, ids=ids, times=times).embedding_)

    def update(self, X: MatrixLike, *, ids: VectorLike = None, time: VectorLike = None) -> Output:
        """Map further readings without moving the past.

        Parameters
        ----------
        X : array-like or list of frames
            One frame, or several in any form that `fit` takes.
        ids : array-like, default=None
            As for `fit`.
        time : time or array-like, default=None
            As `times` of `fit`, or one time for all rows. By default one usual gap after the last.

        Returns
        -------
        embedding : ndarray, tensor or list
            The new coordinates, in the form of X.
        """
        check_is_fitted(self)
        assert self.space_ is not None
        online, last_readings = self._update_state, self._last_readings
        with computing(self.n_jobs), reporting(self.callback, self.verbose, "dynamic t-SNE") as callback:
            readings = Readings.of(X, self.space_.columns)
            values = self.space_.check(readings.values, owner=type(self).__name__)
            rows = self._new_rows(readings, ids, time)
            timeline, point_of_row, values = _as_points(rows, values, self.interval)
            if len(point_of_row):
                online.check_order(last_readings, timeline)
                device = resolve_device(self.device, len(point_of_row), device_of(readings.example))
                added = online.add(last_readings, self.space_.apply(values), timeline, device, callback)
            else:
                added = Added(np.empty((0, self._n_features_out), np.float32), *np.empty((2, 0), np.float32))
            self.novelty_ = (
                self.detector_.assess(values).novelty[point_of_row] if online.settings.pooled else None
            )
        self.n_frames_, first_frame = online.n_frames, online.n_frames - timeline.n_frames
        self.steps_ = Steps.of(timeline, (added.input_step, added.map_step), point_of_row, first_frame)
        return readings.in_input_form(added.points[point_of_row])

    def sweep(
        self,
        X: MatrixLike,
        *,
        ids: VectorLike = None,
        times: VectorLike = None,
        stabilities: Sequence[float] | None = None,
    ) -> list[SweepPoint]:
        """Fidelity against movement for several λ. The estimator stays as it is.

        Parameters
        ----------
        X, ids, times
            As for `fit`. The affinities are computed once.
        stabilities : sequence of float, default=None
            By default 0, and 1/16 to 16 times this estimator's own.

        Returns
        -------
        points : list of SweepPoint
        """
        given = [] if stabilities is None else np.ravel(stabilities).tolist()
        chosen = [check_number("stability", value, low=0) for value in given]
        with computing(self.n_jobs), reporting(self.callback, self.verbose, "dynamic t-SNE") as callback:
            problem = self._prepare(Readings.of(X), ids, times)[0]
            if stabilities is None:
                middle = problem.settings.stability or default_stability(
                    problem.settings.pooled, self.weights
                )
                chosen = [0.0, *(middle * 4.0**power for power in range(-2, 3))]
            return [sweep_point(problem, stability, callback) for stability in chosen]

    def _prepare(
        self, readings: Readings, ids: VectorLike, times: VectorLike
    ) -> tuple[Problem, InputSpace, Matrix, np.ndarray]:
        """The problem, its preprocessing, its points' values before that, and each row's point."""
        if self.metric == "precomputed":
            raise ValueError("DynamicTSNE follows units by their features; metric cannot be 'precomputed'.")
        rows = readings.timeline(ids, times)
        timeline, point_of_row, values = _as_points(rows, readings.values, self.interval)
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
        _, params = resolve_metric(
            self.metric, self.metric_params, features
        )  # some learn from the rows, once
        return DynamicSettings(
            n_components=check_integer("n_components", self.n_components),
            pooled=pooled,
            stability=default_stability(pooled, self.weights)
            if automatic
            else check_number("stability", self.stability, low=0),
            weights=check_choice("weights", self.weights, WEIGHTS),
            perplexity=perplexity,
            metric=self.metric,
            metric_params=params,
            seed=check_seed(self.random_state),
            dof=check_dof(self.dof),
        )

    def _new_rows(self, readings: Readings, ids: VectorLike, time: VectorLike) -> Timeline:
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
        counted = readings.timeline(ids, None if sizes or self._update_state.settings.pooled else 0)
        ids = counted.unit_ids[counted.unit]
        return Timeline.of(
            n_rows, ids, self._update_state.next_times(self._last_readings, ids, counted.frame)
        )

    def _locate(self, values: Matrix, names: Sequence[str]) -> dict[str, np.ndarray | Tensor]:
        if (reference := self._update_state.reference) is None:
            raise ValueError("In the frame scope a row has a place only within its frame: use `update`.")
        with computing(self.n_jobs):
            return dict(reference.collect(values, names, space=self.space_))

    def _detector_from_format_1(self) -> Detector:
        state = self._update_state
        rows = state.landmarks[0] if state.landmarks else state.reference.index.indexed_rows(slice(None))
        return Detector.of_features(rows, self._fitted_space(), state.settings.metric)

    def _export_state(self) -> dict[str, Any]:
        return {**super()._export_state(), "last_readings": self._last_readings.to_arrays()}

    def _import_state(self, state: dict[str, Any]) -> None:
        super()._import_state(state)
        self._last_readings = LastReadings(**state["last_readings"])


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
