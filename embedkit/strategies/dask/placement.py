"""A `Placement` whose fields are Dask collections."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING

import numpy as np

from embedkit.data.types import MatrixLike, Output, VectorLike
from embedkit.strategies.dask.blocks import Blocks, Collection, is_frame, numbered

if TYPE_CHECKING:
    from embedkit.strategies.placement import Placement


def place(model: object, X: MatrixLike) -> LazyPlacement:
    """The lazy counterpart of `model.place(X)`."""
    return LazyPlacement(X, Blocks.of(model, "place", X))


class LazyPlacement:
    """A placement whose fields are Dask collections of the input's kind, partitioned like the input.

    Fields that are computed together, by `compute`, `to_frame` or `dask.compute`, place each row once.
    """

    def __init__(self, rows: Collection, blocks: Blocks) -> None:
        self._rows, self._blocks = rows, blocks

    def __getattr__(self, name: str) -> Collection:
        if name.startswith("_") or name not in self._blocks.empty.ROW_FIELDS:
            raise AttributeError(f"A lazy placement has no {name!r}.")
        column = "tsne" if name == "embedding" else name.removesuffix("s")
        return self._blocks.collect(attrgetter(name), column)

    def transfer(self, labels: VectorLike, *, numeric: bool | None = None) -> tuple[Collection, Collection]:
        """Lazy labels and confidences, from one label per reference row."""
        votes = self._blocks.map(partial(_transfer, numeric=numeric), labels)
        return votes.collect(itemgetter(0), "label"), votes.collect(itemgetter(1), "confidence")

    def to_frame(self, labels: VectorLike = None, *, keep: str | Sequence[str] = ()) -> Collection:
        """One Dask frame of the input's `keep` columns, coordinates, novelty and KL.

        Given `labels`, it also has the columns label and confidence.
        """
        keep = [keep] if isinstance(keep, str) else list(keep)
        if missing := [name for name in keep if name not in getattr(self._rows, "columns", ())]:
            raise ValueError(f"Cannot keep {missing}: the placed rows have no such columns.")
        columns = {"novelty": self.novelty, "kl": self.kl}
        if labels is not None:
            columns["label"], columns["confidence"] = self.transfer(labels)
        frame = self.embedding
        if not is_frame(frame):
            frame = frame.to_dask_dataframe(columns=numbered("tsne", frame.shape[1]))
        frame = frame.assign(**{name: column for name, column in columns.items() if column is not None})
        if taken := [name for name in keep if name in frame.columns]:
            raise ValueError(
                f"Cannot keep {taken}, as the result has columns of that name; rename them first."
            )
        if not keep:
            return frame
        # Selecting columns in Dask would let it merge Parquet files into fewer partitions than the result's.
        return self._rows.map_partitions(
            _beside, frame, keep, meta=_beside(self._rows._meta, frame._meta, keep)
        )

    def compute(self, **options: object) -> Placement:
        """Gather every row into an ordinary `Placement`. The options are those of `dask.compute`."""
        import dask

        parts = [block.result for block in dask.compute(*self._blocks.lazy.to_delayed(), **options)]
        empty = self._blocks.empty
        per_row = [name for name in empty.ROW_FIELDS if getattr(empty, name) is not None]
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in per_row}
        return dataclasses.replace(empty, **joined)


def _transfer(placement: Placement, labels: VectorLike, numeric: bool | None) -> tuple[Output, Output]:
    return placement.transfer(labels, numeric=numeric)


def _beside(rows: Collection, results: Collection, keep: list[str]) -> Collection:
    return rows[keep].assign(**{name: column.array for name, column in results.items()})
