"""What the commands tell a picture about their rows: columns, results, units and times."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from embedkit import plot
from embedkit.cli.console import say
from embedkit.cli.inputs import Input
from embedkit.cli.outputs import Outputs
from embedkit.data.time.text import read_texts
from embedkit.data.time.timeline import split_frames
from embedkit.data.time.times import LOCAL_DATES, ZONED_DATES
from embedkit.data.types import MatrixLike, is_sparse
from embedkit.io.tables.columns import COORDINATE
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.results import displaced
from embedkit.io.tables.table import Table
from embedkit.io.tables.values import as_keys, as_labels, as_times

if TYPE_CHECKING:
    from embedkit import Placement
    from embedkit.strategies.saving import Saveable

Columns = Mapping[str, np.ndarray]
ViewOptions = dict[str, Any]  # keyword arguments of `plot.View`

OPTION_OF_RESULT = {"novelty": "novelty", "score": "score", "group": "group", "state": "states"}
_MOST_CELLS = 30_000_000
_LARGEST_EXACT_INTEGER = 2**53
_MOST_DATES_AS_CLASSES = 40
_NEIGHBORS = 5


def row_options(
    source: Input,
    outputs: Outputs,
    results: Columns | None = None,
    color: str | None = None,
) -> ViewOptions:
    """Show rows with their results, coloured by a result or a carried column.

    A page also gets the carried columns, and the features if they were asked for.
    """
    results = {name: cells for name, cells in (results or {}).items() if not COORDINATE.fullmatch(name)}
    options: ViewOptions = {key: results[name] for name, key in OPTION_OF_RESULT.items() if name in results}
    if color in results:
        options |= {"color": results[color], "color_name": color}
    elif color is not None:
        options |= {"color": _color(source, color), "color_name": _renamed(source, color, results)}
    if outputs.is_page:
        carried = {_renamed(source, name, results): cells_of(source, name) for name in _shown(source)}
        options["hover"] = {**results, **carried}
    if outputs.plots_features:
        options["features"] = source.table.named_features()
    return options


def time_options(source: Input, unit: str | None, time: str | None, time_format: str | None) -> ViewOptions:
    """Units and times under the names of their columns. Dates keep the zone that they were written in."""
    import pandas as pd

    options: ViewOptions = {}
    if unit:
        options["ids"] = pd.Series(as_keys(source.column(unit)), name=unit)
    if time:
        column = source.column(time)
        times = as_times(column, source.reader.numbers, time_format)
        options["times"] = pd.Series(times.values, name=time)
        if times.kind == ZONED_DATES:
            options["times"] = pd.Series(
                read_texts(list(as_keys(column)), time_format), name=time, dtype=object
            )
    return options


def reference_view(embedding: MatrixLike, labels: Columns) -> "plot.View":
    """A saved map, whose first label names its clusters."""
    name = next(iter(labels), None)
    return plot.View(embedding, labels.get(name or ""), color_name=name, hover=labels)


def saved_map_view(model: "Saveable") -> "plot.View":
    """The map in a model, named by its labels or, for units over time, by its states."""
    embedding, states = (getattr(model, name, None) for name in ("embedding_", "embedding_states_"))
    points = np.concatenate(split_frames(embedding) or [np.asarray(embedding)])
    known = getattr(model, "annotations_", {})
    if states is not None:
        known = {"state": np.concatenate(states, axis=None)}
    return reference_view(points, {name: cells for name, cells in known.items() if np.ndim(cells) == 1})


@dataclass
class PlacedRows:
    """The chunks of a file that is being placed, kept for the picture."""

    outputs: Outputs
    reader: TableReader
    chunks: list[Table] = field(default_factory=list)
    results: list[Columns] = field(default_factory=list)
    neighbors: list[np.ndarray] = field(default_factory=list)

    def add(self, chunk: Table, placed: "Placement", results: Columns) -> None:
        if self.outputs.picture is None:
            return
        features = chunk.features if self.outputs.plots_features else np.empty((len(chunk), 0))
        carried = chunk.carried if self.outputs.is_page else chunk.carried.select([])
        self.chunks.append(Table(features, chunk.feature_names, carried))
        self.results.append(results)
        self.neighbors.append(np.array(placed.neighbors[:, :_NEIGHBORS]))

    def draw(self, reference: np.ndarray, labels: Columns) -> None:
        if not self.chunks:
            return
        results = {name: np.concatenate([part[name] for part in self.results]) for name in self.results[0]}
        parts = [chunk.features for chunk in self.chunks]
        features = scipy.sparse.vstack(parts, "csr") if is_sparse(parts[0]) else np.concatenate(parts)
        carried = pa.concat_tables([chunk.carried for chunk in self.chunks], promote_options="permissive")
        source = Input(Table(features, self.chunks[0].feature_names, carried), self.reader)
        view = plot.View(
            np.column_stack([cells for name, cells in results.items() if COORDINATE.fullmatch(name)]),
            reference=reference_view(reference, labels),
            neighbors=np.concatenate(self.neighbors),
            **row_options(
                source, self.outputs, results, next((f"predicted_{name}" for name in labels), None)
            ),
        )
        self.outputs.draw([view])


def _shown(source: Input) -> list[str]:
    names = source.table.carried.column_names
    most = max(_MOST_CELLS // max(len(source.table), 1), 1)
    if len(names) > most:
        say(f"The page holds only the first {most} of the {len(names)} carried columns.")
    return names[:most]


def _renamed(source: Input, name: str, results: Columns) -> str:
    """A carried column's name in the table of results."""
    return (
        displaced(name, {*results, *source.table.carried.column_names})
        if name in results
        else name or "index"
    )


def cells_of(source: Input, name: str) -> np.ndarray:
    column = source.table.carried[name]
    if pa.types.is_floating(column.type):
        return np.asarray(column.to_numpy())
    cells = as_labels(column, source.reader.numbers)
    is_long_id = cells.dtype.kind == "f" and (np.abs(cells) >= _LARGEST_EXACT_INTEGER).any()
    return as_keys(column) if is_long_id else cells


def _color(source: Input, name: str) -> np.ndarray:
    """Many distinct dates are a scale, however they are written."""
    cells = cells_of(source, name)
    if cells.dtype == object and len(set(cells)) > _MOST_DATES_AS_CLASSES:
        with suppress(ValueError):
            known = cells != ""
            times = as_times(pa.chunked_array([cells[known]], pa.string()), source.reader.numbers)
            if times.kind == LOCAL_DATES:  # a picture reads those with a zone itself, and keeps the zone
                dates = np.full(len(cells), "NaT", times.values.dtype)
                dates[known] = times.values
                return dates
    return cells
