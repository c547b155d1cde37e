"""Islands for new groups: a t-SNE descent of their rows, in free space beside a map that does not move."""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil, log

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from embedkit.affinity import build_index, own_probabilities
from embedkit.core.graph import Graph, inverse_permutation
from embedkit.core.seeds import generator
from embedkit.data.matrices import sample_rows
from embedkit.forces import Forces, Repulsion, edge_cost, exact_repulsion
from embedkit.forces.student import student
from embedkit.optimize import Phase, Slope, both_forces, descend, pca_layout, step_sizes

_RELATIVES = 3  # reference rows that pull on each row of a group
_RELATIVES_SHARE = 0.02  # of its affinity; more would draw the island back into the map
_SOURCES = 1024  # frozen points that stand for all in the repulsion
_SITES = 8192
_CHANNEL = 3.0, 0.08  # the free space around an island: in kernel widths, and in radii of the map
_SHORE = 1.3  # times the radius that holds nine tenths of an island
_SHAPING = (
    Phase(30, 4.0, 0.8, final_exaggeration=1.0, max_step=1.0),
    Phase(60, 1.0, 0.9, max_step=2.0),
)
_SETTLING = (Phase(10, 1.0, 0.5, max_step=0.1),)  # a kernel width in all, so that the channel stays open


@dataclass(frozen=True)
class Mainland:
    """The frozen side, in the kernel's units."""

    points: Tensor  # (n, c) the reference's map, or a sample of it
    n_rows: int  # how many rows those stand for
    dof: float
    occupied: Tensor  # (any, c) further places that are taken


@dataclass
class IslandDivergence:
    """The t-SNE cost of the whole map, as a function of the islands' points alone."""

    graph: Graph  # among the islands' rows; the weights of a row sum to about 1
    relatives: Tensor  # (g, r, c) places on the mainland
    mainland: Mainland

    def __post_init__(self) -> None:
        land = self.mainland
        self.repulsion = Repulsion(dof=land.dof)
        sample = sample_rows(len(land.points), _SOURCES)
        self.sources = land.points[torch.as_tensor(sample, device=land.points.device)]
        others = exact_repulsion(self.sources, land.points, land.dof).sums.sub(1).mean()
        self.frozen_z = others * (land.n_rows * (land.n_rows / len(land.points)))

    def slope(self, points: Tensor, exaggeration: float) -> Slope:
        pull, push = both_forces(points, self.graph, self.repulsion, exaggeration)
        delta = points[:, None] - self.relatives
        ties = student(delta.square().sum(dim=2), self.mainland.dof)[0] * (_RELATIVES_SHARE / delta.shape[1])
        attraction = pull.vectors + (ties[..., None] * delta).sum(dim=1)
        frozen = self._frozen_push(points)
        weight = (len(points) + self.mainland.n_rows) / self._z(push, frozen)
        gradient = exaggeration * attraction - weight * (push.vectors + frozen.vectors)
        return Slope(gradient, step_sizes(pull.sums + ties.sum(dim=1), exaggeration))

    def cost(self, points: Tensor) -> float:
        """Up to a constant."""
        dof, n = self.mainland.dof, len(points) + self.mainland.n_rows
        squared = (points[:, None] - self.relatives).square().sum(dim=2)
        ties = 2 * _RELATIVES_SHARE * dof * (squared / dof).log1p().mean(dim=1).sum()
        z = self._z(self.repulsion(points), self._frozen_push(points))
        return float(edge_cost(points, self.graph, dof=dof).sum() + ties) / n + log(float(z) / n)

    def _frozen_push(self, points: Tensor) -> Forces:
        vectors, sums = exact_repulsion(points, self.sources, self.mainland.dof)
        mass = self.mainland.n_rows / len(self.sources)
        return Forces(vectors * mass, sums * mass)

    def _z(self, own: Forces, frozen: Forces) -> Tensor:
        return own.sums.sum() + 2 * frozen.sums.sum() + self.frozen_z


def lay_out_islands(
    points: np.ndarray, group: np.ndarray, neighbors: Tensor, mainland: Mainland, perplexity: list[float]
) -> Tensor:
    """Places for rows that are all in groups, given their points and their nearest rows of the mainland."""
    device, n_components = mainland.points.device, mainland.points.shape[1]
    order = np.argsort(group, kind="stable")
    islands = [slice(*ends) for ends in pairwise([0, *np.bincount(group).cumsum().tolist()])]
    by_group = torch.as_tensor(order, device=device)
    points, relatives = points[order], mainland.points[neighbors[by_group, :_RELATIVES]]

    graphs, starts = [], []
    for rows in islands:
        size = rows.stop - rows.start
        index = build_index(points[rows], device=device)
        graph = own_probabilities(index, [min(value, (size - 1) / 3) for value in perplexity]).joint()
        graphs.append(Graph(graph.starts, graph.columns + rows.start, graph.weights))
        starts.append(pca_layout(points[rows], n_components, 0) * (0.3 * size ** (1 / max(n_components, 2))))

    objective = IslandDivergence(Graph.stacked(graphs), relatives, mainland)
    nearest_relatives = relatives[:, 0].cpu().numpy()
    free_space = _FreeSpace(mainland, np.array([_medoid(nearest_relatives[rows]) for rows in islands]))
    places = torch.cat(starts)
    for phases in (_SHAPING, _SETTLING):  # an island's size is known only once it has its shape
        shapes = [places[rows].cpu().numpy() for rows in islands]
        start = torch.from_numpy(np.concatenate(free_space.arrange(shapes))).float().to(device)
        places = descend(objective, start, phases).points
    return places[inverse_permutation(by_group)]


def _medoid(places: np.ndarray) -> np.ndarray:
    """The most central of some places. Their mean might lie between two clusters, and near neither."""
    some = places[sample_rows(len(places), 256)]
    return np.asarray(some[np.linalg.norm(some[:, None] - some, axis=2).sum(axis=1).argmin()])


class _FreeSpace:
    """Finds each island the free site that is nearest to its home."""

    def __init__(self, mainland: Mainland, homes: np.ndarray) -> None:
        land = mainland.points.cpu().numpy()
        self.homes = homes
        self.taken = KDTree(np.concatenate([land, mainland.occupied.cpu().numpy()]), balanced_tree=False)
        self.extent = float(np.linalg.norm(np.ptp(self.taken.data, axis=0)))
        radius = float(np.median(np.linalg.norm(land - np.median(land, axis=0), axis=1)))
        self.channel = max(_CHANNEL[0], _CHANNEL[1] * radius)

    def arrange(self, shapes: list[np.ndarray]) -> list[np.ndarray]:
        shapes, radii = zip(*map(_rounded, shapes), strict=True)
        needs, c = np.array(radii) + self.channel, self.homes.shape[1]
        sites = self._sites(self.extent + 4 * float(np.sum(needs**c)) ** (1 / c))
        clearance = self.taken.query(sites, distance_upper_bound=1.01 * needs.max())[0]
        placed = []
        for shape, radius, need, home in zip(shapes, radii, needs, self.homes, strict=True):
            is_free = clearance >= min(need, clearance.max())
            site = sites[np.where(is_free, np.linalg.norm(sites - home, axis=1), np.inf).argmin()]
            clearance = np.minimum(clearance, np.linalg.norm(sites - site, axis=1) - radius)
            placed.append(shape + site)
        return placed

    def _sites(self, farthest: float) -> np.ndarray:
        """Candidates all around the homes, ever sparser with distance."""
        count = _SITES * ceil(len(self.homes) / 500)
        steps = generator(0, "sites").standard_normal((count, self.homes.shape[1]))
        steps *= (np.geomspace(self.channel, farthest, count) / np.linalg.norm(steps, axis=1))[:, None]
        return np.asarray(np.resize(self.homes, steps.shape) + steps)


def _rounded(shape: np.ndarray) -> tuple[np.ndarray, float]:
    """The shape centred, with stray points drawn in to its shore; and its radius."""
    shape = shape - np.median(shape, axis=0)
    distances = np.linalg.norm(shape, axis=1)
    radius = float(min(distances.max(), _SHORE * np.quantile(distances, 0.9)))
    return shape * (radius / np.maximum(distances, radius or 1))[:, None], radius
