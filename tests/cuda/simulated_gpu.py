"""A CUDA device played by the CPU, to hold code to a GPU's rules where there is none.

Tensors "on the GPU" are CPU tensors whose storage is marked. They report a CUDA device, refuse to mix with
host tensors or to become arrays, and refuse operations that CUDA does not repeat, or that come from a second
thread. Every operation that would make the host wait for the device is counted.
Speed, memory and CUDA's own rounding are not modelled.
"""

from collections import Counter

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
READS = {"numpy", "item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"}
SIZED_BY_DATA = {"nonzero", "unique", "unique_consecutive", "bincount", "masked_select"}
UNREPEATABLE = {"index_add", "index_add_", "scatter_add", "scatter_add_", "cumsum", "cumsum_"}
ATOMIC_GRADIENTS = {"embedding", "index_select", "gather", "repeat_interleave"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def on_gpu(value):
    return (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and hasattr(value.untyped_storage(), "gpu")
    )


def mark(result):
    for value in tree_leaves(result):
        if isinstance(value, Tensor):
            value.untyped_storage().gpu = True
    return result


def refusing_gpu_work(submit):
    """Wraps a pool's `submit`. The first concurrent use of `linalg` on CUDA can raise."""

    def checked(*task):
        def run():
            with _OtherThread():
                return task[0](*task[1:])

        future = submit(run)
        future.exception()  # so that the other thread gets the work, however quick the caller is
        return future

    return checked


class _OtherThread(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if any(map(on_gpu, tree_leaves((args, kwargs)))):
            raise RuntimeError(f"{func.__name__} was given a CUDA tensor on a second thread.")
        return func(*args, **(kwargs or {}))


class Generator(torch.Generator):
    """The host's generator, under the name of the device that was asked for."""

    def __new__(cls, device="cpu"):
        self = super().__new__(cls)
        self.asked = torch.device(device)
        return self

    def __init__(self, device="cpu"):
        super().__init__()

    @property
    def device(self):
        return self.asked


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            device, dtype, *_ = (name, None) if name != "to" else torch._C._nn._parse_to(*args[1:], **kwargs)
            if name == "to" and len(args) > 1 and on_gpu(args[1]):
                device = CUDA
            return self._move(args[0].to(dtype or args[0].dtype), device, args[0])
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        if (device := kwargs.get("device")) is not None:
            result = func(*args, **{**kwargs, "device": "cpu"})
            if name in ("tensor", "as_tensor", "asarray"):
                return self._move(result, device, tensors[0] if tensors else result)
            return mark(result) if torch.device(device).type == "cuda" else result
        if not any(map(on_gpu, tensors)):
            return func(*args, **kwargs)
        self._enforce(name, args, kwargs, tensors)
        result = func(*args, **kwargs)
        return result if name == "copy_" else mark(result)

    def _attribute(self, getter, tensor):
        value = getter(tensor)
        if not on_gpu(tensor):
            return value
        name = getattr(getter.__self__, "__name__", "")
        return {"device": CUDA, "is_cuda": True, "is_cpu": False}.get(name, mark(value))

    def _move(self, tensor, device, source):
        wanted = on_gpu(source) if device is None else torch.device(device).type == "cuda"
        if wanted != on_gpu(source):
            self.waits["copy"] += 1
            tensor = tensor.clone()
        return mark(tensor) if wanted else tensor

    def _enforce(self, name, args, kwargs, tensors):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("A CUDA tensor cannot become an array.")
        indexing = name in ("__getitem__", "__setitem__")
        indices = [value for value in tree_leaves(args[1]) if isinstance(value, Tensor)] if indexing else []
        operands = [tensor for tensor in tensors if not any(tensor is index for index in indices)]
        if name not in MAY_MIX and any(tensor.ndim and not on_gpu(tensor) for tensor in operands):
            raise RuntimeError(f"{name} was given tensors on both the host and the GPU.")
        if (name in UNREPEATABLE or kwargs.get("accumulate")) and args[0].is_floating_point():
            raise RuntimeError(f"{name} of floats is not repeatable on CUDA.")
        if name in ATOMIC_GRADIENTS and torch.is_grad_enabled() and any(t.requires_grad for t in tensors):
            raise RuntimeError(f"The gradient of {name} is not repeatable on CUDA.")
        if name == "bincount" and len(tensors) > 1:
            raise RuntimeError("bincount with weights is not repeatable on CUDA.")
        if name in ("median", "nanmedian") and (len(args) > 1 or "dim" in kwargs):
            raise RuntimeError("median with indices is not repeatable on CUDA.")
        if (
            name in READS | SIZED_BY_DATA
            or any(index.dtype == torch.bool or not on_gpu(index) for index in indices)
            or (name == "repeat_interleave" and "output_size" not in kwargs and isinstance(args[-1], Tensor))
            or (name == "segment_reduce" and not kwargs.get("unsafe"))
        ):
            self.waits[name] += 1
