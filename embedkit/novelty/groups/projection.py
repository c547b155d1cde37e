"""The dense coordinates in which a batch is compared with a reference, whatever the features and metric."""

from dataclasses import dataclass, replace

import numpy as np

from embedkit.affinity import NeighborIndex
from embedkit.core.threads import slices
from embedkit.data.matrices import (
    ANGULAR,
    dense,
    directions,
    principal_axes,
    robust_frame,
    sample_rows,
    unit_for,
)
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, is_sparse

_WIDEST = 256  # more columns are reduced to principal components
_COMPONENTS = 50
_FITTED_ROWS = 5000
_BATCH_AXES = 30
_DROPPED_AXES = 10  # at most
_OUTSTANDING = 1.6  # times the variance along the next direction


@dataclass(frozen=True)
class Dropped:
    """A batch along its own main directions outside the reference's principal components.

    The reference hardly varies there and counts as zero, so this is where a new kind of row often shows.
    """

    coordinates: np.ndarray  # (m, e), in the units of the features
    axes: np.ndarray  # (n_features, e)

    @classmethod
    def of(cls, space: InputSpace, values: Matrix) -> "Dropped | None":
        """For checked rows without gaps; None if `space` drops nothing, or the rows are too few."""
        if space.axes is None or values.shape[0] <= _DROPPED_AXES:
            return None
        assert space.shift is not None and space.factor is not None
        sample = values[sample_rows(values.shape[0], _FITTED_ROWS)]
        mean = (np.asarray(sample.mean(axis=0, dtype=np.float64)).ravel() - space.shift) * space.factor
        scaled = (
            sample.multiply(space.factor).tocsr()
            if is_sparse(sample)
            else replace(space, axes=None).apply(sample)
        )
        axes = np.column_stack([principal_axes(scaled, _BATCH_AXES), mean / (np.linalg.norm(mean) or 1)])
        axes, sizes, _ = np.linalg.svd(axes - space.axes @ (space.axes.T @ axes), full_matrices=False)
        axes = axes[:, sizes > 1e-3]
        if not axes.shape[1]:
            return None
        along = replace(space, axes=axes).apply(sample).astype(np.float64)
        _, sizes, turned = np.linalg.svd(along, full_matrices=False)
        # Noise and the known kinds of row vary there too, but evenly over many directions.
        usual = sizes[_DROPPED_AXES] if len(sizes) > _DROPPED_AXES else 0
        axes = axes @ turned[sizes**2 > _OUTSTANDING * usual**2].T
        return cls(replace(space, axes=axes).apply(values), axes) if axes.shape[1] else None


@dataclass(frozen=True)
class Projection:
    """From features to points: their directions under an angular metric, centred, and not too many."""

    angular: str | None
    space: InputSpace
    keeps_neighbors: bool  # whether the nearest points are those of the nearest rows

    @classmethod
    def fit(cls, index: NeighborIndex, features: Matrix) -> tuple["Projection", np.ndarray]:
        """The projection that suits an index's rows and a batch's features, and the points of the former."""
        sample = index.indexed_rows(sample_rows(index.n_rows, _FITTED_ROWS))
        angular = str(index.metric) if index.metric in ANGULAR else None
        angular = "cosine" if angular and is_sparse(sample) else angular  # centring would fill the rows
        sample, width = directions(sample, angular) if angular else sample, sample.shape[1]
        if width > _WIDEST:
            space = InputSpace.fit(sample, pca=_COMPONENTS)[0]
            if own := Dropped.of(space, directions(features, angular) if angular else features):
                space = replace(space, axes=np.column_stack([np.asarray(space.axes), own.axes]))
        else:
            centre, reach = robust_frame(sample)
            space = InputSpace(width, None, centre, np.full(width, 1 / unit_for(reach)))
        projection = cls(
            angular, space, space.axes is None and index.metric in ("euclidean", "sqeuclidean", angular)
        )
        blocks = slices(index.n_rows, _FITTED_ROWS)
        return projection, np.concatenate([projection.points(index.indexed_rows(rows)) for rows in blocks])

    @property
    def unit(self) -> float:
        """The length in the features that is 1 among the points."""
        assert self.space.factor is not None
        return float(1 / self.space.factor[0])

    def points(self, features: Matrix) -> np.ndarray:
        return dense(self.space.apply(self._rows(features)))

    def with_dropped(self, features: Matrix, dropped: Dropped | None) -> np.ndarray:
        """The points, followed by what the model's `pca` dropped."""
        if dropped is None:
            return self.points(features)
        extra = dropped.coordinates / self.lengths(features)
        return np.column_stack([self.points(features), extra.astype(np.float32)])

    def moved(self, features: Matrix, steps: np.ndarray) -> np.ndarray:
        """The features whose points lie `steps` farther on."""
        steps = steps if self.space.axes is None else steps @ self.space.axes.T
        return np.asarray(dense(features) + steps * self.lengths(features))

    def _rows(self, features: Matrix) -> Matrix:
        return directions(features, self.angular) if self.angular else features

    def lengths(self, features: Matrix) -> np.ndarray:
        """(m, 1): for each row, the length in its features that is 1 among the points."""
        if not self.angular:
            return np.full((features.shape[0], 1), self.unit)
        sizes = np.asarray((features * self._rows(features)).sum(axis=1)).reshape(-1, 1)
        return np.where(sizes > 0, sizes, 1) * self.unit
