"""6,000 MNIST digits under the schedule of van der Maaten and Hinton (2008), beside the default one."""

import numpy as np
from harness import datasets, report
from harness.scoring import Reference

from embedkit import TSNE, Phase

args = report.parser(__doc__).parse_args()
X, labels = (array[:6_000] for array in datasets.reduced("mnist", args.data, dimensions=30))

original = TSNE(
    perplexity=40,
    init=np.random.default_rng(0).normal(0, 1e-2, (len(X), 2)),
    schedule=[
        Phase(50, exaggeration=4, momentum=0.5, learning_rate=100, max_step=None),
        Phase(200, momentum=0.5, learning_rate=100, max_step=None),
        Phase(750, momentum=0.8, learning_rate=100, max_step=None),
    ],
)
models = {"2008 schedule": original.fit(X), "default schedule": TSNE(perplexity=40).fit(X)}

truth = Reference(X, labels, perplexity=40)
for name, model in models.items():
    print(f"{name:16}  {model.n_iter_:4} steps  {truth.score(model.embedding_)}")
maps = {name: model.embedding_ for name, model in models.items()}
print("Picture:", report.draw(maps, labels, "original-schedule.png", inches=4.5))
