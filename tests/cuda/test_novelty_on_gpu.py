import numpy as np
import pytest
import torch

from embedkit import FrozenMap


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_tensors_with_gaps_are_judged_as_on_the_cpu(gpu, metric):
    rows = np.random.default_rng(0).normal(size=(260, 4)).astype(np.float32)
    Y, rows[::7, 3] = rows[:200, :2].copy(), np.nan
    expected = FrozenMap(metric=metric, missing="fill").fit(rows[:200], Y).place(rows[200:])
    on_gpu = torch.tensor(rows, device="cuda")
    model = FrozenMap(metric=metric, missing="fill").fit(on_gpu[:200], Y)
    placed, shares = model.place(on_gpu[200:]), model.contributions(on_gpu[200:])
    assert placed.score.device.type == shares.device.type == "cuda"
    np.testing.assert_allclose(placed.score.cpu(), expected.score, rtol=1e-3)
