"""Pictures as files, in the format that the suffix names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from embedkit.core.atomic import replacing
from embedkit.core.extras import require
from embedkit.plot.figures import draw_panels
from embedkit.plot.pages import page
from embedkit.plot.scene import scenes_of

_PAGE_SUFFIXES = (".html", ".htm")
_FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_DOTS_PER_INCH = 200


def check_target(path: str | os.PathLike[str]) -> None:
    """Raise now what `save` would raise later for an unknown suffix or a missing library."""
    suffix = Path(path).suffix.lower()
    if suffix not in _PAGE_SUFFIXES + _FIGURE_SUFFIXES:
        raise ValueError(
            f"Cannot draw to {os.fspath(path)}: end the name in .html, .png, .pdf, .svg or .jpg."
        )
    for module in ("matplotlib", "pandas", *(["plotly"] if suffix in _PAGE_SUFFIXES else [])):
        require(module, "plot")


def save(
    path: str | os.PathLike[str],
    *views: Any,
    title: str | None = None,
    text: str | Sequence[str] | None = None,
    table: Any = None,
    columns: int | None = None,
) -> None:
    """Write views as a page (.html) or a figure (.png, .pdf, .svg, .jpg). Only a page has text and table."""
    check_target(path)
    suffix = Path(path).suffix.lower()
    if suffix in _PAGE_SUFFIXES:
        return page(*views, title=title, text=text, table=table, columns=columns).save(path)
    from matplotlib.figure import Figure

    canvas = draw_panels(Figure(), scenes_of(views), title, columns)
    with replacing(path) as scratch:
        canvas.savefig(scratch, format=suffix[1:], dpi=_DOTS_PER_INCH, bbox_inches="tight")
