"""`extend`, and `partial_fit` on the same groups."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from embedkit import FrozenMap, ParametricTSNE, load


def test_a_map_grows_through_files_and_its_old_rows_never_move(atlas, known, kinds, tmp_path):
    current = copy.deepcopy(atlas)
    current.annotations_ = {"kind": np.array(list("abcd"))[known[1]], "note": "kept"}
    for new in (4, 5, 6):
        X, kind = kinds.draw([20] * new + [50], seed=new)
        bigger = current.extend(X)
        assert type(bigger) is FrozenMap and bigger.added_.group_sizes == (50,)
        expected = np.vstack([current.embedding_, current.place_batch(X).embedding])
        assert bigger.embedding_.tobytes() == expected.tobytes()
        added = bigger.annotations_["kind"][-len(X) :]
        assert added.tolist() == [[*"abcd", None, None, None][k] for k in kind]
        bigger.save(tmp_path / "atlas.npz")
        current = pickle.loads(pickle.dumps(load(tmp_path / "atlas.npz")))

        later = kinds.draw([0] * new + [40], seed=10 + new)[0]
        assert current.place_batch(later).n_groups == 0
        placed = current.place(later)
        assert np.mean(placed.novelty > 0.99) < 0.15
        assert cdist(placed.embedding, bigger.embedding_[-len(X) :][kind == new]).min(axis=1).max() < 2
    assert current.annotations_["note"] == "kept"
    np.testing.assert_array_equal(current.transform(known[0]), atlas.embedding_)


def test_a_map_keeps_corrected_rows(atlas, kinds):
    X = kinds.draw([60] * 4)[0]
    bigger = atlas.extend(X + 2, correct=True)
    assert np.mean(bigger.place(X).neighbors[:, 0] == 600 + np.arange(240)) > 0.95


def test_sparse_rows_that_are_kept_with_their_shift_make_their_like_ordinary(atlas, known, kinds):
    first, later = (scipy.sparse.csr_array(kinds.draw([60] * 4, seed)[0] + 2) for seed in (1, 2))
    bigger = FrozenMap().fit(scipy.sparse.csr_array(known[0]), atlas.embedding_).extend(first, correct=True)
    assert bigger.added_.shift > 0
    assert bigger.place_batch(later, correct=True).n_groups == 0
    assert np.mean(bigger.place(later).novelty > 0.99) < 0.1


def test_an_unnamed_island_stays_unnamed_as_it_grows(atlas, known, kinds):
    named = copy.deepcopy(atlas)
    named.annotations_ = {"kind": known[1], "size": known[1] * 1.5}
    bigger = named.extend(kinds.draw([20] * 4 + [13])[0])
    assert bigger.added_.group_sizes == (13,)  # fewer than a row has voters
    X, kind = kinds.draw([20] * 5, seed=2)
    labels = bigger.extend(X).annotations_
    assert labels["kind"][-len(X) :].tolist() == [None if k == 4 else k for k in kind]
    np.testing.assert_array_equal(np.isnan(labels["size"][-len(X) :]), kind == 4)


def test_later_rows_find_an_island_that_pca_had_hidden():
    X = np.random.default_rng(0).normal(size=(1000, 60)) * np.where(np.arange(60) < 5, 3, 1)
    X[840:, 30:] += 2
    bigger = FrozenMap(pca=5).fit(X[:600], X[:600, :2]).extend(X[600:900])
    is_island = np.append(np.zeros(600, bool), bigger.added_.group == 0)
    assert bigger.place(X[900:]).transfer(is_island)[0].mean() > 0.9
    assert bigger.place_batch(X[900:]).n_groups == 0
    assert bigger.place(X[:600] + 0.3).transfer(is_island)[0].mean() < 0.01


@pytest.fixture(scope="module")
def net(known):
    return ParametricTSNE().fit(known[0])


def test_a_network_learns_a_new_group_but_no_shift(net, kinds):
    X, kind = kinds.draw([60, 60, 60, 60, 50])
    assert copy.deepcopy(net).partial_fit(X[kind < 4] + 1.5).shift_.n_added == 0
    grown = copy.deepcopy(net).partial_fit(X + 1.5)
    assert grown.shift_.n_added == 50
    assert cdist(grown.transform(X[kind == 4] + 1.5), net.embedding_).min() > 2


def test_a_network_finds_a_new_digit_among_known_ones_and_tells_how_far_fresh_rows_move():
    X, digit = load_digits(return_X_y=True)
    part = np.arange(len(X)) % 4
    net = ParametricTSNE().fit(X[(part < 2) & (digit != 6)])
    fresh = X[(part == 3) & (digit != 6)]
    before = net.transform(fresh)
    batch = (part == 2) | ((part == 1) & (digit == 6))
    shift = net.partial_fit(X[batch]).shift_
    assert shift.n_added == pytest.approx(np.sum(digit[batch] == 6), rel=0.15)
    moves = np.linalg.norm(net.transform(fresh) - before, axis=1)
    assert shift.moved == pytest.approx(np.mean(moves > 0.05 * before.std() * 2**0.5), abs=0.01)
