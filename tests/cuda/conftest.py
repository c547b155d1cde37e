from types import SimpleNamespace

import pytest
import torch
from simulated_gpu import Generator, SimulatedGpu

from embedkit.core import device
from embedkit.forces.repulsion import exact, mesh


@pytest.fixture
def simulated(monkeypatch):
    """Makes device="cuda" work on the CPU, by a GPU's rules."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=1 << 29))
    monkeypatch.setattr(torch, "Generator", Generator)
    with SimulatedGpu() as gpu:
        yield gpu
    for cached in (device._memory_bytes, exact._segment_of_each_row, mesh._refinement):
        cached.cache_clear()


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    if request.param == "simulated":
        request.getfixturevalue("simulated")
    elif not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param
