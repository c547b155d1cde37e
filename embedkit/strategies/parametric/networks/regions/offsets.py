"""A row's place within its region."""

import torch
from torch import Tensor

from embedkit.affinity.kmeans import group_means
from embedkit.affinity.privacy import off_the_rows
from embedkit.core.device import chunk_elements, map_on
from embedkit.core.graph import starts_from
from embedkit.core.threads import slices
from embedkit.strategies.parametric.networks.codebook import shuffled
from embedkit.strategies.parametric.networks.problem import TrainingSet
from embedkit.strategies.parametric.networks.regions.patches import Regions, radii

_RIDGE = 0.5
_ROWS_PER_FIT = 96
_NEIGHBOR_WEIGHT = 0.3


@torch.no_grad()
def fit_offsets(
    regions: Regions, codes: Tensor, examples: TrainingSet, generator: torch.Generator, n_fixed: int = 0
) -> None:
    """A ridge regression in each region but the first `n_fixed`, on the rows that really choose it."""
    order, targets, neighbors = shuffled(len(codes), generator), examples.targets, examples.neighbors
    chosen = regions.nearest(codes, 1)[:, 0]
    counts = torch.bincount(chosen, minlength=len(regions))
    origins, (used, cells) = regions.prototypes.clone(), chosen.unique(return_inverse=True)
    origins[used] = off_the_rows(group_means(codes, cells, len(used)), codes, cells)
    regions.origins[n_fixed:] = origins[n_fixed:]
    regions.spreads[n_fixed:] = radii(codes, origins, chosen)[n_fixed:]

    members, starts = order[chosen[order].argsort(stable=True)], starts_from(counts)
    slots = torch.arange(_ROWS_PER_FIT, device=codes.device)
    ridge = _RIDGE * torch.eye(codes.shape[1] + 1, dtype=codes.dtype, device=codes.device)

    @torch.no_grad()
    def fit(part: slice) -> None:
        own = torch.arange(n_fixed + part.start, n_fixed + part.stop, device=codes.device)[:, None]
        size = counts[own].clamp(min=1)
        rows = members[(starts[own] + slots % size).clamp(max=len(members) - 1)]
        # Spare slots go to the members' neighbours. Slopes from a few rows leave new rows in a heap.
        is_member = slots < counts[own]
        rows = rows.where(is_member, neighbors[rows, (slots // size * 7 + rows) % neighbors.shape[1]])
        offsets = (targets[rows] - regions.centres[own]) / regions.reaches[own, None]
        # A row whose place is far from the region it chooses must not tilt the region.
        weights = torch.where(is_member, 1.0, _NEIGHBOR_WEIGHT).float()
        weights /= 1 + offsets.square().sum(dim=2).square()
        design = torch.nn.functional.pad(regions.localize(codes[rows], own), (0, 1), value=1.0)
        weighted = (design * weights[..., None]).mT
        solution = torch.linalg.solve(weighted @ design + ridge, weighted @ offsets).mT
        regions.slopes[own[:, 0]] = solution[..., :-1]
        regions.centres[own[:, 0]] += solution[..., -1] * regions.reaches[own]

    size = chunk_elements(codes.device) // (len(ridge) * max(len(ridge), len(slots)))
    map_on(codes.device, fit, slices(len(regions) - n_fixed, size))
