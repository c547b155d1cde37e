"""Reading a command's input, and saying what was read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from embedkit.cli.console import say
from embedkit.cli.options import Mapping
from embedkit.io.tables.columns import select
from embedkit.io.tables.formats.single_cell import is_single_cell
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.table import Table, abridged
from embedkit.io.tables.values import as_labels, class_column, joined_columns

if TYPE_CHECKING:
    from embedkit.io.anndata.files import ReferenceCells

_DOMINANT_SHARE = 0.5


@dataclass
class Input:
    table: Table
    reader: TableReader
    cells: "ReferenceCells | None" = None

    @classmethod
    def read(cls, reader: TableReader, mapping: Mapping | None = None) -> "Input":
        """Reads the whole file. With `mapping`, also says how unequal the unscaled columns are."""
        table = reader.read()
        if len(table) == 0:
            raise ValueError(f"{reader.path} has no rows of data")
        say(f"{reader.path}: {len(table):,} rows; {reader.describe(table)}")
        if mapping is not None and not mapping.scale and mapping.metric != "precomputed":
            say(_variance_share(table, reader.names()))
        return cls(table, reader)

    @classmethod
    def read_for_map(cls, reader: TableReader, mapping: Mapping) -> "Input":
        """Like `read`, but of cells it keeps the genes that `embed` would map. See `arguments`."""
        if not is_single_cell(reader.path):
            return cls.read(reader, mapping)
        from embedkit.io.anndata.files import ReferenceCells

        source = cls.read(reader)
        cells = ReferenceCells.of(source.table, reader, mapping.pca, mapping.scale)
        if cells is None:
            return source
        say(cells.describe())
        return cls(cells.table, reader, cells)

    def arguments(self, mapping: Mapping) -> dict[str, Any]:
        """An estimator's arguments for these rows."""
        return mapping.arguments() | ({} if self.cells is None else {"pca": self.cells.pca})

    def remembered(self) -> dict[str, object]:
        """The options that a model keeps among its annotations, so that new rows are read alike."""
        choice = self.reader.choice
        options = {"--na-values": ",".join(choice.na_values), "--arcsinh": str(choice.arcsinh or "")}
        recipe = {} if self.cells is None else self.cells.recipe.as_annotations()
        return recipe | {option: value for option, value in options.items() if value}

    def column(self, request: str) -> pa.ChunkedArray:
        """A carried column, or several such as `Date,Time` joined into one."""
        return joined_columns(self.table.carried, request)

    def labels(self, requests: Sequence[str] | None, never: str | None = None) -> dict[str, np.ndarray]:
        """The columns asked for; by default, the carried column that looks most like classes."""
        carried = self.table.carried
        if never is not None and not requests:
            carried = carried.drop_columns(select([never], carried.column_names))
        names = select(requests, carried.column_names) if requests else [class_column(carried)]
        return {name: as_labels(carried[name], self.reader.numbers) for name in names if name is not None}


def usual_perplexity(requested: float | None, n_rows: int) -> float:
    return min(30.0, max((n_rows - 1) / 3, 1.0)) if requested is None else requested


def _variance_share(table: Table, names: list[str]) -> str:
    from embedkit.data.variance import variance_shares

    shares = variance_shares(table.features)
    if not shares.any():
        return "All rows are equal."
    largest = int(shares.argmax())
    dominates = shares[largest] > max(_DOMINANT_SHARE, 1.5 / len(shares))
    advice = "; --scale would weigh the columns equally" if dominates else ""
    name = abridged([names[largest]])
    return f"Unscaled: the largest feature, {name}, has {shares[largest]:.0%} of the variance{advice}."
