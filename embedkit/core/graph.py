"""Weighted edges in compressed rows, as tensors."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from embedkit.core.device import chunk_elements


@dataclass
class Graph:
    """Row `i` has the edges `starts[i]:starts[i + 1]` of `columns` and `weights`."""

    starts: Tensor  # (n + 1,) int64
    columns: Tensor  # (edges,) int32
    weights: Tensor  # (edges,) float32

    @classmethod
    def from_rows(cls, columns: Tensor, weights: Tensor) -> "Graph":
        """From (n, k) neighbours and their weights."""
        n, k = columns.shape
        return cls(torch.arange(n + 1, device=columns.device) * k, columns.int().flatten(), weights.flatten())

    @classmethod
    def from_keys(cls, keys: Tensor, weights: Tensor, n_rows: int, n: int) -> "Graph":
        """From edges numbered `row * n + column`, in any order. The weights of repeated edges add up."""
        keys, order = keys.sort(stable=True)
        weights = weights[order]
        del order
        keys, copies = keys.unique_consecutive(return_counts=True)
        starts = torch.searchsorted(keys, torch.arange(n_rows + 1, device=keys.device) * n)
        return cls(
            starts, (keys % n).int(), torch.segment_reduce(weights, "sum", lengths=copies, unsafe=True)
        )

    @classmethod
    def stacked(cls, parts: list["Graph"]) -> "Graph":
        """The rows of these graphs, one below the other."""
        pieces = [(part.starts.diff(), part.columns, part.weights) for part in parts]
        counts, columns, weights = map(torch.cat, zip(*pieces, strict=True))
        return cls(starts_from(counts), columns, weights)

    @classmethod
    def from_scipy(cls, matrix: scipy.sparse.csr_array, device: torch.device) -> "Graph":
        parts = (matrix.indptr, torch.int64), (matrix.indices, torch.int32), (matrix.data, torch.float32)
        return cls(*(torch.tensor(part, dtype=dtype, device=device) for part, dtype in parts))

    def to_scipy(self, n_columns: int | None = None) -> scipy.sparse.csr_array:
        parts = tuple(part.cpu().numpy() for part in (self.weights, self.columns, self.starts))
        return scipy.sparse.csr_array(parts, shape=(self.n_rows, n_columns or self.n_rows))

    def to(self, device: torch.device) -> "Graph":
        return Graph(self.starts.to(device), self.columns.to(device), self.weights.to(device))

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    def edge_rows(self) -> Tensor:
        """The row of every edge."""
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.columns))

    @cached_property
    def blocks(self) -> list[tuple[slice, "Graph"]]:
        """Runs of rows, each with few enough edges for temporary tensors."""
        starts = self.starts.cpu().numpy()
        marks = np.arange(0, starts[-1], chunk_elements(self.starts.device))
        cuts = np.unique([0, *np.searchsorted(starts, marks), self.n_rows]).tolist()
        blocks = []
        for first, last in pairwise(cuts):
            edges = slice(int(starts[first]), int(starts[last]))
            part = Graph(
                self.starts[first : last + 1] - edges.start, self.columns[edges], self.weights[edges]
            )
            blocks.append((slice(first, last), part))
        return blocks

    def subgraph(self, kept: Tensor) -> "Graph":
        """The rows that the mask `kept` marks, numbered anew, and the edges among them."""
        positions, parts = kept.cumsum(0, dtype=torch.int32) - 1, []
        for rows, block in self.blocks:
            inside = kept[rows][block.edge_rows()] & kept.index_select(0, block.columns)
            counts = starts_from(inside)[block.starts].diff()[kept[rows]]
            edges = inside.nonzero()[:, 0]
            parts.append(Graph(starts_from(counts), positions[block.columns[edges]], block.weights[edges]))
        return Graph.stacked(parts)

    def row_sums(self, per_edge: Tensor) -> Tensor:
        """Sum over each row's edges, in a fixed order on every device."""
        return torch.segment_reduce(per_edge, "sum", offsets=self.starts, unsafe=True, initial=0)


def starts_from(counts: Tensor) -> Tensor:
    """Offsets of consecutive runs with these lengths, and the end of the last."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def inverse_permutation(order: Tensor) -> Tensor:
    rank = torch.empty_like(order)
    rank[order] = torch.arange(len(order), dtype=order.dtype, device=order.device)
    return rank
