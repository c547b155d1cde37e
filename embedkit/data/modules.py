"""Preprocessing as torch modules, for a model that is exported or used within torch."""

import torch
from torch import Tensor, nn

from embedkit.data.preprocessing import InputSpace


class Affine(nn.Module):
    """An `InputSpace` in float64, so that a large offset costs no precision."""

    shift: Tensor | None
    factor: Tensor | None
    axes: Tensor | None

    def __init__(self, space: InputSpace) -> None:
        super().__init__()
        for name in ("shift", "factor", "axes"):
            part = getattr(space, name)
            self.register_buffer(name, None if part is None else torch.tensor(part, device="cpu"))

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.double() if self.shift is None else rows.double() - self.shift
        rows = rows if self.factor is None else rows * self.factor
        return rows if self.axes is None else rows @ self.axes


class Directions(nn.Module):
    """`directions` in tensor operations."""

    def __init__(self, centred: bool) -> None:
        super().__init__()
        self.centred = centred

    def forward(self, rows: Tensor) -> Tensor:
        rows = _divided(rows, rows.abs().amax(dim=1, keepdim=True))
        rows = rows - rows.mean(dim=1, keepdim=True) if self.centred else rows
        return _divided(rows, (rows * rows).sum(dim=1, keepdim=True).sqrt())


def _divided(rows: Tensor, sizes: Tensor) -> Tensor:
    return rows / (sizes + (sizes == 0).double())


class Clip(nn.Module):
    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit = limit

    def forward(self, rows: Tensor) -> Tensor:
        return rows.float().clamp(-self.limit, self.limit)
