"""One pool of plain threads for all CPU work.

Kernels release the GIL and are spread over this pool while torch and BLAS are held to one thread. Results
then do not depend on the thread count, idle threads sleep instead of spinning, and the library is safe
to call from several threads or after a fork, none of which OpenMP or Numba's own pools guarantee.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from numbers import Integral
from typing import Any, TypeVar

import joblib
import torch
from threadpoolctl import ThreadpoolController

from embedkit.core.work_sharing import run_shared

Item = TypeVar("Item")
Result = TypeVar("Result")

_SHORTEST_CHUNK_NS = 300_000  # waking a thread and passing the GIL cost about a fifth of this
_LONGEST_CHUNK_NS = 100_000_000  # Ctrl-C is only seen between chunks

_budget: ContextVar[int] = ContextVar("thread_budget", default=0)


class _Process:
    """State that all threads share, and that a forked child must start afresh."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), "embedkit", _start_worker)
        self.callers = 0
        self.torch_threads = 1
        self.blas_limit: Any = None


@lru_cache(maxsize=1)
def _controller(_n_modules: int) -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds, so it is only done again after an import."""
    return ThreadpoolController()


def _native_pools(api: str) -> ThreadpoolController:
    return _controller(len(sys.modules)).select(user_api=api)


def _start_worker() -> None:
    torch.get_num_threads()  # torch sets a thread's count on first use, which must not come later
    torch.set_num_threads(1)
    _native_pools("openmp").limit(limits=1)


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.reset)


@cache
def _cores() -> int:
    return int(joblib.cpu_count())


def _resolve(n_jobs: int | None) -> int:
    if n_jobs is None:
        # joblib's workers and batch schedulers announce their share of the machine this way.
        share = os.environ.get("OMP_NUM_THREADS", "")
        return max(1, min(_cores(), int(share))) if share.isdigit() else _cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a number of threads, or None or -1 for all cores; got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs))


def thread_count() -> int:
    """Threads that the current call may use: one, outside any `thread_budget`."""
    return _budget.get() or 1


@contextmanager
def thread_budget(n_jobs: int | None = None) -> Iterator[None]:
    """Let `parallel_map` use `n_jobs` threads, and hold every other pool to one until the block ends."""
    outer = _budget.get()
    token = _budget.set(outer if outer and n_jobs is None else _resolve(n_jobs))
    try:
        if outer:
            yield
        else:
            with _single_threaded_libraries():
                yield
    finally:
        _budget.reset(token)


@contextmanager
def _single_threaded_libraries() -> Iterator[None]:
    # Overlapping calls must restore what the first of them found, not each other's limit.
    with _process.lock:
        found = torch.get_num_threads()
        if _process.callers == 0:
            _process.torch_threads = found
            _process.blas_limit = _native_pools("blas").limit(limits=1)
        _process.callers += 1
        openmp_limit = _native_pools("openmp").limit(limits=1)
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _process.lock:
            openmp_limit.restore_original_limits()
            torch.set_num_threads(_process.torch_threads)
            _process.callers -= 1
            if _process.callers == 0:
                _process.blas_limit.restore_original_limits()


def parallel_map(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[task(item) for item in items]` on the budget's threads, the caller's among them.

    Calls may nest, and then share those threads.
    """
    if min(thread_count(), len(items)) < 2:
        return [task(item) for item in items]
    return run_shared(task, items, thread_count(), _process.pool)


def parallel_for(n: int, item_ns: float, task: Callable[..., object], *arguments: object) -> None:
    """Call `task(start, stop, *arguments)` on ranges that cover `range(n)`.

    `item_ns` is a rough cost of one item in nanoseconds. The ranges depend on the thread count, so an
    item's result must not depend on the range it falls in.
    """
    total_ns = n * item_ns
    threads = thread_count()
    for_balance = min(4 * threads, total_ns // _SHORTEST_CHUNK_NS) // threads * threads if threads > 1 else 1
    chunks = int(min(n, max(1, for_balance, total_ns // _LONGEST_CHUNK_NS)))
    parallel_map(
        lambda chunk: task(n * chunk // chunks, n * (chunk + 1) // chunks, *arguments), range(chunks)
    )


def slices(n: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` items that cover `range(n)`."""
    size = max(1, size)
    return [slice(start, min(n, start + size)) for start in range(0, n, size)]
