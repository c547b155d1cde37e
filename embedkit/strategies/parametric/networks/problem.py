"""What a network learns from: rows, their neighbours, and their places on a map."""

from dataclasses import dataclass

import torch
from torch import Tensor

from embedkit.affinity import build_index
from embedkit.core.graph import Graph
from embedkit.optimize import Divergence

_NEAREST_NEIGHBORS = 10


@dataclass
class TrainingSet:
    """Rows, and where they belong on the map."""

    inputs: Tensor  # (n, inputs)
    targets: Tensor  # (n, n_components)
    neighbors: Tensor  # (n, k) rows nearby in the input space

    @classmethod
    def of_new_rows(cls, new: Tensor, targets: Tensor, held: Tensor, places: Tensor) -> "TrainingSet":
        """New rows, then those that are held at their `places`, each of which is its own neighbour."""
        index = build_index(new.cpu().numpy(), device=new.device)
        neighbors = index.own_neighbors(min(_NEAREST_NEIGHBORS, len(new) - 1)).indices.long()
        own = len(new) + torch.arange(len(held), device=new.device)
        neighbors = torch.cat([neighbors, own[:, None].expand(-1, neighbors.shape[1])])
        return cls(torch.cat([new, held]), torch.cat([targets, places]), neighbors)

    def blurred(self, rows: Tensor, generator: torch.Generator, blur: float = 1.0) -> Tensor:
        """Rows moved a little towards a neighbour, and by noise: new rows will not be exact copies."""
        own = self.inputs[rows]
        picks = torch.randint(self.neighbors.shape[1], rows.shape, generator=generator, device=rows.device)
        step = blur * (self.inputs[self.neighbors[rows, picks]] - own)
        noise = torch.empty_like(own).normal_(0, 0.25 / own.shape[1] ** 0.5, generator=generator)
        share = own.new_empty((len(rows), 1)).uniform_(0, 0.2, generator=generator)
        return own + share * step + noise * step.norm(dim=1, keepdim=True)


@dataclass
class Problem:
    """What a fit is given. All rows are in the order of the objective's graph."""

    inputs: Tensor
    objective: Divergence
    start: Tensor | None  # the rows' places on a map; None to start from nothing
    given_scale: float | None = None  # set if that map is the user's: the width of its kernel, in its units

    @property
    def keep_frame(self) -> bool:
        """Whether the outputs must stay in the units and origin of `start`."""
        return self.given_scale is not None

    @property
    def kernel_scale(self) -> float:
        return self.given_scale or 1.0

    @property
    def dof(self) -> float:
        return self.objective.repulsion.dof

    def examples(self, n_neighbors: int, generator: torch.Generator, power: int = 1) -> TrainingSet:
        """The rows at their places on `start`, with neighbours from `draw_neighbors`."""
        assert self.start is not None
        return TrainingSet(
            self.inputs, self.start, draw_neighbors(self.objective.graph, n_neighbors, generator, power)
        )


def draw_neighbors(graph: Graph, count: int, generator: torch.Generator, power: int = 1) -> Tensor:
    """(n, count) neighbours of each row, drawn evenly in proportion to their affinity to this `power`."""
    drawn = torch.empty((graph.n_rows, count), dtype=torch.int64, device=graph.starts.device)
    strata = torch.arange(count, device=drawn.device)
    for rows, block in graph.blocks:
        # Whole numbers: a running sum of floats does not repeat exactly on a GPU.
        running = (block.weights**power * 2.0**40).long().add_(1).cumsum(0)
        bounds = torch.nn.functional.pad(running, (1, 0))[block.starts]
        shifts = torch.rand((block.n_rows, 1), generator=generator, dtype=torch.float64, device=drawn.device)
        marks = bounds[:-1, None] + (bounds.diff()[:, None] * ((strata + shifts) / count)).long()
        drawn[rows] = block.columns[
            torch.searchsorted(running, marks, right=True).clamp_(max=len(running) - 1)
        ]
    return drawn
