"""A table of coordinates that was written earlier, as `plot` reads it back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from embedkit import plot
from embedkit.cli.console import say
from embedkit.cli.existing_map import read_map
from embedkit.cli.inputs import Input
from embedkit.cli.options import Machine, Reading
from embedkit.cli.pictures import OPTION_OF_RESULT, Columns, cells_of, reference_view, saved_map_view
from embedkit.core.modelfile import is_model_file
from embedkit.io.tables.columns import measured_columns, select
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.table import Table, abridged

_FIRST_RESULTS = ("novelty", "input_step")
_RESULT = re.compile(r"novelty|score|group|state|cause|missing|(input|map)_step|predicted_.*|.*_confidence")
_JUDGED_ROWS = 1000


@dataclass(frozen=True)
class WrittenMap:
    rows: Input  # without the results
    results: Columns

    @classmethod
    def of(cls, source: Input) -> "WrittenMap":
        """Results come last, so a user's own column called `group` or `state` is not taken for one."""
        carried, numbers = source.table.carried, source.reader.numbers
        names = carried.column_names
        first = next((j for j, name in enumerate(names) if name in _FIRST_RESULTS), len(names))
        results = {}
        for name in filter(_RESULT.fullmatch, names[first:]):
            if name not in OPTION_OF_RESULT:
                results[name] = cells_of(source, name)
            elif numbers.is_numeric(carried[name]):
                results[name] = numbers.read([carried[name]])[:, 0]
        return cls(_carrying(source, [name for name in names if name not in results]), results)

    def for_page(self, hover: Sequence[str] | None, labels: Sequence[str]) -> "WrittenMap":
        """With only the columns asked for. Other measurements may be the features, so they stay out."""
        carried, choice = self.rows.table.carried, self.rows.reader.choice
        names = [*carried.column_names, *self.results]
        wanted = {
            *select([*(hover or ()), *choice.keep], names),
            *labels,
            *OPTION_OF_RESULT.keys() & self.results,
        }
        if not hover:
            measured = measured_columns(carried.slice(0, _JUDGED_ROWS), choice)
            if left_out := [name for name in measured if name not in wanted]:
                say(
                    f"The page leaves out the measurements {abridged(left_out)}; --keep or --hover adds them."
                )
            wanted = set(names) - set(left_out)
        results = {name: cells for name, cells in self.results.items() if name in wanted}
        return WrittenMap(
            _carrying(self.rows, [name for name in carried.column_names if name in wanted]), results
        )

    def with_features(self, path: Path) -> "WrittenMap":
        """With the features of the file that was mapped, less the map itself and the page's other columns."""
        reading, table = Reading(missing="fill"), self.rows.table
        data = TableReader(path, reading.read_options(), reading.choice()).read()
        if len(data) != len(table):
            raise ValueError(f"{path} has {len(data):,} rows but the map has {len(table):,}")
        features, names = data.features, data.feature_names
        if names is not None:
            taken = {*table.carried.column_names, *self.results, *(table.feature_names or ())}
            kept = {j: name for j, name in enumerate(names) if name not in taken}
            features, names = features[:, list(kept)], list(kept.values())
        return replace(self, rows=Input(Table(features, names, table.carried), self.rows.reader))


def read_reference(path: Path) -> "plot.View":
    """The map in a model file or a table, with the labels that name its clusters."""
    if is_model_file(path):
        return saved_map_view(Machine().load(path))
    source = read_map(path, None)
    return reference_view(source.table.features, source.labels(None))


def _carrying(source: Input, names: list[str]) -> Input:
    return Input(replace(source.table, carried=source.table.carried.select(names)), source.reader)
