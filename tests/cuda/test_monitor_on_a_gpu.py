import numpy as np
import torch

from embedkit import FrozenMap, Monitor


def test_readings_on_a_gpu_get_their_alarms_there(gpu):
    X, new = np.random.default_rng(0).normal(size=(2, 200, 3)).astype(np.float32)
    new[100:, 2] += 10
    model = FrozenMap(device="cuda").fit(X, X[:, :2])
    report = Monitor(model).update(torch.tensor(new, device="cuda"))
    expected = Monitor(FrozenMap(device="cpu").fit(X, X[:, :2])).update(new)
    assert report.alarm.is_cuda and report.embedding.is_cuda and expected.alarm[100:].all()
    np.testing.assert_array_equal(report.alarm.cpu().numpy(), expected.alarm)
