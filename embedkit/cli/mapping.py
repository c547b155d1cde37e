"""What `fit` and `train` share: all but the estimator."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from embedkit import plot
from embedkit.cli.console import say
from embedkit.cli.existing_map import ExistingMap
from embedkit.cli.inputs import Input
from embedkit.cli.options import Mapping, Reading, Targets
from embedkit.cli.outputs import Outputs
from embedkit.cli.pictures import row_options
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.results import coordinate_columns, with_results
from embedkit.io.tables.values import as_keys


@dataclass
class MappingJob:
    data: Input
    labels: dict[str, np.ndarray]
    adopted: np.ndarray | None
    outputs: Outputs
    groups: np.ndarray | None
    missing: str  # the estimator's argument

    @classmethod
    def prepare(
        cls,
        path: Path,
        targets: Targets,
        labels: list[str] | None,
        coordinates: str | None,
        reading: Reading,
        mapping: Mapping,
        *,
        group: str | None = None,
    ) -> "MappingJob":
        existing = ExistingMap.parse(coordinates, path) if coordinates else None
        sources = [path, existing.path if existing else None]
        outputs = Outputs.checked(sources, targets.output, targets.model, targets.plot, targets.plot_features)
        inside = existing.columns if existing and existing.path is None else None
        data = Input.read_for_map(
            TableReader(path, reading.read_options(), reading.choice([*(labels or ()), inside, group])),
            mapping,
        )
        adopted = existing.read(data) if existing else None
        outputs.check_rows(len(data.table))
        outputs.check_features(data.table.features)
        outputs.check_dimensions(mapping.n_components if adopted is None else adopted.shape[1])
        groups = None if group is None else read_groups(data, group)
        return cls(
            data,
            data.labels(labels, never=group),
            adopted,
            outputs,
            groups,
            "fill" if reading.missing == "fill" else "error",
        )

    def finish(self, model: Any, embedding: np.ndarray, descent: Any = None, images: Any = None) -> None:
        self.outputs.write_table(with_results(self.data.table.carried, coordinate_columns(embedding)))
        self.outputs.save_model(model, {**self.labels, **self.data.remembered()})
        if self.outputs.model and self.labels:
            say(f"New rows will be given a predicted {', '.join(self.labels)}.")
        if self.outputs.picture:
            options = row_options(self.data, self.outputs, color=next(iter(self.labels), None))
            view = partial(plot.View, model) if descent is None else descent.view
            self.outputs.draw([view(images=images, **options)])


def read_groups(data: Input, column: str) -> np.ndarray:
    groups = as_keys(data.column(column))
    if len(empty := np.flatnonzero(groups == "")):
        raise ValueError(f"--group {column} is empty in row {empty[0] + 1} of the data")
    return groups
