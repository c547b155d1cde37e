"""Pictures as files, in the format that the suffix names."""

import os
from collections.abc import Sequence
from pathlib import Path

from embedkit import plot
from embedkit.core.extras import require
from embedkit.data.types import MatrixLike
from embedkit.plot.view import View

_PAGE_SUFFIXES = (".html", ".htm")
_FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def check_target(path: str | os.PathLike[str]) -> None:
    """Raise now what `save` would raise later for an unknown suffix or a missing library.

    Parameters
    ----------
    path : str or path-like
        The picture to write.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in _PAGE_SUFFIXES + _FIGURE_SUFFIXES:
        raise ValueError(f"Cannot draw to {path}: end the name in .html, .png, .pdf, .svg or .jpg.")
    for module in ("matplotlib", "pandas", *(["plotly"] if suffix in _PAGE_SUFFIXES else [])):
        require(module, "plot")


def save(
    path: str | os.PathLike[str],
    *views: View | MatrixLike,
    title: str | None = None,
    text: str | Sequence[str] | None = None,
    table: MatrixLike = None,
    notes: Sequence[str] = (),
    columns: int | None = None,
) -> None:
    """Write views as a page or a figure.

    Parameters
    ----------
    path : str or path-like
        A page (.html) or a figure (.png, .pdf, .svg, .jpg).
    *views : View or array-like
        One panel each. Bare coordinates count as a view.
    title : str, default=None
        Text above all panels.
    text, table, notes
        As for `page`. A figure leaves them out.
    columns : int, default=None
        Panels to a row; by default up to three.

    Examples
    --------
    >>> from embedkit import plot
    >>> plot.save("map.html", plot.View([[0, 0], [1, 2]], ["a", "b"]))  # doctest: +SKIP
    """
    check_target(path)
    if Path(path).suffix.lower() in _PAGE_SUFFIXES:
        return plot.page(*views, title=title, text=text, table=table, notes=notes, columns=columns).save(path)
    from embedkit.plot.figures.maps import save_figure

    save_figure(Path(path), views, title, columns)
