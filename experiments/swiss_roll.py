"""A Swiss roll by PCA, which sees it end on and loses its width, and by t-SNE, which lays it flat."""

from harness import datasets, report
from harness.scoring import Reference
from sklearn.decomposition import PCA

from embedkit import TSNE

X, position = datasets.swiss_roll()
maps = {"PCA": PCA(2).fit_transform(X), "t-SNE": TSNE().fit_transform(X)}
truth = Reference(X)
report.print_table(["", "recall@10"], [[name, f"{truth.score(Y).recall:.3f}"] for name, Y in maps.items()])
print("Picture:", report.draw(maps, position, "swiss-roll.png", inches=4))
