"""Numba kernels, and the one place that chooses between a kernel and its tensor twin."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from embedkit.core.kernel_cache import enable_cache

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Fused multiply-add only: reordered sums would make a row's result depend on its batch.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}

_tensors_only: ContextVar[bool] = ContextVar("tensors_only", default=False)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and keep the machine code on disk where that is possible."""
    options: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, **_OPTIONS}
    compiled = numba.njit(**options)(function)
    enable_cache(compiled)
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that kernels call. It cannot allocate, which spares it all reference counting."""
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


@contextmanager
def tensors_only() -> Iterator[None]:
    """Run on the CPU exactly the tensor operations that a GPU would run."""
    token = _tensors_only.set(True)
    try:
        yield
    finally:
        _tensors_only.reset(token)


def uses_kernels(tensor: Tensor) -> bool:
    """Whether primitives given this tensor run as CPU kernels."""
    return (
        tensor.is_cpu and tensor.dtype != torch.float64 and not (tensor.requires_grad or _tensors_only.get())
    )


def primitive(
    on_cpu: Callable[Arguments, Result],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Decorate a tensor function with its CPU twin. The first argument, a tensor, decides which one runs."""

    def decorate(on_tensors: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(on_tensors)
        def dispatch(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            first: Any = args[0]
            return (on_cpu if uses_kernels(first) else on_tensors)(*args, **kwargs)

        return dispatch

    return decorate


def as_array(tensor: Tensor) -> np.ndarray:
    """A CPU tensor as the C-ordered array that kernels take; a view unless the tensor is strided."""
    return tensor.contiguous().numpy()


def axes_of(points: Tensor) -> tuple[int, ...]:
    """A tuple as long as a point. Its length is part of its type, so kernels see it as a constant."""
    return (0,) * points.shape[1]
