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


@dataclass
class MappingJob:
    data: Input
    labels: dict[str, np.ndarray]
    adopted: np.ndarray | None
    outputs: Outputs

    @classmethod
    def prepare(
        cls,
        path: Path,
        targets: Targets,
        labels: list[str] | None,
        coordinates: str | None,
        reading: Reading,
        mapping: Mapping,
    ) -> "MappingJob":
        existing = ExistingMap.parse(coordinates, path) if coordinates else None
        sources = [path, existing.path if existing else None]
        outputs = Outputs.checked(sources, targets.output, targets.model, targets.plot, targets.plot_features)
        inside = existing.columns if existing and existing.path is None else None
        data = Input.read(
            TableReader(path, reading.read_options(), reading.choice([*(labels or ()), inside])), mapping
        )
        adopted = existing.read(data) if existing else None
        outputs.check_rows(len(data.table))
        outputs.check_features(data.table.features)
        outputs.check_dimensions(mapping.n_components if adopted is None else adopted.shape[1])
        return cls(data, data.labels(labels), adopted, outputs)

    def finish(self, model: Any, embedding: np.ndarray, descent: Any = None, images: Any = None) -> None:
        self.outputs.write_table(with_results(self.data.table.carried, coordinate_columns(embedding)))
        self.outputs.save_model(model, {**self.labels, **self.data.remembered()})
        if self.outputs.model and self.labels:
            say(f"New rows will be given a predicted {', '.join(self.labels)}.")
        if self.outputs.picture:
            options = row_options(self.data, self.outputs, color=next(iter(self.labels), None))
            view = partial(plot.View, model) if descent is None else descent.view
            self.outputs.draw([view(images=images, **options)])
