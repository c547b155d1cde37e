"""Reading a command's input, and saying what was read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from embedkit.cli.console import say
from embedkit.cli.options import Mapping
from embedkit.io.tables.columns import select
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.table import Table, abridged
from embedkit.io.tables.values import as_labels, class_column, joined_columns

_DOMINANT_SHARE = 0.5


@dataclass
class Input:
    table: Table
    reader: TableReader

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

    def remembered(self) -> dict[str, str]:
        """The options that a model keeps among its annotations, so that new rows are read alike."""
        choice = self.reader.choice
        options = {"--na-values": ",".join(choice.na_values), "--arcsinh": str(choice.arcsinh or "")}
        return {option: value for option, value in options.items() if value}

    def column(self, request: str) -> pa.ChunkedArray:
        """A carried column, or several such as `Date,Time` joined into one."""
        return joined_columns(self.table.carried, request)

    def labels(self, requests: Sequence[str] | None) -> dict[str, np.ndarray]:
        """The columns asked for; by default, the carried column that looks most like classes."""
        carried = self.table.carried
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
