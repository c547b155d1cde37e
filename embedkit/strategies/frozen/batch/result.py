"""The result of placing a whole batch."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from embedkit.data.labels import on_host
from embedkit.data.types import MatrixLike, Output, VectorLike
from embedkit.data.validation import is_tensor, like_input
from embedkit.strategies.placement import Placement

_LISTED = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchPlacement(Placement):
    """A `Placement` whose rows have informed each other.

    `novelty` and `score` pool the evidence of a row's neighbours in the batch. For a row in a group,
    `embedding` lies on the group's island, `neighbors` are its closest relatives in the reference, and `kl`
    is what a place among those would cost.

    Attributes
    ----------
    group : array of int of shape (m,)
        -1, or the number of the new group that the row is in. Groups count from 0, the largest first.
    shift : float
        The size of the shift that was removed, in radii of a reference row's neighbourhood; 0 if none was.
        For several batches, the largest.
    shifts : dict
        That size for each batch label, if labels were given.
    """

    group: Output
    shift: float
    shifts: dict[Hashable, float]

    @property
    def n_groups(self) -> int:
        """The number of new groups."""
        return len(self.group_sizes)

    @property
    def group_sizes(self) -> tuple[int, ...]:
        """The number of rows in each."""
        return tuple(np.bincount(on_host(self.group) + 1)[1:].tolist())

    def like(self, X: MatrixLike) -> Self:
        """The same result in tensors if X is one, and otherwise in arrays."""
        return replace(
            self, **{name: like_input(getattr(self, name), X) for name in (*self.ROW_FIELDS, "group")}
        )

    def transfer(self, labels: VectorLike, *, numeric: bool | None = None) -> tuple[Output, Output]:
        """As `Placement.transfer`, but rows in a new group get no label, and a confidence of 0.

        No label is NaN among floats and in tensors, and otherwise None, in an array of objects.
        """
        predicted, confidence = super().transfer(labels, numeric=numeric)
        is_new = on_host(self.group) >= 0
        shares = np.where(is_new, np.float32(0), on_host(confidence))
        return withheld(predicted, is_new), like_input(shares, confidence)


def withheld(labels: Output, rows: np.ndarray) -> Output:
    """The labels, with those of the masked rows missing."""
    if not rows.any():
        return labels
    values = on_host(labels)
    if is_tensor(labels) or values.dtype.kind == "f":
        return like_input(np.where(rows, np.nan, values), labels)
    return np.where(rows, np.array(None), values.astype(object))


def describe_batch(group_sizes: Sequence[int], shift: float, shifts: dict[Hashable, float]) -> str:
    """A batch's groups and shifts in words."""
    groups = _listed([f"{number} ({size:,} rows)" for number, size in enumerate(group_sizes)])
    sizes = _listed([f"{label}: {size:.2g}" for label, size in shifts.items()]) or f"{shift:.2g}"
    removed = f" Shift removed, in radii of a neighbourhood: {sizes}." if shift else ""
    return f"New groups: {groups or 'none'}.{removed}"


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (
        f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    )
