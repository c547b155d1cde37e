"""What a page knows about each map: its points, columns, neighbours and findings."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import pandas as pd

from embedkit.data.labels import on_host
from embedkit.data.time.timeline import Timeline, split_frames
from embedkit.data.validation import as_matrix, column_names
from embedkit.plot import colors
from embedkit.plot.pages import encoding
from embedkit.plot.pages.columns import color_column, columns_of, key_column, name_among
from embedkit.plot.pages.encoding import Json, packed, packed_codes
from embedkit.plot.pages.findings import findings_of
from embedkit.plot.pages.thumbnails import thumbnails
from embedkit.plot.scenes.names import Name, Namer
from embedkit.plot.scenes.picture import time_coloring
from embedkit.plot.scenes.scene import MOST_UNITS_WITH_PATHS, Coloring, Scene, is_placement
from embedkit.plot.scenes.units import unit_names, unit_order

_MOST_FEATURE_VALUES = 50_000_000
_NEIGHBORS = 5
_MOST_SEARCHED_ROWS = 200_000  # beyond, a search in the data would take far longer than the page


class PageData:
    """The data of a page's panels. Whatever several of them show is stored once, in `shared`."""

    def __init__(self, scenes: list[Scene], classes: colors.ClassColors) -> None:
        self.shared: list[Json] = []
        self._positions: dict[Hashable, int] = {}
        self._colorings: dict[Hashable, Coloring] = {}
        self._links: dict[Hashable, int] = {}  # panels of one link select together
        self._classes = classes
        self.panels = [self._panel(scene) for scene in scenes]

    def _share(self, key: Hashable, encode: Callable[[], Json]) -> int:
        if key not in self._positions:
            self._positions[key] = len(self.shared)
            self.shared.append(encode())
        return self._positions[key]

    def _panel(self, scene: Scene) -> Json:
        view, timeline, (centre, half) = scene.view, scene.timeline, scene.bounds
        namer, n_reference = Namer(scene, half), len(scene.reference_points)
        n_shown = len(timeline.unit_ids) if timeline else len(scene.points)
        has_rows = len(scene.points) > 0
        columns = self._columns(scene, namer)
        time = None if timeline is None else self._time(scene, timeline, columns)
        link = (id(view.hover), len(scene.points)) if view.hover is not None and not timeline else id(scene)
        return {
            "link": self._links.setdefault(link, len(self._links)),
            "points": _scaled(scene, scene.points),
            "centre": centre.tolist(),
            "half": half,
            "dimensions": scene.dimensions,
            "size": scene.marker_size(n_shown + n_reference // 20),
            "readingSize": scene.marker_size(len(scene.points)),
            "columns": [{"name": name, **column} for name, column in columns.items()],
            "key": name_among(scene, view.ids, "id") if view.ids is not None else key_column(scene),
            "color": color_column(scene),
            "names": _names(scene, namer.names()),
            "novel": None if scene.novelty is None else packed(scene.novel, "uint8"),
            "reference": None if scene.reference is None else self._reference(scene, scene.reference),
            "neighbors": _neighbors(scene) if has_rows and timeline is None else None,
            "features": None if view.features is None or not has_rows else self._features(scene),
            "thumbnails": None if view.images is None or not has_rows else thumbnails(scene),
            "time": time,
            "findings": [
                {
                    **finding._asdict(),
                    "rows": packed_codes(finding.rows),
                    "columns": [
                        {"name": name, **encoding.cells(cells)} for name, cells in finding.columns.items()
                    ],
                }
                for finding in findings_of(scene)
            ],
        }

    def _columns(self, scene: Scene, namer: Namer | None) -> dict[str, Json]:
        """The columns by name. With a `namer`, each also gets colours and names for its clusters."""
        columns: dict[str, Json] = {}
        color_name = color_column(scene)
        for name, (source, column) in columns_of(scene).items():
            key = (id(source), name)
            columns[name] = {"cells": self._share(key, partial(encoding.cells, column))}
            if namer is None:
                continue
            if name == color_name:
                colored = scene.coloring
            elif name == "state" and scene.state_coloring is not None:
                colored = scene.state_coloring
            else:
                colored = self._colorings[key] = self._colorings.get(key) or self._menu_coloring(name, column)
            columns[name]["coloring"] = self._share_coloring(colored)
            if name != color_name and scene.view.names is True:
                columns[name]["names"] = _names(scene, namer.of_classes(colored))
        return columns

    def _menu_coloring(self, name: str, column: pd.Series) -> Coloring:
        if not colors.is_categorical(column):
            return Coloring(*colors.scale(column, name))
        # A class keeps its colour, and the other colours are free, since the menu shows one column at a time.
        return Coloring(*colors.categories(column, name, colors.ClassColors(dict(self._classes.given))))

    def _share_coloring(self, colored: Coloring) -> int:
        return self._share(colored, lambda: encoding.coloring(colored))

    def _time(self, scene: Scene, timeline: Timeline, columns: dict[str, Json]) -> Json:
        """Also adds the units and times to `columns`, unless they are there already."""
        view, clock, n_units = scene.view, scene.clock, len(timeline.unit_ids)
        assert clock is not None
        ids, unit = unit_names(timeline), timeline.unit[: scene.n_stacked_units]
        units = self._share((scene, "units"), lambda: encoding.text_cells(unit, ids, False))
        frames = self._share(
            (scene, "frames"), lambda: encoding.text_cells(timeline.frame, clock.labels(), True)
        )
        unit_name = name_among(scene, view.ids, "unit" if view.ids is None else "id")
        time_name = name_among(scene, view.times, "time")
        if (view.ids is not None or n_units > 1) and unit_name not in columns:
            by_unit = colors.categories(pd.Series(ids), unit_name, colors.ClassColors())
            columns[unit_name] = {
                "cells": units,
                "coloring": self._share_coloring(Coloring(by_unit[0], by_unit[1][unit])),
            }
        if time_name != color_column(scene):
            by_time = self._share_coloring(time_coloring(scene, time_name))
            columns[time_name] = {
                "cells": frames,
                **columns.get(time_name, {}),
                "coloring": by_time,
                "names": [],
            }
        has_paths = n_units <= MOST_UNITS_WITH_PATHS
        spans = list(clock.spans(timeline)) if has_paths or scene.has_timeline else []
        return {
            "units": units,
            "frames": frames,
            "unitName": unit_name,
            "timeName": time_name,
            "hasPaths": has_paths,
            "unitOrder": packed_codes(unit_order(scene)) if spans else None,
            "hasStates": scene.has_timeline,
            "spans": [packed(part / spans[1].max(), "float32") for part in spans],
        }

    def _reference(self, scene: Scene, reference: Scene) -> Json:
        return {
            "points": _scaled(scene, reference.points),
            "size": scene.marker_size(len(reference.points)),
            "key": key_column(reference),
            "columns": [{"name": name, **column} for name, column in self._columns(reference, None).items()],
        }

    def _features(self, scene: Scene) -> int:
        features = scene.view.features
        frames = split_frames(features)
        values = features if frames is None else np.concatenate([on_host(frame) for frame in frames])
        values = as_matrix(values, name="features", finite=False)
        scene.check_length("features", values.shape[0])
        check_feature_count(values.size)
        names = column_names(features) or [f"column {j}" for j in range(values.shape[1])]
        return self._share((id(features),), lambda: {"names": list(names), **encoding.matrix(values)})


def check_feature_count(n_values: int) -> None:
    if n_values > _MOST_FEATURE_VALUES:
        raise ValueError(
            f"A page holds {_MOST_FEATURE_VALUES:,} feature values, not {n_values:,}. Use fewer rows."
        )


def _neighbors(scene: Scene) -> Json | None:
    view, found = scene.view, scene.view.neighbors
    n_candidates = len(scene.points if scene.reference is None else scene.reference.points)
    if found is None and is_placement(view.embedding):
        is_its_map = scene.reference is not None and view.embedding.n_reference == n_candidates
        found = view.embedding.neighbors if is_its_map else None
    elif found is None and scene.reference is None and hasattr(view.embedding, "nearest_rows"):
        found = view.embedding.nearest_rows(_NEIGHBORS) if n_candidates <= _MOST_SEARCHED_ROWS else None
    if found is None:
        return None
    found = on_host(found)
    if found.ndim != 2 or found.dtype.kind not in "iu" or found.max(initial=-1) >= n_candidates:
        raise ValueError(f"neighbors must be a matrix of positions below {n_candidates:,}.")
    scene.check_length("neighbors", len(found))
    return packed_codes(np.maximum(found[:, :_NEIGHBORS].astype(np.int64), -1) + 1)  # 0 is no neighbour


def _scaled(scene: Scene, points: np.ndarray) -> list[Json]:
    """To [-1, 1], so that float32 is enough whatever the map's origin and units."""
    centre, half = scene.bounds
    return [packed(axis, "float32") for axis in ((points - centre) / half).T]


def _names(scene: Scene, names: list[Name]) -> list[Json]:
    centre, half = scene.bounds
    return [name._replace(at=((name.at - centre) / half).tolist())._asdict() for name in names]
