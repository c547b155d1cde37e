"""Files written by release 0.1.0 open whole. `expected.npz` has what that release made of new rows."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from embedkit import load

FOLDER = Path(__file__).parent / "format_1"
EXPECTED = dict(np.load(FOLDER / "expected.npz"))


@pytest.mark.parametrize("name", [key.removesuffix("_new") for key in EXPECTED if key.endswith("_new")])
def test_a_format_1_model_places_as_it_did_also_after_saving_again(name, tmp_path):
    load(FOLDER / f"{name}.npz").save(tmp_path / "again.npz")
    new = EXPECTED[f"{name}_new"]
    new = scipy.sparse.csr_array(new) if "sparse" in name else new
    for model in (load(FOLDER / f"{name}.npz"), load(tmp_path / "again.npz")):
        np.testing.assert_array_equal(model.embedding_, EXPECTED[f"{name}_embedding"])
        placed = model.update(new) if "dynamic" in name else model.transform(new)
        np.testing.assert_allclose(placed, EXPECTED[f"{name}_placed"], atol=0.02)
