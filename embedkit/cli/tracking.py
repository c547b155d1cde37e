"""The steps of `track`: read a file of readings, map them, and write and say what was found."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from embedkit import plot
from embedkit.cli.console import say
from embedkit.cli.inputs import Input
from embedkit.cli.mapping import read_groups
from embedkit.cli.options import Mapping, Reading
from embedkit.cli.outputs import Outputs
from embedkit.cli.pictures import row_options, saved_map_view, time_options
from embedkit.data.labels import NOVEL_ABOVE
from embedkit.data.time.tables import Changes, Episodes
from embedkit.data.time.times import ZONED_DATES, Times
from embedkit.data.types import Matrix
from embedkit.io.tables.columns import select
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.results import coordinate_columns, with_results
from embedkit.io.tables.table import Table, abridged
from embedkit.io.tables.values import as_keys, as_times
from embedkit.io.tables.write import table_writer
from embedkit.novelty.explain import explain

if TYPE_CHECKING:
    from embedkit import DynamicTSNE

_STATES_SAID = 12
_UNITS_SAID = 6


@dataclass(frozen=True)
class Columns:
    """The columns that a run was told of. A model keeps them, under these names, for later runs."""

    id_column: str | None
    time_column: str | None
    time_format: str | None
    label_column: str | None  # the one to colour by

    def as_before(self, model: "DynamicTSNE | None") -> "Columns":
        saved = getattr(model, "annotations_", {})
        return Columns(**{name: value or saved.get(name) for name, value in asdict(self).items()})


@dataclass
class TrackedFile:
    source: Input
    columns: Columns
    outputs: Outputs
    ids: np.ndarray | None
    times: Times | None
    missing: str
    groups: np.ndarray | None
    model: "DynamicTSNE" = field(init=False)
    embedding: np.ndarray = field(init=False)
    old_map: plot.View | None = None
    judged: Matrix | None = None  # on resuming: the new readings, or their windows, ...
    causes: np.ndarray | None = None  # ... and the columns that make each one novel

    @classmethod
    def read(
        cls,
        path: Path,
        reading: Reading,
        columns: Columns,
        labels: list[str],
        group: str | None,
        outputs: Outputs,
        use: "Mapping | DynamicTSNE",
    ) -> "TrackedFile":
        """`use` is the settings of a fit, or the model that is resumed."""
        mapping, model = (use, None) if isinstance(use, Mapping) else (None, use)
        unit, time, label = columns.id_column, columns.time_column, columns.label_column
        # Later files may lack the label. A model that knows its features by name carries it if it is there.
        choice = reading.choice(
            [unit, time, group, *labels, None if hasattr(model, "feature_names_in_") else label], model
        )
        source = Input.read(TableReader(path, reading.read_options(frames=True), choice), mapping)
        if unit is None and time is None:
            if source.table.carried.column_names[:2] != ["frame", "unit"]:
                raise ValueError(
                    "name the columns of units and times with --id and --time; one sensor needs only --time"
                )
            unit, time = "unit", "frame"
        if time is None:
            say("Without --time, each unit's rows are taken to be in order of time.")
        ids = as_keys(source.column(unit)) if unit else None
        if ids is not None and "" in ids:
            raise ValueError(f"{path}: data row {list(ids).index('') + 1} has no {unit}")
        times = as_times(source.column(time), source.reader.numbers, columns.time_format) if time else None
        label = select(labels, source.table.carried.column_names)[0] if labels else label
        columns = Columns(unit, time, columns.time_format, label)
        missing = "fill" if choice.missing == "fill" else "error"
        return cls(
            source, columns, outputs, ids, times, missing, read_groups(source, group) if group else None
        )

    def fit(self, arguments: dict[str, Any]) -> None:
        from embedkit import DynamicTSNE

        self.model, table = DynamicTSNE(missing=self.missing, **arguments), self.source.table
        self._check_size(self.model)
        if n_frames := self._frames_of_stack():
            frames = table.features.reshape(n_frames, len(table) // n_frames, -1)
            groups = None if self.groups is None else self.groups.reshape(frames.shape[:2])
            embedding = self.model.fit_transform(frames, groups=groups)
        else:
            embedding = self.model.fit_transform(
                table.named_features(), ids=self.ids, times=self.times, groups=self.groups
            )
        self.embedding = embedding.reshape(-1, embedding.shape[-1])

    def resume(self, model: "DynamicTSNE", extend: bool) -> bool:
        """Whether there is anything to write."""
        from embedkit.io.placing import Placer

        self.model, features = model.set_params(missing=self.missing), self.source.table.features
        self._check_size(model)
        self.old_map = saved_map_view(model) if self.outputs.picture else None
        self.judged = model._judged_rows(features, self.ids, self.times, extending=extend)
        if extend:
            self.model = model.extend(features, ids=self.ids, time=self.times)
            is_added, points = self.model.steps_.frame >= 0, self.model.embedding_
            self.embedding = np.full((len(is_added), points.shape[1]), np.nan, points.dtype)
            self.embedding[is_added] = points[len(points) - is_added.sum() :]
        else:
            self.embedding = model.update(features, ids=self.ids, time=self.times)
        assert self.model.novelty_ is not None
        flagged = np.flatnonzero(self.model.novelty_[self.model.steps_.frame >= 0] > NOVEL_ABOVE)
        # By the old model: to an extended one these readings are ordinary.
        self.causes = Placer(model).leading_columns(self.judged, flagged)
        if n_skipped := self.model.n_skipped_:
            say(f"Skipped {n_skipped:,} readings that the model had taken in before.")
        return n_skipped < len(self.source.table)

    def write(self, episodes: Path | None, changes: Path | None) -> None:
        model, steps = self.model, self.model.steps_
        results = coordinate_columns(self.embedding) | {
            "input_step": steps.input_step,
            "map_step": steps.map_step,
        }
        optional = {"novelty": model.novelty_, "score": model.score_, "state": model.states_}
        results |= {name: np.ravel(values) for name, values in optional.items() if values is not None}
        is_mapped = steps.frame >= 0
        results = {name: values[is_mapped] for name, values in results.items()}
        if self.causes is not None:
            results["cause"] = self.causes
        shown = Input(self._rows(model.rows_[is_mapped]), self.source.reader)
        self._say_findings(shown.table, results)

        self.outputs.write_table(with_results(shown.table.carried, results))
        for path, table in ((episodes, model.episodes_), (changes, model.changes_)):
            if path is not None and table is not None:
                with table_writer(path) as write:
                    write(self._as_arrow(table))
                say(f"Wrote {path}")
        if self.outputs.picture and is_mapped.any():
            self._draw(self.embedding[is_mapped], shown, results)
        # The model goes last: if anything fails, the same file can be tracked again.
        self.outputs.save_model(model, asdict(self.columns) | self.source.remembered())

    def _check_size(self, model: "DynamicTSNE") -> None:
        if model.window is None:
            self.outputs.check_rows(len(self.source.table))
            self.outputs.check_features(self.source.table.features)

    def _frames_of_stack(self) -> int:
        """The number of frames, if the file is a three-dimensional array."""
        table = self.source.table
        if table.feature_names or self.columns.id_column != "unit" or self.ids is None or self.times is None:
            return 0
        n_units = len(set(self.ids))
        frame, unit = np.divmod(np.arange(len(table)), n_units)
        is_stack = np.array_equal(self.times.values, frame) and np.array_equal(self.ids, unit.astype(str))
        return len(table) // n_units if is_stack and not len(table) % n_units else 0

    def _rows(self, rows: np.ndarray) -> Table:
        """The mapped rows. A window has the carried cells of its last sample, and features of its own."""
        table, windower = self.source.table, self.model.windower()
        carried = table.carried.take(rows) if table.carried.num_columns else table.carried.slice(0, len(rows))
        if windower is None:
            return Table(table.features[rows], table.feature_names, carried)
        if self.judged is not None:  # they began with samples of an earlier run
            return Table(self.judged, list(windower.names), carried)
        return Table(windower.push(table.features, self.ids, self.times)[0], list(windower.names), carried)

    def _as_arrow(self, table: Episodes | Changes) -> pa.Table:
        columns = {name: pa.array(values) for name, values in vars(table).items() if name != "row"}
        for name, column in columns.items():
            if pa.types.is_timestamp(column.type):
                zone = "UTC" if self.times and self.times.kind == ZONED_DATES else None
                whole = not (vars(table)[name] - vars(table)[name].astype("datetime64[s]")).any()
                columns[name] = column.cast(pa.timestamp("s" if whole else column.type.unit, zone))
        return pa.table(columns)

    def _say_findings(self, table: Table, results: dict[str, np.ndarray]) -> None:
        model = self.model
        say(f"{model.n_frames_:,} frames; scope {model.scope_}; stability {model.stability_:g}")
        if "novelty" in results and len(table):
            flagged = results["novelty"] > NOVEL_ABOVE
            say(f"Flagged as novel: {flagged.sum():,} ({flagged.mean():.1%}); about 1% is ordinary.")
        elif model.changes_ and self.ids is not None:
            units = [str(unit) for unit in model.changes_.unit]
            say(f"Units that changed, the most first: {abridged(units, _UNITS_SAID)}")
        states, counts = np.unique(results.get("state", []), return_counts=True)
        for state, count in zip(states[:_STATES_SAID], counts, strict=False):
            text = f"State {state}{' (never seen before)' * (state in model.new_states_)}: {count:,} readings"
            if len(states) > 1 and table.features.shape[1]:
                text += (
                    "; "
                    + explain(table.features, results["state"] == state, names=table.feature_names).summary()
                )
            say(text)
        if later := [str(state) for state in model.new_states_ if state not in states[:_STATES_SAID]]:
            say(f"Further states never seen before: {abridged(later)}")

    def _draw(self, embedding: np.ndarray, shown: Input, results: dict[str, np.ndarray]) -> None:
        columns = self.columns
        label = columns.label_column if columns.label_column in shown.table.carried.column_names else None
        options = row_options(shown, self.outputs, results, label)
        options |= time_options(shown, columns.id_column, columns.time_column, columns.time_format)
        changes = self.model.changes_ if self.old_map is None else None
        view = plot.View(
            embedding, interval=self.model.interval, reference=self.old_map, changes=changes, **options
        )
        self.outputs.draw([view])
