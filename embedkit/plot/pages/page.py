"""Maps as one HTML file that needs no network.

Users' text is escaped here, set as `textContent` by the scripts, or escaped for Plotly: it is never parsed.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

import pandas as pd

from embedkit.core.atomic import replacing
from embedkit.data.types import MatrixLike
from embedkit.plot import colors
from embedkit.plot.columns import named_columns
from embedkit.plot.pages.columns import columns_of
from embedkit.plot.pages.document import document, scripts, tag
from embedkit.plot.pages.findings import counted
from embedkit.plot.pages.panels import PageData
from embedkit.plot.scenes.picture import grid_columns, scenes_of
from embedkit.plot.scenes.scene import Scene
from embedkit.plot.view import View

_MOST_POINTS = 10_000_000
_MOST_BYTES = 500_000_000  # browsers cannot hold a longer string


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
    notes: Sequence[str] = (),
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
    notes : sequence of str, default=()
        Paragraphs below that table.

    Returns
    -------
    Page

    Examples
    --------
    >>> from embedkit import plot
    >>> plot.page(plot.View([[0, 0], [1, 2]], ["a", "b"]), title="Two rows").html[:15]
    '<!doctype html>'
    """
    scenes, classes = scenes_of(views)
    n_points = sum(len(scene.points) + len(scene.reference_points) for scene in scenes)
    if n_points > _MOST_POINTS:
        raise ValueError(
            f"A page holds {_MOST_POINTS:,} points over all maps and frames, not {n_points:,}. "
            "Draw a sample, or a figure such as a .png."
        )
    is_single = len(scenes) == 1
    heading = str(title or (is_single and scenes[0].view.title) or _default_title(scenes))
    figures = [_figure(scene, with_title=bool(title) or not is_single) for scene in scenes]
    below = ("" if table is None else _table(table)) + _paragraphs(notes)
    body = [
        f'<header>{tag("h1", heading)}{_paragraphs(text)}<p class="hint"></p></header>',
        f'<div class="explorer"><main style="--columns: {grid_columns(len(scenes), columns)}">',
        *figures,
        "</main><aside></aside></div>",
        f'<section class="below">{below}</section>' if below else "",
        tag("footer", _disclosure(scenes)),
        f'<script id="data" type="application/json">{_json(PageData(scenes, classes))}</script>',
    ]
    return Page(document(heading, "".join(body), scripts("explorer")))


def _default_title(scenes: list[Scene]) -> str:
    scene, n_rows = scenes[0], len(scenes[0].points)
    if len(scenes) > 1:
        return f"{len(scenes)} t-SNE maps"
    if scene.timeline is not None:
        n_units, n_frames = len(scene.timeline.unit_ids), scene.timeline.n_frames
        return f"t-SNE map of {counted(n_units, 'unit')} over {counted(n_frames, 'frame')}"
    return (
        f"t-SNE map of {counted(n_rows, 'row')}"
        if scene.reference is None
        else f"{counted(n_rows, 'row')} placed on a map"
    )


def _figure(scene: Scene, with_title: bool) -> str:
    heading = tag("h2", with_title and scene.view.title)
    caption = tag("figcaption", scene.caption)
    return f'<figure>{heading}<div class="map"></div><div class="controls"></div>{caption}</figure>'


def _paragraphs(text: str | Sequence[str] | None) -> str:
    return "".join(tag("p", paragraph) for paragraph in ([text] if isinstance(text, str) else text or ()))


def _table(table: MatrixLike) -> str:
    frame = pd.DataFrame(named_columns(table))
    names = [escape(name) for name in frame.columns]
    rows = ["".join(map(_cell, names, row)) for row in frame.itertuples(index=False)]
    head = "".join(f"<th>{name}</th>" for name in names)
    return f"<table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _cell(name: str, value: object) -> str:
    """A narrow screen shows the column's name beside each cell."""
    return f'<td data-name="{name}">{escape(f"{value:.4g}" if isinstance(value, float) else str(value))}</td>'


def _disclosure(scenes: list[Scene]) -> str:
    held = "the columns of its table"
    references = [scene.reference for scene in scenes if scene.reference is not None]
    if any(columns_of(reference) for reference in references):
        held += ", the reference's labels"
    if any(scene.view.images is not None for scene in scenes):
        held += ", a thumbnail of each row"
    if any(scene.view.features is not None for scene in scenes):
        return f"This page holds {held} and the feature values of every row. Sharing it shares them."
    return f"This page holds {held} and the coordinates, but no other feature values."


def _json(data: PageData) -> str:
    shades = {"plain": colors.PLAIN, "reference": colors.REFERENCE, "scale": colors.scale_colors()}
    content = {"colors": shades, "shared": data.shared, "panels": data.panels}
    text = json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    if len(text) > _MOST_BYTES:
        raise ValueError(f"A page of {len(text) / 1e6:,.0f} MB would not open; pass fewer images or columns.")
    return text
