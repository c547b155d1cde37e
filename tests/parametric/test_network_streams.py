import copy
import itertools
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch

from embedkit import ParametricTSNE, load


def test_each_result_comes_before_the_next_item_is_read(clusters, net):
    X, read = clusters.draw(10, 1)[0], []

    def items():
        for item in (X[0], X[1:5], X[5].tolist(), torch.tensor(X[6]), X[:0], X[7:].tolist()):
            read.append(item)
            yield item

    results = []
    for result in net.stream(items()):
        results.append(result)
        assert len(read) == len(results)
    assert [tuple(result.shape) for result in results] == [(2,), (4, 2), (2,), (2,), (0, 2), (3, 2)]
    assert isinstance(results[3], torch.Tensor)
    np.testing.assert_array_equal(np.vstack(results), net.transform(X))


def test_memory_stays_flat(clusters, net):
    results = net.stream(itertools.repeat(clusters.draw(500, 1)[0]), novelty=True)
    tracemalloc.start()
    sizes = [tracemalloc.get_traced_memory()[0] for _ in itertools.islice(results, 100)]
    tracemalloc.stop()
    assert sizes[-1] - sizes[20] < 40_000  # keeping just the novelties would take 160,000 bytes


BAD_ROWS = {
    "NaN": ([0.0] * 11 + [np.nan], "column 11 is missing"),
    "infinity": ([np.inf] + [0.0] * 11, "column 0 is infinite"),
    "None": ([0.0] * 11 + [None], "column 11 is missing"),
    "short": ([0.0] * 5, "5 values"),
    "text": ([0.0] * 11 + ["n/a"], "n/a"),
    "nothing": (None, "expects 12"),
}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("kind", BAD_ROWS)
def test_a_bad_row_is_named_or_flagged(clusters, net, kind, batched):
    X, (bad, cause) = clusters.draw(6, 1)[0], BAD_ROWS[kind]
    rows = [*X[:4].tolist(), bad, X[5].tolist()]
    items = [rows[:2], rows[2:]] if batched else rows
    with pytest.raises(ValueError, match=f"Row 4 .*{cause}"):
        list(net.stream(items))
    expected = net.place(X)
    expected.embedding[4] = expected.novelty[4] = expected.score[4] = np.nan
    np.testing.assert_array_equal(np.vstack(list(net.stream(items, on_error="flag"))), expected.embedding)
    results = list(net.stream(items, novelty=True, on_error="flag"))
    np.testing.assert_array_equal(np.hstack([result.novelty for result in results]), expected.novelty)
    np.testing.assert_array_equal(np.hstack([result.score for result in results]), expected.score)
    assert np.hstack([result.bad for result in results]).nonzero()[0].tolist() == [4]
    assert [row for result in results for row in result.errors] == [4]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [np.array, torch.tensor, scipy.sparse.csr_array, pd.DataFrame, pl.DataFrame])
def test_a_bad_cell_in_a_table_flags_only_its_row(clusters, net, form):
    X = clusters.draw(9, 1)[0]
    X[2, 5], X[7, 0] = np.nan, np.inf
    assert list(next(net.stream([form(X)], novelty=True, on_error="flag")).errors) == [2, 7]


def test_named_rows_are_matched_by_name(clusters, quick):
    frame = pd.DataFrame(clusters.draw(100)[0], columns=list("abcdefghijkl"))
    net = quick().fit(frame)
    mixed = frame.iloc[:9, ::-1].assign(note="x")
    records = mixed.to_dict("records")
    for items in (records, [records], mixed.itertuples(), (row for _, row in mixed.iterrows()), [mixed]):
        np.testing.assert_array_equal(np.vstack(list(net.stream(items))), net.embedding_[:9])
    mixed = mixed.astype({"c": object})
    mixed.loc[6, "c"] = "broken"
    result = next(net.stream([mixed], novelty=True, on_error="flag"))
    assert list(result.errors) == [6]
    np.testing.assert_array_equal(result.embedding[:6], net.embedding_[:6])
    with pytest.raises(ValueError, match="lacks the columns 'b'"):
        next(net.stream([frame.iloc[0].drop("b")]))
    assert next(net.stream([frame.drop(columns="b")], novelty=True, on_error="flag")).bad.all()
    with pytest.raises(ValueError, match=r"\[table\]"):
        net.stream(frame)


def test_novelty_is_calibrated_and_finds_an_unseen_cluster(clusters, quick):
    net = quick(epochs=1, kl_epochs=0, n_regions=16).fit(clusters.draw(4000)[0])
    novelty = net.place(clusters.draw(10_000, 1)[0]).novelty
    assert 0.004 < np.mean(novelty > 0.99) < 0.02
    assert np.mean(novelty > 0.5) == pytest.approx(0.5, abs=0.05)
    assert net.place(clusters.draw(100, 1, kinds=[4])[0]).novelty.min() > 0.99


def test_novelty_sees_what_the_axes_of_wide_rows_leave_out(quick):
    rng = np.random.default_rng(0)
    X = np.pad(rng.normal(size=(600, 200)), ((0, 0), (0, 200)))
    net = quick(epochs=1, kl_epochs=0).fit(X[:300])
    assert np.mean(net.place(X[300:]).novelty > 0.99) < 0.05
    X[300:, -1] = 50
    assert net.place(X[300:]).novelty.min() > 0.99


def test_drift_rises_with_unfamiliar_rows_and_falls_again(clusters, net):
    usual = np.split(clusters.draw(4000, 1)[0], 8)
    changed = np.split(clusters.draw(1000, 2, kinds=(0, 1, 2, 3, 4))[0], 2)
    results = list(net.stream([usual[0][:5], *usual, *changed, *usual[:2]], novelty=True))
    assert np.isnan(results[0].drift)
    assert not any(result.drifted for result in [*results[:9], results[-1]])
    assert results[10].drifted and results[10].drift == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(("network", "allowed"), [("regions", 0), ("smooth", 0.03)])
def test_partial_fit_makes_room_for_a_new_cluster_and_keeps_the_rest(clusters, network, allowed):
    X = clusters.draw(400)[0]
    net = ParametricTSNE(network=network, hidden=(32, 32), epochs=30).fit(X)
    radius = np.sqrt(net.embedding_.var(axis=0).sum())
    net.partial_fit(clusters.draw(400, 1, kinds=(0, 1, 2, 3, 4))[0])
    moves = np.linalg.norm(net.transform(X) - net.embedding_, axis=1)
    assert net.shift_.n_added == 80 and np.median(moves) <= allowed * radius
    assert np.median(moves) / 2 <= net.shift_.median <= 3 * np.median(moves)  # an estimate, from stand-ins
    placed = net.place(clusters.draw(100, 2, kinds=[4])[0])
    assert np.linalg.norm(placed.embedding[:, None] - net.embedding_, axis=2).min() > 0.05 * radius
    assert 0.5 < placed.embedding.std(axis=0).sum() / net.embedding_[::4].std(axis=0).sum() < 2
    assert np.median(placed.novelty) < 0.9


def test_an_added_island_borrows_no_labels(clusters, net, tmp_path):
    copy.deepcopy(net).partial_fit(clusters.draw(100, 1, kinds=[4])[0]).save(tmp_path / "net.npz")
    rows, kinds = clusters.draw(100, 2, kinds=(0, 1, 2, 3, 4))
    labels, confidence = load(tmp_path / "net.npz").place(rows).transfer(clusters.draw(1200)[1])
    np.testing.assert_allclose(confidence, kinds < 4, atol=1e-6)
    np.testing.assert_array_equal(labels[kinds < 4], kinds[kinds < 4])


def test_rows_of_nothing_but_gaps_do_not_hide_drift(clusters, net):
    items = clusters.draw(200, 1, kinds=[4])[0], np.full((1000, 12), np.nan)
    results = copy.copy(net).set_params(missing="fill").stream(items, novelty=True)
    assert all(result.drifted for result in results)


def test_partial_fit_on_familiar_rows_changes_nothing(clusters, net):
    net = copy.deepcopy(net)
    for rows in (clusters.draw(2000, 1)[0], clusters.draw(3000, 1, kinds=[2])[0], np.empty((0, 12))):
        assert net.partial_fit(rows).shift_.n_added == 0
    np.testing.assert_array_equal(net.transform(clusters.draw(1200)[0]), net.embedding_)


def test_an_interrupted_partial_fit_leaves_the_model_as_it_was(clusters, net):
    def interrupt(progress):
        raise KeyboardInterrupt

    net, new = copy.deepcopy(net).set_params(callback=interrupt), clusters.draw(50, 1, kinds=[4])[0] * 3
    before = net.place(new)
    with pytest.raises(KeyboardInterrupt):
        net.partial_fit(new)
    np.testing.assert_array_equal(net.transform(new), before.embedding)
    np.testing.assert_array_equal(net.place(new).novelty, before.novelty)
