"""The joint descent over all frames: prepared once, solved for any λ."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity import NeighborIndex
from embedkit.core.graph import Graph, inverse_permutation
from embedkit.core.progress import Callback
from embedkit.data.matrices import typical_rows
from embedkit.data.time.timeline import Timeline
from embedkit.data.types import Matrix, is_sparse
from embedkit.forces import Repulsion
from embedkit.optimize import Divergence, Objective, Phase, descend, pca_layout
from embedkit.optimize.coarse import Grouping, arranged
from embedkit.optimize.layouts import require_room
from embedkit.optimize.objectives.springs import Paths, WithPathSprings
from embedkit.optimize.schedules import COARSE_ROWS
from embedkit.strategies.dynamic.frames import FrameDivergence, counted_sizes, frame_graph, is_full
from embedkit.strategies.dynamic.links import StepProjection, StepStatistics
from embedkit.strategies.dynamic.pooled import pooled_graph
from embedkit.strategies.dynamic.settings import DynamicSettings

Rows = np.ndarray | slice

_ALL = slice(None)
_FEW = 30  # units; a smaller frame cannot hold a unit in place


class Solution(NamedTuple):
    points: np.ndarray
    kl_divergence: float
    n_iter: int
    guide: StepProjection | None


class Problem:
    """Affinities, links and a start for `features`, whose rows are sorted by frame and then by unit."""

    def __init__(
        self, features: Matrix, timeline: Timeline, settings: DynamicSettings, device: torch.device
    ) -> None:
        self.features, self.timeline, self.settings, self.device = features, timeline, settings, device
        require_room(features.shape[0], settings.n_components, device)
        self.mean_size = float(counted_sizes(timeline.frame_sizes).mean())
        self.full_frames = np.flatnonzero(is_full(timeline.frame_sizes, self.mean_size))
        self.divergence: Objective
        self.index: NeighborIndex | None
        if settings.pooled:
            graph, self.order, self.index = pooled_graph(features, timeline, settings, device)
            size = graph.n_rows
            self.divergence = Divergence(graph, Repulsion(dof=settings.dof))
        else:
            sizes = timeline.frame_sizes
            graph = frame_graph(features, sizes, settings, device)
            self.index, self.order = None, torch.arange(graph.n_rows, device=device)
            self.divergence, size = FrameDivergence(graph, sizes, self.mean_size, settings.dof), sizes.max()
        self.rank = inverse_permutation(self.order)
        self.steps, self.gaps = settings.steps(features, timeline.previous), timeline.gaps
        self.statistics = StepStatistics().completed(self.steps, self.gaps)
        self.phases = _schedule(size)
        self.start = self._start(graph)

    def solve(self, stability: float, callback: Callback | None = None, rows: Rows = _ALL) -> Solution:
        """`rows` picks the points that the callback is shown."""
        guide = None
        if self.settings.weights == "guided":
            # The guide's units are the map's, which only a first map can tell.
            draft = self._descend(self.objective(stability, "movement"))
            guide = StepProjection.fit(self.features, draft.points, self.timeline.previous, self.steps)
        objective = self.objective(stability, self.settings.weights, guide)
        return self._descend(objective, callback, rows)._replace(guide=guide)

    def objective(
        self, stability: float, weights: str, guide: StepProjection | None = None
    ) -> WithPathSprings:
        along, previous = self.timeline.path_order, self.timeline.previous
        stiffness = self.statistics.stiffness(stability, weights, self.steps, self.gaps)[along]
        starts = np.append(np.flatnonzero(previous[along] < 0), len(along))
        paths = Paths(self.rank[self._tensor(along)], self._tensor(stiffness), starts)
        if guide is None:
            return WithPathSprings(self.divergence, paths)
        wanted = guide.wanted(self.features, self.features[previous], self.steps, self.statistics)
        walked = wanted[along].cumsum(axis=0)
        offsets = np.empty(walked.shape, np.float32)
        offsets[along] = walked - np.repeat(walked[starts[:-1]], np.diff(starts), axis=0)
        return WithPathSprings(self.divergence, paths, self._tensor(offsets)[self.order])

    def _descend(self, objective: Objective, callback: Callback | None = None, rows: Rows = _ALL) -> Solution:
        def centred(points: Tensor) -> Tensor:
            return (points - points.mean(dim=0))[self.rank]

        def shown(points: Tensor) -> Tensor:
            return centred(points)[rows]

        # Gains differ from point to point, and would tear at stiff links.
        result = descend(
            objective, self.start, self.phases, callback=callback, present=shown, use_gains=False
        )
        points = centred(result.points).cpu().numpy()
        if not self.settings.pooled:
            self._place_unlinked(points)
        return Solution(points, objective.cost(result.points), result.n_iter, None)

    def _start(self, graph: Graph) -> Tensor:
        """One projection of all frames, in which a unit that has not moved keeps its very place."""
        features = self.features
        if not (self.settings.pooled or is_sparse(features)):
            features = _without_drift(features, self.timeline, self.full_frames)
        seed, along = self.settings.seed, self.timeline.path_order
        layout = pca_layout(features, self.settings.n_components, seed).to(self.device)[self.order]
        if self.settings.pooled and graph.n_rows > COARSE_ROWS:
            grouping, repulsion = Grouping.of(graph, seed), Repulsion(dof=self.settings.dof)
            layout = arranged(grouping, layout, repulsion, self.phases[0].exaggeration, seed)
        last_move = np.maximum.accumulate(np.where(self.steps[along] == 0, 0, np.arange(len(along))))
        positions = self.rank[self._tensor(along)]
        layout[positions] = layout[positions[self._tensor(last_move)]]
        return layout

    def _place_unlinked(self, points: np.ndarray) -> None:
        """A unit seen only among a few stragglers has no tie to the map; it goes to its nearest reading."""
        unit, sizes = self.timeline.unit, self.timeline.frame_sizes[self.timeline.frame]
        company = (sizes > _FEW) | (is_full(sizes, self.mean_size) & (sizes > 1))
        alone = ~np.isin(unit, unit[company])
        if alone.any() and not alone.all():
            points[alone] = points[~alone][self.settings.nearest(self.features[alone], self.features[~alone])]

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device)


def _schedule(n_rows: int) -> list[Phase]:
    """Without gains. Larger maps need more exaggeration to stay whole, and have farther to go."""
    size = np.log10(n_rows)
    early, heat = np.interp(size, [3, 4], [4, 12]), np.interp(size, [3, 4, 4.5], [0.96, 0.985, 0.995])
    return [
        Phase(round(np.interp(size, [3, 4], [60, 90])), float(early), 0.9, final_exaggeration=1.0),
        Phase(110, momentum=float(heat)),
        Phase(25, momentum=0.8),
    ]


def _without_drift(features: np.ndarray, timeline: Timeline, full: np.ndarray) -> np.ndarray:
    """Rows less their frame's mean: a shared drift is invisible to the frames, and must not take the axes.

    A small frame's mean says more about who is in it, so it borrows that of the full frame before.
    """
    sizes, typical = timeline.frame_sizes, typical_rows(features)
    starts = np.cumsum(sizes) - sizes
    counts = np.maximum(np.add.reduceat(typical, starts, dtype=np.int64), 1)
    means = np.add.reduceat(features * typical[:, None], starts, dtype=np.float64) / counts[:, None]
    lender = full[np.maximum(np.searchsorted(full, np.arange(len(sizes)), side="right") - 1, 0)]
    return np.asarray(features - means.astype(features.dtype)[lender[timeline.frame]])
