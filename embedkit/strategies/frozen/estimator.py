"""`FrozenMap`, and the insertion of new rows that it shares with `TSNE`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from embedkit.affinity import NeighborIndex, Perplexity, build_index, check_perplexity
from embedkit.core.arguments import check_dof, check_integer, check_number, check_seed
from embedkit.core.device import DeviceLike, computing, resolve_device
from embedkit.core.progress import Callback, reporting
from embedkit.data.labels import group_codes, on_host
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, MatrixLike, Metric, MetricParams, RandomState, VectorLike, is_sparse
from embedkit.data.validation import device_of, like_input
from embedkit.novelty.detector import Detector
from embedkit.novelty.gaps import filled
from embedkit.novelty.groups.projection import Dropped
from embedkit.novelty.profile import Profile
from embedkit.strategies.frozen.adoption import check_map
from embedkit.strategies.frozen.batch.extension import extended, extended_annotations, with_group_axes
from embedkit.strategies.frozen.batch.placing import Batches, PlacedBatch, place_batch
from embedkit.strategies.frozen.batch.result import BatchPlacement
from embedkit.strategies.frozen.reference import ReferenceMap
from embedkit.strategies.placing_estimator import PlacingEstimator


class ReferenceEstimator(PlacingEstimator):
    """An estimator whose fitted `reference_` takes new rows."""

    reference_: ReferenceMap | None
    _parts: ClassVar = {"reference": "reference_"}

    def place_batch(self, X: MatrixLike, *, correct: bool | VectorLike = False) -> BatchPlacement:
        """Place rows that arrived together, and give those that are new together an island of their own.

        Unlike in `place`, a row's result depends on the other rows. The map does not move.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n_features)
            The new rows.
        correct : bool or array-like of shape (m,), default=False
            Remove the batch's shift first. Labels, one for each row, make several batches with a shift each.

        Returns
        -------
        BatchPlacement

        Examples
        --------
        >>> import numpy as np
        >>> from embedkit import FrozenMap
        >>> X = np.random.default_rng(0).normal(size=(400, 4))
        >>> atlas = FrozenMap().fit(X[:300], X[:300, :2])
        >>> X[370:, 3] += 12
        >>> atlas.place_batch(X[300:]).group_sizes
        (30,)
        """
        return self._place_together(self._checked(X), correct).placement.like(X)

    def extend(self, X: MatrixLike, *, correct: bool | VectorLike = False) -> "FrozenMap":
        """Make a map that holds these rows too, where `place_batch` puts them. This one stays as it is.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n_features)
            The new rows.
        correct : bool or array-like of shape (m,), default=False
            As for `place_batch`. The map then keeps the corrected rows.

        Returns
        -------
        FrozenMap
            Its `embedding_` has the old coordinates, bit for bit, and then the new ones. Its `added_`, which
            is not saved, is the new rows' `BatchPlacement`. Labels in `annotations_` are transferred to them.

        Examples
        --------
        >>> import numpy as np
        >>> from embedkit import FrozenMap
        >>> X = np.random.default_rng(0).normal(size=(400, 4))
        >>> FrozenMap().fit(X[:300], X[:300, :2]).extend(X[300:]).embedding_.shape
        (400, 2)
        """
        values = self._checked(X)
        batch, (reference, space) = self._place_together(values, correct), self._fitted()
        own = self.get_params(deep=False)
        shared = own.keys() & FrozenMap().get_params().keys() - {"callback"}
        bigger = FrozenMap(**{name: own[name] for name in shared})
        bigger.kernel_scale = reference.kernel_scale
        with computing(self.n_jobs):
            space, features = (
                (space, batch.features) if reference.index.params else with_group_axes(space, batch)
            )
            bigger.reference_ = extended(reference, features, batch.placement.embedding).complete()
            # The map keeps a shifted dense row as corrected, so its like is no more ordinary than before.
            is_kept_as_given = (batch.sizes == 0) | (on_host(batch.placement.group) >= 0)
            is_kept_as_given |= is_sparse(features)
            bigger.detector_ = self.detector_.including(values[is_kept_as_given])
        bigger.embedding_ = like_input(bigger.reference_.embedding.clone(), self.embedding_)
        bigger.kernel_scale_, bigger.added_ = reference.kernel_scale, batch.placement.like(X)
        bigger._adopt_space(space, reference.embedding.shape[1])
        if self.groups_ is not None:
            bigger.groups_ = np.pad(
                self.groups_, (0, values.shape[0]), constant_values=self.groups_.max() + 1
            )
        if hasattr(self, "annotations_"):
            bigger.annotations_ = extended_annotations(self.annotations_, batch.placement.like(None))
        return bigger

    def nearest_rows(self, k: int = 5) -> np.ndarray | None:
        """Each fitted row's nearest other rows in the data, which a page shows for a pinned point.

        Parameters
        ----------
        k : int, default=5
            How many, or all other rows if there are fewer.

        Returns
        -------
        ndarray of shape (n, k), or None
            Positions, nearest first. None for a map of distances or of a graph, which keeps no rows.
        """
        check_is_fitted(self)
        if self.reference_ is None or self.reference_.index.precomputed:
            return None
        index = self.reference_.index
        with computing(self.n_jobs):
            return index.own_neighbors(min(check_integer("k", k), index.n_rows - 1)).indices.cpu().numpy()

    def _place_together(self, values: Matrix, correct: bool | VectorLike) -> PlacedBatch:
        reference, space = self._fitted()
        if reference.index.precomputed:
            raise ValueError(
                "New rows inform each other through their features, which precomputed distances lack. "
                "Use `place`, or adopt the map with FrozenMap().fit(X, embedding_) on the rows' features."
            )
        batches, whole = Batches.parse(correct, values.shape[0]), self._filled(values)
        with computing(self.n_jobs), self._placing_progress() as callback:
            batch = place_batch(
                reference,
                space.apply(whole),
                batches=batches,
                dropped=Dropped.of(space, whole),
                alone=partial(self.detector_.assess, values),
                reference_groups=self.groups_,
                callback=callback,
            )
        if batches is not None:
            batch.warn_if_uncorrected(batches)
        return batch

    def _locate(self, values: Matrix, names: Sequence[str]) -> dict[str, np.ndarray | Tensor]:
        reference, space = self._fitted()
        # Limiting the thread pools is a tenth of one row's time, and only a matrix product would use them.
        has_product = space.axes is not None or reference.index.uses_blas
        serial = values.shape[0] == 1 and not has_product and reference.is_complete
        with nullcontext() if serial else computing(self.n_jobs), self._placing_progress() as callback:
            return dict(reference.collect(values, names, space=space, callback=callback))

    def _placing_progress(self) -> AbstractContextManager[Callback | None]:
        return nullcontext()

    def _fitted(self) -> tuple[ReferenceMap, InputSpace]:
        space = self._fitted_space()
        assert self.reference_ is not None
        return self.reference_, space

    def _judge_by(self, index: NeighborIndex, values: Matrix, groups: np.ndarray | None) -> None:
        """Prepare the detector for the checked rows that `index` was made from."""
        if index.precomputed:  # at once, as the matrix is not kept
            self.groups_, self.detector_ = groups, Detector.of_index(index, groups)
        else:
            self._prepare_detector(values, groups=groups, metric=index.metric, index=self._judging(index))

    def _judging(self, index: NeighborIndex) -> NeighborIndex | None:
        """The index, if its rows are neither dense nor Euclidean, so that only it knows what is near."""
        return None if index.is_euclidean or self._fitted_space().axes is not None else index

    def _detector_from_format_1(self) -> Detector:
        reference, space = self._fitted()
        index = reference.index
        if index.precomputed:
            assert reference.novelty is not None
            return Detector.of_scores(Profile(), "neighbors", reference.novelty)
        return Detector.of_features(
            index.indexed_rows(slice(None)), space, index.metric, index=self._judging(index)
        )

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
    missing : {"error", "fill"}, default="error"
        Whether NaN is refused, or is a gap that the row's other columns fill, in `fit` and in new rows.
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
    added_ : BatchPlacement
        Only on a map that `extend` made: the placement of the rows that it added.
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

    added_: BatchPlacement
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
        missing: str = "error",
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
        self.missing = missing
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.callback = callback

    def fit(self, X: MatrixLike, Y: MatrixLike, *, groups: VectorLike = None) -> Self:
        """Adopt a map of the reference rows, keeping its units and origin.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, n_features)
            The reference rows. Under ``metric="precomputed"``, their (n, n) distances.
        Y : array-like of shape (n, n_components)
            Their coordinates.
        groups : array-like of shape (n,), default=None
            Labels, such as the patient, of rows that are alike in a way that new rows will not share.
            Novelty is then calibrated on whole groups. Copies and time order need no labels.

        Returns
        -------
        self
        """
        dof = check_dof(self.dof)
        if self.kernel_scale is not None:
            check_number("kernel_scale", self.kernel_scale, above=0)
        seed = check_seed(self.random_state)
        with computing(self.n_jobs):
            whole = filled(X, self.missing, self.metric)
            space, features = InputSpace.fit(whole, scale=self.scale, pca=self.pca, metric=self.metric)
            n = features.shape[0]
            coordinates, codes = check_map(Y, n, self.n_components), group_codes(groups, n)
            perplexity = check_perplexity(self.perplexity, n)
            device = resolve_device(self.device, n, device_of(X))
            index = build_index(features, self.metric, self.metric_params, device)
            reference = ReferenceMap(index, torch.tensor(coordinates, device=device), perplexity, dof)
            reference.adopt(self.kernel_scale, seed)
            self.reference_, self.kernel_scale_ = reference.complete(), reference.kernel_scale
            self.embedding_ = like_input(coordinates, Y)
            self._adopt_space(space, coordinates.shape[1])
            self._judge_by(index, space.check(X, finite=False), codes)
        return self

    def _placing_progress(self) -> AbstractContextManager[Callback | None]:
        return reporting(self.callback, self.verbose, "placing")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = []  # coordinates have the precision of Y
        return tags
