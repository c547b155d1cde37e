"""Dynamic t-SNE."""

from collections.abc import Sequence
from copy import deepcopy
from functools import wraps
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from embedkit.affinity import Perplexity
from embedkit.affinity.neighbors.steps import step_lengths
from embedkit.core.arguments import check_number
from embedkit.core.device import DeviceLike, computing, resolve_device
from embedkit.core.progress import Callback, reporting
from embedkit.data.labels import group_codes, on_host
from embedkit.data.missing import check_missing
from embedkit.data.time.fingerprints import Fingerprints
from embedkit.data.time.points import Points
from embedkit.data.time.readings import Readings
from embedkit.data.time.tables import Changes, Episodes, Transitions
from embedkit.data.time.timeline import Timeline
from embedkit.data.time.times import Interval
from embedkit.data.time.windows import WindowBuffer
from embedkit.data.types import (
    Matrix,
    MatrixLike,
    Metric,
    MetricParams,
    Output,
    RandomState,
    VectorLike,
    is_sparse,
)
from embedkit.data.validation import device_of, like_input
from embedkit.novelty.detector import Assessment, Detector
from embedkit.strategies.dynamic.online import history
from embedkit.strategies.dynamic.online.arrivals import Arrival, UnitNames, Unjudged, sort_out
from embedkit.strategies.dynamic.online.extension import move_units, with_readings
from embedkit.strategies.dynamic.online.last_readings import LastReadings
from embedkit.strategies.dynamic.online.state import Mapped, UpdateState
from embedkit.strategies.dynamic.preparation import Preparation, along_paths, path_gaps, prepare
from embedkit.strategies.dynamic.problem import Solution
from embedkit.strategies.dynamic.results import Steps, SweepPoint, set_output_in_long_form, sweep_point
from embedkit.strategies.dynamic.settings import default_stability
from embedkit.strategies.dynamic.signal.model import SignalModel
from embedkit.strategies.placing_estimator import PlacingEstimator


@set_output_in_long_form
class DynamicTSNE(PlacingEstimator):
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
        the usual frame has no more units than the perplexity. In long form it also pools when the units'
        clocks do not tick together, or when frames would hide much of the change.
    smooth : bool or "auto", default="auto"
        Filter each unit's readings before the affinities. "auto" does so if their steps are largely noise.
    window, step : int, default=None
        Describe each unit's samples in windows of this many, one every `step` (by default, every `window`).
        Results then have a row for each window.
    missing : {"error", "fill"}, default="error"
        "fill" takes a NaN from the unit's readings just before and after, or else from the other columns.
    interval : float, timedelta or str, default=None
        Bin the times, as in 10 or "15min". A unit's readings in one bin are averaged and share a point.
    perplexity : float or list of float, default=30
        As for `TSNE`. A frame uses at most a fifth of its units. None is 30, lowered for few readings.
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
    states_ : ndarray, tensor or list
        The state of each reading of the latest fit or update, numbered from 0, in the form of the input.
    embedding_states_ : ndarray, tensor or list
        The states that go with `embedding_`.
    n_states_ : int
        States so far, updates included.
    new_states_ : ndarray
        The states that the latest update saw for the first time.
    episodes_ : Episodes
        The units' stays in states. After an update, those that it continued, ended or began.
    transitions_ : Transitions
        Counts and dwell times so far, updates included.
    changes_ : Changes
        Who changed during the fit, when and how much.
    steps_ : Steps
        How far each row of the latest fit or update moved.
    novelty_, score_ : ndarray or None
        For each row of the latest update, as in `Placement`. They are worked out when first read.
    rows_ : ndarray
        For each row of the latest result, its row of the input: with `window`, the window's last sample.
    n_skipped_ : int
        The rows of the latest update that had been taken in before.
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
        "embedding_", "scope_", "stability_", "kl_divergence_", "n_iter_", "n_frames_", "steps_",
        "states_", "embedding_states_", "n_states_", "new_states_", "episodes_", "transitions_",
        "changes_", "rows_", "n_skipped_",
    )  # fmt: skip
    _parts: ClassVar = {
        "update_state": "_update_state",
        "n_unnamed_units": "_n_unnamed_units",
        "index_ids": "_index_ids",
        "signal": "_signal",
        "windows": "_windows",
        "fingerprints": "_fingerprints",
        "on_map": "_on_map",
    }

    # A model of format 1 has none of these.
    _signal: SignalModel | None = None
    _windows: WindowBuffer | None = None
    _fingerprints = Fingerprints()  # of the readings taken in, ...
    _on_map = Fingerprints()  # ... and of those among a pooled map's own points
    _index_ids: np.ndarray | None = None
    states_: Output = None
    embedding_states_: Output = None
    episodes_: Episodes | None = None
    transitions_: Transitions | None = None
    changes_: Changes | None = None
    n_states_ = 0
    _assessment: Assessment | Unjudged | None = None

    def __init__(
        self,
        n_components: int = 2,
        *,
        stability: float | str = "auto",
        weights: str = "movement",
        scope: str = "auto",
        smooth: bool | str = "auto",
        window: int | None = None,
        step: int | None = None,
        missing: str = "error",
        interval: Interval | None = None,
        perplexity: Perplexity | None = 30.0,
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
        self.smooth = smooth
        self.window = window
        self.step = step
        self.missing = missing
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
        self,
        X: MatrixLike,
        y: VectorLike = None,
        *,
        ids: VectorLike = None,
        times: VectorLike = None,
        groups: VectorLike = None,
    ) -> Self:
        """Map readings over time.

        Parameters
        ----------
        X : array-like of shape (T, n, d) or (n_rows, d), or list of frames
            A stack of frames, a list of them, or readings in long form.
        y : None
            Not used. Ids are passed by name.
        ids : array-like, default=None
            In long form, each row's unit; without it the rows are one sensor's. For frames, one sequence
            for all or one for each; without it, rows match by a data frame's index, or by position.
        times : array-like, default=None
            One for each row in long form, or for each frame. By default each unit's readings count 0, 1, ...
        groups : array-like, default=None
            Labels in the form of `ids`, such as the ids themselves or each unit's site. Novelty is then
            calibrated for readings of further groups, and not for later readings of the fitted units.

        Returns
        -------
        self : DynamicTSNE
        """
        if y is not None and ids is None:
            raise ValueError("The second argument is scikit-learn's y, which is not used. Write ids=...")
        with computing(self.n_jobs), reporting(self.callback, self.verbose, "dynamic t-SNE") as callback:
            readings, rows = self._read(X, ids, times)
            codes = group_codes(readings.for_each_row(groups), len(rows.unit))
            prepared = prepare(self, readings, rows)
            problem, points = prepared.problem, prepared.points
            solution = problem.solve(problem.settings.stability, callback, points.of_row)
            map_steps = step_lengths(solution.points, points.timeline.previous)
            self.episodes_ = Episodes.of(points.timeline, prepared.states)
            self._keep_for_updates(prepared, solution, self.episodes_)
            self._judge_by(prepared.points, None if codes is None else codes[prepared.rows])
            self._fingerprints = Fingerprints().including(rows, readings.values)
            self._on_map = self._fingerprints if problem.settings.pooled else Fingerprints()
        self._n_unnamed_units, self._index_ids = UnitNames.of(readings, ids)

        result_ids = rows.ids[prepared.rows]
        arrival = Arrival(readings, points, points.of_row, prepared.rows, result_ids, prepared.windows)
        self.embedding_ = self._report(
            arrival, Mapped(solution.points, problem.steps, map_steps), prepared.states
        )
        self.embedding_states_, self.changes_ = self.states_, prepared.changes
        self.transitions_, self.new_states_ = Transitions.of(self.episodes_), np.empty(0, np.int64)
        self.scope_ = "pooled" if problem.settings.pooled else "frame"
        self.stability_ = problem.settings.stability
        self.kl_divergence_, self.n_iter_ = solution.kl_divergence, solution.n_iter
        self._assessment = None
        return self

    def fit_transform(
        self,
        X: MatrixLike,
        y: VectorLike = None,
        *,
        ids: VectorLike = None,
        times: VectorLike = None,
        groups: VectorLike = None,
    ) -> Output:
        """As `fit`, and return the coordinates.

        Returns
        -------
        embedding : ndarray, tensor or list
            In the form of X: a stack, a list, or one row per row. With `window`, one row per window.
        """
        return deepcopy(self.fit(X, y, ids=ids, times=times, groups=groups).embedding_)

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
            The new coordinates, in the form of X. A reading that was taken in before is skipped, and
            gets NaN.
        """
        check_is_fitted(self)
        with computing(self.n_jobs), reporting(self.callback, self.verbose, "dynamic t-SNE") as callback:
            arrival = self._arrival(X, ids, time, extending=False)
            n_states, timeline = self.n_states_, arrival.points.timeline
            if len(timeline.unit):
                self._update_state.check_order(self._last_readings, timeline)
            mapped, states = self._take_in(arrival, callback)
        self._windows, self._fingerprints = arrival.windows, arrival.fingerprints
        embedding = self._report(arrival, mapped, states)
        self._assessment, self.new_states_ = Unjudged.of(arrival), np.arange(n_states, self.n_states_)
        return embedding

    def extend(self, X: MatrixLike, *, ids: VectorLike = None, time: VectorLike = None) -> Self:
        """A pooled map that has grown to hold these readings too, with an island for each new state.

        The readings count as ordinary from then on. They are taken in as by `update`, which skips those
        it knows: the usual course is to update, see a new state, and extend with the same readings and times.
        Readings that the map holds already, with these ids, times and values, are not added again.

        Parameters
        ----------
        X, ids, time
            As for `update`.

        Returns
        -------
        model : DynamicTSNE
            A new model, in which no old point has moved. Its `embedding_` has a row for each old reading,
            and then for each new one. Its other attributes are those of the new readings.
        """
        check_is_fitted(self)
        if self._update_state.reference is None or self._signal is None:
            raise ValueError("Only a pooled map that has states can grow. Fit again, with scope='pooled'.")
        grown = deepcopy(self)
        with computing(self.n_jobs):
            arrival = self._arrival(X, ids, time, extending=True)
            if not (len(arrival.of_row) or arrival.n_skipped):
                raise ValueError("X has no readings to extend the map with.")
            grown.update(X, ids=ids, time=time)
            grown.embedding_ = like_input(_as_rows(grown.embedding_, 2), arrival.readings.example)
            grown.embedding_states_ = like_input(
                _as_rows(grown.embedding_states_, 1), arrival.readings.example
            )
            if (arrival.of_row >= 0).any():
                grown._grow(arrival)
        return grown

    @property
    def novelty_(self) -> np.ndarray | None:
        """Of each row of the latest update; None after a fit."""
        assessment = self._assessed()
        return assessment and assessment.novelty

    @property
    def score_(self) -> np.ndarray | None:
        """Of each row of the latest update; None after a fit."""
        assessment = self._assessed()
        return assessment and assessment.score

    @wraps(PlacingEstimator.calibrate)
    def calibrate(self, X: MatrixLike) -> Self:
        self._assessed()  # by the limit that held when those rows came
        return super().calibrate(X)

    def windower(self) -> WindowBuffer | None:
        """An empty buffer that turns samples into the windows that `place` and `contributions` take.

        Returns
        -------
        buffer : WindowBuffer or None
            None for a model without `window`.
        """
        check_is_fitted(self)
        return self._windows and self._windows.emptied()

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
            problem = prepare(self, *self._read(X, ids, times)).problem
            if stabilities is None:
                settings = problem.settings
                middle = settings.stability or default_stability(settings.pooled, settings.weights)
                chosen = [0.0, *(middle * 4.0**power for power in range(-2, 3))]
            return [sweep_point(problem, stability, callback) for stability in chosen]

    def _read(self, X: MatrixLike, ids: VectorLike, times: VectorLike) -> tuple[Readings, Timeline]:
        readings = Readings.of(X, gaps=check_missing(self.missing, self.metric))
        are_combined = self.interval is not None or self.window is not None
        return readings, readings.timeline(ids, times, repeats=are_combined)

    def _keep_for_updates(self, prepared: Preparation, solution: Solution, episodes: Episodes) -> None:
        n_components = prepared.problem.settings.n_components
        self._update_state = UpdateState.after(prepared.problem, solution)
        self._last_readings = history.after_fit(prepared, solution.points, episodes, self.missing == "fill")
        self._signal, self._windows = prepared.signal, prepared.windows
        # Callers bring samples, so those are the input that scikit-learn's attributes describe.
        self._adopt_space(prepared.space if self._windows is None else self._windows.samples, n_components)
        self.space_ = prepared.space

    def _judge_by(self, points: Points, groups: np.ndarray | None) -> None:
        """New rows are judged one by one, and scatter more than the means of bins."""
        in_order = np.argsort(points.of_row, kind="stable")
        units, groups = (
            points.timeline.unit[points.of_row[in_order]],
            None if groups is None else groups[in_order],
        )
        self._prepare_detector(points.row_values[in_order], groups=groups, units=units)

    def _assessed(self) -> Assessment | None:
        """Fitting the detector costs many updates, which a caller who wants only coordinates is spared."""
        if isinstance(assessment := self._assessment, Unjudged):
            with computing(self.n_jobs):
                assessment = self._assessment = assessment.by(self.detector_)
        return assessment

    def _judged_rows(self, X: MatrixLike, ids: VectorLike, time: VectorLike, extending: bool) -> Matrix:
        """The readings, or their windows, that the next `update` or `extend` would score."""
        with computing(self.n_jobs):
            return self._arrival(X, ids, time, extending).points.row_values

    def _arrival(self, X: MatrixLike, ids: VectorLike, time: VectorLike, extending: bool) -> Arrival:
        """An update's points. For `extending`, the rows are taken on their own, as a fit would take them."""
        space = self._fitted_space() if self._windows is None else self._windows.samples
        readings = Readings.of(X, space.columns, gaps=check_missing(self.missing, self.metric))
        space.check(readings.values, owner=type(self).__name__, finite=False)
        if ids is None:
            ids = UnitNames(self._n_unnamed_units, self._index_ids).for_rows(readings, self._last_readings)
        windows = self._windows and (self._windows.emptied() if extending else self._windows.copy())
        seen = self._on_map if extending else self._fingerprints
        past = self._update_state, self._last_readings
        return sort_out(readings, ids, time, interval=self.interval, windows=windows, seen=seen, past=past)

    def _take_in(self, arrival: Arrival, callback: Callback | None) -> tuple[Mapped, np.ndarray]:
        """Fill, filter and map an update's points, and remember what later ones need."""
        state, past, signal = self._update_state, self._last_readings, self._signal
        timeline, values, kept = arrival.points.timeline, arrival.points.values, {}
        if not len(timeline.unit):
            states = np.empty(0, np.int64)
            self.episodes_ = None if signal is None else Episodes.of(timeline, states)
            return Mapped(np.empty((0, self._n_features_out), np.float32), *np.empty((2, 0))), states
        if self.missing == "fill" and not is_sparse(values):
            values, kept["recent"] = history.carry_over_gaps(past, timeline, values)
        features, states = self._fitted_space().apply(self._filled(values)), np.empty(0, np.int64)
        switched = np.zeros(len(timeline.unit), bool)
        if signal is not None:
            signal, memory = signal.copy(), history.recall_memory(past, timeline.unit_ids, signal)
            gaps = path_gaps(state.gaps(past, timeline), state.statistics.gap)
            (features, _, states), switched = signal.follow(features, gaps, timeline.unit, memory)
            episodes = Episodes.of(timeline, states, history.open_episodes(past, timeline))
            kept |= history.state_fields(memory, episodes)
        device = resolve_device(self.device, len(timeline.unit), device_of(arrival.readings.example))
        mapped = state.add(past, features, timeline, switched, device, callback)
        past.remember(timeline.unit_ids, **kept)
        if signal is not None:
            self._signal, self.episodes_ = signal, episodes
            self.transitions_ = Transitions.of(episodes, self.transitions_)
        return mapped, states

    def _grow(self, arrival: Arrival) -> None:
        state, signal, timeline = self._update_state, self._signal, arrival.points.timeline
        assert state.reference is not None and signal is not None
        along = timeline.path_order
        features = self._fitted_space().apply(self._filled(along_paths(arrival.points)))
        tracked = signal.review(features[along], path_gaps(timeline.gaps, state.statistics.gap)[along])
        features, states = tracked.features[np.argsort(along)], tracked.states[np.argsort(along)]
        old_points, old_states = on_host(self.embedding_), on_host(self.embedding_states_)
        is_mapped = np.isin(np.arange(signal.n_states), old_states)
        state.reference, points = with_readings(state.reference, features, states, is_mapped)
        move_units(self._last_readings, state.reference, np.unique(states[~is_mapped[states]]))

        self._assessment = Unjudged.of(arrival).by(self.detector_)
        self.detector_ = self.detector_.including(arrival.points.row_values)
        self.episodes_ = Episodes.of(timeline, states)
        steps = state.settings.steps(features, timeline.previous), step_lengths(points, timeline.previous)
        self._report(arrival, Mapped(points, *steps), states)
        example, added = arrival.readings.example, arrival.of_row[arrival.of_row >= 0]
        self._on_map = arrival.fingerprints
        self.embedding_ = like_input(np.concatenate([old_points, points[added]]), example)
        self.embedding_states_ = like_input(np.concatenate([old_states, states[added]]), example)

    def _report(self, arrival: Arrival, mapped: Mapped, states: np.ndarray) -> Output:
        """Set the attributes that describe the latest rows, and return their coordinates."""
        timeline, self.n_frames_ = arrival.points.timeline, self._update_state.n_frames
        frames = timeline.frame + (self.n_frames_ - timeline.n_frames)
        self.steps_ = Steps(arrival.ids, *map(arrival.per_row, (frames, mapped.input_step, mapped.map_step)))
        self.rows_, self.n_skipped_ = arrival.rows, arrival.n_skipped
        if self._signal is not None:
            self.states_, self.n_states_ = arrival.in_input_form(states), self._signal.n_states
        return arrival.in_input_form(mapped.points)

    def _locate(self, values: Matrix, names: Sequence[str]) -> dict[str, np.ndarray | Tensor]:
        if (reference := self._update_state.reference) is None:
            raise ValueError(
                "In the frame scope a row has a place only within its frame: use `update`, or "
                "`embedkit track --resume`, or fit with the pooled scope."
            )
        with computing(self.n_jobs):
            features = self._fitted_space().apply(values)
            features = features if self._signal is None else self._signal.without_past(features)
            # A map's points are not the rows that the user gave, so their positions would mislead.
            return dict(reference.collect(features, [name for name in names if name in ("embedding", "kl")]))

    def _detector_from_format_1(self) -> Detector:
        state = self._update_state
        if state.reference is None:
            rows = self._last_readings.to_arrays()["features"]
        else:
            rows = state.reference.index.indexed_rows(slice(None))
        return Detector.of_features(rows, self._fitted_space(), state.settings.metric)

    def _export_state(self) -> dict[str, Any]:
        own = {"novelty_": self.novelty_, "score_": self.score_}
        return {**super()._export_state(), **own, "last_readings": self._last_readings.to_arrays()}

    def _import_state(self, state: dict[str, Any]) -> None:
        super()._import_state(state)
        self._last_readings = LastReadings.from_arrays(**state["last_readings"])
        if state.get("novelty_") is not None:
            score: Any = state.get("score_")  # format 1 has none
            self._assessment = Assessment(score, state["novelty_"])


def _as_rows(result: Output, ndim: int) -> np.ndarray:
    """A result in any of the input's forms, with one row per reading."""
    rows = np.concatenate(list(map(on_host, result))) if isinstance(result, list) else on_host(result)
    return rows if rows.ndim == ndim else rows.reshape(-1, *rows.shape[2:])
