"""What has to be found out about a map that somebody else made."""

from dataclasses import dataclass
from math import sqrt

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from embedkit.affinity import Neighbors
from embedkit.core.seeds import generator
from embedkit.core.tensors import column_medians
from embedkit.data.labels import on_host
from embedkit.data.matrices import dense
from embedkit.data.types import MatrixLike
from embedkit.data.validation import as_matrix
from embedkit.forces.centroid_tree import CentroidTree
from embedkit.forces.student import student

_FARTHEST = 1e12  # kernel widths; float32 still holds the products of such distances
_CHECKED_NEIGHBORS = 5
_CHANCE = 0.44  # unrelated rows give 0.5; even a linear projection of wide noise stays below this
_SCALE_ROWS = 1024
_SCALE_RANGE = 30.0


def check_map(Y: MatrixLike, n_rows: int, n_components: int | None) -> np.ndarray:
    """A copy of a user's coordinates as an (n_rows, c) array."""
    if Y is None:
        raise ValueError(
            "FrozenMap requires y to be passed, but the target y is None: give the map, fit(X, Y)."
        )
    Y = Y if hasattr(Y, "shape") else np.asarray(Y)
    if len(Y.shape) == 1:
        Y = on_host(Y)[:, None]
    coordinates = np.array(dense(as_matrix(Y, name="Y")), order="C")
    if len(coordinates) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows and Y has {len(coordinates)}: each row of X needs its position."
        )
    if n_components not in (None, coordinates.shape[1]):
        raise ValueError(f"n_components is {n_components!r}, but Y has {coordinates.shape[1]} columns.")
    return coordinates


def in_units(coordinates: Tensor, origin: Tensor, unit: float) -> Tensor:
    """Coordinates of any origin, scale and precision as float32."""
    return ((coordinates.double() - origin) / unit).clamp_(-_FARTHEST, _FARTHEST).float().contiguous()


@dataclass
class MapSample:
    """Some reference rows and their input neighbours, on the map scaled to put those about 1 apart."""

    points: Tensor  # (n, c): the whole map, divided by `unit`
    unit: float
    rows: Tensor  # (m,)
    found: Neighbors
    p: Tensor  # (m, k)
    gaps: Tensor  # (m, k) map distances to the neighbours

    @classmethod
    def of(cls, embedding: Tensor, rows: Tensor, found: Neighbors, p: Tensor) -> "MapSample":
        origin = column_medians(embedding).double()
        extent = float((embedding - origin).abs().max()) or 1.0
        gaps = ((embedding[found.indices].double() - embedding[rows, None]) / extent).norm(dim=2)
        apart = gaps[(gaps > 0) & (found.indices >= 0)]
        usual = float(apart.median()) if len(apart) else 1.0
        return cls(in_units(embedding, origin, extent * usual), extent * usual, rows, found, p, gaps / usual)

    def check_correspondence(self) -> None:
        """Refuse a map on which a row's input neighbours are plainly no nearer than any other rows."""
        distances = self.found.distances
        gaps = self.gaps[:, :_CHECKED_NEIGHBORS][distances[:, :_CHECKED_NEIGHBORS].isfinite()]
        if (distances == distances[0, 0]).all():
            return  # the input has no neighbourhoods to keep
        pairs = generator(0, "pairs").integers(len(self.points), size=(2, 8192))
        first, second = torch.as_tensor(pairs[:, pairs[0] != pairs[1]], device=gaps.device)
        usual = (self.points[first] - self.points[second]).double().norm(dim=1).sort().values
        share = float(torch.searchsorted(usual, gaps).double().mean()) / len(usual)
        # A uniform rank has variance 1/12, and a pair of neighbours is often counted from both ends.
        if share - 2 * sqrt(2 / 12 / len(gaps)) > _CHANCE and len(self.points) > 4 * _CHECKED_NEIGHBORS:
            raise ValueError(
                "The rows of X and Y do not correspond: rows that are neighbours in X lie no closer on the "
                "map than random rows do. Check that both are in the same order, and that `metric`, `scale` "
                "and `pca` are those that the map was made with."
            )

    def kernel_scale(self, order: Tensor, dof: float) -> float:
        """The scale at which the map has its lowest t-SNE cost: about 1 for a converged t-SNE map."""
        chosen = slice(None, None, -(-len(self.rows) // _SCALE_ROWS))
        here, p, near = self.points[self.rows[chosen]], self.p[chosen].double(), self.gaps[chosen].square()
        centres, masses, blurs = CentroidTree.build(self.points[order]).sources(here)
        far = ((here[:, None] - centres).square().sum(dim=2) + blurs).double()
        itself = far.masked_fill(masses != 1, torch.inf).argmin(dim=1, keepdim=True)
        masses.scatter_(1, itself, 0)

        def cost(log_scale: float) -> float:
            shrink = np.exp(-2 * log_scale)
            z = (masses * student(far * shrink, dof)[1]).sum().clamp(min=1e-300)
            return float(z.log() + dof * (p * (near * (shrink / dof)).log1p()).sum() / len(p))

        bounds = -np.log(_SCALE_RANGE), np.log(_SCALE_RANGE)
        return self.unit * float(np.exp(minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-4}).x))
