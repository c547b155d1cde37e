"""An experiment's options, tables and pictures."""

import argparse
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from .datasets import OUTPUT


def parser(description: str | None) -> argparse.ArgumentParser:
    """A command line with the options that every experiment takes."""
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument(
        "--data", type=Path, help="folder of local data sets; image sets not there are fetched"
    )
    options.add_argument("--limit", type=float, default=600.0, help="seconds allowed to each contestant")
    return options


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print an aligned Markdown table."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)


def output_path(name: str | Path) -> Path:
    """A path under the output folder (an absolute one stays as it is), with its folder made."""
    path = OUTPUT / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def draw(
    maps: Mapping[str, np.ndarray],
    colours: np.ndarray | Mapping[str, np.ndarray | None] | None,
    name: str | Path,
    *,
    columns: int = 3,
    inches: float = 5.0,
    same_limits: bool = False,
) -> Path:
    """Draw titled maps side by side, with no point cropped. Whole-number colours are classes."""
    from matplotlib.figure import Figure

    columns = min(columns, len(maps))
    rows = math.ceil(len(maps) / columns)
    figure = Figure(figsize=(inches * columns, inches * rows), layout="constrained")
    for place, (title, Y) in enumerate(maps.items(), start=1):
        colour = colours[title] if isinstance(colours, Mapping) else colours
        style = {}
        if colour is not None:
            classes = np.issubdtype(colour.dtype, np.integer)
            style = (
                {"c": colour % 10, "cmap": "tab10", "vmin": -0.5, "vmax": 9.5} if classes else {"c": colour}
            )
        axes = figure.add_subplot(rows, columns, place, xticks=[], yticks=[])
        axes.scatter(Y[:, 0], Y[:, 1], s=np.clip(700 * inches**2 / len(Y), 0.5, 14), linewidths=0, **style)
        if same_limits:
            axes.update_datalim(np.vstack(list(maps.values()))[:, :2])
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_title(title, fontsize=10)
    path = output_path(name)
    figure.savefig(path, dpi=100)
    return path
