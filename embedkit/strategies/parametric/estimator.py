"""The scikit-learn face of parametric t-SNE."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from embedkit.affinity import Affinities, Perplexity, check_perplexity
from embedkit.core.arguments import check_choice, check_integer
from embedkit.core.device import DeviceLike, computing, resolve_device
from embedkit.core.modelfile import FilePath
from embedkit.core.progress import Callback, reporting
from embedkit.data.labels import group_codes, on_host
from embedkit.data.missing import check_missing
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, MatrixLike, Metric, MetricParams, Output, RandomState, VectorLike
from embedkit.data.validation import as_matrix, device_of, like_input
from embedkit.novelty.detector import Detector
from embedkit.novelty.gaps import filled
from embedkit.novelty.profile import Profile
from embedkit.novelty.views.local import LocalView
from embedkit.novelty.views.patches import Patches
from embedkit.strategies.frozen.adoption import check_map
from embedkit.strategies.parametric.evaluation import HeldOutRecall, Split
from embedkit.strategies.parametric.export import write_onnx
from embedkit.strategies.parametric.extension import extend
from embedkit.strategies.parametric.fitting import pose, training, untrained_model
from embedkit.strategies.parametric.map_neighbors import MapNeighbors
from embedkit.strategies.parametric.model import Model
from embedkit.strategies.parametric.networks.training import Trainer, TrainingLog
from embedkit.strategies.parametric.settings import NetworkSettings
from embedkit.strategies.parametric.stream import Drift, StreamBatch, is_row, read_item
from embedkit.strategies.placing_estimator import PlacingEstimator

_VOTERS = 5


class ParametricTSNE(PlacingEstimator):
    """A network trained on the t-SNE cost, so that a new row costs one forward pass.

    The default network is not a plain MLP. It cuts a standard map into small regions; an MLP and a prototype
    for each region, trained together on the t-SNE cost, choose a row's region, and a linear map places the
    row within it. It keeps nearly as many neighbours as insertion does, and jumps between regions.
    ``network="smooth"`` is the plain MLP of the literature: continuous, but with far fewer neighbours kept.

    Parameters
    ----------
    n_components : int, default=2
        Dimensions of the map.
    perplexity : float or list of float, default=30
        The effective number of neighbours. A list gives a multiscale mixture.
    metric : str or callable, default="euclidean"
        A scikit-learn metric or a function of two rows. Precomputed distances are refused.
    metric_params : dict, default=None
        Keyword arguments of the metric.
    dof : float, default=1
        The map's kernel is ``(1 + d²/dof) ** -dof``. Below 1, clusters split more finely.
    network : {"auto", "regions", "smooth"}, default="auto"
        The architecture. "auto" is "regions".
    module : torch.nn.Module, default=None
        Your own network in place of `network`. A copy is trained, on centred features.
    init : {"map", "random"}, default="map"
        The start. "map" is a standard map. With "random", an MLP or a module trains on the KL alone, from
        random weights, and regions are cut from a map that began as a random layout.
    hidden : tuple of int or "auto", default="auto"
        Widths of the MLP's hidden layers.
    n_regions : int or "auto", default="auto"
        Patches into which the map is cut. By default they grow in number with the rows.
    epochs, kl_epochs : int or "auto", default="auto"
        Passes over the data in the first stage, and on the KL. `kl_epochs` wins where these are the same.
    batch_size : int or "auto", default="auto"
        Rows in a step of Adam.
    learning_rate : float or "auto", default="auto"
        The peak of Adam's schedule.
    drift_window : int, default=1000
        Rows over which `stream` measures drift.
    scale : bool, default=False
        Standardise the columns first.
    pca : int, default=None
        Reduce to this many principal components first.
    missing : {"error", "fill"}, default="error"
        Whether NaN is refused, or is a gap that the row's other columns fill, in `fit` and in new rows.
    device : str or torch.device, default="auto"
        "auto", "cpu" or "cuda".
    n_jobs : int, default=None
        Threads; None or -1 for all cores.
    random_state : int, Generator or RandomState, default=None
        The seed. None acts as 0.
    verbose : int, default=0
        Show progress bars.
    callback : callable, default=None
        Called with a `Progress` after every epoch. A true result ends the training.

    Attributes
    ----------
    module_ : torch.nn.Module
        A plain module from raw rows to coordinates.
    embedding_ : array of shape (n, n_components)
        The network's map of the rows given to `fit`.
    kl_divergence_ : float
        That map's cost.
    n_iter_ : int
        The epochs run.
    history_ : dict of str to list of float
        Each epoch's loss, by stage.
    held_out_ : HeldOutRecall or None
        The neighbours that the network keeps, beside insertion, for rows that it did not learn from: a
        twentieth of the rows, at most 1,000. None for fewer than 100 rows.
    shift_ : Shift
        After `partial_fit`, how far the old map moved.

    References
    ----------
    L. van der Maaten, "Learning a Parametric Embedding by Preserving Local Structure", AISTATS 2009.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from embedkit import ParametricTSNE
    >>> X, species = load_iris(return_X_y=True)
    >>> net = ParametricTSNE(perplexity=10).fit(X[::2])
    >>> net.transform(X[1::2]).shape
    (75, 2)
    >>> net.place(X[1:2]).transfer(species[::2])[0]
    array([0])
    """

    held_out_: HeldOutRecall | None
    _saved = ("embedding_", "kl_divergence_", "n_iter_", "history_", "held_out_", "shift_")
    _parts: ClassVar = {"added_places": "_added_places"}
    _added_places: np.ndarray  # of the rows that `partial_fit` learned

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: Perplexity = 30.0,
        metric: Metric = "euclidean",
        metric_params: MetricParams = None,
        dof: float = 1.0,
        network: str = "auto",
        module: nn.Module | None = None,
        init: str = "map",
        hidden: str | tuple[int, ...] = "auto",
        n_regions: int | str = "auto",
        epochs: int | str = "auto",
        kl_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        drift_window: int = 1000,
        scale: bool = False,
        pca: int | None = None,
        missing: str = "error",
        device: DeviceLike = "auto",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        callback: Callback | None = None,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.metric = metric
        self.metric_params = metric_params
        self.dof = dof
        self.network = network
        self.module = module
        self.init = init
        self.hidden = hidden
        self.n_regions = n_regions
        self.epochs = epochs
        self.kl_epochs = kl_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.drift_window = drift_window
        self.scale = scale
        self.pca = pca
        self.missing = missing
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.callback = callback

    def fit(
        self,
        X: MatrixLike | Affinities,
        y: VectorLike = None,
        *,
        embedding: MatrixLike = None,
        groups: VectorLike = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (n, n_features), or Affinities
            The training rows. An `Affinities` brings its own perplexity, metric, preprocessing and device.
        y : ignored
        embedding : array-like of shape (n, n_components), default=None
            The rows' places on an existing map. The network imitates it, and stays in its units and origin.
        groups : array-like of shape (n,), default=None
            Labels, such as the patient, of rows that are alike in a way that new rows will not share.
            Novelty is then calibrated on whole groups. Copies and time order need no labels.

        Returns
        -------
        self
        """
        settings = NetworkSettings.of(self.get_params(deep=False))
        with computing(self.n_jobs):
            whole = X if isinstance(X, Affinities) else filled(X, self.missing)
        values, metric, device = self._training_rows(whole)
        params = X.comparison["metric_params"] if isinstance(X, Affinities) else self.metric_params
        codes = group_codes(groups, values.shape[0])
        given = None if embedding is None else _given_map(embedding, values.shape[0], settings, device)
        with training(settings, device, self.n_jobs) as generator:
            if isinstance(X, Affinities):
                assert X.space is not None
                model, inputs = untrained_model(settings, X.space, values, metric, params, generator)
                affinities = X
            else:
                space, features = InputSpace.fit(whole, scale=self.scale, pca=self.pca)
                model, inputs = untrained_model(settings, space, values, metric, params, generator)
                affinities = self._affinities(features, self.perplexity, device)
            split = Split.of(affinities, settings.seed)
            problem = pose(inputs, split, given, settings, self.verbose)
            with reporting(self.callback, self.verbose, "network") as callback:
                outputs = partial(model.network.predict, inputs)
                log = TrainingLog(callback, outputs, lambda: split.kl_divergence(outputs(), settings.dof))
                model.network.fit(problem, Trainer(settings.overrides, generator, log))
            points = torch.from_numpy(model.apply(values, self.n_jobs)).to(device)
            self.kl_divergence_ = split.kl_divergence(points, settings.dof)
            self.held_out_ = split.held_out_recall(points, problem)
        self.embedding_, self.history_ = like_input(points, X), log.history
        self.n_iter_ = sum(map(len, log.history.values()))
        for stale in ("shift_", "_added_places", "_map_index"):
            self.__dict__.pop(stale, None)
        self._adopt(model, settings)
        self._prepare_detector(values if whole is X else self._checked(X), groups=codes, metric=metric)
        return self

    def fit_transform(
        self,
        X: MatrixLike | Affinities,
        y: VectorLike = None,
        *,
        embedding: MatrixLike = None,
        groups: VectorLike = None,
    ) -> Output:
        """Train as `fit` does, with the same arguments.

        Returns
        -------
        array of shape (n, n_components)
            The coordinates of the training rows.
        """
        points = self.fit(X, embedding=embedding, groups=groups).embedding_
        return points.clone() if isinstance(points, Tensor) else points.copy()

    def partial_fit(self, X: MatrixLike, y: VectorLike = None) -> Self:
        """Give groups of unfamiliar rows places of their own, keep the old map in place, and set `shift_`.

        The groups are those of `FrozenMap.place_batch` with correction, so a shift alone adds nothing.
        On an unfitted estimator this is `fit`.

        Parameters
        ----------
        X : array-like of shape (m, n_features)
            A batch of new rows.
        y : ignored

        Returns
        -------
        self
        """
        if not hasattr(self, "_model"):
            return self.fit(X)
        old, settings = self._model, self._settings
        given = self._checked(X)
        values, detector = self._filled(given), self.detector_

        with (
            training(settings, old.device, self.n_jobs) as generator,
            reporting(self.callback, self.verbose, "network") as callback,
        ):
            model, shift, added, history = extend(
                old,
                values,
                detector,
                settings,
                perplexity=self.perplexity,
                generator=generator,
                callback=callback,
            )
            self.detector_, self.shift_ = detector.including(given[added]), shift
        if len(added):
            places = model.apply(values[added], self.n_jobs)
            self._added_places = np.vstack([getattr(self, "_added_places", places[:0]), places])
            self.__dict__.pop("_map_index", None)
        for losses in history.values():
            self.history_ = {**self.history_, "extend": self.history_.get("extend", []) + losses}
            self.n_iter_ += len(losses)
        self._adopt(model, settings)
        return self

    def stream(
        self, items: Iterable[MatrixLike], *, novelty: bool = False, on_error: str = "raise"
    ) -> Iterator[Output | StreamBatch]:
        """Map rows or batches as they come, yielding each result before the next item is read.

        Parameters
        ----------
        items : iterable of rows or batches
        novelty : bool, default=False
            Yield a `StreamBatch` in place of bare coordinates.
        on_error : {"raise", "flag"}, default="raise"
            A bad row raises an error that names it, or becomes a row of NaN.

        Returns
        -------
        iterator of arrays, or of StreamBatch
            One result for each item.
        """
        self._fitted_space()
        flag = check_choice("on_error", on_error, ("raise", "flag")) == "flag"
        if hasattr(items, "columns") or isinstance(items, str | bytes | Mapping):
            raise ValueError("stream takes an iterable of rows or batches. For one table, pass [table].")
        drift = Drift(check_integer("drift_window", self.drift_window, low=10)) if novelty else None
        return self._results(iter(items), drift, flag)

    def to_onnx(self, path: FilePath, *, dtype: DTypeLike | None = None) -> None:
        """Export the whole model, with the input "X" and the outputs "Y", "score" and "novelty".

        Parameters
        ----------
        path : str or path
        dtype : {float32, float64}, default=None
            The input's type. By default float32, unless the training data needed float64's precision.
        """
        detector = self.detector_
        write_onnx(self._model, detector, path, dtype)

    def _results(self, items: Iterator[MatrixLike], drift: Drift | None, flag: bool) -> Iterator[Output]:
        n_read, gaps = 0, check_missing(self.missing, self.metric)
        for item in items:
            values, faults = read_item(item, self._model.scaling.space, gaps)
            errors = {n_read + row: fault for row, fault in faults.items()}
            if errors and not flag:
                row, fault = next(iter(errors.items()))
                raise ValueError(f"Row {row} of the stream, counting from 0, cannot be used: {fault}")
            n_read += values.shape[0]
            bad = np.zeros(values.shape[0], bool)
            bad[list(faults)] = True
            good, single = values[~bad] if faults else values, is_row(item)
            embedding = self._model.apply(self._filled(good) if gaps else good, self.n_jobs)
            if drift is None:
                yield _aligned(embedding, bad, item, single)
            else:
                with self._threads_for(good):
                    score, novelty = self.detector_.assess(good)
                state = drift.update(novelty, len(self.detector_.scale.scores))
                Y, ranks, scores = (_aligned(part, bad, item, single) for part in (embedding, novelty, score))
                yield StreamBatch(Y, ranks, bad[0] if single else bad, errors, *state, score=scores)

    def _locate(self, values: Matrix, names: Sequence[str]) -> dict[str, np.ndarray | Tensor]:
        embedding = self._model.apply(values, self.n_jobs)
        if "neighbors" not in names:
            return {"embedding": embedding}
        # A network keeps no training rows, so the nearest of them on the map stand in.
        neighbors = self._map_index.query(embedding, min(_VOTERS, len(self.embedding_)))
        weights = np.empty(neighbors.shape, np.float32)
        weights.fill(1 / neighbors.shape[1])
        if hasattr(self, "_added_places"):  # those rows have no labels, and a new island must not borrow any
            is_added = neighbors >= len(self.embedding_)
            neighbors[is_added], weights[is_added] = -1, 0
        return {"embedding": embedding, "neighbors": neighbors, "weights": weights}

    def _detector_from_format_1(self) -> Detector:
        scaling, summary = self._model.scaling, self._model.summary
        assert summary.scale is not None
        patches = Patches.of_spheres(on_host(summary.centres), on_host(summary.radii))
        profile = Profile({"local": LocalView(scaling.frame, patches)}, angular=scaling.angular)
        return Detector.of_scores(profile, "local", summary.scale, scaling.space)

    @cached_property
    def _map_index(self) -> MapNeighbors:
        places = on_host(self.embedding_)
        return MapNeighbors(np.vstack([places, getattr(self, "_added_places", places[:0])]))

    def _training_rows(self, X: MatrixLike | Affinities) -> tuple[Matrix, Metric, torch.device]:
        """The checked rows, the metric that compares them, and the device to train on."""
        if isinstance(X, Affinities) and X.space is None:
            raise ValueError("A network needs features, which Affinities made from a graph lack.")
        metric = X.comparison["metric"] if isinstance(X, Affinities) else self.metric
        if metric == "precomputed":
            raise ValueError("A network needs features, not precomputed distances. TSNE can map those.")
        if isinstance(X, Affinities):
            return X.values, metric, X.order.device
        values = as_matrix(X, min_rows=2)
        check_perplexity(self.perplexity, values.shape[0])
        return values, metric, resolve_device(self.device, values.shape[0], device_of(X))

    def _affinities(self, features: Matrix, perplexity: Perplexity, device: torch.device) -> Affinities:
        return Affinities(
            features,
            perplexity,
            metric=self.metric,
            metric_params=self.metric_params,
            device=device,
            compact="auto",
        )

    def _adopt(self, model: Model, settings: NetworkSettings) -> None:
        self._model, self._settings, self.module_ = model, settings, model.as_module()
        self._adopt_space(model.scaling.space, model.n_components)

    def __getstate__(self) -> dict[str, object]:
        if self._detector is not None:
            self.detector_  # noqa: B018 (until it is fitted, it holds a sample of the training rows)
        return super().__getstate__()

    def _export_state(self) -> dict[str, Any]:
        model, fitted = self._model, self._settings.architecture
        # The architecture is stored as it was fitted: `set_params` may have changed the arguments since.
        design = {"kind": fitted.kind, "hidden": fitted.hidden, "n_components": fitted.n_components}
        parts = {
            "input_scaling": model.scaling,
            "training_summary": model.summary,
            "weights": dict(model.network.state_dict()),
        }
        return super()._export_state() | parts | {"architecture": design}

    def _import_state(self, state: dict[str, Any]) -> None:
        super()._import_state({"held_out_": None} | state)
        settings = NetworkSettings.of(self.get_params(deep=False))
        settings.architecture = replace(settings.architecture, **state["architecture"])
        scaling, summary = state["input_scaling"], state["training_summary"]
        if summary.centres.shape[1] != scaling.width + (scaling.frame.axes is not None):
            raise ValueError("the network's arrays do not agree")
        with torch.inference_mode(False):
            network = settings.new_network(scaling.width, summary.centres.device)
            network.load_weights(state["weights"])
        self._adopt(Model(scaling, network, summary, settings.architecture.n_components), settings)


def _given_map(embedding: MatrixLike, n_rows: int, settings: NetworkSettings, device: torch.device) -> Tensor:
    if settings.from_scratch:
        raise ValueError("init='random' starts without a map, so it cannot imitate `embedding`.")
    points = check_map(embedding, n_rows, settings.architecture.n_components)
    return torch.tensor(points, dtype=torch.float32, device=device)


def _aligned(results: np.ndarray, bad: np.ndarray, item: MatrixLike, single: bool) -> Output:
    """The good rows' results in the item's own form, with NaN in the places of bad rows."""
    if len(results) < len(bad):
        good, results = results, np.full((len(bad), *results.shape[1:]), np.nan, np.float32)
        results[~bad] = good
    return like_input(results[0] if single else results, item)
