"""What `place` and `stream` share: a saved model, and the columns that it gives new rows."""

from pathlib import Path
from typing import Any

import numpy as np

from embedkit.cli.options import Machine
from embedkit.data.labels import NOVEL_ABOVE
from embedkit.io.tables.results import coordinate_columns


class Placer:
    def __init__(self, path: Path, machine: Machine):
        self.model = machine.load(path)
        if not hasattr(self.model, "place"):
            raise ValueError(f"{path} tracks units over time: continue it with `embedkit track --resume`")
        self.reference = np.asarray(self.model.embedding_)
        self.labels = {
            name: _transferable(np.asarray(values))
            for name, values in getattr(self.model, "annotations_", {}).items()
            if np.shape(values) == (len(self.reference),)
        }
        self.n_rows = self.n_novel = 0

    def results(self, placed: Any) -> dict[str, np.ndarray]:
        self.n_rows += len(placed.novelty)
        self.n_novel += int((placed.novelty > NOVEL_ABOVE).sum())
        results = {**coordinate_columns(placed.embedding), "novelty": placed.novelty}
        for name, labels in self.labels.items():
            results[f"predicted_{name}"], results[f"{name}_confidence"] = placed.transfer(labels)
        return results

    def summary(self) -> str:
        return (
            f"Placed {self.n_rows:,} rows; {self.n_novel:,} ({self.n_novel / max(self.n_rows, 1):.1%}) "
            f"have a novelty above {NOVEL_ABOVE}, as {1 - NOVEL_ABOVE:.0%} of ordinary rows do."
        )


def _transferable(labels: np.ndarray) -> np.ndarray:
    """Quantities as they are; classes as text, with None where a row has no label."""
    if labels.dtype.kind == "f":
        return labels
    return np.array(
        [None if label in (None, "") or label != label else str(label) for label in labels.tolist()], object
    )
