"""Small regions of a map, each with a prototype that chooses it and a linear map within it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from embedkit.affinity.kmeans import group_means
from embedkit.affinity.neighbors.kernels.scan import Cells, scan
from embedkit.affinity.privacy import off_the_rows
from embedkit.core.graph import starts_from
from embedkit.forces.centroid_tree import spatial_order
from embedkit.strategies.parametric.networks.codebook import kmeans

REACH = 3.0  # in radii of a region
PROBES = 8  # groups searched for each row; saved networks rely on this number
GROUP_SLOTS = 32
_USUAL_GROUP = 28
_MOST_WITHOUT_GROUPS = 2048  # up to here, comparing a row with all prototypes is as quick


class Regions(nn.Module):
    """A code belongs to the region of its nearest prototype, and gets a bounded linear offset there.

    Many regions are searched in two steps: the nearest groups of prototypes, then their members.
    """

    prototypes: Tensor
    origins: Tensor  # the mean code of each region's rows
    spreads: Tensor  # their root mean square distance from it
    reaches: Tensor  # the longest offset along each axis of the map
    groups: Tensor  # (groups, GROUP_SLOTS) regions in rising order, the last repeated to fill the row
    group_centres: Tensor

    def __init__(
        self, count: int, width: int, n_components: int, device: torch.device, n_groups: int = 0
    ) -> None:
        super().__init__()
        ones = torch.ones(count, dtype=torch.float32, device=device)
        self.centres = nn.Parameter(ones.new_zeros((count, n_components)))
        self.slopes = nn.Parameter(ones.new_zeros((count, n_components, width)))
        for name in ("prototypes", "origins"):
            self.register_buffer(name, ones.new_zeros((count, width)))
        for name in ("spreads", "reaches"):
            self.register_buffer(name, ones.clone())
        self.register_buffer("groups", ones.new_zeros((n_groups, GROUP_SLOTS), dtype=torch.int64))
        self.register_buffer("group_centres", ones.new_zeros((n_groups, width)))

    @classmethod
    def cut(
        cls, codes: Tensor, places: Tensor, count: int, generator: torch.Generator
    ) -> tuple["Regions", Tensor]:
        """At most `count` regions around the rows' `places`, without offsets yet, and each row's region."""
        middle = places.mean(dim=0)
        centres, homes = kmeans(places - middle, count, generator)
        regions = cls(len(centres), codes.shape[1], places.shape[1], codes.device)
        regions.centres.data = centres + middle
        sizes = radii(places, regions.centres.data, homes)
        regions.reaches = REACH * sizes.clamp(min=sizes.median())
        regions.prototypes = off_the_rows(group_means(codes, homes, len(centres)), codes, homes)
        return regions, homes

    def __len__(self) -> int:
        return len(self.prototypes)

    def group(self, generator: torch.Generator, first: int = 0) -> None:
        """Put the regions from `first` on into groups, if they are many or the earlier ones have groups."""
        if not (len(self.groups) if first else len(self) > _MOST_WITHOUT_GROUPS):
            return
        prototypes = self.prototypes[first:]
        clusters = kmeans(prototypes, len(prototypes) // _USUAL_GROUP + 1, generator)[1]
        # A cluster with more members than a group has slots becomes several groups.
        order, starts = clusters.argsort(stable=True), starts_from(torch.bincount(clusters))
        ranks = torch.arange(len(order), device=order.device) - starts[clusters[order]]
        firsts = (ranks % GROUP_SLOTS == 0).nonzero()
        lasts = starts[clusters[order[firsts]] + 1] - 1
        slots = (firsts + torch.arange(GROUP_SLOTS, device=order.device)).minimum(lasts)
        groups = first + order[slots]
        # The search takes rows in the order of their nearest groups. In the map's order, they share visits.
        self.groups = torch.cat([self.groups, groups[spatial_order(self.centres.data[groups[:, 0]])]])
        self.set_prototypes(self.prototypes)

    def set_prototypes(self, prototypes: Tensor) -> None:
        self.prototypes = prototypes.detach().clone(memory_format=torch.contiguous_format)
        if len(self.groups):
            cells = self.cells()
            owners = torch.repeat_interleave(cells.starts.diff(), output_size=len(cells.order))
            self.group_centres = group_means(self.prototypes[cells.order], owners, len(self.groups))

    def cells(self) -> Cells:
        """The prototypes as the neighbour search takes them, a cell for each group."""
        if not len(self.groups):
            return Cells.single(self.prototypes, "sqeuclidean")
        distinct = pad(self.groups.diff(dim=1), (1, 0), value=1) != 0
        return Cells(self.prototypes, self.groups[distinct], starts_from(distinct.sum(dim=1)))

    def group_cells(self) -> Cells:
        return Cells.single(self.group_centres, "sqeuclidean")

    def nearest(self, codes: Tensor, k: int) -> Tensor:
        """The k regions nearest to each code, the chosen one first; -1 for a missing one."""
        probes = codes.new_zeros((len(codes), 1), dtype=torch.int32)
        if len(self.groups):
            probes = scan(codes, self.group_cells(), probes, PROBES).indices
        return scan(codes, self.cells(), probes, k).indices.long()

    def localize(self, codes: Tensor, chosen: Tensor) -> Tensor:
        """Codes as seen from their regions: about one unit long."""
        return (codes - self.origins[chosen]) / self.spreads[chosen, None]

    def forward(self, codes: Tensor) -> Tensor:
        chosen = self._choose(codes.detach())
        offsets = (self.slopes[chosen] * self.localize(codes, chosen)[:, None]).sum(dim=2).tanh()
        return self.centres[chosen] + self.reaches[chosen, None] * offsets

    def _choose(self, codes: Tensor) -> Tensor:
        """The first of `nearest`, in operations whose sizes do not depend on the data, as ONNX needs."""
        if not len(self.groups):
            return _distance_ranks(codes, self.prototypes).argmin(dim=1)
        probes = _distance_ranks(codes, self.group_centres).topk(PROBES, largest=False).indices
        members = self.groups[probes].flatten(1).sort(dim=1).values  # a tie goes to the lower region
        parts = members.split(GROUP_SLOTS, dim=1)
        squared = [(self.prototypes[part] - codes[:, None]).square().sum(dim=2) for part in parts]
        return members.gather(1, torch.cat(squared, dim=1).argmin(dim=1, keepdim=True))[:, 0]


def _distance_ranks(points: Tensor, others: Tensor) -> Tensor:
    """Numbers that order `others` as their distances do, in float64 for the sake of close calls."""
    wide = others.double()
    return wide.square().sum(dim=1) / 2 - points.double() @ wide.T


def radii(points: Tensor, centres: Tensor, groups: Tensor) -> Tensor:
    """Each group's root mean square distance from its centre; the usual one where that is zero."""
    sizes = group_means((points - centres[groups]).square().sum(dim=1), groups, len(centres)).sqrt()
    spread = sizes > 0
    return sizes.where(spread, sizes[spread].median() if spread.any() else 1e-3)
