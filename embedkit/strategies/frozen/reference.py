"""A neighbour index with map coordinates for its rows: all that placing new rows takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity import (
    NeighborIndex,
    Neighbors,
    Perplexity,
    check_perplexity,
    neighbor_count,
    own_probabilities,
    query_probabilities,
)
from embedkit.core.arguments import check_number
from embedkit.core.device import chunk_elements, require_memory
from embedkit.core.modelfile.codec import storable
from embedkit.core.progress import Callback, Progress
from embedkit.core.seeds import generator
from embedkit.core.tensors import column_medians
from embedkit.core.threads import slices
from embedkit.data.preprocessing import InputSpace
from embedkit.data.types import Matrix
from embedkit.forces.centroid_tree import CentroidTree, spatial_order
from embedkit.novelty.calibration import NoveltyScale
from embedkit.novelty.views.isolation import SCORED_NEIGHBORS, isolation
from embedkit.optimize.insertion import insert
from embedkit.optimize.objectives.conditional import NewRows
from embedkit.strategies.frozen.adoption import MapSample, in_units

_REPORTED_NEIGHBORS = 15
_CHECKED_ROWS = 4096
_NEAR_COPY, _COPY = 0.1, 1e-3  # the nearest distance as a share of the next
STIFFEST = 1e8


class ScaledMap(NamedTuple):
    """The map in the kernel's units: `points = (embedding - origin) / kernel_scale`."""

    origin: Tensor
    points: Tensor
    tree: CentroidTree


@storable("reference_map")
@dataclass
class ReferenceMap:
    """The tensors behind `FrozenMap` and `TSNE.place`. Make one with `build`.

    `order` is worked out on first use, so that a fit which places nothing pays nothing.
    """

    index: NeighborIndex
    embedding: Tensor  # (n, c), in the map's own units and precision
    perplexity: list[float]
    dof: float
    kernel_scale: float = 1.0
    order: Tensor | None = None  # the map's `spatial_order`
    novelty: NoveltyScale | None = None  # of the rows' isolation; only format 1 has it

    def check_stored(self) -> None:
        n = self.index.n_rows
        check_number("kernel_scale", self.kernel_scale, above=0)
        check_number("dof", self.dof, above=0)
        fits = self.embedding.ndim == 2 and len(self.embedding) == n and self.embedding.isfinite().all()
        if self.order is not None:
            fits = fits and self.order.shape == (n,) and self.order.min() >= 0 and self.order.max() < n
        if not fits:
            raise ValueError("the map does not match its rows")

    @classmethod
    def build(
        cls, index: NeighborIndex, embedding: Tensor, *, perplexity: Perplexity = 30.0, dof: float = 1.0
    ) -> "ReferenceMap":
        """For a t-SNE map of the index's rows. `embedding` lies on the index's device."""
        # A precomputed matrix is the caller's, is n × n, and is of no use to new rows.
        return cls(index.without_distances(), embedding.clone(), check_perplexity(perplexity), float(dof))

    def adopt(self, kernel_scale: float | None, seed: int) -> None:
        """For anybody's map: check that it is one of the index's rows, and estimate a missing scale."""
        n, device = self.index.n_rows, self.embedding.device
        n_bytes = min(n, _CHECKED_ROWS) * self.n_neighbors * (40 + 24 * self.embedding.shape[1])
        require_memory(
            n_bytes, device, f"Checking a map over {self.n_neighbors:,} neighbours", "Use a lower perplexity."
        )
        chosen = generator(seed, "calibration").choice(n, min(n, _CHECKED_ROWS), replace=False)
        rows = torch.as_tensor(np.sort(chosen), device=device)
        sample = MapSample.of(
            self.embedding, rows, *own_probabilities(self.index, self.perplexity, self.n_neighbors, rows)
        )
        sample.check_correspondence()
        self.order = spatial_order(sample.points)
        self.kernel_scale = float(kernel_scale or sample.kernel_scale(self.order, self.dof))
        self.index = self.index.without_distances()

    def complete(self) -> "ReferenceMap":
        """Do now the work that the first placement would do."""
        self.scaled_map  # noqa: B018
        return self

    @property
    def is_complete(self) -> bool:
        return "scaled_map" in vars(self)

    @cached_property
    def n_neighbors(self) -> int:
        others = self.index.n_rows - 1
        return max(neighbor_count(self.perplexity, others), min(SCORED_NEIGHBORS, others))

    @cached_property
    def scaled_map(self) -> ScaledMap:
        origin = column_medians(self.embedding).double()
        points = in_units(self.embedding, origin, self.kernel_scale)
        if self.order is None:
            self.order = spatial_order(points)
        return ScaledMap(origin, points, CentroidTree.build(points[self.order]))

    def collect(
        self,
        values: Matrix,
        names: Sequence[str],
        *,
        space: InputSpace | None = None,
        callback: Callback | None = None,
    ) -> dict[str, Tensor]:
        """The named fields of a `Placement`, or "isolation", in chunks so that only the results grow."""
        m, width = values.shape[0], self.index.query_width(values)
        chunks = slices(m, 4 * chunk_elements(self.embedding.device) // max(self.n_neighbors, width)) or [
            slice(0, 0)
        ]
        parts = []
        for step, rows in enumerate(chunks, start=1):
            features = values[rows] if space is None else space.apply(values[rows])
            placed = self._place_chunk(features)
            parts.append([getattr(placed, name) for name in names])
            if callback:
                callback(placed.progress(step, len(chunks)))
        return dict(zip(names, map(torch.cat, zip(*parts, strict=True)), strict=True))

    def _place_chunk(self, features: Matrix) -> "_Chunk":
        origin, points, tree = self.scaled_map
        found, p = query_probabilities(self.index, features, self.perplexity, self.n_neighbors)

        # The divergence alone may put a near copy of a reference row anywhere among their common
        # neighbours, so a spring to that row stiffens as the two become equal.
        nearest, closeness = found.indices[:, 0], _closeness(found.distances)
        anchors, stiffness = points.index_select(0, nearest), closeness.pow(-2).mul_(_NEAR_COPY**2).sub_(1)
        is_copy = closeness <= _COPY
        rows = NewRows(found.indices, p, anchors, stiffness.clamp_(0, STIFFEST))
        positions, kl = insert(points, tree, rows, self.dof)

        positions = origin.add(positions, alpha=self.kernel_scale).to(self.embedding.dtype)
        embedding = self.embedding.index_select(0, nearest).where(is_copy[:, None], positions)
        return _Chunk(self, found, p, embedding, kl.clamp_(min=0))


@dataclass
class _Chunk:
    """Placed rows, with the fields of a `Placement` worked out only when they are read."""

    reference: ReferenceMap
    found: Neighbors
    p: Tensor
    embedding: Tensor
    kl: Tensor

    @property
    def isolation(self) -> Tensor:
        return torch.from_numpy(isolation(self.found.distances.cpu().numpy()))

    @property
    def neighbors(self) -> Tensor:
        return self.found.indices[:, :_REPORTED_NEIGHBORS].long()

    @property
    def distances(self) -> Tensor:
        shown, unit = self.found.distances[:, :_REPORTED_NEIGHBORS], self.reference.index.distance_unit
        return shown.contiguous() if unit == 1 else shown.double() * unit

    @property
    def weights(self) -> Tensor:
        shown = self.p[:, :_REPORTED_NEIGHBORS]
        return shown / shown.sum(dim=1, keepdim=True)

    def progress(self, step: int, n_steps: int) -> Progress:
        return Progress(step, n_steps, lambda: self.embedding, lambda: float(self.kl.mean()))


def _closeness(distances: Tensor) -> Tensor:
    """Each row's nearest distance over the next different one: 0 for a copy, 1 if all are the same."""
    nearest = distances[:, :1].contiguous()
    following = torch.searchsorted(distances, nearest, right=True).clamp_(max=distances.shape[1] - 1)
    return (nearest / distances.gather(1, following)).nan_to_num_(0).view(-1)
