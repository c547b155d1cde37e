"""A command's outputs: checked before the work, written after it."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from embedkit import plot
from embedkit.cli.console import say
from embedkit.data.types import Matrix
from embedkit.io.tables.write import Write, check_table_target, table_writer
from embedkit.io.targets import check_targets


@dataclass(frozen=True)
class Outputs:
    table: Path | None
    model: Path | None
    picture: Path | None
    discards_rows: bool
    plots_features: bool = False

    @classmethod
    def checked(
        cls,
        sources: Iterable[Path | None],
        table: Path | None,
        model: Path | None = None,
        picture: Path | None = None,
        plots_features: bool = False,
    ) -> "Outputs":
        discards = str(table) == os.devnull
        if table is not None and str(table) not in ("-", "/dev/stdout", os.devnull):
            check_table_target(table)
        else:
            table = None
        # Someone who asks for a model or a picture does not want the rows on their terminal as well.
        discards |= table is None and bool(model or picture) and sys.stdout.isatty()
        check_targets([table, model, picture], sources)
        if picture is not None:
            plot.check_target(picture)
        outputs = cls(table, model, picture, discards, plots_features)
        if plots_features and not outputs.is_page:
            raise ValueError("--plot-features needs a page: add --plot map.html")
        return outputs

    def check_rows(self, n_rows: int) -> None:
        if self.table is not None:
            check_table_target(self.table, n_rows)

    def check_features(self, features: Matrix) -> None:
        if self.plots_features:
            from embedkit.plot.pages.panels import check_feature_count

            check_feature_count(features.size)  # of a sparse matrix, the stored values

    def check_dimensions(self, n_components: int) -> None:
        if self.picture is not None and n_components > 3:
            raise ValueError(f"a picture shows three dimensions at most, not {n_components}")

    @contextmanager
    def writer(self) -> Iterator[Write]:
        if self.discards_rows:
            yield lambda table: None
            return
        with table_writer(self.table) as write:
            yield write
        if self.table is not None:
            say(f"Wrote {self.table}")

    def write_table(self, table: Any) -> None:
        with self.writer() as write:
            write(table)

    def save_model(self, model: Any, annotations: dict[str, Any]) -> None:
        if self.model is not None:
            model.annotations_ = annotations
            model.save(self.model)
            say(f"Wrote {self.model}")

    def draw(self, views: Sequence[Any], **layout: Any) -> None:
        if self.picture is not None:
            plot.save(self.picture, *views, **layout)
            say(f"Wrote {self.picture}")

    @property
    def is_page(self) -> bool:
        return self.picture is not None and self.picture.suffix.lower() in (".html", ".htm")
