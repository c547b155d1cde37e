"""From a user's rows to a network's inputs: centred, near one in size, and not too many."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from torch import Tensor, nn

from embedkit.affinity.neighbors.distances import resolve_metric
from embedkit.core.modelfile.codec import storable
from embedkit.data.matrices import (
    ANGULAR,
    column_moments,
    dense,
    directions,
    principal_axes,
    robust_frame,
    typical_rows,
    unit_for,
)
from embedkit.data.modules import Affine, Clip, Directions
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix, Metric, MetricParams, is_sparse
from embedkit.novelty.views.projection import Projection

_NARROW = 128  # columns that a built-in network takes as they are
_FEWEST_AXES, _MOST_AXES = 64, 256
_LARGEST_AXES_SIZE = 1 << 25  # numbers in all; a model must stay portable
_MOST_SPARSE_COLUMNS = 1024
_MARGIN = 2.0

Points = TypeVar("Points", np.ndarray, Tensor)


@storable("input_scaling")
@dataclass
class InputScaling:
    """The user's preprocessing (`space`), directions under an angular metric, then the network's `frame`."""

    space: InputSpace
    angular: str | None  # "cosine" or "correlation"
    frame: InputSpace
    limit: float = 1.0  # inputs are clipped here: one wild value must not derail training or overflow

    @classmethod
    def fit(
        cls, space: InputSpace, features: Matrix, metric: Metric, params: MetricParams, *, reduce: bool
    ) -> "InputScaling":
        """Fit to features of `space`. With `reduce`, many columns give way to their main directions."""
        sparse = is_sparse(features)
        if sparse and not reduce and features.shape[1] > _MOST_SPARSE_COLUMNS:
            raise ValueError(
                f"A custom module takes dense rows, and X has {features.shape[1]:,} sparse columns. "
                "Set pca to the module's input width, or pass a dense X."
            )
        angular = metric if metric in ANGULAR else None
        angular = "cosine" if angular and sparse else angular  # centring would fill the rows
        rows = directions(features, angular) if angular else features
        rows = rows[typical_rows(rows)]
        weights, mixing = _linear_form(metric, params, rows)
        rows = rows if weights is None else dense(rows) * weights
        unit = unit_for(robust_frame(rows)[1])
        rows = rows if unit == 1 else rows.astype(np.float64) / unit
        mean, deviation = column_moments(rows)
        width, axes = rows.shape[1], None
        if mixing is not None:
            axes, deviation = mixing, column_moments(rows @ mixing)[1]
        elif reduce and width > _NARROW:
            count = min(_MOST_AXES, *rows.shape, max(_FEWEST_AXES, _LARGEST_AXES_SIZE // width))
            axes = principal_axes(rows, count)
        size = np.sqrt(np.square(deviation).sum() / min(width, _NARROW if reduce else width)) or 1.0
        units = unit / (np.ones(width) if weights is None else weights)
        return cls(space, angular, InputSpace(width, None, mean * units, 1 / (size * units), axes))

    @property
    def width(self) -> int:
        return self.frame.width

    @property
    def mixes(self) -> bool:
        """Whether the frame's axes are as many as its columns, and so leave nothing out."""
        return self.frame.axes is not None and self.frame.width == self.frame.n_features

    def points(self, values: Matrix) -> np.ndarray:
        """The inputs of checked rows, then the length that any axes leave out."""
        rows = self.space.apply(values)
        rows = directions(rows, self.angular) if self.angular else rows
        points = self._project(rows) if self.frame.axes is None else self.frame.points(rows)
        if self.mixes:
            points[:, -1] = 0
        return points

    @cached_property
    def _project(self) -> Projection:
        return Projection(self.frame)

    def inputs(self, points: Points) -> Points:
        """What the network is given for these `points`, an array or a tensor."""
        return (points if self.frame.axes is None else points[:, :-1]).clip(-self.limit, self.limit)

    def admit(self, points: np.ndarray) -> None:
        """Widen the limit to leave these points unclipped, but for absurdly far ones."""
        self.limit = max(self.limit, _MARGIN * float(np.abs(points[typical_rows(points)]).max()))

    def as_module(self) -> nn.Sequential:
        """The same steps in tensor operations, from raw rows to inputs."""
        angular = [Directions(self.angular == "correlation")] if self.angular else []
        return nn.Sequential(Affine(self.space), *angular, Affine(self.frame), Clip(self.limit))


def _linear_form(
    metric: Metric, params: MetricParams, rows: Matrix
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Factors on the columns, and then a matrix, after which rows differ about as the metric says.

    Without them, a network would hardly see the small columns that such a metric counts in full.
    """
    metric, params = resolve_metric(metric, params, rows)
    if metric == "seuclidean":
        squared = 1 / np.asarray(params["V"], np.float64)
    elif metric == "mahalanobis":
        squared = np.diagonal(params["VI"]).astype(np.float64)
    elif metric == "minkowski" and params.get("w") is not None:
        squared = np.asarray(params["w"], np.float64) ** (2 / params.get("p", 2))
    elif metric == "canberra":
        sizes = np.abs(dense(rows)).mean(axis=0, dtype=np.float64) ** 2 + column_moments(rows)[1] ** 2
        squared = np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    else:
        return None, None
    if squared.shape != rows.shape[1:] or not (squared > 0).any():
        return None, None  # the neighbour search says what is wrong
    # A column that does not count still needs a factor that can be divided by.
    weights = np.sqrt(np.where(squared > 0, squared, 1e-24 * squared[squared > 0].min()))
    if metric != "mahalanobis":
        return weights, None
    sizes, axes = np.linalg.eigh(np.asarray(params["VI"]) / np.outer(weights, weights))
    return weights, np.ascontiguousarray((axes * np.sqrt(sizes.clip(min=0)))[:, ::-1])
