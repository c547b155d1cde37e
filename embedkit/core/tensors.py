"""Tensor operations whose usual spelling does not repeat exactly on CUDA."""

from torch import Tensor


def column_medians(rows: Tensor) -> Tensor:
    """The lower median of each column. `median(dim=0)` raises on CUDA in torch's deterministic mode."""
    if rows.is_cpu:
        return rows.median(dim=0).values
    return rows.sort(dim=0).values[(len(rows) - 1) // 2]
