"""Maps as one HTML file that needs no network.

Plotly gets numbers only. Users' text is escaped here or set as `textContent` in panel.js, never parsed.
"""

import base64
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files
from string import Template

import numpy as np
import pandas as pd
from plotly.offline import get_plotlyjs

from embedkit.core.atomic import replacing
from embedkit.data.types import MatrixLike, VectorLike
from embedkit.plot import colors
from embedkit.plot.pages.thumbnails import thumbnails
from embedkit.plot.scene import Scene, grid_columns, scenes_of
from embedkit.plot.view import View

_MOST_POINTS = 10_000_000
_LARGEST_PANEL_BYTES = 500_000_000  # browsers cannot hold a longer string


@dataclass(frozen=True)
class Page:
    """An HTML page. As a notebook cell's last value it shows itself.

    Attributes
    ----------
    html : str
        The whole page.
    """

    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page.

        Parameters
        ----------
        path : str or path-like
            The file to write. An old file is replaced only once the new one is whole.
        """
        with replacing(path) as scratch:
            scratch.write_text(self.html, encoding="utf-8", errors="replace")

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html)}" style="width: 100%; height: 760px; border: 0"></iframe>'


def page(
    *views: View | MatrixLike,
    title: str | None = None,
    text: str | Sequence[str] | None = None,
    table: MatrixLike = None,
    columns: int | None = None,
) -> Page:
    """Interactive maps in one HTML page that works offline.

    Parameters
    ----------
    *views, title, columns
        As for `save`.
    text : str or sequence of str, default=None
        Paragraphs above the maps.
    table : data frame or dict of columns, default=None
        A table below the maps.

    Returns
    -------
    Page

    Examples
    --------
    >>> from embedkit import plot
    >>> plot.page(plot.View([[0, 0], [1, 2]], ["a", "b"]), title="Two rows").html[:15]
    '<!doctype html>'
    """
    scenes = scenes_of(views)
    n_points = sum(len(scene.points) + len(scene.reference) for scene in scenes)
    if n_points > _MOST_POINTS:
        raise ValueError(
            f"A page holds {_MOST_POINTS:,} points over all maps and frames, not {n_points:,}. "
            "Draw a sample, or a figure such as a .png."
        )
    paragraphs = [text] if isinstance(text, str) else text or []
    header = [_tag("h1", title), *(_tag("p", paragraph) for paragraph in paragraphs)]
    return Page(
        Template(_asset("page.html")).substitute(
            title=escape(str(title or scenes[0].view.title or "t-SNE map")),
            style=_asset("page.css"),
            header="".join(header),
            columns=grid_columns(len(scenes), columns),
            panels="".join(map(_panel, scenes)),
            table="" if table is None else _table(table),
            library=get_plotlyjs(),
            script="\n".join(map(_asset, ("data.js", "tooltip.js", "controls.js", "panel.js"))),
        )
    )


def _asset(name: str) -> str:
    return files("embedkit.plot.pages").joinpath("assets", name).read_text(encoding="utf-8")


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>" if text else ""


def _table(table: MatrixLike) -> str:
    frame = pd.DataFrame(_named_columns(table))
    cells = frame.map(lambda value: f"{value:.4g}" if isinstance(value, float) else value)
    head = "".join(f"<th>{escape(name)}</th>" for name in cells.columns)
    rows = ("".join(f"<td>{escape(str(cell))}</td>" for cell in row) for row in cells.itertuples(index=False))
    return f"<table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _named_columns(table: MatrixLike) -> dict[str, VectorLike]:
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        return {str(name): table[name] for name in list(getattr(table, "columns", ())) or table}
    return {str(getattr(table, "name", None) or ""): table}


def _panel(scene: Scene) -> str:
    data = json.dumps(_panel_data(scene), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    if len(data) > _LARGEST_PANEL_BYTES:
        raise ValueError(f"A map of {len(data) / 1e6:,.0f} MB would not open; pass fewer images or columns.")
    return (
        f'<figure>{_tag("h2", scene.view.title)}<div class="map"></div><div class="controls"></div>'
        f'{_tag("figcaption", scene.caption)}<script type="application/json">{data}</script></figure>'
    )


def _panel_data(scene: Scene) -> dict[str, object]:
    centre, half = scene.bounds()
    view, palette = scene.view, scene.palette
    columns = {} if scene.color is None else {palette.name or "colour": scene.color}
    if view.hover is not None:
        columns |= {name: scene.column("hover", cells) for name, cells in _named_columns(view.hover).items()}
    if scene.novelty is not None:
        columns.setdefault("novelty", scene.column("novelty", scene.novelty.round(4)))
    n_shown = len(scene.timeline.unit_ids) if scene.timeline else len(scene.points)
    return {
        # Scaled to [-1, 1], so that float32 is enough whatever the map's origin and units.
        "points": [_packed(axis, "float32") for axis in ((scene.points - centre) / half).T],
        "reference": [_packed(axis, "float32") for axis in ((scene.reference - centre) / half).T],
        "size": scene.marker_size(n_shown + len(scene.reference) // 20),
        "referenceSize": scene.marker_size(len(scene.reference) or len(scene.points)),
        "codes": _packed_codes(scene.codes),
        "palette": {**vars(palette), "grey": colors.REFERENCE, "ring": colors.NOVEL},
        "novel": None if scene.novelty is None else _packed(scene.novel, "uint8"),
        "hover": [{"name": name, **_hover_column(column)} for name, column in columns.items()],
        "thumbnails": None if view.images is None or not len(scene.points) else thumbnails(scene),
        "time": _time_data(scene),
    }


def _time_data(scene: Scene) -> dict[str, object] | None:
    timeline = scene.timeline
    if timeline is None:
        return None
    named = scene.view.ids is not None
    return {
        "frame": _packed_codes(timeline.frame),
        "unit": _packed_codes(timeline.unit[: scene.n_stacked_units]),
        "units": len(timeline.unit_ids),
        "ids": [colors.label(unit) for unit in timeline.unit_ids.tolist()] if named else None,
        "labels": [timeline.frame_times.describe(frame) for frame in range(timeline.n_frames)],
    }


def _hover_column(column: pd.Series) -> dict[str, object]:
    if column.dtype.kind == "f":
        values = column.to_numpy(np.float64, na_value=np.nan)
        single = column.dtype.itemsize <= 4
        return {"numbers": _packed(values, "float32" if single else "float64"), "digits": 7 if single else 15}
    codes, distinct = column.factorize()
    return {"codes": _packed_codes(codes + 1), "labels": ["", *map(colors.label, distinct.tolist())]}


def _packed_codes(codes: np.ndarray) -> dict[str, str]:
    return _packed(codes, np.min_scalar_type(codes.max(initial=0)).name)


def _packed(values: np.ndarray, dtype: str) -> dict[str, str]:
    little_endian = values.astype(np.dtype(dtype).newbyteorder("<"))
    return {"dtype": dtype, "base64": base64.b64encode(little_endian.tobytes()).decode()}
