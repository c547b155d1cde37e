"""Data over time in any of its forms (a stack of frames, a list, long-form rows) as one table of rows."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.sparse

from embedkit.data.labels import on_host
from embedkit.data.time.timeline import Timeline, split_frames, timeline_of_frames
from embedkit.data.time.times import Times
from embedkit.data.types import Matrix, MatrixLike, Output, VectorLike
from embedkit.data.validation import as_matrix, column_names, like_input, select_columns


@dataclass(frozen=True)
class Readings:
    """Checked rows, and the form that they came in."""

    values: Matrix
    columns: tuple[str, ...] | None
    sizes: list[int] | None  # of the frames; None for long form
    listed: bool
    example: MatrixLike  # the first frame, or the whole table
    labels: list[np.ndarray] | None = None  # each frame's index, if all are data frames that have one

    @classmethod
    def of(
        cls, data: MatrixLike, columns: tuple[str, ...] | None = None, name: str = "X", gaps: bool = False
    ) -> "Readings":
        """Named columns are matched to `columns`, or else to those of the first frame."""
        frames = split_frames(data)
        if frames is None:
            values = as_matrix(select_columns(data, columns), name=name, gaps=gaps)
            return cls(values, columns or column_names(data), None, False, data, _labels([data]))
        if not frames:
            raise ValueError(f"{name} has no frames; at least one is needed.")
        columns = columns or column_names(frames[0])
        blocks = [
            as_matrix(select_columns(frame, columns), name=f"Frame {index} of {name}", gaps=gaps)
            for index, frame in enumerate(frames)
        ]
        for index, block in enumerate(blocks):
            if block.shape[1] != blocks[0].shape[1]:
                raise ValueError(
                    f"Frame {index} of {name} has {block.shape[1]} columns, "
                    f"but frame 0 has {blocks[0].shape[1]}."
                )
        sizes = [block.shape[0] for block in blocks]
        return cls(
            stack_rows(blocks), columns, sizes, isinstance(data, list | tuple), frames[0], _labels(frames)
        )

    def timeline(self, ids: VectorLike = None, times: VectorLike = None, repeats: bool = False) -> Timeline:
        """In long form, a single time stands for all rows."""
        if self.sizes is not None:
            return timeline_of_frames(self.sizes, self.index_ids if ids is None else ids, times)
        n_rows = self.values.shape[0]
        if times is not None and not isinstance(times, list | tuple | Times) and np.ndim(times) == 0:
            times = Times.parse(times if hasattr(times, "ndim") else [times])[np.zeros(n_rows, int)]
        return Timeline.of(n_rows, ids, times, repeats=repeats)

    def for_each_row(self, labels: VectorLike) -> VectorLike:
        """Labels that are given as ids are: for frames, one sequence for all or one for each."""
        if labels is None or self.sizes is None:
            return labels
        is_nested = len(labels) and np.ndim(next(iter(labels))) == 1
        return np.concatenate(
            [on_host(part) for part in (labels if is_nested else [labels] * len(self.sizes))]
        )

    @property
    def index_ids(self) -> list[np.ndarray] | None:
        """The frames' indexes, if they name units. Pieces of one long table have indexes that never recur."""
        if self.sizes is None or self.labels is None:
            return None
        if all(np.array_equal(labels, np.arange(len(labels))) for labels in self.labels):
            return None
        distinct = [set(labels.tolist()) for labels in self.labels]
        recur = len(distinct) == 1 or len(set().union(*distinct)) < sum(self.sizes)
        return self.labels if recur and list(map(len, distinct)) == self.sizes else None

    def in_input_form(self, rows: np.ndarray) -> Output:
        """One result per row, as a stack, list or table like the input."""
        result = like_input(rows, self.example)
        if self.sizes is None:
            return result
        if self.listed:
            return [result[start:stop] for start, stop in pairwise(np.cumsum([0, *self.sizes]))]
        return result.reshape(len(self.sizes), self.sizes[0], *rows.shape[1:])


def _labels(frames: list[MatrixLike]) -> list[np.ndarray] | None:
    indexes = [getattr(frame, "index", None) for frame in frames]
    return list(map(np.asarray, indexes)) if all(hasattr(index, "is_unique") for index in indexes) else None


def stack_rows(blocks: list[Matrix]) -> Matrix:
    """Blocks of rows as one matrix, which is sparse if any of them is."""
    if any(map(scipy.sparse.issparse, blocks)):
        return scipy.sparse.vstack([scipy.sparse.csr_array(block) for block in blocks], format="csr")
    return np.concatenate(blocks)
