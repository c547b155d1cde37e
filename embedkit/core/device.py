"""Which device does the work, and whether a job fits in its memory."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

import torch

from embedkit.core import cuda
from embedkit.core.memory import host_memory
from embedkit.core.threads import Item, Result, parallel_map, thread_budget

DeviceLike = str | torch.device | None

CPU = torch.device("cpu")

_FEWEST_ROWS_FOR_A_GPU = 20_000  # below this, starting CUDA takes longer than the whole fit on a CPU
_USUAL_ROW_BYTES = 4096
_WORKSPACE_BYTES = 1 << 28


def resolve_device(
    device: DeviceLike, n_rows: int, given: torch.device | None = None, row_bytes: float = _USUAL_ROW_BYTES
) -> torch.device:
    """The device for a job of `n_rows` rows, whose input lies on `given` if it is a tensor."""
    if device is None or device == "auto":
        if given is not None and given.type == "cuda":
            return _gpu_if_usable(given, n_rows * row_bytes)
        if n_rows >= _FEWEST_ROWS_FOR_A_GPU and torch.cuda.is_available():
            return _gpu_if_usable(torch.device("cuda"), n_rows * row_bytes)
        return CPU
    if not re.fullmatch(r"(cpu|cuda)(:(0|[1-9][0-9]?))?", str(device)):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {device!r}.")
    chosen = torch.device(device)
    if chosen.type == "cuda" and (reason := cuda.fault(chosen)):
        raise ValueError(f"device={str(device)!r} is not available: {reason}. Use device='cpu' or 'auto'.")
    return chosen


def _gpu_if_usable(gpu: torch.device, n_bytes: float) -> torch.device:
    reason, needed = cuda.fault(gpu), n_bytes + _WORKSPACE_BYTES
    if reason is None and needed > (free := cuda.free_bytes(gpu)):
        reason = f"the job needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free there"
    if reason is None:
        return gpu
    warnings.warn(f"Working on the CPU instead of {gpu}: {reason}.", stacklevel=1)
    return CPU


@contextmanager
def computing(n_jobs: int | None = None) -> Iterator[None]:
    """Around every public call: a thread budget, no autocast, a plain error when the GPU is full."""
    _gpu_chunk_elements.cache_clear()
    try:
        with thread_budget(n_jobs), ExitStack() as stack:
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            if torch.is_inference_mode_enabled():  # other threads could not write to tensors made under it
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.no_grad())
            yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            "The GPU ran out of memory. Free some, lower the perplexity, map a sample and place the rest, "
            "or use device='cpu'."
        ) from error


def map_on(device: torch.device, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`parallel_map` for tensor work. A GPU takes its tasks in turn."""
    return parallel_map(task, items) if device.type == "cpu" else list(map(task, items))


def require_memory(n_bytes: float, device: torch.device, job: str, remedy: str) -> None:
    """Refuse a job that cannot fit, before it allocates anything."""
    available = cuda.free_bytes(device) if device.type == "cuda" else host_memory()
    if n_bytes > available:
        raise MemoryError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, but the limit on {device} is "
            f"{available / 1e9:,.1f} GB. {remedy}"
        )


def chunk_elements(device: torch.device) -> int:
    """How many elements a temporary tensor may have. A CPU is quickest when it stays in the cache."""
    return _gpu_chunk_elements(device) if device.type == "cuda" else 1 << 20


@cache  # until the next public call: asking the driver at every step would be slow
def _gpu_chunk_elements(device: torch.device) -> int:
    """About 1/256 of the free bytes. As a power of two, it seldom differs between two runs."""
    return 1 << max(16, cuda.free_bytes(device).bit_length() - 9)
