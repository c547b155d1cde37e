import numpy as np
import pytest
import torch

from embedkit import TSNE, DynamicTSNE, ParametricTSNE
from embedkit.core import cuda
from embedkit.core.device import chunk_elements, computing, resolve_device

X = np.random.default_rng(0).normal(size=(5000, 8))
FRAMES = X[:240].reshape(4, 60, 8)


def test_auto_keeps_small_inputs_on_the_cpu(simulated, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [resolve_device("auto", n).type for n in (2000, 50_000)] == ["cpu", "cuda"]


def test_a_missing_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    for estimator, data in ((TSNE, X), (ParametricTSNE, X), (DynamicTSNE, FRAMES)):
        with pytest.raises(ValueError, match=r"not available.*device='cpu'"):
            estimator(device="cuda").fit(data)


def test_a_full_gpu_is_a_clear_error(simulated):
    with pytest.raises(MemoryError, match="limit on cuda"):
        TSNE(method="exact", device="cuda").fit(X)
    with pytest.raises(MemoryError, match="GPU ran out of memory"), computing():
        raise torch.OutOfMemoryError


def no_kernels(values):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore text")


@pytest.mark.parametrize(("broken", "cause"), [(no_kernels, "no kernel image"), (torch.neg, "other results")])
def test_a_card_that_fails_its_trial_is_not_used(simulated, monkeypatch, broken, cause):
    trial = cuda._trial
    monkeypatch.setattr(cuda, "_trial", lambda on: broken(trial(on)) if on.type == "cuda" else trial(on))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("embedkit.core.device._FEWEST_ROWS_FOR_A_GPU", 100)
    with pytest.warns(UserWarning, match=f"on the CPU instead of cuda: .*{cause}"):
        Y = TSNE().fit_transform(X[:200])
    np.testing.assert_array_equal(Y, TSNE(device="cpu").fit_transform(X[:200]))
    with pytest.raises(ValueError, match=f"not available: .*{cause}"):
        TSNE(device="cuda").fit(X[:200])


def test_budgets_follow_free_memory(simulated, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.warns(UserWarning, match=r"needs about 4\.4 GB, and 0\.5 GB are free"):
        assert resolve_device("auto", 1_000_000).type == "cpu"
    for free in (1 << 29, 1 << 26):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, 1 << 36))
        with computing():
            assert chunk_elements(torch.device("cuda")) == free // 256
