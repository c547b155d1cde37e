"""Threads, forks, signals and read-only folders. Most of these need a process of their own."""

import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

from embedkit import TSNE, DynamicTSNE, FrozenMap, ParametricTSNE
from embedkit.core.threads import parallel_for, parallel_map, thread_budget
from embedkit.optimize.schedules import COARSE_ROWS

X = np.random.default_rng(0).normal(size=(COARSE_ROWS + 100, 12))
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

# Each runs one strategy from start to finish, and returns coordinates.
STRATEGIES = """
import numpy as np
from embedkit import TSNE, DynamicTSNE, FrozenMap, ParametricTSNE
X = np.random.default_rng(0).normal(size=(5000, 12))

def everything(_=None):
    return np.vstack([
        TSNE(max_iter=30, pca=8).fit(X).transform(X[:300] + 0.1),
        FrozenMap().fit(X, X[:, :2]).transform(X[:300] + 0.1),
        DynamicTSNE().fit_transform(X[:300].reshape(3, 100, 12))[-1],
        ParametricTSNE().fit(X[:150]).transform(X),
    ])
"""


def script(tmp_path, *parts):
    path = tmp_path / "script.py"
    path.write_text("\n".join(map(textwrap.dedent, parts)))
    return [sys.executable, str(path)]


@pytest.mark.parametrize(
    ("n", "settings"),
    [(2000, {}), (len(X), {"scale": True, "pca": 8}), (5000, {"n_components": 3}), (900, {"metric": "l1"})],
)
def test_any_thread_count_gives_the_same_bits(n, settings):
    one, *more = (TSNE(n_jobs=n_jobs, max_iter=60, **settings).fit_transform(X[:n]) for n_jobs in (1, 2, 5))
    assert all((one == other).all() for other in more)


def test_one_job_means_one_thread_in_every_pool():
    seen = set()

    def watch(_):
        seen.update(pool["num_threads"] for pool in threadpool_info())
        seen.add(torch.get_num_threads())
        seen.add(len(set(parallel_map(lambda _: threading.get_ident(), range(1000)))))
        return True

    TSNE(n_jobs=1, callback=watch).fit(X[:200])
    assert seen == {1}


@pytest.mark.parametrize(
    "run",
    [
        lambda: TSNE(init="random", max_iter=5).fit(X[:200]),
        lambda: FrozenMap().fit(X[:200, :2], X[:200, :2]).place(X[:50, 2:4]),
        lambda: ParametricTSNE().fit(X[:150]),
        lambda: DynamicTSNE().fit(X[:200].reshape(2, 100, 12)),
    ],
)
def test_global_state_is_left_as_found(run):
    def state():
        pools = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
        seeds = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        flags = torch.get_float32_matmul_precision(), torch.is_grad_enabled(), np.geterr()
        return pools, seeds, flags, torch.get_num_threads()

    before = state()
    run()
    assert state() == before


def test_a_callers_autocast_does_not_reach_the_map():
    model = TSNE(method="fft", init=30 * X[:500, :2], max_iter=5)
    with torch.autocast("cpu"):
        inside = model.fit_transform(X[:500])
        assert torch.is_autocast_enabled("cpu")
    assert (inside == model.fit_transform(X[:500])).all()


def test_calls_from_several_threads():
    def fit(seed):
        model = TSNE(random_state=seed, max_iter=30).fit(X[:5000])
        return model.transform(X[5000:5200])

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit, [0, 1, 0, 1]))
    assert (np.array(together) == [fit(0), fit(1)] * 2).all()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == threads


def test_a_call_from_a_thread_that_outlives_the_main_one(tmp_path):
    body = """
        import threading
        def later():
            threading.main_thread().join()
            print(np.isfinite(everything()).all())
        threading.Thread(target=later).start()
    """
    result = subprocess.run(script(tmp_path, STRATEGIES, body), capture_output=True, text=True, timeout=300)
    assert result.stdout.split() == ["True"], result.stderr


def test_an_error_in_a_worker_reaches_the_caller():
    def task(start, stop):
        if start <= 700 < stop:
            raise KeyError

    with thread_budget(4), pytest.raises(KeyError):
        parallel_for(1000, 1e6, task)


@posix
def test_forked_and_spawned_workers_after_a_fit(tmp_path):
    body = """
        import multiprocessing
        if __name__ == "__main__":
            expected = everything()
            for how in ("fork", "spawn"):
                with multiprocessing.get_context(how).Pool(1) as pool:
                    print(np.allclose(pool.map(everything, [0])[0], expected, atol=1e-4))
    """
    result = subprocess.run(script(tmp_path, STRATEGIES, body), capture_output=True, text=True, timeout=300)
    assert result.stdout.split() == ["True", "True"], result.stderr


@posix
def test_ctrl_c_stops_a_fit(tmp_path):
    body = """
        import time
        import numpy as np
        from embedkit import TSNE, DynamicTSNE, FrozenMap, ParametricTSNE
        X = np.random.default_rng(0).normal(size=(5000, 5))
        def started(progress):
            if progress.step == 1:
                print("started", flush=True)
                time.sleep(60)
        endless = {"max_iter": 10**9, "min_grad_norm": 0, "n_iter_without_progress": 10**9}
        for call in (
            lambda: TSNE(**endless, callback=lambda at: at.step == 2 and print("started", flush=True)).fit(X),
            lambda: ParametricTSNE(callback=started).fit(X[:300]),
            lambda: DynamicTSNE(callback=started).fit(X.reshape(10, -1, 5)),
            lambda: FrozenMap(callback=started).fit(X, X[:, :2]).place(X),
        ):
            try:
                call()
            except KeyboardInterrupt:
                print("interrupted", flush=True)
    """
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(script(tmp_path, listen, body), stdout=subprocess.PIPE, text=True) as process:
        try:
            for _ in range(4):
                assert process.stdout.readline() == "started\n"
                process.send_signal(signal.SIGINT)
                assert process.stdout.readline() == "interrupted\n"
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()


def test_every_strategy_reads_a_memory_map(tmp_path):
    np.save(tmp_path / "X.npy", X[:200])
    for fit in (
        lambda rows: FrozenMap().fit(rows, X[:200, :2]).transform(rows[:20] + 0.1),
        lambda rows: ParametricTSNE().fit(rows).transform(rows),
        lambda rows: DynamicTSNE().fit_transform(rows.reshape(4, 50, -1)),
    ):
        np.testing.assert_array_equal(fit(np.load(tmp_path / "X.npy", mmap_mode="r")), fit(X[:200]))


def test_works_where_no_folder_is_writable(tmp_path):
    # Permissions do not bind root, so the probe that Numba makes of each folder is refused instead.
    body = """
        import numba.core.caching
        def refuse(self):
            raise PermissionError
        numba.core.caching._CacheLocator.ensure_cache_path = refuse
        import numpy as np
        from embedkit import TSNE
        from embedkit.forces.repulsion.exact import _repel_rows
        Y = TSNE(perplexity=5).fit_transform(np.random.default_rng(0).normal(size=(30, 3)))
        print(np.isfinite(Y).all(), _repel_rows.stats.cache_path)
    """
    result = subprocess.run(script(tmp_path, body), capture_output=True, text=True, timeout=300)
    assert result.stdout.split() == ["True", "None"], result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_refusals_under_a_memory_cap(tmp_path):
    body = """
        import resource
        import numpy as np
        import psutil
        from embedkit import TSNE, DynamicTSNE, FrozenMap, ParametricTSNE
        cap = psutil.Process().memory_info().vms + 1_500_000_000
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        X = np.random.default_rng(0).normal(size=(30_000, 3))
        for model in (
            TSNE(method="exact"), TSNE(perplexity=5000), TSNE(n_components=100_000),
            ParametricTSNE(perplexity=5000), ParametricTSNE(hidden=(10**6, 10**6)),
            DynamicTSNE(perplexity=5000), DynamicTSNE(n_components=100_000), FrozenMap(perplexity=29_000),
        ):
            try:
                model.fit(X, X[:, :2] if isinstance(model, FrozenMap) else None)
            except MemoryError as error:
                print("needs about" in str(error))
    """
    result = subprocess.run(script(tmp_path, body), capture_output=True, text=True, timeout=300)
    assert result.stdout.split() == ["True"] * 8, result.stderr
