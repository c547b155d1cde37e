import numpy as np

from embedkit import FrozenMap


def test_a_batch_is_placed_as_on_the_cpu(gpu):
    kind = np.arange(450) % 5
    X = np.random.default_rng(0).normal(size=(450, 8)) + 8 * np.eye(8)[kind]
    known, new = X[:300][kind[:300] < 4], X[300:] + 1
    Y = known[:, :2] - known[:, 2:4]
    there, here = (FrozenMap(device=d).fit(known, Y).extend(new, correct=True) for d in ("cuda", "cpu"))
    np.testing.assert_array_equal(there.added_.group, np.where(kind[300:] == 4, 0, -1))
    assert np.median(np.abs(there.embedding_ - here.embedding_)[len(known) :]) < 0.05
