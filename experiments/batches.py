"""Find new groups in whole batches, beside symphonypy, scanpy's ingest and Harmony.

images    each class of MNIST and Fashion-MNIST left out in turn, and batches in which nothing is new
cells     twelve cases of blood cells from other samples (needs --data with pbmc.h5ad), with a picture
peers     the same cases for the peers
sparse    synthetic texts, in which each of three themes is left out
unseen    two data sets that played no part in choosing the method's constants
networks  partial_fit on mixed and shifted batches, and its estimate of how far fresh rows move
speed     100,000 new rows on a map of 100,000
"""

import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import numpy as np
import scanpy as sc
from harness import datasets, report, sentences
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from embedkit import TSNE, FrozenMap, ParametricTSNE, plot

ALARM = 0.99
N_REFERENCE, N_NEW = 20_000, 2_500
LEFT_OUT, PARTS = ("B", "NK", "Mono"), ("same", "ctrl", "stim", "sorted")
PEER_NEIGHBORS = 10


class Verdict(NamedTuple):
    """What a method says about each new row."""

    score: np.ndarray
    flagged: np.ndarray  # or put in a group
    label: np.ndarray
    grouped: np.ndarray


def verdict_of(placed, labels: np.ndarray) -> Verdict:
    grouped = getattr(placed, "group", np.full(len(placed), -1)) >= 0
    return Verdict(placed.novelty, (placed.novelty > ALARM) | grouped, placed.transfer(labels)[0], grouped)


def measures(verdict: Verdict, truth: np.ndarray, known: np.ndarray, left_out: object) -> list[float]:
    """AUROC; the shares of familiar rows flagged, grouped and rightly labelled; of new rows grouped."""
    is_new, is_familiar = truth == left_out, np.isin(truth, known)
    scored = is_new | is_familiar
    return [
        roc_auc_score(is_new[scored], verdict.score[scored]),
        verdict.flagged[is_familiar].mean(),
        verdict.grouped[is_familiar].mean(),
        np.mean(verdict.label[is_familiar] == truth[is_familiar]),
        verdict.grouped[is_new].mean(),
    ]


def print_measures(title: str, rows: dict[str, list[float]]) -> None:
    header = [title, "AUROC", "familiar flagged", "familiar grouped", "accuracy", "new grouped"]
    cells = [
        [n, f"{a:.3f}", f"{f:.1%}", f"{g:.1%}", f"{c:.3f}", f"{d:.0%}"] for n, (a, f, g, c, d) in rows.items()
    ]
    report.print_table(header, cells)


def left_out_in_turn(X, y: np.ndarray, reference: np.ndarray, new: np.ndarray, classes, **settings) -> dict:
    """The mean measures of `place` and `place_batch` over the classes."""
    found: dict[str, list] = {"place": [], "place_batch": []}
    for left_out in classes:
        known = reference[y[reference] != left_out]
        atlas = TSNE(**settings).fit(X[known])
        for method, scores in found.items():
            verdict = verdict_of(getattr(atlas, method)(X[new]), y[known])
            scores.append(measures(verdict, y[new], y[known], left_out))
    return {method: np.mean(scores, axis=0) for method, scores in found.items()}


def images(data: Path | None) -> None:
    for name in ("mnist", "fashion"):
        X, y = datasets.reduced(name, data)
        reference, new = np.arange(N_REFERENCE), np.arange(len(X) - N_NEW, len(X))
        print_measures(name, left_out_in_turn(X, y, reference, new, range(10)))
        atlas, rest = TSNE().fit(X[reference]), np.arange(N_REFERENCE, len(X))
        batches = {
            "the last 2,500 rows": [new],
            "the other 50,000": [rest],
            "2,500 rows of one class, the worst of ten": [rest[y[rest] == c][:N_NEW] for c in range(10)],
        }
        rows = []
        for title, choices in batches.items():
            placed = [atlas.place_batch(X[rows], correct=True) for rows in choices]
            shares = [(np.mean(p.group >= 0), np.mean(p.novelty > ALARM), p.shift) for p in placed]
            grouped, flagged, shift = np.max(shares, axis=0)
            rows.append([title, f"{grouped:.1%}", f"{flagged:.1%}", f"{shift:.2f}"])
        report.print_table([f"{name}, nothing new", "grouped", "flagged", "shift"], rows)


def cell_cases(data: Path) -> Iterator[tuple[str, ad.AnnData, dict[str, ad.AnnData]]]:
    cells = ad.read_h5ad(data / "pbmc.h5ad")
    sc.pp.normalize_total(cells, target_sum=1e4)
    sc.pp.log1p(cells)
    for left_out in LEFT_OUT:
        chosen = cells[:, cells.var[f"variable_without_{left_out}"]]
        reference = chosen[(cells.obs["part"] == "reference") & (cells.obs["label"] != left_out)].copy()
        yield left_out, reference, {part: chosen[cells.obs["part"] == part].copy() for part in PARTS}


def labels_of(cells: ad.AnnData) -> np.ndarray:
    return cells.obs["label"].to_numpy(str)


def cells(data: Path) -> None:
    cases, alone = {}, []
    for left_out, reference, queries in cell_cases(data):
        atlas, known = TSNE(pca=50).fit(reference.X), labels_of(reference)
        for part, query in queries.items():
            placed, truth = (atlas.place(query.X), atlas.place_batch(query.X, correct=True)), labels_of(query)
            single, batch = (measures(verdict_of(p, known), truth, known, left_out) for p in placed)
            cases[f"no {left_out}, {part} (shift {placed[1].shift:.1f})"] = batch
            alone.append(single)
            if (left_out, part) == ("B", "stim"):
                shown = {"color": truth, "color_name": "cell type", "reference": atlas.embedding_}
                views = [
                    plot.View(
                        atlas.embedding_, known, color_name="cell type", title="Reference, without B cells"
                    ),
                    plot.View(placed[0], title="Stimulated cells: place", **shown),
                    plot.View(placed[1], title="place_batch(correct=True)", **shown),
                ]
                plot.save(report.output_path("batches-cells.png"), *views, columns=3)
    means = {"mean": np.mean(list(cases.values()), axis=0), "mean of place": np.mean(alone, axis=0)}
    print_measures("cells", cases | means)


def by_neighbors(known: np.ndarray, new: np.ndarray, labels: np.ndarray) -> Verdict:
    """The mean distance to the nearest reference rows, flagged beyond 99% of the reference's own."""
    search = NearestNeighbors(n_neighbors=PEER_NEIGHBORS).fit(known)
    own, score = (search.kneighbors(rows)[0].mean(axis=1) for rows in (None, new))
    label = KNeighborsClassifier(PEER_NEIGHBORS).fit(known, labels).predict(new)
    return Verdict(score, score > np.quantile(own, ALARM), label, np.zeros(len(new), bool))


# A peer is prepared on a reference, and then gives for a query its verdict and both sides' coordinates.
Peer = Callable[[ad.AnnData], tuple[Verdict, np.ndarray, np.ndarray]]


def symphony(reference: ad.AnnData) -> Peer:
    import symphonypy

    reference.var["highly_variable"] = True
    itself = reference.copy()
    sc.pp.scale(reference, max_value=10)
    sc.pp.pca(reference, 50)

    def distances(query: ad.AnnData) -> np.ndarray:
        symphonypy.tl.map_embedding(query, reference)
        symphonypy.tl.per_cell_confidence(query, reference, ref_basis_adjusted="X_pca")
        return query.obs["symphony_per_cell_dist"].to_numpy()

    # For a reference of one batch, symphonypy 0.2.4 stores its clusters' means where it later expects sums,
    # and then pulls every cell towards the origin.
    symphonypy.tl.map_embedding(itself.copy(), reference)
    clusters = reference.uns["harmony"]
    clusters["C"] = clusters["R"] @ reference.obsm["X_pca"]
    limit = np.quantile(distances(itself), ALARM)

    def judge(query: ad.AnnData) -> tuple[Verdict, np.ndarray, np.ndarray]:
        score, known, new = distances(query), reference.obsm["X_pca"], query.obsm["X_pca_harmony"]
        verdict = by_neighbors(known, new, labels_of(reference))
        return verdict._replace(score=score, flagged=score > limit), known, new

    return judge


def ingest(reference: ad.AnnData) -> Peer:
    import pynndescent

    # scanpy 1.11 reads this setting, which pynndescent 0.8 no longer fills in. 1 was its default.
    pynndescent.NNDescent.n_search_trees = property(lambda index: 1, lambda index, value: None)
    sc.pp.pca(reference, 50)
    sc.pp.neighbors(reference)

    def judge(query: ad.AnnData) -> tuple[Verdict, np.ndarray, np.ndarray]:
        sc.tl.ingest(query, reference, obs="label", embedding_method="pca")
        known, new = reference.obsm["X_pca"], query.obsm["X_pca"]
        return by_neighbors(known, new, labels_of(reference))._replace(label=labels_of(query)), known, new

    return judge


def harmony(reference: ad.AnnData) -> Peer:
    from harmonypy import run_harmony

    def judge(query: ad.AnnData) -> tuple[Verdict, np.ndarray, np.ndarray]:
        both = ad.concat([reference, query], label="side")
        sc.pp.pca(both, 50)
        corrected = np.asarray(run_harmony(both.obsm["X_pca"], both.obs, "side", verbose=False).Z_corr)
        known, new = np.split(corrected, [reference.n_obs])
        return by_neighbors(known, new, labels_of(reference)), known, new

    return judge


def peers(data: Path) -> None:
    found: dict[str, list] = {}
    views = []
    for left_out, reference, queries in cell_cases(data):
        for name, peer in {"symphonypy": symphony, "scanpy's ingest": ingest, "Harmony": harmony}.items():
            judge = peer(reference.copy())
            for part, query in queries.items():
                (verdict, known, new), truth = judge(query.copy()), labels_of(query)
                found.setdefault(name, []).append(measures(verdict, truth, labels_of(reference), left_out))
                if (left_out, part) == ("B", "stim"):  # its coordinates, drawn as ours are
                    atlas = TSNE().fit(known)
                    shown = {"reference": atlas.embedding_, "novelty": verdict.flagged * 1.0, "title": name}
                    views.append(plot.View(atlas.transform(new), truth, color_name="cell type", **shown))
    plot.save(report.output_path("batches-peers.png"), *views, columns=3)
    print_measures("mean of twelve cases", {name: np.mean(scores, axis=0) for name, scores in found.items()})


def unseen(data: Path | None) -> None:
    blood = sc.datasets.pbmc68k_reduced().raw.to_adata()
    y, rows = blood.obs["bulk_labels"].to_numpy(str), np.arange(blood.n_obs)
    common = [name for name in np.unique(y) if np.sum(y == name) >= 50]
    print_measures("pbmc68k", left_out_in_turn(blood.X, y, rows[rows % 3 > 0], rows[::3], common, pca=50))
    X, y = sentences.glosses(data, 10_000)
    rows, common = np.arange(len(y)), np.argsort(-np.bincount(y), kind="stable")[:8]
    print_measures("definitions", left_out_in_turn(X, y, rows[:7_500], rows[7_500:], common, metric="cosine"))


def sparse(_: Path | None) -> None:
    X, y = datasets.documents(5_000)
    rows = np.arange(len(y))
    for pca in (None, 50):
        found = left_out_in_turn(X, y, rows[:4_000], rows[4_000:], range(3), metric="cosine", pca=pca)
        print_measures(f"sparse texts, pca={pca}", found)


def networks(data: Path) -> None:
    rows = []
    for name, left_out in [("mnist", 2), ("mnist", 7), ("fashion", 1), ("fashion", 8)]:
        X, y = datasets.reduced(name, data)
        net = ParametricTSNE().fit(X[:10_000][y[:10_000] != left_out])
        fresh = X[20_000:][y[20_000:] != left_out]
        before = net.transform(fresh)
        added = net.partial_fit(X[-N_NEW:]).shift_.n_added
        radius = np.sqrt(before.var(axis=0).sum())
        moved = np.mean(np.linalg.norm(net.transform(fresh) - before, axis=1) > 0.05 * radius)
        n_new = np.sum(y[-N_NEW:] == left_out)
        rows.append([f"{name} without {left_out}", n_new, added, f"{net.shift_.moved:.2%}", f"{moved:.2%}"])
    for left_out, reference, queries in cell_cases(data):
        for part in ("same", "stim"):
            net, is_new = ParametricTSNE(pca=50).fit(reference.X), labels_of(queries[part]) == left_out
            shift = net.partial_fit(queries[part].X).shift_
            rows.append(
                [f"cells without {left_out}, {part}", is_new.sum(), shift.n_added, f"{shift.moved:.2%}", ""]
            )
    report.print_table(["partial_fit", "new rows", "added", "shift_.moved", "fresh rows moved"], rows)


def speed(data: Path | None) -> None:
    X, y = datasets.shifted("fashion", data, 300_000)
    order = np.random.default_rng(0).permutation(len(X))
    new, others = order[:100_000], order[100_000:]
    known = others[y[others] != 1][:100_000]
    shift = np.random.default_rng(0).normal(0, 0.5, X.shape[1]).astype(np.float32)
    small = TSNE().fit(X[known[:15_000]])
    small.place_batch(X[new[:15_000]] + shift, correct=True)  # compiles the kernels
    atlas = FrozenMap().fit(X[known], TSNE().fit_transform(X[known]))
    calls = {
        "TSNE().fit of the new rows": lambda: TSNE().fit(X[new]),
        "place_batch, 10,000 of them": lambda: atlas.place_batch(X[new[:10_000]]),
        "place_batch": lambda: atlas.place_batch(X[new]),
        "place_batch(correct=True), shifted": lambda: atlas.place_batch(X[new] + shift, correct=True),
    }
    rows = []
    for name, call in calls.items():
        start, result = time.perf_counter(), call()
        rows.append([name, f"{time.perf_counter() - start:.1f}", getattr(result, "group_sizes", "")])
    report.print_table(["100,000 on 100,000", "seconds", "groups"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (images, cells, peers, sparse, unseen, networks, speed)}
    options = report.parser(__doc__)
    options.add_argument("parts", nargs="+", choices=list(parts))
    arguments = options.parse_args()
    if arguments.data is None and {"cells", "peers", "networks"} & set(arguments.parts):
        options.error("cells, peers and networks need --data, a folder that holds pbmc.h5ad")
    warnings.simplefilter("ignore", FutureWarning)
    for name in arguments.parts:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
