"""The scikit-learn face of parametric t-SNE."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from embedkit.affinity import Affinities, Perplexity, check_perplexity, conditional_probabilities
from embedkit.core.arguments import check_choice, check_integer
from embedkit.core.device import DeviceLike, resolve_device
from embedkit.core.modelfile import FilePath, MissingArgumentError
from embedkit.core.progress import Callback, reporting
from embedkit.data.matrices import sample_rows
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, MatrixLike, Metric, RandomState, VectorLike
from embedkit.data.validation import as_matrix, device_of, like_input
from embedkit.strategies import dask
from embedkit.strategies.base import MapEstimator
from embedkit.strategies.frozen.adoption import MapSample, check_map
from embedkit.strategies.parametric.export import write_onnx
from embedkit.strategies.parametric.extension import extend
from embedkit.strategies.parametric.fitting import train, training, untrained_model
from embedkit.strategies.parametric.model import Model, NetworkPlacement
from embedkit.strategies.parametric.settings import NetworkSettings
from embedkit.strategies.parametric.stream import Drift, StreamBatch, is_row, read_item
from embedkit.strategies.saving import Saveable
from embedkit.strategies.standard import TSNE


class ParametricTSNE(Saveable, MapEstimator):
    """A network trained on the t-SNE objective, so that a new row costs one forward pass.

    Parameters
    ----------
    n_components, perplexity, metric, dof, scale, pca, device, n_jobs, random_state, verbose : as for `TSNE`
    network : "regions" keeps neighbourhoods; "smooth" is a plain, continuous MLP. "auto" is "regions"
        unless `init` is "random".
    module : your own `torch.nn.Module` in place of `network`. A copy is trained, on centred features.
    init : "map" imitates a standard map and then finishes on the KL; "random" trains on the KL alone
    hidden : widths of the MLP's hidden layers
    n_regions : patches into which the map is cut. More keep more neighbours, and cost time for each row.
    epochs, kl_epochs : passes over the data while imitating, and on the KL
    batch_size, learning_rate : of Adam; the rate is the peak of its schedule
    drift_window : rows over which `stream` measures drift
    callback : called with a `Progress` after every epoch; a true result ends the training

    Attributes
    ----------
    module_ : a plain `torch.nn.Module` from raw rows to coordinates
    embedding_ : (n, n_components), the network's map of the rows given to `fit`
    kl_divergence_, n_iter_ : that map's cost, and the epochs run
    history_ : each epoch's loss, by stage: "imitate" and "kl"
    shift_ : after `partial_fit`, a `Shift`: how far the old map moved
    """

    _saved = ("embedding_", "kl_divergence_", "n_iter_", "history_", "shift_")

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: Perplexity = 30.0,
        metric: Metric = "euclidean",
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
        device: DeviceLike = "auto",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        callback: Callback | None = None,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.metric = metric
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
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.callback = callback

    def fit(self, X: MatrixLike, y: VectorLike = None, *, embedding: Any = None) -> Self:
        """Train on X. Given the `embedding` of X on an existing map, imitate that and stay in its frame."""
        settings = NetworkSettings.of(self)
        values = as_matrix(X, min_rows=2)
        n = values.shape[0]
        check_perplexity(self.perplexity, n)
        device = resolve_device(self.device, n, device_of(X))
        targets = None if embedding is None else _as_targets(embedding, n, settings, device)
        with training(settings, device, self.n_jobs) as generator:
            space, features = InputSpace.fit(X, scale=self.scale, pca=self.pca)
            model, inputs = untrained_model(settings, space, values, self.metric, generator)
            affinities = Affinities(features, self.perplexity, metric=self.metric, device=device)
            if targets is not None:
                _check_correspondence(targets, affinities)
            elif not settings.from_scratch:
                targets = self._standard_map(affinities, settings)
            with reporting(self.callback, self.verbose, "network") as callback:
                given = embedding is not None
                history, kl = train(
                    model, inputs, affinities, targets, settings, generator, callback, keep_frame=given
                )
            self.embedding_ = like_input(model.apply(values, self.n_jobs, novelty=False)[0], X)
        self.history_, self.kl_divergence_, self.n_iter_ = history, kl, sum(map(len, history.values()))
        self.__dict__.pop("shift_", None)
        self._adopt(model, settings)
        return self

    def fit_transform(self, X: MatrixLike, y: VectorLike = None, *, embedding: Any = None) -> Any:
        """Train on X, and return its coordinates: (n, n_components)."""
        points = self.fit(X, embedding=embedding).embedding_
        return points.clone() if isinstance(points, Tensor) else points.copy()

    def partial_fit(self, X: MatrixLike, y: VectorLike = None) -> Self:
        """Give groups of unfamiliar rows ground of their own, keep the old map in place, and set `shift_`.

        On an unfitted estimator this is `fit`.
        """
        if not hasattr(self, "_model"):
            return self.fit(X)
        old, settings = self._model, self._settings
        values = self._checked(X)

        def make_map(rows: Matrix) -> Tensor:
            perplexity = min(float(np.max(self.perplexity)), (rows.shape[0] - 1) / 3)
            features = old.scaling.space.apply(rows)
            return self._standard_map(
                Affinities(features, perplexity, metric=self.metric, device=old.device), settings
            )

        with (
            training(settings, old.device, self.n_jobs) as generator,
            reporting(self.callback, self.verbose, "network") as callback,
        ):
            model, self.shift_, history = extend(old, values, settings, make_map, generator, callback)
        if history:
            self.history_ = {**self.history_, "extend": self.history_.get("extend", []) + history["imitate"]}
            self.n_iter_ += len(history["imitate"])
        self._adopt(model, settings)
        return self

    def transform(self, X: MatrixLike) -> Any:
        """The coordinates of new rows: (m, n_components)."""
        if dask.is_lazy(X):
            return dask.transform(self._fitted(), X)
        return like_input(self._apply(self._checked(X), novelty=False)[0], X)

    def place(self, X: MatrixLike) -> Any:
        """A `Placement` with the coordinates and calibrated novelty of new rows. It names no neighbours."""
        if dask.is_lazy(X):
            return dask.place(self._fitted(), X)
        embedding, novelty = (like_input(part, X) for part in self._apply(self._checked(X), novelty=True))
        return NetworkPlacement(embedding, novelty, None, None, None, None, 0)

    def stream(
        self, items: Iterable[Any], *, novelty: bool = False, on_error: str = "raise"
    ) -> Iterator[Any]:
        """Map rows or batches as they come, yielding each result before the next item is read.

        A result is the item's coordinates or, with `novelty`, a `StreamBatch`. A bad row raises an error
        that names it, or with `on_error="flag"` becomes a row of NaN.
        """
        self._fitted()
        flag = check_choice("on_error", on_error, ("raise", "flag")) == "flag"
        if hasattr(items, "columns") or isinstance(items, str | bytes | Mapping):
            raise ValueError("stream takes an iterable of rows or batches. For one table, pass [table].")
        drift = Drift(check_integer("drift_window", self.drift_window, low=10)) if novelty else None
        return self._results(iter(items), drift, flag)

    def to_onnx(self, path: FilePath, *, dtype: Any = None) -> None:
        """Export `module_`, preprocessing included, with the input "X" and the output "Y".

        The input is float32, unless `dtype` says otherwise or the training data needed float64's precision.
        """
        write_onnx(self._fitted()._model, path, dtype)

    def _results(self, items: Iterator[Any], drift: Drift | None, flag: bool) -> Iterator[Any]:
        n_read = 0
        for item in items:
            values, faults = read_item(item, self._model.scaling.space)
            errors = {n_read + row: fault for row, fault in faults.items()}
            if errors and not flag:
                row, fault = next(iter(errors.items()))
                raise ValueError(f"Row {row} of the stream, counting from 0, cannot be used: {fault}")
            n_read += values.shape[0]
            bad = np.zeros(values.shape[0], bool)
            bad[list(faults)] = True
            embedding, novelty = self._apply(values[~bad] if faults else values, novelty=drift is not None)
            single = is_row(item)
            if drift is None:
                yield _aligned(embedding, bad, item, single)
            else:
                state = drift.update(novelty, len(self._model.summary.scale.scores))
                fields = (_aligned(part, bad, item, single) for part in (embedding, novelty))
                yield StreamBatch(next(fields), next(fields), bad[0] if single else bad, errors, *state)

    def _fitted(self) -> Self:
        if not hasattr(self, "_model"):
            check_is_fitted(self, "module_")
        return self

    def _checked(self, X: MatrixLike) -> Matrix:
        return self._fitted()._model.scaling.space.check(X, owner=type(self).__name__)

    def _apply(self, values: Matrix, *, novelty: bool) -> tuple[np.ndarray, np.ndarray]:
        return self._model.apply(values, self.n_jobs, novelty=novelty)

    def _standard_map(self, affinities: Affinities, settings: NetworkSettings) -> Tensor:
        tsne = TSNE(settings.n_components, dof=settings.dof, random_state=settings.seed, verbose=self.verbose)
        return torch.from_numpy(tsne.fit(affinities).embedding_).to(affinities.order.device)

    def _adopt(self, model: Model, settings: NetworkSettings) -> None:
        self._model, self._settings, self.module_ = model, settings, model.as_module()
        self._adopt_space(model.scaling.space, model.n_components)

    def _export_state(self) -> dict[str, Any]:
        model, settings = self._model, self._settings
        # The design is stored as it was fitted: `set_params` may have changed the arguments since.
        design = {"kind": settings.kind, "hidden": settings.hidden, "n_components": settings.n_components}
        parts = {
            "input_scaling": model.scaling,
            "training_summary": model.summary,
            "weights": dict(model.network.state_dict()),
        }
        return super()._export_state() | parts | {"architecture": design}

    def _import_state(self, state: dict[str, Any]) -> None:
        super()._import_state(state)
        settings = replace(NetworkSettings.of(self), **state["architecture"])
        scaling, summary, weights = state["input_scaling"], state["training_summary"], state["weights"]
        n_regions = len(weights["regions.centres"]) if settings.kind == "regions" else 1
        if not n_regions or summary.centres.shape[1] != scaling.width + (scaling.frame.axes is not None):
            raise ValueError("the network's arrays do not agree")
        with torch.inference_mode(False):
            network = settings.blank_network(scaling.width, summary.centres.device, n_regions)
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            if settings.kind == "custom":
                raise MissingArgumentError(
                    f"`module` differs from the one that was saved. {error}"
                ) from error
            raise
        self._adopt(Model(scaling, network, summary, settings.n_components), settings)


def _as_targets(embedding: Any, n_rows: int, settings: NetworkSettings, device: torch.device) -> Tensor:
    if settings.from_scratch:
        raise ValueError("init='random' starts without a map, so it cannot imitate `embedding`.")
    points = check_map(embedding, n_rows, settings.n_components)
    return torch.tensor(points, dtype=torch.float32, device=device)


def _check_correspondence(targets: Tensor, affinities: Affinities) -> None:
    assert affinities.index is not None
    rows = torch.as_tensor(sample_rows(len(targets), 1024), device=targets.device)
    found = affinities.index.own_neighbors(affinities.n_neighbors, rows)
    p = conditional_probabilities(found.distances, affinities.perplexity)
    MapSample.of(targets, rows, found, p).check_correspondence()


def _aligned(results: np.ndarray, bad: np.ndarray, item: Any, single: bool) -> Any:
    """The good rows' results in the item's own form, with NaN in the places of bad rows."""
    if len(results) < len(bad):
        good, results = results, np.full((len(bad), *results.shape[1:]), np.nan, np.float32)
        results[~bad] = good
    return like_input(results[0] if single else results, item)
