from embedkit.cli.console import progress_bar, say
from embedkit.cli.options import Data, Machine, Output, Picture, PlotFeatures, Reading, SavedModel


def place(
    model: SavedModel,
    data: Data,
    reading: Reading,
    machine: Machine,
    output: Output = None,
    plot: Picture = None,
    plot_features: PlotFeatures = False,
) -> None:
    """Place new rows on a saved map, with their novelty and predicted labels. The file may exceed memory."""
    from embedkit.cli.outputs import Outputs
    from embedkit.cli.pictures import PlacedRows
    from embedkit.cli.placing import Placer
    from embedkit.io.tables.read import TableReader
    from embedkit.io.tables.results import with_results

    outputs = Outputs.checked([model, data], output, picture=plot, plots_features=plot_features)
    placer = Placer(model, machine)
    outputs.check_dimensions(placer.model.embedding_.shape[1])
    reader = TableReader(data, reading.read_options(), reading.choice(model=placer.model))
    picture = PlacedRows(outputs, reader)
    with outputs.writer() as write, progress_bar("rows") as bar:
        for index, chunk in enumerate(reader.chunks()):
            if index == 0:
                bar.clear()
                say(f"{data}: {reader.describe(chunk)}")
            placed = placer.model.place(chunk.features)
            results = placer.results(placed)
            write(with_results(chunk.carried, results))
            picture.add(chunk, placed, results)
            bar.update(len(chunk))
    say(placer.summary())
    picture.draw(placer.reference, placer.labels)
