"""Which device does the work, and whether a job fits in its memory."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

import torch

from embedkit.core.memory import host_memory
from embedkit.core.threads import Item, Result, parallel_map, thread_budget

DeviceLike = str | torch.device | None

CPU = torch.device("cpu")

_FEWEST_ROWS_FOR_A_GPU = 20_000  # below this, starting CUDA takes longer than the whole fit on a CPU


def resolve_device(device: DeviceLike, n_rows: int, given: torch.device | None = None) -> torch.device:
    """The device for a job of `n_rows` rows, whose input lies on `given` if it is a tensor."""
    if device is None or device == "auto":
        if given is not None and given.type == "cuda":
            return given
        device = "cuda" if n_rows >= _FEWEST_ROWS_FOR_A_GPU and torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"(cpu|cuda)(:(0|[1-9][0-9]?))?", str(device)):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {device!r}.")
    chosen = torch.device(device)
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        reason = f"torch finds {torch.cuda.device_count()} CUDA devices"
        if not torch.backends.cuda.is_built():
            reason = "this build of torch has no CUDA support"
        raise ValueError(f"device={str(device)!r} is not available: {reason}. Use device='cpu' or 'auto'.")
    return chosen


@contextmanager
def computing(n_jobs: int | None = None) -> Iterator[None]:
    """Around every public call: a thread budget, no autocast, a plain error when the GPU is full."""
    try:
        with thread_budget(n_jobs), ExitStack() as stack:
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            "The GPU ran out of memory. Free some, lower the perplexity, map a sample and place the rest, "
            "or use device='cpu'."
        ) from error


def map_on(device: torch.device, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`parallel_map` for tensor work. A GPU takes its tasks in turn."""
    return parallel_map(task, items) if device.type == "cpu" else list(map(task, items))


@cache
def _memory_bytes(device: torch.device) -> int:
    return (
        int(torch.cuda.get_device_properties(device).total_memory) if device.type == "cuda" else host_memory()
    )


def require_memory(n_bytes: float, device: torch.device, job: str, remedy: str) -> None:
    """Refuse a job that cannot fit, before it allocates anything."""
    available = _memory_bytes(device)
    if n_bytes > available:
        raise MemoryError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, but the limit on {device} is "
            f"{available / 1e9:,.1f} GB. {remedy}"
        )


def chunk_elements(device: torch.device) -> int:
    """How many elements a temporary tensor may have. A CPU is quickest when it stays in the cache."""
    return _memory_bytes(device) // 256 if device.type == "cuda" else 1 << 20
