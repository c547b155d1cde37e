"""`FrozenMap`, and the `transform` and `place` that it shares with `TSNE`."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, ClassVar, Self

import torch
from sklearn.exceptions import NotFittedError

from embedkit.affinity import Perplexity, build_index, check_perplexity
from embedkit.affinity.neighbors.indexes.pairwise import PairwiseIndex
from embedkit.core.arguments import check_number, check_seed
from embedkit.core.device import DeviceLike, computing, resolve_device
from embedkit.core.progress import Callback, reporting
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import MatrixLike, Metric, MetricParams, RandomState
from embedkit.data.validation import device_of, like_input
from embedkit.novelty.crossfit import cross_fitted_novelty
from embedkit.strategies import dask
from embedkit.strategies.base import MapEstimator
from embedkit.strategies.frozen.adoption import check_map
from embedkit.strategies.frozen.placement import Placement
from embedkit.strategies.frozen.reference import ReferenceMap
from embedkit.strategies.saving import Saveable


class ReferenceEstimator(Saveable, MapEstimator):
    """An estimator whose fitted `reference_` takes new rows."""

    n_jobs: int | None
    reference_: ReferenceMap | None
    _parts: ClassVar = {"reference": "reference_"}

    def transform(self, X: MatrixLike) -> Any:
        """The (m, n_components) coordinates of new rows on the fitted map, which does not move.

        A row's place depends on that row alone. Under `metric="precomputed"`, X holds the (m, n) distances
        to the reference rows.
        """
        self._fitted()
        if dask.is_lazy(X):
            return dask.transform(self, X)
        return self._placed(X, ["embedding"])["embedding"]

    def place(self, X: MatrixLike) -> Placement:
        """Like `transform`, with each row's novelty, divergence and neighbours."""
        reference, _ = self._fitted()
        if dask.is_lazy(X):
            return dask.place(self, X)  # type: ignore[return-value]
        return Placement(**self._placed(X, Placement.ROW_FIELDS), n_reference=reference.index.n_rows)

    def _placed(
        self, X: MatrixLike, names: Sequence[str], callback: Callback | None = None
    ) -> dict[str, Any]:
        reference, space = self._fitted()
        values = space.check(X, owner=type(self).__name__)
        # Limiting the thread pools is a tenth of one row's time, and only a matrix product would use them.
        has_product = space.axes is not None or isinstance(reference.index, PairwiseIndex)
        serial = values.shape[0] == 1 and not has_product and reference.is_complete
        with nullcontext() if serial else computing(self.n_jobs):
            fields = reference.collect(values, names, space=space, callback=callback)
        return {name: like_input(field, X) for name, field in fields.items()}

    def _fitted(self) -> tuple[ReferenceMap, InputSpace]:
        if not hasattr(self, "reference_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        if self.reference_ is None or self.space_ is None:
            raise ValueError(
                "This map was fitted to a graph, so new rows have nothing to be compared with. "
                "Use FrozenMap().fit(X, embedding_) with the rows' features."
            )
        return self.reference_, self.space_

    def _export_state(self) -> dict[str, Any]:
        if self.reference_ is not None:
            with computing(self.n_jobs):
                self.reference_.complete()
        return super()._export_state()


class FrozenMap(ReferenceEstimator):
    """Places new rows on any finished map, whoever made it, and says how far to trust each.

    Parameters
    ----------
    n_components : the map's dimensions; None takes them from Y
    perplexity : effective number of reference rows that a new row is tied to; a list gives a mixture
    kernel_scale : the a of the map's kernel 1 / (1 + d²/a²), in the map's units; None estimates it
    dof : the kernel's degrees of freedom, as for `TSNE`
    metric, metric_params, scale, pca : how rows are compared, as for `TSNE`; best as the map was made
    device : "auto", "cpu" or "cuda"
    n_jobs : threads; None or -1 for all cores
    random_state : picks the rows that calibrate the novelty and the kernel scale; None acts as 0
    verbose : show a progress bar while placing
    callback : called with a `Progress` that shows each chunk of placed rows; a true result stops, and
        only the rows placed so far are returned

    Attributes
    ----------
    embedding_ : (n, n_components), a copy of Y
    kernel_scale_ : the scale in use
    n_features_in_, feature_names_in_ : as in scikit-learn
    """

    _saved = ("embedding_", "kernel_scale_")

    def __init__(
        self,
        n_components: int | None = None,
        *,
        perplexity: Perplexity = 30.0,
        kernel_scale: float | None = None,
        dof: float = 1.0,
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
        self.perplexity = perplexity
        self.kernel_scale = kernel_scale
        self.dof = dof
        self.metric = metric
        self.metric_params = metric_params
        self.scale = scale
        self.pca = pca
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.callback = callback

    def fit(self, X: MatrixLike, Y: MatrixLike) -> Self:
        """Adopt the (n, n_components) map Y of the n reference rows X, keeping its units and origin."""
        dof = check_number("dof", self.dof, low=0.01, high=1000)
        kernel_scale = (
            None if self.kernel_scale is None else check_number("kernel_scale", self.kernel_scale, above=0)
        )
        seed = check_seed(self.random_state)
        with computing(self.n_jobs):
            space, features = InputSpace.fit(X, scale=self.scale, pca=self.pca, metric=self.metric)
            n = features.shape[0]
            coordinates = check_map(Y, n, self.n_components)
            perplexity = check_perplexity(self.perplexity, n)
            device = resolve_device(self.device, n, device_of(X))
            index = build_index(features, self.metric, self.metric_params, device)
            reference = ReferenceMap.adopt(
                index, torch.tensor(coordinates, device=device), perplexity, dof, kernel_scale, seed
            )
            comparison = {"scale": self.scale, "metric": self.metric, "metric_params": self.metric_params}
            reference.novelty = cross_fitted_novelty(X, space, **comparison) or reference.novelty
            self.reference_, self.kernel_scale_ = reference.complete(), reference.kernel_scale
        self.embedding_ = like_input(coordinates, Y)
        self._adopt_space(space, coordinates.shape[1])
        return self

    def _placed(
        self, X: MatrixLike, names: Sequence[str], callback: Callback | None = None
    ) -> dict[str, Any]:
        with reporting(self.callback, self.verbose, "placing") as report:
            return super()._placed(X, names, report)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = []  # coordinates have the precision of Y
        return tags
