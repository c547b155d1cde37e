"""The map's kernel w = (1 + d²/dof) ** -dof, for tensors and for vector lanes.

Attraction sums p·u·Δ and repulsion w·u·Δ, where u = 1 / (1 + d²/dof). With one degree of freedom u is w.
"""

from typing import Any, NamedTuple

from torch import Tensor

from embedkit.core.kernels import inlined
from embedkit.core.simd import exp2, log2

LEAST_Z = 1e-6  # for a map whose points are all too far apart to feel each other
_LARGEST_EXTENT = 1e15  # beyond it, squared distances are near the end of float32


def require_bounded(extent: float) -> None:
    if not extent < _LARGEST_EXTENT:
        raise FloatingPointError("The map has diverged. Lower the learning_rate, or leave it at 'auto'.")


class Forces(NamedTuple):
    """Unnormalised sums for each query."""

    vectors: Tensor  # (queries, d): Σ p·u·Δ or Σ w·u·Δ, where Δ is the query minus the other point
    sums: Tensor  # (queries,): Σ p·u or Σ w


def student(squared: Tensor, dof: float) -> tuple[Tensor, Tensor]:
    """u and w at these squared distances."""
    u = dof / (dof + squared)
    return u, u if dof == 1 else u**dof


@inlined
def student_lanes(squared: Any, dof: float) -> Any:
    u = dof / (dof + squared)
    return u, u if dof == 1 else exp2(dof * log2(u))
