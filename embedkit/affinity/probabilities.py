"""The one path from rows to P: find their neighbours in an index, then calibrate a Gaussian over them."""

from typing import NamedTuple

import torch
from torch import Tensor

from embedkit.affinity.bandwidths import (
    Perplexity,
    check_perplexity,
    conditional_probabilities,
    neighbor_count,
)
from embedkit.affinity.joint import symmetrize
from embedkit.affinity.neighbors.indexes import NeighborIndex
from embedkit.affinity.neighbors.kernels.scan import Neighbors
from embedkit.core.graph import Graph
from embedkit.core.seeds import generator
from embedkit.data.types import Matrix


class Conditional(NamedTuple):
    """Some rows' neighbours, and p(j|i) over them."""

    neighbors: Neighbors
    p: Tensor  # (rows, k), each row summing to 1

    def joint(self) -> Graph:
        """n times the joint P, if these are all of an index's own rows. It may overwrite `p`."""
        return symmetrize(self.neighbors.indices, self.p)


def own_probabilities(
    index: NeighborIndex, perplexity: Perplexity, k: int | None = None, rows: Tensor | None = None
) -> Conditional:
    """From the index's own rows, or those in `rows`, to the others. `k` follows the perplexity by default."""
    found = index.own_neighbors(k or neighbor_count(perplexity, index.n_rows - 1), rows)
    return Conditional(found, conditional_probabilities(found.distances, perplexity))


def drawn_edges(
    index: NeighborIndex, perplexity: Perplexity, k: int, rows: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For each row i a neighbour j, drawn by p(j|i), and then p(j|i) and p(i|j): a sample of P's mass."""
    found, p = own_probabilities(index, perplexity, k, rows)
    strata = (generator(0, "edges").permutation(len(rows)) + 0.5) / len(rows)  # steadier than free draws
    cumulative = (p * 2.0**40).long().cumsum(dim=1)  # integers add up alike on every device
    picks = (cumulative < torch.tensor(strata[:, None], device=p.device) * cumulative[:, -1:]).sum(
        dim=1, keepdim=True
    )
    others, forward = found.indices.gather(1, picks)[:, 0].long(), p.gather(1, picks)[:, 0]
    found, p = own_probabilities(index, perplexity, k, others)
    return others, forward, (p * (found.indices == rows[:, None])).sum(dim=1)


def query_probabilities(
    index: NeighborIndex, features: Matrix, perplexity: Perplexity, k: int | None = None
) -> Conditional:
    """From new rows to the index's."""
    found = index.query(features, k or neighbor_count(perplexity, index.n_rows - 1))
    return Conditional(found, conditional_probabilities(found.distances, perplexity))


def segment_probabilities(
    index: NeighborIndex, counts: Tensor, perplexity: Perplexity, highest: Tensor
) -> Conditional:
    """Within consecutive runs of `counts` rows. `highest` caps each row's perplexity."""
    found = index.segment_neighbors(counts, neighbor_count(perplexity, int(counts.max()) - 1))
    capped = [highest.clamp(max=value) for value in check_perplexity(perplexity)]
    p = torch.stack([conditional_probabilities(found.distances, values) for values in capped]).mean(dim=0)
    return Conditional(found, p)
