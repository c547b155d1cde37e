"""Small regions of a map, each with a prototype that chooses it and a linear map within it."""

import torch
from torch import Tensor, nn

from embedkit.strategies.parametric.networks.codebook import nearest_index


class Regions(nn.Module):
    """Small patches of the map. A code belongs to its nearest prototype, and gets a linear offset there."""

    prototypes: Tensor
    origins: Tensor  # the mean code of each region's rows
    spreads: Tensor  # their root mean square distance from it
    reaches: Tensor  # the longest offset along each axis of the map

    def __init__(self, count: int, width: int, n_components: int, device: torch.device) -> None:
        super().__init__()
        ones = torch.ones(count, dtype=torch.float32, device=device)
        self.centres = nn.Parameter(ones.new_zeros((count, n_components)))
        self.slopes = nn.Parameter(ones.new_zeros((count, n_components, width)))
        for name in ("prototypes", "origins"):
            self.register_buffer(name, ones.new_zeros((count, width)))
        for name in ("spreads", "reaches"):
            self.register_buffer(name, ones.clone())

    def __len__(self) -> int:
        return len(self.prototypes)

    def set_prototypes(self, prototypes: Tensor) -> None:
        self.prototypes = prototypes.detach().clone(memory_format=torch.contiguous_format)

    def localize(self, codes: Tensor, chosen: Tensor) -> Tensor:
        """Codes as seen from their regions: about one unit long."""
        return (codes - self.origins[chosen]) / self.spreads[chosen, None]

    def position(self, local: Tensor, chosen: Tensor) -> Tensor:
        # The gradient of indexing is summed in sorted order on CUDA; that of `embedding` is not always.
        offsets = (self.slopes[chosen] * local[:, None]).sum(dim=2).tanh()
        return self.centres[chosen] + self.reaches[chosen, None] * offsets

    def forward(self, codes: Tensor) -> Tensor:
        chosen = nearest_index(codes, self.prototypes)
        return self.position(self.localize(codes, chosen), chosen)
