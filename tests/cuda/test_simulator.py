import pytest
import torch

from embedkit.core.threads import parallel_map, thread_budget


def test_the_simulator_catches_what_a_gpu_would(simulated):
    there = torch.ones(3, device="cuda")
    assert (there * 2).device.type == "cuda"
    with pytest.raises(RuntimeError, match="both the host and the GPU"):
        there + torch.ones(3)
    with pytest.raises(TypeError):
        there[1:].numpy()
    with pytest.raises(RuntimeError, match="not repeatable"):
        there.index_add_(0, torch.arange(3, device="cuda"), there.clone())
    assert float(there.sum()) == 3
    assert there.cpu().numpy().sum() == 3
    assert simulated.waits == {"__float__": 1, "copy": 1}


@pytest.mark.parametrize(
    "operation",
    [
        lambda rows, index: rows.median(dim=0),
        lambda rows, index: rows.cumsum(0),
        lambda rows, index: torch.bincount(index, rows[0]),
        lambda rows, index: torch.nn.functional.embedding(index, rows.requires_grad_()),
        lambda rows, index: parallel_map(torch.linalg.inv, [rows, rows]),
    ],
)
def test_the_simulator_refuses_what_is_unsafe_on_cuda(simulated, operation):
    with thread_budget(2), pytest.raises(RuntimeError, match=r"not repeatable|second thread"):
        operation(torch.eye(3, device="cuda"), torch.arange(3, device="cuda"))
