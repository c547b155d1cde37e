"""Reading a command's input, and saying what was read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from embedkit.cli.console import say
from embedkit.cli.options import Mapping
from embedkit.io.tables.columns import select, select_one
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.table import Table
from embedkit.io.tables.values import MAX_CLASSES, as_keys, as_labels

_LABEL_NAME = re.compile(
    r"(?i)(predicted_.*|labels?|class|target|y|cluster|category|cell_?type|leiden|louvain)"
)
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
            say(_variance_share(table))
        return cls(table, reader)

    def name(self, request: str) -> str:
        return select_one(request, self.table.carried.column_names)

    def column(self, request: str) -> Any:
        return self.table.carried[self.name(request)]

    def labels(self, requests: Sequence[str] | None) -> dict[str, np.ndarray]:
        """The columns asked for; by default, the carried column that looks most like classes."""
        names = select(requests, self.table.carried.column_names) if requests else self._class_column()
        return {name: as_labels(self.table.carried[name], self.reader.numbers) for name in names}

    def hover(self, requests: Sequence[str] | None = None) -> dict[str, np.ndarray] | None:
        carried = self.table.carried
        names = select(requests, carried.column_names) if requests else carried.column_names[:6]
        return {name or "row": as_keys(carried[name]) for name in names} or None

    def _class_column(self) -> list[str]:
        carried = self.table.carried
        if named := [name for name in carried.column_names if _LABEL_NAME.fullmatch(name)]:
            return named[:1]
        for name in carried.column_names:
            if 1 < len(set(as_keys(carried[name]))) <= min(MAX_CLASSES, len(carried) // 2):
                return [name]
        return []


def coloured_by(labels: dict[str, np.ndarray]) -> dict[str, Any]:
    """The arguments of a `View` that colour it by the first of the labels."""
    return next(({"color": values, "color_name": name} for name, values in labels.items()), {})


def usual_perplexity(requested: float | None, n_rows: int) -> float:
    return min(30.0, max((n_rows - 1) / 3, 1.0)) if requested is None else requested


def _variance_share(table: Table) -> str:
    from embedkit.data.matrices import column_moments

    magnitude = max(abs(float(table.features.max())), abs(float(table.features.min())))
    is_extreme = magnitude > 1e100 or 0 < magnitude < 1e-100  # squares would overflow or vanish
    deviations = column_moments(table.features / magnitude if is_extreme else table.features)[1]
    if not deviations.any():
        return "All rows are equal."
    largest = int(deviations.argmax())
    share = 1 / np.square(deviations / deviations[largest]).sum()
    name = table.feature_names[largest] if table.feature_names else f"column {largest + 1}"
    advice = (
        "; --scale would weigh the columns equally"
        if share > max(_DOMINANT_SHARE, 1.5 / len(deviations))
        else ""
    )
    return f"Unscaled: the largest feature, {name}, has {share:.0%} of the variance{advice}."
