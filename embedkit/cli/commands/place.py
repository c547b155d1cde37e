from embedkit.cli.console import progress_bar, say
from embedkit.cli.options import Data, Machine, Output, Picture, Reading, SavedModel


def place(
    model: SavedModel,
    data: Data,
    reading: Reading,
    machine: Machine,
    output: Output = None,
    plot: Picture = None,
) -> None:
    """Place new rows on a saved map, with their novelty and predicted labels. The file may exceed memory."""
    import numpy as np

    from embedkit.cli.outputs import Outputs
    from embedkit.cli.placing import Placer
    from embedkit.io.tables.read import TableReader
    from embedkit.io.tables.results import with_results
    from embedkit.plot import View

    outputs = Outputs.checked([model, data], output, picture=plot)
    placer = Placer(model, machine)
    outputs.check_dimensions(placer.model.embedding_.shape[1])
    reader = TableReader(data, reading.read_options(), reading.choice(model=placer.model))
    colour = next((f"predicted_{name}" for name in placer.labels), None)
    drawn = []
    with outputs.writer() as write, progress_bar("rows") as bar:
        for index, chunk in enumerate(reader.chunks()):
            if index == 0:
                bar.clear()
                say(f"{data}: {reader.describe(chunk)}")
            placed = placer.model.place(chunk.features)
            results = placer.results(placed)
            write(with_results(chunk.carried, results))
            if plot:
                drawn.append((placed.embedding, placed.novelty, results[colour or "novelty"]))
            bar.update(len(chunk))
    say(placer.summary())
    if plot:
        embedding, novelty, colours = map(np.concatenate, zip(*drawn, strict=True))
        color, reference = colours if colour else None, placer.model.embedding_
        outputs.draw([View(embedding, color, color_name=colour, reference=reference, novelty=novelty)])
