"""What every estimator does with new rows: place them, judge them, and explain the judgement."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from embedkit.affinity import NeighborIndex
from embedkit.core.device import computing
from embedkit.data.labels import group_codes, on_host
from embedkit.data.missing import check_missing, has_gaps
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, MatrixLike, Metric, Output, VectorLike, is_sparse
from embedkit.data.validation import is_tensor, like_input
from embedkit.novelty.design import Comparison
from embedkit.novelty.detector import Detector
from embedkit.novelty.reference_rows import ReferenceRows
from embedkit.strategies import dask
from embedkit.strategies.base import MapEstimator
from embedkit.strategies.placement import Placement
from embedkit.strategies.saving import Saveable

_FEW_ROWS = 96


class PlacingEstimator(Saveable, MapEstimator):
    """An estimator that takes new rows. A subclass calls `_prepare_detector` in `fit`, and has `_locate`."""

    n_jobs: int | None
    missing: str = "error"
    embedding_: Output
    groups_: np.ndarray | None = None
    _detector: Detector | ReferenceRows | None = None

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
        self._fitted_space()
        if dask.is_lazy(X):
            return dask.transform(self, X)
        values = self._checked(X)
        values = self._filled(values) if self.missing == "fill" else values
        return like_input(self._locate(values, ["embedding"])["embedding"], X)

    def place(self, X: MatrixLike) -> Placement:
        """Like `transform`, with each row's novelty, score and neighbours.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (m, n_features)
            The new rows.

        Returns
        -------
        Placement
        """
        self._fitted_space()
        if dask.is_lazy(X):
            return dask.place(self, X)  # type: ignore[return-value]
        return self._place_checked(self._checked(X), like=X)

    def contributions(self, X: MatrixLike) -> Output:
        """Say which input columns are behind each row's score.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n_features)
            The new rows.

        Returns
        -------
        ndarray or tensor of shape (m, n_features)
            Each column's share of the score, in the order of the fit's columns. A row's shares sum to one,
            and mean little unless its score is high.

        Examples
        --------
        >>> import numpy as np
        >>> from embedkit import FrozenMap
        >>> X = np.random.default_rng(0).normal(size=(200, 3))
        >>> FrozenMap().fit(X, X[:, :2]).contributions([[0, 0, 9]]).argmax(axis=1)
        array([2])
        """
        return like_input(self._contributions_checked(self._checked(X)), X)

    def calibrate(self, X: MatrixLike) -> Self:
        """Reset the limit from later rows that are known to be ordinary, to flag 1% of their like.

        The map stays as it is. A fault among these rows would count as ordinary from then on.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n_features)
            At least 20 rows, and better some hundreds, that were not among those of the fit.

        Returns
        -------
        self
        """
        values, detector = self._checked(X), self.detector_
        with computing(self.n_jobs):
            found = self._locate(self._filled(values), ["isolation"]) if detector.needs_index else {}
            self._detector = detector.calibrated(values, _isolation(found))
        return self

    @property
    def detector_(self) -> Detector:
        """What judges new rows. It is fitted on first use, so that a map alone pays nothing for it."""
        detector = self._detector
        if not isinstance(detector, Detector):
            self._fitted_space()
            with computing(self.n_jobs):
                detector = self._detector_from_format_1() if detector is None else Detector.fit(detector)
            self._detector = detector
        return detector

    @detector_.setter
    def detector_(self, detector: Detector) -> None:
        self._detector = detector

    def _locate(self, values: Matrix, names: Sequence[str]) -> dict[str, np.ndarray | Tensor]:
        """Those of the named fields of a `Placement` that this estimator has, for rows without gaps."""
        raise NotImplementedError

    def _detector_from_format_1(self) -> Detector:
        raise NotImplementedError

    def _prepare_detector(
        self,
        values: Matrix,
        *,
        groups: VectorLike = None,
        units: np.ndarray | None = None,
        metric: Metric | None = None,
        index: NeighborIndex | None = None,
    ) -> None:
        """Copy what the detector needs of the checked rows, gaps and all. Call it after `_adopt_space`.

        `units` numbers series whose rows are in time order. The neighbours on `index` become a view, in
        which case `_locate` must give the rows' "isolation".
        """
        assert self.space_ is not None
        self.groups_ = group_codes(groups, values.shape[0])
        comparison = Comparison.of(self.metric if metric is None else metric, self.space_)
        self._detector = ReferenceRows.take(values, comparison, groups=self.groups_, units=units, index=index)

    def _place_checked(self, values: Matrix, like: MatrixLike = None) -> Placement:
        """Place checked rows, which may have gaps whatever `missing` says."""
        detector = self.detector_
        names = [*Placement.MAP_FIELDS, *["isolation"] * detector.needs_index]
        whole = self._filled(values)
        with self._threads_for(values) if whole is values else computing(self.n_jobs):
            found = self._locate(whole, names)
            found["score"], found["novelty"] = detector.assess(values, _isolation(found))
        fields = {name: found.get(name) for name in Placement.ROW_FIELDS}
        if is_tensor(like) or type(found["embedding"]) is not np.ndarray:
            fields = {name: part if part is None else like_input(part, like) for name, part in fields.items()}
        return Placement(**fields, n_reference=len(self.embedding_))

    def _contributions_checked(self, values: Matrix) -> np.ndarray:
        with computing(self.n_jobs):
            return self.detector_.contributions(values)

    def _threads_for(self, values: Matrix) -> AbstractContextManager[None]:
        """A few dense rows start no threads, and limiting the pools would take longer than judging them."""
        is_small = not is_sparse(values) and len(values) <= _FEW_ROWS and self.detector_.space is None
        return nullcontext() if is_small else computing(self.n_jobs)

    def _filled(self, values: Matrix) -> Matrix:
        if not has_gaps(values):
            return values
        with computing(self.n_jobs):
            return self.detector_.fill(values)

    def _checked(self, X: MatrixLike) -> Matrix:
        gaps = check_missing(self.missing, self.metric)
        return self._fitted_space().check(X, owner=type(self).__name__, gaps=gaps)

    def _fitted_space(self) -> InputSpace:
        if not hasattr(self, "space_"):
            check_is_fitted(self, "space_")
        if self.space_ is None:
            raise ValueError(
                "This map was fitted to a graph, so new rows have nothing to be compared with. "
                "Use FrozenMap().fit(X, embedding_) with the rows' features."
            )
        return self.space_

    def _export_state(self) -> dict[str, object]:
        own = {} if self.space_ is None else {"novelty": self.detector_, "groups": self.groups_}
        return super()._export_state() | own

    def _import_state(self, state: dict[str, Any]) -> None:
        super()._import_state(state)
        if "novelty" in state:
            self._detector, self.groups_ = state["novelty"], state["groups"]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "fill"
        return tags


def _isolation(found: dict[str, np.ndarray | Tensor]) -> np.ndarray | None:
    return on_host(found["isolation"]) if "isolation" in found else None
