from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedkit.cli.console import is_watched, say

if TYPE_CHECKING:
    from embedkit.plot import View


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", "--plot", help="Picture to write: html, png, pdf or svg.")
    ] = Path("embedkit-demo.html"),
    samples: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Only write the example files that the guides use.")
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Watch a simulated fleet in which faults develop.")
    ] = False,
) -> None:
    """Show the four kinds of map on one page, from data that is already installed."""
    from embedkit import plot
    from embedkit.io.samples import FILES, write_samples
    from embedkit.io.targets import check_targets

    if live:
        from embedkit.serve.demo import live_demo

        say("Mapping four hours of twelve healthy pumps.")
        with live_demo(say) as server:
            say(f"Open {server.url} and watch P07, whose bearing soon begins to wear. Stop with Ctrl-C.")
            server.wait()
        return
    if samples is not None:
        if existing := [name for name in FILES if (samples / name).exists()]:
            raise ValueError(f"{samples / existing[0]} exists already: choose another folder")
        samples.mkdir(parents=True, exist_ok=True)
        write_samples(samples)
        print(f"Wrote {', '.join(FILES)} in {samples.resolve()}")
        return
    check_targets([output], [])
    plot.check_target(output)
    say("Making four maps. The first run takes longer, as it compiles a few kernels.")
    plot.save(output, *_views(), title="embedkit: four kinds of t-SNE", columns=2)
    print(f"Wrote {output.resolve()}")


def _views() -> list["View"]:
    from embedkit import TSNE, DynamicTSNE, ParametricTSNE
    from embedkit.io.samples import digits, motors
    from embedkit.plot import View

    reference, new = digits()
    readings, groups = motors()
    tsne = TSNE(verbose=is_watched()).fit(reference.pixels)
    network = ParametricTSNE(verbose=is_watched()).fit(reference.pixels, embedding=tsne.embedding_)
    fleet = DynamicTSNE(scale=True, verbose=is_watched()).fit_transform(readings)
    over_reference: dict[str, Any] = {
        "color_name": "digit",
        "reference": tsne.embedding_,
        "images": new.pixels,
    }
    return [
        View(
            tsne.embedding_,
            reference.labels,
            color_name="digit",
            images=reference.pixels,
            title="Standard: embedkit fit",
            caption=f"{len(reference.labels):,} handwritten digits, with no 6 among them",
        ),
        View(
            tsne.place_batch(new.pixels),
            new.labels,
            title="Frozen: embedkit place --together",
            caption="New digits on that map; the unseen sixes form an island",
            **over_reference,
        ),
        View(
            network.place(new.pixels),
            new.labels,
            title="Parametric: embedkit train, stream",
            caption="The same digits, each mapped by one pass through a network",
            **over_reference,
        ),
        View(
            fleet,
            groups,
            color_name="motor",
            title="Dynamic: embedkit track",
            caption=f"{len(groups)} simulated motors over {len(readings)} hours",
        ),
    ]
