"""Coordinates that a user already has: finding them in a table, and matching them to the data's rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from embedkit.io.tables.columns import COORDINATE, Roles, select
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.table import Block, Choice, ReadOptions, Table, abridged
from embedkit.io.tables.values import as_keys


def has_keys(path: Path) -> bool:
    """Whether a map in this file is an entry of its own, not a set of columns."""
    return path.suffix.lower() in (".npz", ".mat", ".h5ad", ".zarr")


def read_map(
    path: Path, columns: str | None, options: ReadOptions, choice: Choice
) -> tuple[Table, TableReader]:
    """A file's coordinates: the given columns or key, else tsne_1, tsne_2, ..., else all its numbers."""
    if has_keys(path):
        usual = "X_tsne" if path.suffix in (".h5ad", ".zarr") else None
        options = replace(options, key=columns or options.key or usual)
    elif columns:
        choice = replace(choice, features=[columns])
    reader = TableReader(path, options, replace(choice, coordinates=True))
    table = reader.read()
    values, names = table.features, table.feature_names or []
    if columns or (names and all(map(COORDINATE.fullmatch, names))):
        return table, reader
    # A row number or a class beside x and y must not become a third axis.
    width = values.shape[1]
    n_whole = (values % 1 == 0).all(axis=0).sum() if isinstance(values, np.ndarray) else 0
    if width > 3 or (width == 3 and 0 < n_whole < 3):
        raise ValueError(
            f"{path} has numeric columns beside a map's ({abridged(names) or width}): "
            "name the map's with --coordinates"
        )
    return table, reader


def carried_map(table: Table, reader: TableReader, columns: str) -> np.ndarray:
    """Coordinates from the data's own carried columns."""
    block = Block(table.carried, range(1, len(table) + 1), "data row")
    roles = Roles(select([columns], table.carried.column_names), 0, {}, reader.numbers)
    values = np.asarray(roles.split(block)[0])
    for row, j in np.argwhere(~np.isfinite(values)):
        raise ValueError(f"{reader.path}: {block.place(row)}, {roles.complaint(block, row, j)}")
    return values


def match_rows(found: Table, data: Table, dropped: list[int]) -> np.ndarray:
    """The map's row for each row of the data: by a column of ids that both have, or else in order."""
    shared = [name for name in data.carried.column_names if name in found.carried.column_names]
    for name in sorted(shared, key=lambda name: name == ""):  # an unnamed index may only count rows
        wanted = as_keys(data.carried[name])
        rows = {key: row for row, key in enumerate(as_keys(found.carried[name]))}
        if len(rows) < len(found) or len(set(wanted)) < len(wanted):
            continue
        unmatched = [key for key in wanted if key not in rows]
        if not unmatched:
            return np.array([rows[key] for key in wanted])
        if name and 2 * len(unmatched) < len(wanted):
            raise ValueError(f"the existing map has no row whose {name} is {abridged(unmatched)}")
    return np.delete(np.arange(len(found)), dropped if len(found) > len(data) else [])
