"""The option `--coordinates`: where it points, and reading the map from there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from embedkit.cli.console import say
from embedkit.cli.inputs import Input
from embedkit.cli.options import Reading
from embedkit.io import maps
from embedkit.io.tables.columns import COORDINATE
from embedkit.io.tables.table import abridged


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
            is_inside = data.exists() and data.samefile(file) and not maps.has_keys(data)
            return cls(None if is_inside else Path(file), columns)
        if re.search(r"\.(csv|tsv|txt|gz|parquet|xlsx|npy|npz|h5ad)$", file or text):
            raise ValueError(f"{file or text}: No such file or directory")
        return cls(data if maps.has_keys(data) else None, text)

    def read(self, data: Input) -> np.ndarray:
        if self.path is None:
            return maps.carried_map(data.table, data.reader, self.columns or "")
        found = read_map(self.path, self.columns).table
        n_rows = len(data.table) + len(data.reader.dropped)
        if len(found) not in (len(data.table), n_rows):
            raise ValueError(f"{self.path} has {len(found):,} rows but the data has {n_rows:,}")
        return np.asarray(
            found.features[maps.match_rows(found, data.table, data.reader.dropped)], dtype=np.float64
        )


def read_map(
    path: Path, columns: str | None, reading: Reading | None = None, keep: Sequence[str | None] = ()
) -> Input:
    """A file's coordinates: the given columns or key, else tsne_1, tsne_2, ..., else all its numbers."""
    reading = reading or Reading()
    table, reader = maps.read_map(path, columns, reading.read_options(), reading.choice(keep))
    if not columns and not all(map(COORDINATE.fullmatch, names := table.feature_names or [])):
        say(f"{path}: the coordinates are {abridged(names)}")
    return Input(table, reader)
