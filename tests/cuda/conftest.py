import pytest
import torch
from simulated_gpu import Generator, SimulatedGpu, refusing_gpu_work

from embedkit.core import cuda, threads
from embedkit.forces import mesh
from embedkit.forces.repulsion import exact


@pytest.fixture
def simulated(monkeypatch):
    """Makes device="cuda" work on the CPU, by a GPU's rules."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1 << 29, 1 << 36))  # others hold most of it
    for held in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, held, lambda _: 0)
    monkeypatch.setattr(torch, "Generator", Generator)
    monkeypatch.setattr(threads._process.pool, "submit", refusing_gpu_work(threads._process.pool.submit))
    with SimulatedGpu() as gpu:
        yield gpu
    for cached in (cuda._agrees_with_the_cpu, exact._segment_of_each_row, mesh._refinement):
        cached.cache_clear()


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    if request.param == "simulated":
        request.getfixturevalue("simulated")
    elif not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return request.param
