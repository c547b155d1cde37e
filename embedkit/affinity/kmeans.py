"""Lloyd's iteration for k-means. Callers bring their own seeding and nearest-centre search."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from embedkit.core.kernels import primitive


def group_means(values: Tensor, groups: Tensor, count: int, precision: torch.dtype = torch.float64) -> Tensor:
    """The mean of `values` in each of `count` groups, zero for an empty one, summed in a fixed order."""
    lengths = torch.bincount(groups, minlength=count)
    sums = _group_sums(groups, values.to(precision), lengths)
    return (sums / lengths.clamp(min=1).view(-1, *[1] * (values.ndim - 1))).float()


def _group_sums_on_cpu(groups: Tensor, values: Tensor, lengths: Tensor) -> Tensor:
    return values.new_zeros((len(lengths), *values.shape[1:])).index_add_(0, groups, values)


@primitive(_group_sums_on_cpu)
def _group_sums(groups: Tensor, values: Tensor, lengths: Tensor) -> Tensor:
    """By sorting, since a GPU's `index_add_` adds in no fixed order."""
    ordered = values[groups.argsort(stable=True)]
    return torch.segment_reduce(ordered, "sum", lengths=lengths, unsafe=True, initial=0)


def lloyd(
    centres: Tensor,
    samples: Sequence[Tensor],
    assign: Callable[[Tensor, Tensor], Tensor],
    precision: torch.dtype = torch.float64,
) -> tuple[Tensor, Tensor]:
    """One round on each of `samples`. Returns the centres that kept points, and the last sample's groups.

    `assign(points, centres)` gives the position of each point's nearest centre.
    """
    for points in samples:
        used, groups = assign(points, centres).unique(return_inverse=True)
        centres = group_means(points, groups, len(used), precision)
    return centres, groups
