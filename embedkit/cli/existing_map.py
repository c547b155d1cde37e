"""Reading coordinates that a user already has, and matching them to the data's rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from embedkit.cli.console import say
from embedkit.cli.inputs import Input
from embedkit.cli.options import Reading
from embedkit.io.tables.columns import COORDINATE, select
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.table import Table, abridged
from embedkit.io.tables.values import as_keys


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
    reader = TableReader(path, reading.read_options(), replace(reading.choice(keep), coordinates=True))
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
