"""300 points in 24 dimensions, 4 labels of 3 sub-groups each, at perplexities 5, 30 and 100."""

import numpy as np
from harness import report
from sklearn.metrics import silhouette_score

from embedkit import TSNE

rng = np.random.default_rng(0)
subgroups = np.arange(12).repeat(25)
labels = subgroups // 3
X = rng.normal(0, 3, (4, 24))[labels] + rng.normal(0, 1, (12, 24))[subgroups] + rng.normal(0, 1, (300, 24))

maps = {
    f"perplexity {perplexity}": TSNE(perplexity=perplexity).fit_transform(X) for perplexity in (5, 30, 100)
}
report.print_table(
    ["", "silhouette of labels", "silhouette of sub-groups"],
    [[name, *(f"{silhouette_score(Y, by):.2f}" for by in (labels, subgroups))] for name, Y in maps.items()],
)
print("Picture:", report.draw(maps, labels, "perplexity.png", inches=3.3))
