"""How good a trained network is: its KL divergence, and its recall on rows that it did not learn from."""

from dataclasses import dataclass

import torch
from torch import Tensor

from embedkit.affinity import Affinities, Neighbors, build_index, conditional_probabilities
from embedkit.core import seeds
from embedkit.core.graph import inverse_permutation
from embedkit.core.modelfile.codec import storable
from embedkit.core.tensors import column_medians
from embedkit.forces import Repulsion
from embedkit.forces.centroid_tree import CentroidTree, spatial_order
from embedkit.optimize import Divergence
from embedkit.optimize.insertion import insert
from embedkit.optimize.objectives.conditional import NewRows
from embedkit.strategies.frozen.adoption import in_units
from embedkit.strategies.parametric.networks.problem import Problem

_NEIGHBORS = 30
_ROWS_PER_HELD_OUT = 20
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 5, 1000


@storable("held_out_recall")
@dataclass(frozen=True)
class HeldOutRecall:
    """The share of their nearest input neighbours that held-out rows have as their nearest on the map.

    Attributes
    ----------
    network : float
        By the network's forward pass.
    insertion : float
        By insertion into the map that the network started from, or into its own if there was none.
    n_rows, n_neighbors : int
        The rows that were held out, and the neighbours counted for each.
    """

    network: float
    insertion: float
    n_rows: int
    n_neighbors: int

    def __str__(self) -> str:
        return (
            f"On {self.n_rows:,} held-out rows, the network keeps {self.network:.1%} of the "
            f"{self.n_neighbors} nearest neighbours, and insertion into a frozen map {self.insertion:.1%}."
        )


@dataclass
class Split:
    """The rows of a fit. Those held out take no part in the starting map, nor in the training."""

    whole: Affinities
    affinities: Affinities  # of the learned rows
    learned: Tensor  # positions in the user's input, rising
    held_out: Tensor

    @classmethod
    def of(cls, whole: Affinities, seed: int) -> "Split":
        n = whole.n_rows
        count = min(_MOST_HELD_OUT, n // _ROWS_PER_HELD_OUT)
        count = count if count >= _FEWEST_HELD_OUT else 0
        rows = torch.as_tensor(
            seeds.generator(seed, "held-out recall").permutation(n), device=whole.order.device
        )
        return cls(whole, whole.without(rows[:count]), rows[count:].sort().values, rows[:count])

    def kl_divergence(self, points: Tensor, dof: float) -> float:
        """The cost of a map of all the rows, in the user's order."""
        return divergence(self.whole, dof).cost(points[self.whole.order])

    def held_out_recall(self, points: Tensor, problem: Problem) -> HeldOutRecall | None:
        """Compare the network's `points` of all rows with insertion into the problem's map."""
        if not len(self.held_out):
            return None
        own = points[self.learned]
        start = own if problem.start is None else problem.start[inverse_permutation(self.affinities.order)]
        start = in_units(start, column_medians(start).double(), problem.kernel_scale)
        neighbors, distances = self._learned_neighbors()
        p = conditional_probabilities(distances, self.whole.perplexity)
        no_anchors = start.new_zeros((len(p), start.shape[1])), start.new_zeros(len(p))
        tree = CentroidTree.build(start[spatial_order(start)])
        inserted = insert(start, tree, NewRows(neighbors, p, *no_anchors), problem.dof)[0]
        true = neighbors[:, :_NEIGHBORS]
        recalls = _recall(true, own, points[self.held_out]), _recall(true, start, inserted)
        return HeldOutRecall(*recalls, len(self.held_out), _NEIGHBORS)

    def _learned_neighbors(self) -> Neighbors:
        """The held-out rows' neighbours among the learned rows, numbered as those are."""
        n, index = self.whole.n_rows, self.whole.index
        assert index is not None
        k = max(_NEIGHBORS, self.whole.n_neighbors)
        found = index.own_neighbors(min(n - 1, k + k // 2), self.held_out)  # some are held out themselves
        positions = self.learned.new_full((n + 1,), -1)  # the last is for a missing neighbour
        positions[self.learned] = torch.arange(len(self.learned), device=positions.device)
        neighbors = positions[found.indices]
        distances, order = found.distances.masked_fill(neighbors < 0, torch.inf).sort(dim=1, stable=True)
        return Neighbors(neighbors.gather(1, order[:, :k]).int(), distances[:, :k].contiguous())


def divergence(affinities: Affinities, dof: float) -> Divergence:
    return Divergence(affinities.graph, Repulsion(dof=dof), affinities.cost_offset)


def _recall(true: Tensor, reference: Tensor, placed: Tensor) -> float:
    on_map = build_index(reference.cpu().numpy(), device=reference.device, exact=True)
    near = on_map.query(placed.cpu().numpy(), true.shape[1]).indices
    return float((true[:, :, None] == near[:, None]).any(dim=2).float().mean())
