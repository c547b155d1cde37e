"""The columns of a page's table, and which of them hold the colours, ids and times."""

import re

import numpy as np
import pandas as pd

from embedkit.data.labels import on_host
from embedkit.data.time.times import Times
from embedkit.data.types import VectorLike
from embedkit.plot.columns import name_of, named_columns
from embedkit.plot.scenes.scene import Scene

_ID_NAME = re.compile(r"(?i)(^|[\W_])(id|name|barcode)$")


def columns_of(scene: Scene) -> dict[str, tuple[object, pd.Series]]:
    """A scene's columns by name, each with the object that it came from."""
    view, own = scene.view, {}
    if view.ids is not None and scene.timeline is None:
        own[name_among(scene, view.ids, "id")] = scene.column("ids", view.ids)
    if scene.color is not None:
        own[color_column(scene) or ""] = scene.color
    hover = {
        name: (view.hover, scene.column("hover", cells)) for name, cells in named_columns(view.hover).items()
    }
    columns = {name: (scene, column) for name, column in own.items()} | hover
    for name, column in _results(scene).items():
        # A user's column of this name that holds something else is kept beside the result.
        if name in hover and not _same(hover[name][1], column):
            columns[f"input_{name}"] = hover[name]
        columns[name] = (scene, column)
    return columns


def _results(scene: Scene) -> dict[str, pd.Series]:
    results = {"state": scene.states, "score": scene.score, "novelty": scene.novelty, "group": scene.group}
    return {name: pd.Series(values) for name, values in results.items() if values is not None}


def _same(one: pd.Series, other: pd.Series) -> bool:
    if len(one) != len(other):
        return False
    known = other.notna()
    return bool(one[known].notna().all()) and np.array_equal(one[known].to_numpy(), other[known].to_numpy())


def color_column(scene: Scene) -> str | None:
    if scene.color is None:
        return None
    name, result = scene.color.name or "colour", _results(scene).get(scene.color.name)
    is_other = scene.view.color is not None and result is not None and not _same(scene.color, result)
    return f"input_{name}" if is_other else name


def name_among(scene: Scene, values: VectorLike, default: str) -> str:
    """The name of ids or times: their own, or that of the hover column which repeats them."""
    if (
        values is not None
        and not isinstance(values, Times)
        and name_of(values) is None
        and scene.n_stacked_units is None
    ):
        for name, column in named_columns(scene.view.hover).items():
            if len(column) == len(values) and np.array_equal(on_host(column).astype(object), on_host(values)):
                return name
    return name_of(values) or default


def key_column(scene: Scene) -> str | None:
    """The first column that tells all rows apart, other than a measurement. One called id goes first."""
    columns = named_columns(scene.view.hover)
    for name, values in sorted(columns.items(), key=lambda column: not _ID_NAME.search(column[0])):
        column = scene.column("hover", values)
        is_measured = column.dtype.kind == "f" and (column % 1 != 0).any()
        if not is_measured and column.head(1000).is_unique and column.is_unique:
            return name
    return None
