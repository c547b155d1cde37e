"""What the readers take and give."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    from embedkit.data.types import Matrix

# Files are read in blocks of about this many bytes, which bounds the memory of a chunked read.
BLOCK_BYTES = 8 << 20
MAX_COLUMNS = 200_000


@dataclass(frozen=True)
class ReadOptions:
    """How a file is written. What is None is worked out from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip: int = 0
    key: str | None = None  # a workbook's sheet, an archive's array, an AnnData layer or obsm entry
    frames: bool = False  # a 3-D array is (frames, units, features), not one image a row


@dataclass
class Block:
    """Consecutive rows as a file holds them, before their columns have roles."""

    cells: pa.Table
    positions: np.ndarray  # where each row is in the file, counted from 1
    unit: str = "row"  # what `positions` count
    named: bool = True  # whether the column names are the file's own
    matrix: Any = None  # array files hold their features apart from the other columns
    matrix_names: list[str] | None = None
    index: list[str] = field(default_factory=list)  # columns that the file marks as row labels
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)  # how the file was read, where that is worth saying


@dataclass
class Table:
    """Rows split into features and the columns that are carried to the output."""

    features: Any  # (n, d), an array or a sparse matrix
    feature_names: list[str] | None
    carried: pa.Table

    def __len__(self) -> int:
        return int(self.features.shape[0])

    def named_features(self) -> Any:
        """The features with a `columns` attribute, from which estimators learn names as from a data frame."""
        if self.feature_names is None:
            return self.features
        named: Any = (
            self.features.view(_NamedArray) if isinstance(self.features, np.ndarray) else self.features
        )
        named.columns = self.feature_names
        return named


class _NamedArray(np.ndarray):
    columns: list[str]


def make_cells(columns: dict[str, Any], n_rows: int) -> pa.Table:
    """An Arrow table that knows its length even without columns."""
    return pa.table(columns) if columns else pa.table({"": pa.nulls(n_rows)}).select([])


def block_rows(width: int) -> int:
    return max(BLOCK_BYTES // (8 * max(width, 8)), 256)


def matrix_blocks(
    rows: Callable[[int, int], "Matrix"], shape: tuple[int, int], cells: pa.Table
) -> Iterator[Block]:
    n_rows, step = shape[0], block_rows(shape[1])
    for start in range(0, max(n_rows, 1), step):
        stop = min(start + step, n_rows)
        part = cells.slice(start, stop - start) if cells.num_columns else make_cells({}, stop - start)
        yield Block(part, np.arange(start + 1, stop + 1), matrix=rows(start, stop))


def choose_entry(key: str | None, names: list[str], kind: str) -> str:
    """The entry of a file that `--key` names, or its only one."""
    if key in names or (key is None and len(names) == 1):
        return key or names[0]
    raise ValueError(
        f"choose a {kind} with --key: {abridged(names, 20)}" if names else f"the file holds no {kind}"
    )


def abridged(names: list[str], limit: int = 8) -> str:
    """Names for a message: all of a few, the ends of many."""
    shown = [repr(name) if not name.isprintable() else name or "(unnamed)" for name in names]
    shown = [name if len(name) <= 40 else name[:37] + "..." for name in shown]
    return ", ".join(shown if len(shown) <= limit else [*shown[: limit - 2], "...", shown[-1]])
