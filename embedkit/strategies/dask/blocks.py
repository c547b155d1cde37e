"""A model's method applied to each block of rows, and its results as ordinary collections."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from embedkit.data.types import MatrixLike, Output
from embedkit.strategies.dask.payload import Payload, send

Collection: TypeAlias = Any
"""A Dask array, frame or series."""


def is_lazy(X: object) -> bool:
    """Whether `X` is a Dask collection. An xarray object has the protocol too, but is not meant."""
    return type(X).__module__.startswith("dask.") and hasattr(X, "__dask_graph__")


def transform(model: object, X: MatrixLike) -> Collection:
    """Lazy coordinates: an array for an array, a frame with the same index for a frame."""
    return Blocks.of(model, "transform", X).collect(np.asarray, "tsne")


@dataclasses.dataclass(frozen=True)
class Block:
    result: Any
    index: Any  # the partition's pandas index; None for a block of an array


@dataclasses.dataclass(frozen=True)
class Blocks:
    """A collection with one `Block` per block of rows, and the result for zero rows, which fixes types."""

    lazy: Collection
    empty: Any

    @classmethod
    def of(cls, model: object, method: str, X: MatrixLike) -> Blocks:
        if getattr(X, "ndim", None) != 2:
            raise ValueError("Expected a Dask array or frame of shape (rows, features).")
        if not is_frame(X):
            X = X.rechunk({1: -1})
        # Trying zero rows refuses wrong columns now, not in the middle of a long job.
        no_rows = X._meta if is_frame(X) else np.empty((0, X.shape[1]), X.dtype)
        empty = getattr(model, method)(no_rows)
        return cls(_map_rows(_run, X, send(model), method), empty)

    def map(self, function: Callable[[Any, Any], Any], argument: object) -> Blocks:
        empty = function(self.empty, argument)
        return Blocks(_map_rows(partial(_apply, function), self.lazy, send(argument)), empty)

    def collect(self, select: Callable[[Any], Any], name: str) -> Collection:
        """An ordinary collection of `select(result)`; None where the model gives no such field."""
        if select(self.empty) is None:
            return None
        extract = partial(_extract, select, name)
        if is_frame(self.lazy):
            meta = extract(Block(self.empty, self.lazy._meta.index))
            return self.lazy.map_partitions(extract, meta=meta, enforce_metadata=False)
        meta = extract(Block(self.empty, None))
        chunks = (self.lazy.chunks[0], *((width,) for width in meta.shape[1:]))
        new_axis = list(range(1, meta.ndim))
        return self.lazy.map_blocks(extract, chunks=chunks, new_axis=new_axis, meta=meta, dtype=meta.dtype)


def is_frame(collection: Collection) -> bool:
    return hasattr(collection, "map_partitions")


def _map_rows(function: Callable[..., Block], source: Collection, *arguments: object) -> Collection:
    if is_frame(source):
        # map_partitions, unlike delayed calls, leaves the result assignable to the input frame.
        return source.map_partitions(function, *arguments, meta=(None, object), enforce_metadata=False)
    columns = list(range(1, source.ndim))
    return source.map_blocks(function, *arguments, drop_axis=columns, meta=np.empty(0, object))


def _run(
    rows: MatrixLike,
    model: Payload[Any],
    method: str,
    block_id: tuple[int, ...] | None = None,
    partition_info: dict[str, Any] | None = None,
) -> Block:
    try:
        return Block(getattr(model.open(), method)(rows), rows.index if hasattr(rows, "iloc") else None)
    except ValueError as error:
        number = partition_info["number"] if partition_info else block_id[0] if block_id else 0
        raise ValueError(f"In Dask block {number}: {error}") from error


def _apply(function: Callable[[Any, Any], Any], block: Block, argument: Payload[Any]) -> Block:
    return Block(function(block.result, argument.open()), block.index)


def _extract(select: Callable[[Any], Any], name: str, block: Block) -> Output:
    values = np.asarray(select(block.result))
    if block.index is None:
        return values
    import pandas as pd

    if values.ndim == 1:
        return pd.Series(values, index=block.index, name=name)
    return pd.DataFrame(values, index=block.index, columns=numbered(name, values.shape[1]))


def numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{number}" for number in range(1, count + 1)]
