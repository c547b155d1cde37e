"""Run a fitted model over a Dask array or frame, block by block and only when asked.

Dask is imported only by callers who already hold one of its collections.
"""

from __future__ import annotations

import dataclasses
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any
from uuid import uuid4

import numpy as np

from embedkit.data.types import MatrixLike, VectorLike


def is_lazy(X: object) -> bool:
    """Whether `X` is a Dask collection. An xarray object has the protocol too, but is not meant."""
    return type(X).__module__.startswith("dask.") and hasattr(X, "__dask_graph__")


def transform(model: Any, X: MatrixLike) -> Any:
    """Lazy coordinates: an array for an array, a frame with the same index for a frame."""
    return _Blocks.of(model, "transform", X).collect(np.asarray, "tsne")


def place(model: Any, X: MatrixLike) -> LazyPlacement:
    """The lazy counterpart of `model.place(X)`."""
    return LazyPlacement(X, _Blocks.of(model, "place", X))


class LazyPlacement:
    """A placement whose fields are Dask collections of the input's kind, partitioned like the input.

    Fields that are computed together, by `compute`, `to_frame` or `dask.compute`, place each row once.
    """

    def __init__(self, rows: Any, blocks: _Blocks) -> None:
        self._rows, self._blocks = rows, blocks

    @property
    def embedding(self) -> Any:
        return self._blocks.collect(attrgetter("embedding"), "tsne")

    @property
    def novelty(self) -> Any:
        return self._blocks.collect(attrgetter("novelty"), "novelty")

    @property
    def neighbors(self) -> Any:
        return self._blocks.collect(attrgetter("neighbors"), "neighbor")

    @property
    def kl(self) -> Any:
        return self._blocks.collect(attrgetter("kl"), "kl")

    @property
    def distances(self) -> Any:
        return self._blocks.collect(attrgetter("distances"), "distance")

    @property
    def weights(self) -> Any:
        return self._blocks.collect(attrgetter("weights"), "weight")

    def transfer(self, labels: Any, *, numeric: bool | None = None) -> tuple[Any, Any]:
        """Lazy labels and confidences, from one label per reference row."""
        votes = self._blocks.map(partial(_transfer, numeric=numeric), labels)
        return votes.collect(itemgetter(0), "label"), votes.collect(itemgetter(1), "confidence")

    def to_frame(self, labels: VectorLike = None, *, keep: str | Sequence[str] = ()) -> Any:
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
        if not _is_frame(frame):
            frame = frame.to_dask_dataframe(columns=_numbered("tsne", frame.shape[1]))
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

    def compute(self, **options: Any) -> Any:
        """Gather every row into an ordinary `Placement`. The options are those of `dask.compute`."""
        import dask

        parts = [block.result for block in dask.compute(*self._blocks.lazy.to_delayed(), **options)]
        empty = self._blocks.empty
        per_row = [name for name in empty.ROW_FIELDS if getattr(empty, name) is not None]
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in per_row}
        return dataclasses.replace(empty, **joined)


@dataclasses.dataclass(frozen=True)
class _Block:
    result: Any
    index: Any  # the partition's pandas index; None for a block of an array


@dataclasses.dataclass(frozen=True)
class _Blocks:
    """A collection with one `_Block` per block of rows, and the result for zero rows, which fixes types."""

    lazy: Any
    empty: Any

    @classmethod
    def of(cls, model: Any, method: str, X: MatrixLike) -> _Blocks:
        if getattr(X, "ndim", None) != 2:
            raise ValueError("Expected a Dask array or frame of shape (rows, features).")
        if not _is_frame(X):
            X = X.rechunk({1: -1})
        # Trying zero rows refuses wrong columns now, not in the middle of a long job.
        no_rows = X._meta if _is_frame(X) else np.empty((0, X.shape[1]), X.dtype)
        empty = getattr(model, method)(no_rows)
        return cls(_map_rows(_run, X, _send(model), method), empty)

    def map(self, function: Callable[[Any, Any], Any], argument: Any) -> _Blocks:
        empty = function(self.empty, argument)
        return _Blocks(_map_rows(partial(_apply, function), self.lazy, _send(argument)), empty)

    def collect(self, select: Callable[[Any], Any], name: str) -> Any:
        """An ordinary collection of `select(result)`; None where the model gives no such field."""
        if select(self.empty) is None:
            return None
        extract = partial(_extract, select, name)
        if _is_frame(self.lazy):
            meta = extract(_Block(self.empty, self.lazy._meta.index))
            return self.lazy.map_partitions(extract, meta=meta, enforce_metadata=False)
        meta = extract(_Block(self.empty, None))
        chunks = (self.lazy.chunks[0], *((width,) for width in meta.shape[1:]))
        new_axis = list(range(1, meta.ndim))
        return self.lazy.map_blocks(extract, chunks=chunks, new_axis=new_axis, meta=meta, dtype=meta.dtype)


def _is_frame(collection: Any) -> bool:
    return hasattr(collection, "map_partitions")


def _map_rows(function: Callable[..., _Block], source: Any, *arguments: Any) -> Any:
    if _is_frame(source):
        # map_partitions, unlike delayed calls, leaves the result assignable to the input frame.
        return source.map_partitions(function, *arguments, meta=(None, object), enforce_metadata=False)
    columns = list(range(1, source.ndim))
    return source.map_blocks(function, *arguments, drop_axis=columns, meta=np.empty(0, object))


class _Parcel:
    """A pickled value. It travels as bytes and is opened once, however many threads ask."""

    def __init__(self, payload: bytes) -> None:
        self._payload, self._lock = payload, threading.Lock()
        self._value: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self._payload,)

    def open(self) -> Any:
        with self._lock:
            if self._value is None:
                self._value = pickle.loads(self._payload)
            return self._value


def _send(value: Any) -> Any:
    """A copy of `value` as one node of the graph, which a worker fetches once for all its blocks."""
    import cloudpickle
    import dask

    parcel = _Parcel(cloudpickle.dumps(value))  # now, so that a later refit cannot change a pending result
    client = _cluster_client()
    if client is not None:
        return dask.delayed(client.scatter(parcel, hash=False, broadcast=True))
    return dask.delayed(parcel, name=f"embedkit-{uuid4().hex}", traverse=False)


def _cluster_client() -> Any:
    """The active client, if it has workers to scatter to."""
    if "distributed" not in sys.modules:
        return None
    try:
        client = sys.modules["distributed"].default_client()
    except ValueError:
        return None
    return client if not client.asynchronous and client.nthreads() else None


def _run(
    rows: Any,
    model: _Parcel,
    method: str,
    block_id: tuple[int, ...] | None = None,
    partition_info: dict[str, Any] | None = None,
) -> _Block:
    try:
        return _Block(getattr(model.open(), method)(rows), rows.index if hasattr(rows, "iloc") else None)
    except ValueError as error:
        number = partition_info["number"] if partition_info else block_id[0] if block_id else 0
        raise ValueError(f"In Dask block {number}: {error}") from error


def _apply(function: Callable[[Any, Any], Any], block: _Block, argument: _Parcel) -> _Block:
    return _Block(function(block.result, argument.open()), block.index)


def _transfer(placement: Any, labels: Any, numeric: bool | None) -> Any:
    return placement.transfer(labels, numeric=numeric)


def _extract(select: Callable[[Any], Any], name: str, block: _Block) -> Any:
    values = np.asarray(select(block.result))
    if block.index is None:
        return values
    import pandas as pd

    if values.ndim == 1:
        return pd.Series(values, index=block.index, name=name)
    return pd.DataFrame(values, index=block.index, columns=_numbered(name, values.shape[1]))


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{number}" for number in range(1, count + 1)]


def _beside(rows: Any, results: Any, keep: list[str]) -> Any:
    return rows[keep].assign(**{name: column.array for name, column in results.items()})
