from pathlib import Path
from typing import Annotated

import typer

from embedkit.cli.console import is_watched, say


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", "--plot", help="Picture to write: html, png, pdf or svg.")
    ] = Path("embedkit-demo.html"),
) -> None:
    """Show the four kinds of map on one page, from data that is already installed."""
    from embedkit import plot
    from embedkit.io.write import check_targets

    check_targets([output], [])
    plot.check_target(output)
    say("Mapping handwritten digits. The first run also compiles some kernels, which takes longer.")
    from sklearn.datasets import load_digits

    from embedkit import TSNE

    X, y = load_digits(return_X_y=True)
    plot.save(output, plot.View(TSNE(verbose=is_watched()).fit_transform(X), y, color_name="digit", images=X))
    print(f"Wrote {output.resolve()}")
