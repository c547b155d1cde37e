"""What the readers take and give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from embedkit.data.types import Matrix, MatrixLike

# Files are read in blocks of about this many bytes, which bounds the memory of a chunked read.
BLOCK_BYTES = 8 << 20
MAX_MATRIX_COLUMNS = 5_000_000
UNNAMED = "(unnamed)"  # what messages and options call the index column of pandas and R


@dataclass(frozen=True)
class Choice:
    """What the user, or a fitted model, says about the columns and their values."""

    features: Sequence[str] = ()  # names or patterns; by default, the columns of measurements
    keep: Sequence[str] = ()  # names or patterns that are never features
    model_names: Sequence[str] | None = None
    model_width: int | None = None
    coordinates: bool = False  # the table is a map: take tsne_1, tsne_2, ... if it has them
    missing: str | None = None  # "fill" hands gaps over as NaN, "drop" leaves their rows out
    na_values: Sequence[str] = ()  # further texts or numbers that stand for a gap
    arcsinh: float | None = None  # the features are arcsinh(value / this cofactor)

    def for_model(self, model: object) -> "Choice":
        """With the columns of a fitted model, if any, and the way in which its own rows were read."""
        names, saved = getattr(model, "feature_names_in_", None), getattr(model, "annotations_", {})
        gaps = ",".join([*self.na_values, saved.get("--na-values", "")]).split(",")
        return replace(
            self,
            model_names=None if names is None else list(names),
            model_width=getattr(model, "n_features_in_", None),
            missing=self.missing or ("fill" if getattr(model, "missing", None) == "fill" else None),
            na_values=list(dict.fromkeys(filter(None, map(str.strip, gaps)))),
            arcsinh=self.arcsinh or float(saved.get("--arcsinh", 0)) or None,
        )


@dataclass(frozen=True)
class ReadOptions:
    """How a file is written. What is None is worked out from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip: int = 0
    key: str | None = None  # a sheet, an array, a column of vectors, an AnnData layer or obsm entry
    frames: bool = False  # a 3-D array is (frames, units, features), not one image a row
    transpose: bool = False  # the file has a row for each feature


class Block(NamedTuple):
    """Consecutive rows as a file holds them, before their columns have roles."""

    cells: pa.Table
    positions: Sequence[int]  # where each row is in the file, counted from 1
    unit: str = "row"  # what `positions` count
    named: bool = True  # whether the features' names are the file's own
    matrix: Matrix | None = None  # array files hold their features apart from the other columns
    matrix_names: Sequence[str] = ()
    labels: Sequence[str] = ()  # columns that the file itself marks as no measurements
    delimiter: str | None = None

    def place(self, row: int) -> str:
        return f"{self.unit} {self.positions[row]}"


@dataclass
class Table:
    """Rows split into features and the columns that are carried to the output."""

    features: Any  # (n, d), an array or a sparse matrix
    feature_names: list[str] | None
    carried: pa.Table

    def __len__(self) -> int:
        return int(self.features.shape[0])

    def named_features(self) -> MatrixLike:
        """The features with a `columns` attribute, from which estimators learn names as from a data frame."""
        from embedkit.data.validation import with_column_names  # which takes a second to import

        return with_column_names(self.features, self.feature_names)


def make_cells(columns: Mapping[str, Any], n_rows: int) -> pa.Table:
    """An Arrow table that knows its length even without columns."""
    return pa.table(columns) if columns else pa.table({"": pa.nulls(n_rows)}).select([])


def block_rows(width: int) -> int:
    return max(BLOCK_BYTES // (8 * max(width, 8)), 256)


def matrix_blocks(matrix: Any, carried: Mapping[str, Any], names: Sequence[str] = ()) -> Iterator[Block]:
    """The blocks of any matrix that gives slices of rows, with the columns that go beside it."""
    n_rows, width = matrix.shape
    if not 0 < width <= MAX_MATRIX_COLUMNS:
        raise ValueError(f"the matrix has {width:,} columns; it can have from 1 to {MAX_MATRIX_COLUMNS:,}")
    matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else matrix
    cells, known = make_cells(carried, n_rows), names or [f"column_{j + 1}" for j in range(width)]
    step = block_rows(getattr(matrix, "nnz", n_rows * width) // max(n_rows, 1))
    for start in range(0, max(n_rows, 1), step):
        stop = min(start + step, n_rows)
        part, positions = cells.slice(start, stop - start), range(start + 1, stop + 1)
        yield Block(part, positions, named=bool(names), matrix=matrix[start:stop], matrix_names=known)


def choose_entry(key: str | None, names: list[str], kind: str) -> str:
    """The entry of a file that `--key` names, or its only one."""
    if key in names or (key is None and len(names) == 1):
        return key or names[0]
    raise ValueError(f"choose a {kind} with --key: {abridged(names, 20)}" if names else f"it holds no {kind}")


def abridged(names: Sequence[str], limit: int = 8) -> str:
    """Names for a message: all of a few, the ends of many."""
    shown = names if len(names) <= limit else [*names[: limit - 2], "...", names[-1]]
    return ", ".join((name or UNNAMED if name.isprintable() else repr(name))[:100] for name in shown)
