"""`FrozenMap`, and the `transform` and `place` that it shares with `TSNE`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, Self

import torch
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from embedkit.affinity import Perplexity, build_index, check_perplexity
from embedkit.core.arguments import check_number, check_seed
from embedkit.core.device import DeviceLike, computing, resolve_device
from embedkit.core.progress import Callback, reporting
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import MatrixLike, Metric, MetricParams, Output, RandomState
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

    def transform(self, X: MatrixLike) -> Output:
        """Place new rows on the fitted map, which does not move.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (m, n_features)
            The new rows. Under ``metric="precomputed"``, their (m, n) distances to the reference rows.

        Returns
        -------
        ndarray or tensor of shape (m, n_components)
            The coordinates. Those of a row depend on that row alone.
        """
        self._fitted()
        return dask.transform(self, X) if dask.is_lazy(X) else self._placed(X, ["embedding"])["embedding"]

    def place(self, X: MatrixLike) -> Placement:
        """Like `transform`, with each row's novelty, divergence and neighbours.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (m, n_features)
            The new rows.

        Returns
        -------
        Placement
        """
        reference, _ = self._fitted()
        if dask.is_lazy(X):
            return dask.place(self, X)  # type: ignore[return-value]
        return Placement(**self._placed(X, Placement.ROW_FIELDS), n_reference=reference.index.n_rows)

    def _placed(self, X: MatrixLike, names: Sequence[str]) -> dict[str, Output]:
        reference, space = self._fitted()
        values = space.check(X, owner=type(self).__name__)
        # Limiting the thread pools is a tenth of one row's time, and only a matrix product would use them.
        has_product = space.axes is not None or reference.index.uses_blas
        serial = values.shape[0] == 1 and not has_product and reference.is_complete
        with nullcontext() if serial else computing(self.n_jobs), self._placing_progress() as callback:
            fields = reference.collect(values, names, space=space, callback=callback)
        return {name: like_input(field, X) for name, field in fields.items()}

    def _placing_progress(self) -> AbstractContextManager[Callback | None]:
        return nullcontext()

    def _fitted(self) -> tuple[ReferenceMap, InputSpace]:
        if not hasattr(self, "reference_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        if self.reference_ is None or self.space_ is None:
            raise ValueError(
                "This map was fitted to a graph, so new rows have nothing to be compared with. "
                "Use FrozenMap().fit(X, embedding_) with the rows' features."
            )
        return self.reference_, self.space_

    def _export_state(self) -> dict[str, object]:
        if self.reference_ is not None:
            with computing(self.n_jobs):
                self.reference_.complete()
        return super()._export_state()


class FrozenMap(ReferenceEstimator):
    """Places new rows on any finished map, whoever made it, and says how far to trust each.

    Parameters
    ----------
    n_components : int, default=None
        The map's dimensions. None takes them from Y.
    perplexity : float or list of float, default=30
        The effective number of reference rows that attract a new row. A list gives a multiscale mixture.
    kernel_scale : float, default=None
        The a of the map's kernel 1 / (1 + d²/a²), in the map's units. None estimates it.
    dof : float, default=1
        The kernel's degrees of freedom, as for `TSNE`.
    metric : str or callable, default="euclidean"
        How rows are compared, as for `TSNE`. This and the next three are best as the map was made.
    metric_params : dict, default=None
        Further arguments of the metric.
    scale : bool, default=False
        Standardise the columns.
    pca : int, default=None
        Reduce the rows to this many principal components first.
    device : {"auto", "cpu", "cuda"} or torch.device, default="auto"
        Where the work is done.
    n_jobs : int, default=None
        The number of threads. None and -1 mean all cores.
    random_state : int, Generator or RandomState, default=None
        Picks the rows that check the map and estimate the kernel scale. None acts as 0.
    verbose : int, default=0
        Show a progress bar while placing.
    callback : callable, default=None
        Called with a `Progress` that shows each chunk of placed rows. Its result is ignored, since every
        row gets a place; raise an exception to give up.

    Attributes
    ----------
    embedding_ : ndarray or tensor of shape (n, n_components)
        A copy of Y.
    kernel_scale_ : float
        The kernel scale in use.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    References
    ----------
    Poličar, Stražar and Zupan (2023). Embedding to reference t-SNE space addresses batch effects in
    single-cell classification. Machine Learning 112, 721–740.

    Examples
    --------
    >>> import numpy as np
    >>> from embedkit import FrozenMap
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> atlas = FrozenMap().fit(X[:150], X[:150, :2])
    >>> atlas.transform(X[150:]).shape
    (50, 2)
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
        """Adopt a map of the reference rows, keeping its units and origin.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
            The reference rows. Under ``metric="precomputed"``, their (n, n) distances.
        Y : array-like of shape (n, n_components)
            Their coordinates.

        Returns
        -------
        self
        """
        dof = check_number("dof", self.dof, low=0.01, high=1000)
        if self.kernel_scale is not None:
            check_number("kernel_scale", self.kernel_scale, above=0)
        seed = check_seed(self.random_state)
        with computing(self.n_jobs):
            space, features = InputSpace.fit(X, scale=self.scale, pca=self.pca, metric=self.metric)
            n = features.shape[0]
            coordinates = check_map(Y, n, self.n_components)
            perplexity = check_perplexity(self.perplexity, n)
            device = resolve_device(self.device, n, device_of(X))
            index = build_index(features, self.metric, self.metric_params, device)
            reference = ReferenceMap(index, torch.tensor(coordinates, device=device), perplexity, dof)
            reference.adopt(self.kernel_scale, seed)
            comparison = {"scale": self.scale, "metric": self.metric, "metric_params": self.metric_params}
            reference.novelty = cross_fitted_novelty(X, space, **comparison) or reference.novelty
            self.reference_, self.kernel_scale_ = reference.complete(), reference.kernel_scale
        self.embedding_ = like_input(coordinates, Y)
        self._adopt_space(space, coordinates.shape[1])
        return self

    def _placing_progress(self) -> AbstractContextManager[Callback | None]:
        return reporting(self.callback, self.verbose, "placing")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = []  # coordinates have the precision of Y
        return tags
