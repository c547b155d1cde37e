"""Parallel loops, nested ones above all."""

import threading

import numpy as np
import pytest
import torch

from embedkit import TSNE
from embedkit.core.threads import parallel_map, thread_budget


def test_nested_loops_keep_their_order():
    with thread_budget(3):
        table = parallel_map(lambda i: parallel_map(lambda j: (i, j), range(20)), range(20))
    assert table == [[(i, j) for j in range(20)] for i in range(20)]


def test_nested_loops_stay_within_the_budget():
    lock, running, counts = threading.Lock(), set(), []

    def leaf(_):
        with lock:
            running.add(threading.get_ident())
            counts.append(len(running))
        threading.Event().wait(0.002)
        with lock:
            running.remove(threading.get_ident())

    with thread_budget(2):
        parallel_map(lambda _: parallel_map(leaf, range(10)), range(4))
    assert len(counts) == 40
    assert max(counts) <= 2


def test_an_idle_thread_joins_an_inner_loop():
    both = threading.Barrier(2, timeout=30)
    with thread_budget(2):
        results = parallel_map(lambda i: i and parallel_map(lambda _: both.wait(), range(2)), range(2))
    assert sorted(results[1]) == [0, 1]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_inner_error_ends_all_loops(error):
    started = []

    def leaf(number):
        started.append(number)
        raise error

    with thread_budget(2), pytest.raises(error):
        parallel_map(lambda _: parallel_map(leaf, range(100)), range(100))
    assert len(started) <= 4


def test_ctrl_c_in_one_item_ends_the_inner_loops_of_the_others():
    has_begun, started = threading.Event(), []

    def leaf(number):
        started.append(number)
        has_begun.set()
        threading.Event().wait(0.01)

    def item(number):
        if number:
            return parallel_map(leaf, range(1000))
        has_begun.wait(30)
        raise KeyboardInterrupt

    with thread_budget(2), pytest.raises(KeyboardInterrupt):
        parallel_map(item, range(2))
    assert 0 < len(started) < 500


def test_a_fit_on_several_threads_works_under_inference_mode():
    X = np.random.default_rng(0).normal(size=(6000, 8))
    with torch.inference_mode():
        Y = TSNE(n_jobs=4, max_iter=5).fit_transform(X)
    np.testing.assert_array_equal(Y, TSNE(max_iter=5).fit_transform(X))
