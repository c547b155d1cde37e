"""The columns that a model gives new rows, and a summary of them: shared by `place`, `stream` and `serve`."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from embedkit.core.threads import slices
from embedkit.data.labels import NOVEL_ABOVE
from embedkit.data.matrices import BLOCK_ELEMENTS, dense
from embedkit.data.missing import gap_rows
from embedkit.data.types import Matrix, MatrixLike
from embedkit.io.tables.results import coordinate_columns
from embedkit.io.tables.table import abridged
from embedkit.strategies.placement import Placement
from embedkit.strategies.placing_estimator import PlacingEstimator

_MOST_CAUSES = 3
_LEAST_SHARE = 0.5  # of the leading column's, for another to be named beside it
_SEPARATOR = "; "


class Placer:
    """Turns placements into result columns. With `gaps`, rows may have some, and a column names them."""

    def __init__(self, model: PlacingEstimator, *, gaps: bool = True) -> None:
        self.model, self._space = model, model._fitted_space()
        self.gaps = gaps and model.metric != "precomputed"
        self.labels = {
            name: _transferable(np.asarray(values))
            for name, values in getattr(model, "annotations_", {}).items()
            if np.shape(values) == (len(model.embedding_),)
        }
        self.n_rows = self.n_novel = self.n_with_gaps = 0
        self._causes: Counter[str] = Counter()
        self._gaps: Counter[str] = Counter()

    def place(self, X: MatrixLike) -> Placement:
        """Like the model's `place`, but with gaps as `gaps` says."""
        return self.model._place_checked(self._space.check(X, gaps=self.gaps))

    def results(self, placed: Placement, values: Matrix) -> dict[str, np.ndarray]:
        """The columns for the placement of `values`, whose rows the summary counts from now on."""
        flagged = np.flatnonzero(placed.novelty > NOVEL_ABOVE)
        self.n_rows, self.n_novel = self.n_rows + len(placed), self.n_novel + len(flagged)
        results = {**coordinate_columns(placed.embedding), "novelty": placed.novelty}
        for name, labels in self.labels.items():
            results[f"predicted_{name}"], results[f"{name}_confidence"] = placed.transfer(labels)
        results["score"], results["cause"] = placed.score, self.leading_columns(values, flagged)
        return results | {"missing": self._missing_columns(values)} if self.gaps else results

    def column_names(self, columns: Iterable[str | int | None]) -> list[str | None]:
        """Names for columns that are given by name or by position."""
        return [
            column if column is None or isinstance(column, str) else self._name(column) for column in columns
        ]

    def summary(self) -> str:
        expected = 1 - NOVEL_ABOVE
        text = f"Placed {self.n_rows:,} rows."
        if self.n_rows:
            share = self.n_novel / self.n_rows
            text += f" Flagged as novel: {self.n_novel:,} ({share:.1%})"
            if self.n_novel > 3 * (expected * self.n_rows + 1):
                text += f", far more than the {expected:.0%} that ordinary rows would give."
                text += _commonest("Leading columns", self._causes)
            else:
                text += f"; ordinary rows would give about {expected:.0%}."
        if self.n_with_gaps:
            text += _commonest(f"Filled gaps in {self.n_with_gaps:,} rows", self._gaps)
        return text

    def _name(self, position: int) -> str:
        return self._space.columns[position] if self._space.columns else f"column {position + 1}"

    def leading_columns(self, values: Matrix, flagged: np.ndarray) -> np.ndarray:
        """For the rows at the positions `flagged`, the columns behind their scores; None for the others."""
        causes = np.full(values.shape[0], None, object)
        if self.model.metric == "precomputed":
            return causes
        for part in slices(len(flagged), 8 * BLOCK_ELEMENTS // values.shape[1]):
            shares = self.model._contributions_checked(values[flagged[part]])
            leading = np.argsort(-shares, axis=1, kind="stable")[:, :_MOST_CAUSES]
            shares = np.take_along_axis(shares, leading, axis=1)
            counts = (shares > _LEAST_SHARE * shares[:, :1]).sum(axis=1)
            named = [
                list(map(self._name, row[:n]))
                for row, n in zip(leading.tolist(), counts.tolist(), strict=True)
            ]
            causes[flagged[part]] = [_SEPARATOR.join(names) or None for names in named]
            self._causes.update(names[0] for names in named if names)
        return causes

    def _missing_columns(self, values: Matrix) -> np.ndarray:
        missing, rows = np.full(values.shape[0], None, object), gap_rows(values)
        self.n_with_gaps += len(rows)
        for row in rows.tolist():
            names = list(map(self._name, np.flatnonzero(np.isnan(dense(values[row : row + 1]))).tolist()))
            missing[row] = _SEPARATOR.join(names)
            self._gaps.update(names)
        return missing


def _commonest(title: str, counts: Counter[str]) -> str:
    listed = [f"{abridged([name])} ({count:,})" for name, count in counts.most_common(_MOST_CAUSES)]
    return f" {title}: {', '.join(listed)}{' and others' * (len(counts) > len(listed))}." if listed else ""


def _transferable(labels: np.ndarray) -> np.ndarray:
    """Quantities as they are; classes as text, with None where a row has no label."""
    if labels.dtype.kind == "f":
        return labels
    return np.array(
        [None if label in (None, "") or label != label else str(label) for label in labels.tolist()], object
    )
