"""AnnData in and out. The truth for preprocessing is scanpy's own, run on reference and query together."""

import anndata as ad
import matplotlib
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse
from matplotlib import pyplot as plt
from sklearn.decomposition import PCA

from embedkit import TSNE, FrozenMap
from embedkit.cli import run
from embedkit.io.anndata import embed, map_query

N_REFERENCE, N_QUERY, N_GENES = 400, 80, 200
TYPES = ["T", "B", "NK", "monocyte"]


def simulate(n, seed, types=TYPES):
    """Counts of cell types with 20 marker genes each, at depths that vary threefold."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(len(types), size=n)
    marked = (
        np.arange(N_GENES) // 20 == np.array([[*TYPES, "tumour"].index(name) for name in types])[kind, None]
    )
    rates = np.random.default_rng(0).uniform(0.3, 1.5, N_GENES) * (1 + 7 * marked) * rng.uniform(1, 3, (n, 1))
    obs = pd.DataFrame({"type": pd.Categorical.from_codes(kind, types), "size": kind * 1.5})
    obs.index = [f"cell{seed}-{row}" for row in range(n)]
    var = pd.DataFrame(index=[f"gene{column}" for column in range(N_GENES)])
    return ad.AnnData(scipy.sparse.csr_matrix(rng.poisson(rates).astype(np.float32)), obs, var)


def logged(adata, total=1e4, base=None):
    adata = adata.copy()
    if total:
        sc.pp.normalize_total(adata, target_sum=total)
    sc.pp.log1p(adata, base=base)
    return adata


def scaled(adata, **options):
    adata = adata.copy()
    adata.X = adata.X.toarray()
    sc.pp.scale(adata, **options)
    return adata


@pytest.fixture
def query():
    return simulate(N_QUERY, seed=2)


@pytest.fixture(scope="module")
def counts():
    return simulate(N_REFERENCE, seed=1)


@pytest.fixture(scope="module")
def fitted(counts):
    adata = logged(counts)
    return adata, embed(adata)


@pytest.fixture
def reference(fitted):
    return fitted[0].copy()


def accuracy(query):
    return np.mean(query.obs["predicted_type"].astype(str) == query.obs["type"].astype(str))


def assert_same_places(query, expected):
    assert np.quantile(np.abs(query.obsm["X_tsne"] - expected), 0.9) < 0.02


def test_scanpy_draws_the_map_after_a_trip_through_a_file(reference, query, tmp_path):
    matplotlib.use("agg")
    map_query(query, reference, labels="type")
    for adata, color in ((reference, "type"), (query, "predicted_type"), (query, "new_group")):
        adata.write_h5ad(tmp_path / "cells.h5ad")
        ax = sc.pl.tsne(ad.read_h5ad(tmp_path / "cells.h5ad"), color=color, show=False)
        np.testing.assert_array_equal(ax.collections[0].get_offsets(), adata.obsm["X_tsne"])
        plt.close(ax.figure)


def test_each_source_gives_the_map_of_its_values(reference):
    cells = reference[:120].copy()
    cells.layers["other"], cells.obsm["latent"] = cells.X[::-1], cells.X[:, :10].toarray()
    cells.var["highly_variable"] = np.arange(N_GENES) < 40
    sources = [
        ({}, TSNE(), cells.X[:, :40]),
        ({"use_highly_variable": False}, TSNE(pca=50), cells.X),
        ({"layer": "other", "perplexity": 9}, TSNE(perplexity=9), cells.layers["other"][:, :40]),
        ({"use_rep": "latent", "model": TSNE(3)}, TSNE(3), cells.obsm["latent"]),
    ]
    for options, model, values in sources:
        embed(cells, key_added="X_map", **options)
        np.testing.assert_array_equal(cells.obsm["X_map"], model.fit_transform(values))
    np.testing.assert_array_equal(cells.obsm["X_tsne"], reference.obsm["X_tsne"][:120])


def test_a_query_gains_places_labels_and_novelty_and_nothing_else_changes(reference, fitted):
    query = ad.concat([simulate(N_QUERY, seed=2), simulate(20, seed=3, types=["tumour"])])
    before = query.copy()
    report = map_query(query, reference, labels=["type", "size"])
    known, new = query[:N_QUERY], query[N_QUERY:]
    assert accuracy(known) == 1
    np.testing.assert_allclose(known.obs["predicted_size"], known.obs["size"], atol=0.05)
    assert list(query.obs["predicted_type"].cat.categories) == TYPES
    assert known.obs["novelty"].median() < 0.65
    assert (known.obs["novelty"] > 0.99).mean() < 0.06
    assert new.obs["novelty"].min() > 0.99
    assert query.obs["new_group"].tolist() == [-1] * N_QUERY + [0] * 20
    assert new.obs["predicted_type"].isna().all() and new.obs["predicted_size"].isna().all()
    assert (reference.obs["type"].values[known.obsm["reference_neighbors"][:, 0]] == known.obs["type"]).all()
    assert "New groups: 0 (20 rows)." in str(report)
    assert report.overlap == 1
    assert "200 of the reference's 200 (100%)" in str(report)

    written = ["X_tsne", "reference_neighbors", "reference_weights"]
    pd.testing.assert_frame_equal(query.obs.drop(columns=list(report.columns)), before.obs)
    assert (list(query.obsm), dict(query.uns), (query.X != before.X).nnz) == (written, {}, 0)
    pd.testing.assert_frame_equal(reference.obs, fitted[0].obs)
    np.testing.assert_array_equal(reference.obsm["X_tsne"], fitted[0].obsm["X_tsne"])
    assert (reference.X != fitted[0].X).nnz == 0


PROCESSED = {
    "logarithms": logged,
    "base 2": lambda adata: logged(adata, base=2),
    "another total": lambda adata: logged(adata, total=500),
    "counts": lambda adata: adata,
    "counts per million": lambda adata: sc.pp.normalize_total(adata, target_sum=1e6, copy=True),
    "its own scaling": lambda adata: scaled(logged(adata)),
    "its own uncentred scaling": lambda adata: scaled(logged(adata), zero_center=False),
}


@pytest.mark.parametrize("state", PROCESSED)
def test_a_query_in_any_state_lands_where_the_references_recipe_puts_it(state, reference, query):
    expected = FrozenMap(pca=50).fit(reference.X, reference.obsm["X_tsne"]).transform(logged(query).X)
    query = PROCESSED[state](query)[:, ::-1].copy()
    map_query(query, reference)
    assert_same_places(query, expected)


@pytest.mark.parametrize("keep_raw", [True, False])
def test_raw_counts_go_through_a_scanpy_pipeline(keep_raw, reference, query):
    reference.raw = reference if keep_raw else None
    reference = scaled(reference[:, :150], max_value=2.5)
    reference.var["highly_variable"] = np.arange(150) < 120
    sc.pp.pca(reference, n_comps=10)
    reference.uns["tsne"] = {"params": {"perplexity": 30, "metric": "euclidean"}}  # as sc.tl.tsne leaves it
    query.obsm["X_pca"] = np.zeros((N_QUERY, 10))  # the query's own components mean nothing here
    report = map_query(query, reference, labels="type")
    assert accuracy(query) == 1
    assert len(report.shared_genes) == 120
    assert ("estimated" in report.steps[0]) != keep_raw
    assert query.obs["novelty"].median() < 0.8
    if keep_raw:
        z = (logged(query).X[:, :150].toarray() - reference.var["mean"].values) / reference.var["std"].values
        components = (np.clip(z, -2.5, 2.5) - reference.X.mean(axis=0)) @ reference.varm["PCs"]
        atlas = FrozenMap().fit(reference.obsm["X_pca"], reference.obsm["X_tsne"])
        assert_same_places(query, atlas.transform(components))


def test_logarithms_of_plain_counts_are_not_normalised(counts, reference, query):
    plain = logged(counts, total=None)
    plain.obsm["X_tsne"] = reference.obsm["X_tsne"]
    assert map_query(query, plain).steps[0] == "log1p"


def test_missing_and_extra_genes_are_reported_and_do_not_look_novel(reference, query):
    query.var_names = [
        name if column % 5 else f"other{column}" for column, name in enumerate(query.var_names)
    ]
    report = map_query(query, reference, labels="type")
    assert (report.overlap, report.missing_genes[:2]) == (0.8, ("gene0", "gene5"))
    assert accuracy(query) == 1
    assert query.obs["novelty"].median() < 0.7


def test_layers_backed_files_and_single_cells(reference, query, tmp_path):
    map_query(query, reference)
    expected = query.obsm.pop("X_tsne")
    reference.layers["logs"], reference.X = reference.X, None
    reference.uns["tsne"]["params"]["layer"] = "logs"
    query.write_h5ad(tmp_path / "query.h5ad")
    for cells in (ad.read_h5ad(tmp_path / "query.h5ad", backed="r"), query[:1].copy()):
        map_query(cells, reference, basis="tsne")
        assert_same_places(cells, expected[: cells.n_obs])


def test_unlabelled_reference_cells_abstain(reference, query):
    reference.obs.loc[reference.obs_names[np.arange(N_REFERENCE) % 3 > 0], "type"] = np.nan
    map_query(query, reference, labels="type")
    assert accuracy(query) > 0.95


def test_a_learned_representation_is_used_only_when_named(reference, query):
    for adata in (reference, query):
        adata.obsm["latent"] = np.eye(4)[adata.obs["type"].cat.codes] + np.random.default_rng(0).normal(
            0, 0.1, (adata.n_obs, 4)
        )
    embed(reference, use_rep="latent")
    with pytest.raises(ValueError, match="use_rep='latent'"):
        map_query(query, reference)
    map_query(query, reference, use_rep="latent", key_added="X_atlas")
    atlas = FrozenMap().fit(reference.obsm["latent"], reference.obsm["X_tsne"])
    np.testing.assert_array_equal(query.obsm["X_atlas"], atlas.transform(query.obsm["latent"]))


def test_other_measurements_are_left_alone():
    values = np.random.default_rng(0).normal(size=(120, 6))
    reference, query = ad.AnnData(values[:100]), ad.AnnData(np.abs(values[100:]).round())
    embed(reference, scale=True)
    map_query(query, reference)
    assert map_query(query, reference, together=False).steps == ()
    assert "new_group" not in query.obs
    atlas = FrozenMap(scale=True).fit(reference.X, reference.obsm["X_tsne"])
    np.testing.assert_array_equal(query.obsm["X_tsne"], atlas.transform(query.X))


def test_refusals_name_the_cause_and_write_nothing(counts, reference, query):
    unrecorded, unprocessed = scaled(reference), counts.copy()
    del unrecorded.var["mean"]
    unprocessed.obsm["X_tsne"] = reference.obsm["X_tsne"]
    upper, repeated, broken = query.copy(), query.copy(), query.copy()
    upper.var_names = upper.var_names.str.upper()
    repeated.var_names = ["gene1", *repeated.var_names[1:]]
    broken.X.data[0] = np.nan
    for cells, atlas, options, message in [
        (query[:, :80].copy(), reference, {}, r"80 of the 200 genes.*\(40%\)"),
        (upper, reference, {"min_overlap": 0}, "species, case"),
        (repeated, reference, {}, "repeats genes such as .'gene1'"),
        (broken, reference, {}, "NaN, first at row 0"),
        (query, reference, {"labels": "kind"}, "no 'kind' in the reference's obs"),
        (query, reference, {"query_layer": "spliced"}, "no 'spliced' in layers"),
        (query, counts, {}, "no 'X_tsne'"),
        (query, unrecorded, {}, "does not record"),
        (logged(query), unprocessed, {}, "query holds logarithms, the reference raw counts"),
    ]:
        with pytest.raises(ValueError, match=message):
            map_query(cells, atlas, **options)
        assert (list(cells.obs), list(cells.obsm)) == (["type", "size"], [])


@pytest.mark.parametrize("form", ["log of plain counts", "unrecorded log2"])
def test_other_logarithms_land_where_their_counts_do(form):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.5, 3, (3, 120))[np.arange(300) % 3]).astype(np.float32)
    normalised = 1e4 * counts / counts.sum(axis=1, keepdims=True)
    reference, plain = ad.AnnData(np.log1p(normalised[:240])), ad.AnnData(counts[240:])
    logs = np.log1p(counts) if form == "log of plain counts" else np.log2(1 + normalised)
    query = ad.AnnData(logs[240:])
    embed(reference)
    map_query(plain, reference)
    assert map_query(query, reference).n_novel < 5
    np.testing.assert_allclose(query.obsm["X_tsne"], plain.obsm["X_tsne"], atol=0.05)


def with_batch_effect(adata, seed):
    factors = np.random.default_rng(seed).lognormal(0, 0.7, N_GENES)
    adata.X = scipy.sparse.csr_matrix(np.rint(adata.X.toarray() * factors).astype(np.float32))
    return adata


def test_batches_are_corrected_one_by_one_and_a_new_type_stays_new(reference):
    parts = {lab: with_batch_effect(simulate(120, lab, [*TYPES, "tumour"]), lab) for lab in (5, 6)}
    query = ad.concat(parts, label="lab")
    is_new = query.obs["type"] == "tumour"
    assert sum(map_query(query, reference, correct=False).group_sizes) > 0.9 * query.n_obs
    report = map_query(query, reference, labels="type", batch_key="lab")
    assert min(report.shifts[5], report.shifts[6]) > 0.5
    assert ((query.obs["new_group"] >= 0) == is_new).all() and accuracy(query[~is_new]) == 1
    for options, message in [
        ({"batch_key": "x"}, "no 'x'"),
        ({"batch_key": "lab", "correct": False}, "needs"),
    ]:
        with pytest.raises(ValueError, match=message):
            map_query(query, reference, **options)


def test_embed_maps_existing_components_as_scanpy_does(reference, query):
    cells = reference[:120].copy()
    sc.pp.pca(cells, n_comps=12)
    components = cells.obsm["X_pca"]
    for options, model, values in [
        ({"n_pcs": 0}, TSNE(), cells.X),
        ({"pca": 5}, TSNE(pca=5), cells.X),
        ({"use_rep": "X", "n_pcs": 7}, TSNE(pca=7), cells.X),
        ({}, TSNE(), components),
        ({"n_pcs": 6}, TSNE(), components[:, :6]),
    ]:
        embed(cells, **options)
        np.testing.assert_array_equal(cells.obsm["X_tsne"], model.fit_transform(values))
    assert "project on 6 principal" in map_query(query, cells).steps[-1]
    with pytest.raises(ValueError, match="only 12 columns"):
        embed(cells, n_pcs=13)


def test_a_neighbour_graph_of_unreduced_genes(reference, query):
    sc.pp.pca(reference, n_comps=10)
    reference.obsm["X_umap"], reference.uns["neighbors"] = reference.obsm["X_tsne"], {"params": {"n_pcs": 0}}
    assert map_query(query, reference, basis="umap", labels="type").steps[-1] == "log1p"
    assert accuracy(query) == 1


def test_components_fitted_beforehand_still_show_a_new_type(reference):
    query = logged(ad.concat([simulate(N_QUERY, seed=2), simulate(20, seed=3, types=["tumour"])]))
    pca = PCA(20, random_state=0).fit(reference.X.toarray())
    for adata in (reference, query):
        adata.obsm["own"] = pca.transform(adata.X.toarray())
    assert "holds principal components" in map_query(query, reference, use_rep="own").steps[0]
    assert query.obs["new_group"].tolist() == [-1] * N_QUERY + [0] * 20
    query.obsm["own"] += 5  # no longer the query's genes on those axes, so it is taken as it is
    assert map_query(query, reference, use_rep="own").shared_genes[0] == "own[0]"


def test_backed_views_and_whole_objects_are_refused_at_once(fitted, query, tmp_path):
    query.write_h5ad(tmp_path / "query.h5ad")
    view = ad.read_h5ad(tmp_path / "query.h5ad", backed="r")[:50]
    for call in (lambda: embed(view, callback=pytest.fail), lambda: map_query(view, fitted[0])):
        with pytest.raises(ValueError, match="to_memory"):
            call()
    with pytest.raises(ValueError, match="Use embed or map_query"):
        fitted[1].place(query)


@pytest.mark.parametrize("has_components", [False, True])
def test_the_commands_treat_files_as_the_functions_do(
    reference, tmp_path, monkeypatch, capsys, has_components
):
    monkeypatch.chdir(tmp_path)
    reference.var["highly_variable"] = np.arange(N_GENES) < 150
    if has_components:
        reference = scaled(reference, max_value=10)
        sc.pp.pca(reference, n_comps=20)
    query = with_batch_effect(simulate(150, 5, [*TYPES, "tumour"]), 5)[:, ::-1].copy()
    reference.write_h5ad("reference.h5ad")
    query.write_h5ad("query.h5ad")
    query[:, 70:].write_h5ad("fewer.h5ad")
    embed(reference, random_state=0)
    assert run(["fit", "reference.h5ad", "--label", "type", "-o", "map.npy", "--model", "atlas.npz"]) == 0
    np.testing.assert_array_equal(np.load("map.npy"), reference.obsm["X_tsne"])

    for flags, together in (("", False), ("--together --correct", True)):
        assert run(f"place atlas.npz query.h5ad -o placed.csv {flags}".split()) == 0
        placed = pd.read_csv("placed.csv")
        map_query(query, reference, labels="type", together=together)
        is_known = (query.obs["type"] != "tumour").values  # an island's size follows the kernel scale
        assert_same_places(query[is_known], placed[["tsne_1", "tsne_2"]].values[is_known])
        np.testing.assert_allclose(placed["novelty"], query.obs["novelty"], atol=0.02)
    assert placed["group"].tolist() == np.where(query.obs["type"] == "tumour", 0, -1).tolist()
    assert "Group 0, against the familiar rows: gene" in capsys.readouterr().err

    assert run(["place", "atlas.npz", "fewer.h5ad", "-o", "placed.csv", "--correct"]) == 0
    assert "130 of the model's 150 genes" in capsys.readouterr().err
    assert np.mean(pd.read_csv("placed.csv")["group"] == placed["group"]) > 0.97
