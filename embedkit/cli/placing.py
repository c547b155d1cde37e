"""The three ways in which `place` works: row by row, a whole batch together, or to reset the limit."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from embedkit.cli.console import progress_bar, say
from embedkit.cli.inputs import Input
from embedkit.cli.outputs import Outputs
from embedkit.cli.pictures import PlacedRows
from embedkit.io.anndata.files import QueryReader
from embedkit.io.placing import Placer
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.results import with_results
from embedkit.io.tables.table import Choice, ReadOptions, Table
from embedkit.io.tables.values import as_keys
from embedkit.novelty.explain import explain
from embedkit.strategies.frozen import BatchPlacement, FrozenMap, Placement, ReferenceEstimator
from embedkit.strategies.frozen.batch.result import describe_batch
from embedkit.strategies.placing_estimator import PlacingEstimator

_EXPLAINED_GROUPS = 10
_NAMED_COLUMNS = 5


class PlacingJob:
    def __init__(
        self, model: PlacingEstimator, path: Path, options: ReadOptions, choice: Choice, outputs: Outputs
    ) -> None:
        outputs.check_dimensions(model.embedding_.shape[1])
        self.model, self.outputs = model, outputs
        self.reader = QueryReader.for_model(TableReader(path, options, choice), model)
        self.placer = Placer(model, gaps=choice.missing == "fill")

    def place_in_chunks(self) -> None:
        def placed_chunks() -> Iterator[tuple[Table, Placement]]:
            for index, chunk in enumerate(self.reader.chunks()):
                if index == 0:
                    say(f"{self.reader.path}: {self.reader.describe(chunk)}")
                yield chunk, self.placer.place(chunk.features)

        self._report(placed_chunks())

    def calibrate(self) -> None:
        table = self._read_whole().table
        with self._gaps_as_read():
            self.model.calibrate(table.features)
        self._report([(table, self.placer.place(table.features))])
        self.outputs.save_model(self.model, getattr(self.model, "annotations_", {}))

    def place_together(self, correct: bool, batch_column: str | None) -> None:
        assert isinstance(self.model, ReferenceEstimator)
        source = self._read_whole()
        batches = correct if batch_column is None else _batches(source, batch_column)
        table, bigger = source.table, None
        with self._gaps_as_read():
            if self.outputs.model is None:
                placed = self.model.place_batch(table.features, correct=batches)
            else:
                bigger = self.model.extend(table.features, correct=batches)
                placed = bigger.added_
        self._report([(table, placed)])
        _describe_groups(placed, table)
        if bigger is not None:
            bigger.missing = self.model.missing
            self.outputs.save_model(bigger, self._with_given_labels(bigger, source))

    def _read_whole(self) -> Input:
        source = Input.read(self.reader)
        self.outputs.check_rows(len(source.table))
        self.outputs.check_features(source.table.features)
        return source

    @contextmanager
    def _gaps_as_read(self) -> Iterator[None]:
        """`--missing fill` applies to this file, whatever the model was fitted with."""
        own = self.model.missing
        self.model.missing = "fill" if self.placer.gaps else own
        yield
        self.model.missing = own

    def _report(self, chunks: Iterable[tuple[Table, Placement]]) -> None:
        picture = PlacedRows(self.outputs, self.reader)
        with self.outputs.writer() as write, progress_bar("rows") as bar:
            for chunk, placed in chunks:
                results = self.placer.results(placed, chunk.features)
                if isinstance(placed, BatchPlacement):
                    results["group"] = placed.group
                write(with_results(chunk.carried, results))
                picture.add(chunk, placed, results)
                bar.update(len(chunk))
        say(self.placer.summary())
        picture.draw(self.model.embedding_, self.placer.labels)

    def _with_given_labels(self, bigger: FrozenMap, source: Input) -> dict[str, object]:
        """The extended map's annotations, in which the file's own labels replace the predicted ones."""
        annotations = dict(getattr(bigger, "annotations_", {}))
        for name in self.placer.labels.keys() & set(source.table.carried.column_names):
            column, labels = source.table.carried[name], annotations[name]
            is_quantity = labels.dtype.kind == "f"
            given = source.reader.numbers.read([column])[:, 0] if is_quantity else as_keys(column)
            is_given = np.isfinite(given) if is_quantity else given != ""
            old, predicted = np.split(labels, [len(labels) - len(given)])
            annotations[name] = np.concatenate([old, np.where(is_given, given, predicted)])
        return annotations


def _batches(source: Input, column: str) -> np.ndarray:
    names = as_keys(source.column(column))
    if len(empty := np.flatnonzero(names == "")):
        raise ValueError(f"--batch {column} is empty in row {empty[0] + 1} of the data")
    return names


def _describe_groups(placed: BatchPlacement, table: Table) -> None:
    """Groups are compared with the batch's other rows, which share its shift."""
    say(describe_batch(placed.group_sizes, placed.shift, placed.shifts))
    if np.any(is_familiar := placed.group < 0):
        for number in range(min(placed.n_groups, _EXPLAINED_GROUPS)):
            columns = explain(table.features, placed.group == number, is_familiar, names=table.feature_names)
            say(f"Group {number}, against the familiar rows: {columns.summary(_NAMED_COLUMNS)}.")
