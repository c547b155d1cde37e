"""Reading a command's input, and saying what was read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from embedkit.cli.console import say
from embedkit.cli.options import Mapping, Reading
from embedkit.io.columns import COORDINATE, select, select_one
from embedkit.io.read import TableReader
from embedkit.io.table import Table, abridged
from embedkit.io.values import MAX_CLASSES, as_keys, as_labels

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
    from embedkit.core.preprocess import column_moments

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


@dataclass(frozen=True)
class ExistingMap:
    """Where `--coordinates` points: columns of the data, or a file with optional columns or key."""

    path: Path | None
    columns: str | None

    @classmethod
    def parse(cls, text: str, data: Path) -> "ExistingMap":
        file, _, columns = text.rpartition(":")
        if Path(text).is_file():
            return cls(Path(text), None)
        if Path(file).is_file():
            is_inside = data.exists() and data.samefile(file) and not _has_keys(data)
            return cls(None if is_inside else Path(file), columns)
        if re.search(r"\.(csv|tsv|txt|gz|parquet|xlsx|npy|npz|h5ad)$", file or text):
            raise ValueError(f"{file or text}: No such file or directory")
        return cls(data if _has_keys(data) else None, text)

    def read(self, data: Input) -> np.ndarray:
        if self.path is None:
            names = select([self.columns or ""], data.table.carried.column_names)
            values = data.reader.numbers.read(data.table.carried.select(names).columns)
            if not np.isfinite(values).all():
                row, j = np.argwhere(~np.isfinite(values))[0]
                complaint = data.reader.numbers.complaint(data.table.carried[names[j]][row].as_py())
                raise ValueError(f"{data.reader.path}: data row {row + 1}, column {names[j]!r}: {complaint}")
            return values
        found = read_map(self.path, self.columns).table
        if len(found) != len(data.table):
            raise ValueError(f"{self.path} has {len(found):,} rows but the data has {len(data.table):,}")
        return np.asarray(found.features[_order(found, data.table)], dtype=np.float64)


def read_map(
    path: Path, columns: str | None, reading: Reading | None = None, keep: Sequence[str | None] = ()
) -> Input:
    """A file's coordinates: the given columns or key, else tsne_1, tsne_2, ..., else all its numbers."""
    reading = reading or Reading()
    if _has_keys(path):
        reading = replace(
            reading, key=columns or reading.key or ("X_tsne" if path.suffix == ".h5ad" else None)
        )
    elif columns:
        reading = replace(reading, features=[columns])
    reader = TableReader(path, reading.spelling(), replace(reading.choice(keep), coordinates=True))
    table = reader.read()
    names = table.feature_names or []
    if not columns and not (names and all(map(COORDINATE.fullmatch, names))):
        _check_guessed_map(path, table)
    return Input(table, reader)


def _check_guessed_map(path: Path, table: Table) -> None:
    """A row number or a class beside x and y must not become a third axis."""
    values, names = table.features, table.feature_names
    width = values.shape[1]
    if width > 3 or (
        width == 3 and isinstance(values, np.ndarray) and 0 < (values % 1 == 0).all(axis=0).sum() < 3
    ):
        raise ValueError(
            f"{path} has numeric columns beside a map's ({abridged(names) if names else width}): "
            "name the map's with --coordinates"
        )
    if names:
        say(f"{path}: the coordinates are {abridged(names)}")


def _has_keys(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".h5ad")


def _order(found: Table, data: Table) -> Any:
    """Rows are matched by a column of ids that both files have, and otherwise taken in order."""
    shared = [name for name in data.carried.column_names if name in found.carried.column_names]
    for name in sorted(shared, key=lambda name: name == ""):  # an unnamed index may only count rows
        wanted = as_keys(data.carried[name])
        rows = {key: row for row, key in enumerate(as_keys(found.carried[name]))}
        if not len(rows) == len(set(wanted)) == len(wanted):
            continue
        unmatched = [key for key in wanted if key not in rows]
        if not unmatched:
            return [rows[key] for key in wanted]
        if name and 2 * len(unmatched) < len(wanted):
            raise ValueError(f"the existing map has no row whose {name} is {abridged(unmatched)}")
    return slice(None)
