"""One KL divergence per frame, for all frames in the same few calls."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from embedkit.affinity import Conditional, build_index, neighbor_count, segment_probabilities
from embedkit.affinity.neighbors.inverted_file import EXACT_ROWS
from embedkit.core.device import map_on, require_memory
from embedkit.core.graph import Graph, starts_from
from embedkit.data.types import Matrix
from embedkit.forces import Repulsion, edge_cost
from embedkit.forces.student import LEAST_Z
from embedkit.optimize import Slope, both_forces, step_sizes
from embedkit.strategies.dynamic.settings import DynamicSettings

_ROWS_PER_BATCH = 20_000
_BYTES_PER_NEIGHBOR = 32  # up to two edges, each held twice while the batches are joined
_UNITS_PER_PERPLEXITY = 5  # beyond this share of a frame, P is too flat to show neighbourhoods
STRAGGLERS = 10  # how many times smaller than the others a frame of stragglers is
_MOST_WEIGHT = 2.0
_REMOTE = 3.0  # times the distance at which a unit of the frame usually has a full neighbourhood
_GAP = 2.0  # times the distance of the neighbour before
_LOOSE = 0.5  # over the perplexity: the p that holds two points about a kernel width apart


class FrameDivergence:
    """N/4 · Σ KL(P_t || Q_t) for frames of mean size N, where `graph` holds each frame's size times its P.

    A frame of less than half the mean size counts in proportion to its size. At full weight, its few
    units would be pulled so hard that they would leave their places in the frames around it.
    """

    def __init__(self, graph: Graph, sizes: np.ndarray, mean_size: float, dof: float) -> None:
        self.graph, self.repulsion = graph, Repulsion(dof=dof, segments=np.cumsum([0, *sizes]))
        counts = torch.as_tensor(sizes, device=graph.starts.device)
        self.sizes, self.starts = counts.float(), starts_from(counts)
        self.frame = torch.repeat_interleave(counts, output_size=graph.n_rows)
        self.weights = (mean_size / self.sizes).clamp_(max=_MOST_WEIGHT)[self.frame]

    def slope(self, points: Tensor, exaggeration: float) -> Slope:
        pull, push = both_forces(points, self.graph, self.repulsion, exaggeration)
        shares = -self.sizes / self._by_frame(push.sums).clamp_(min=LEAST_Z)
        gradient = push.vectors.mul_(shares[self.frame, None]).add_(pull.vectors, alpha=exaggeration)
        sizes = step_sizes(pull.sums, exaggeration).div_(self.weights)
        return Slope(gradient.mul_(self.weights[:, None]), sizes)

    def cost(self, points: Tensor) -> float:
        """The mean KL divergence of the frames that have one."""
        z = self._by_frame(self.repulsion(points).sums.double()).clamp_(min=LEAST_Z)
        edges = self._by_frame(edge_cost(points, self.graph, dof=self.repulsion.dof).double())
        costs = (edges / self.sizes + (z / self.sizes).log())[self.sizes > 1]
        return float(costs.mean()) if len(costs) else 0.0

    def _by_frame(self, values: Tensor) -> Tensor:
        return torch.segment_reduce(values, "sum", offsets=self.starts, unsafe=True)


def counted_sizes(sizes: np.ndarray) -> np.ndarray:
    """The sizes that N is the mean of. A few stragglers with times of their own do not count as frames."""
    return np.asarray(sizes[STRAGGLERS * sizes >= np.average(sizes, weights=sizes)])


def is_full(sizes: np.ndarray, mean_size: float) -> np.ndarray:
    """Whether each frame holds enough of the fleet to stand for it."""
    return _MOST_WEIGHT * sizes >= mean_size


def frame_graph(
    features: Matrix, sizes: np.ndarray, settings: DynamicSettings, device: torch.device
) -> Graph:
    """The joint P of every frame, times its size, as the diagonal blocks of one graph."""
    perplexity, metric, params = settings.perplexity, settings.metric, settings.metric_params
    n, k = features.shape[0], neighbor_count(perplexity, int(sizes.max()) - 1)
    job = f"P over {n:,} readings × {k:,} neighbours"
    require_memory(_BYTES_PER_NEIGHBOR * n * k, device, job, "Fit fewer frames and add the rest by update.")
    starts = np.cumsum([0, *sizes])
    # Small frames are searched in batches; the others get an index each.
    can_batch = build_index(features[:1], metric, params).batches_segments
    alone = np.flatnonzero(sizes > (EXACT_ROWS if can_batch else 0))
    marks = np.searchsorted(starts, np.arange(0, n, _ROWS_PER_BATCH))
    batches = list(pairwise(np.unique([*marks, *alone, *(alone + 1), len(sizes)])))

    def build(batch: tuple[int, int]) -> Graph:
        first, last = batch
        rows = features[starts[first] : starts[last]]
        counts = torch.as_tensor(sizes[first:last], device=device)
        index = build_index(rows, metric, params, device, exact=len(counts) > 1)
        highest = ((counts - 1).float() / _UNITS_PER_PERPLEXITY).clamp_(min=1).repeat_interleave(counts)
        conditional = segment_probabilities(index, counts, perplexity, highest)
        _loosen_small_groups(conditional, counts, highest.clamp(max=max(perplexity)))
        graph = conditional.joint()
        graph.columns += int(starts[first])
        return graph

    return Graph.stacked(map_on(device, build, batches))


def _loosen_small_groups(conditional: Conditional, counts: Tensor, perplexity: Tensor) -> None:
    """Weaken, in place, the ties within each remote group that is smaller than the perplexity.

    Its few units share nearly all of each other's p. That is more than any q in a frame can be, so the
    divergence would draw them into a single dot.
    """
    distances, p = conditional.neighbors.distances, conditional.p
    if distances.shape[1] < 2:
        return
    rank = perplexity.long().clamp_(1, distances.shape[1])[:, None] - 1
    reach = distances.gather(1, rank)[:, 0].nan_to_num(posinf=0)
    usual = torch.segment_reduce(reach, "mean", lengths=counts, unsafe=True).repeat_interleave(counts)
    rows = (reach > _REMOTE * usual).nonzero()[:, 0]
    near, places = distances[rows], torch.arange(1, distances.shape[1], device=p.device)
    is_gap = (near[:, 1:] > _GAP * near[:, :-1]) & (near[:, 1:] > _REMOTE * usual[rows, None])
    n_inside = (places * (is_gap & (places <= rank[rows]))).amax(dim=1, keepdim=True)
    inside = (torch.arange(near.shape[1], device=p.device) < n_inside) & (near > 0)
    p[rows] = p[rows].where(~inside, p[rows].clamp(max=_LOOSE / perplexity[rows, None]))
