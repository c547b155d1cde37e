"""Whether a GPU can do the work, and how much of its memory is free."""

from functools import cache

import torch
from torch import Tensor


def fault(device: torch.device) -> str | None:
    """Why this GPU cannot be used, or None if it can."""
    if not torch.backends.cuda.is_built():
        return "this build of torch has no CUDA support"
    if (device.index or 0) >= torch.cuda.device_count():
        return f"torch finds {torch.cuda.device_count()} CUDA devices"
    try:
        # torch also lists cards that it has no kernels for. Only running some shows that.
        return None if _agrees_with_the_cpu(device) else "a trial there gave other results than the CPU"
    except RuntimeError as error:
        first_line = str(error).partition("\n")[0]
        return f"a trial there failed ({first_line})"


def free_bytes(device: torch.device) -> int:
    """What no process holds, and what torch holds for this one but does not use."""
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + spare)


@cache  # an error is not kept: it may have come from a card that was full for a while
def _agrees_with_the_cpu(device: torch.device) -> bool:
    expected, found = _trial(torch.device("cpu")), _trial(device).cpu()
    return torch.allclose(found, expected, rtol=1e-6, atol=1e-6)


def _trial(device: torch.device) -> Tensor:
    """Uses torch's own kernels, cuBLAS and cuFFT. In float64, so that precision flags do not matter."""
    values = torch.arange(64, dtype=torch.float64, device=device).sin().view(8, 8)
    return torch.fft.rfft2(values @ values.T).abs().flatten().sort().values
