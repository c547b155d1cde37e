"""`explain`, against Cohen's d worked out directly."""

import subprocess
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

from embedkit import explain

NAMES = list("abcdef")


@pytest.fixture
def X():
    X = np.random.default_rng(0).poisson(1.0, (300, 6)).astype(np.float32)
    X[:40, 2] += 5
    X[40:, 4] += 2
    return X


def cohens_d(first, second):
    first, second = np.float64(first), np.float64(second)
    gap = np.nanmean(first, axis=0) - np.nanmean(second, axis=0)
    return gap / np.sqrt((np.nanvar(first, axis=0) + np.nanvar(second, axis=0)) / 2)


def by_position(table):
    return table["effect"][np.argsort(table["column"])]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_matrix, torch.tensor, np.ndarray.tolist])
@pytest.mark.parametrize("rows", [np.arange(300) < 40, list(range(40)), slice(40)])
def test_effects_are_cohens_d_for_any_form_of_input(X, form, rows):
    table = explain(form(X), rows)
    np.testing.assert_allclose(by_position(table), cohens_d(X[:40], X[40:]), rtol=1e-9)
    assert table.summary(2) == "column 2 higher, column 4 lower"
    assert table["mean"][0] == pytest.approx(X[:40, 2].mean())


def test_columns_are_named_and_matched_by_name(X):
    frame = pd.DataFrame(X, columns=NAMES)
    cells = ad.AnnData(scipy.sparse.csr_matrix(X), var=pd.DataFrame(index=NAMES))
    tables = [
        explain(X, slice(40), names=NAMES),
        explain(frame, frame.index < 40),
        explain(frame[:40], slice(None), against=frame[40:][NAMES[::-1]]),
        explain(cells[:40], slice(None), against=cells[40:, ::-1]),
    ]
    for table in tables:
        assert table.summary(2) == "c higher, e lower"
        pd.testing.assert_frame_equal(pd.DataFrame(table), pd.DataFrame(tables[0]))
    assert str(tables[0]).splitlines()[1].split()[:2] == ["c", "higher"]


def test_against_chooses_the_other_side(X):
    expected = cohens_d(X[:40], X[40:90])
    np.testing.assert_allclose(by_position(explain(X, slice(40), against=slice(90))), expected)


def test_gaps_offsets_and_constant_columns(X, monkeypatch):
    monkeypatch.setattr(sys.modules["embedkit.novelty.explain"], "_BLOCK_ELEMENTS", 120)
    X = X + np.float64(1e9)
    X[::3, 1] = X[:25, 3] = np.nan
    odd = np.column_stack([np.full(300, 0.1), np.arange(300) < 40, np.full(300, np.nan)])
    effects = by_position(explain(np.hstack([X, odd]), slice(40)))
    np.testing.assert_allclose(effects, [*cohens_d(X[:40], X[40:]), 0, 100, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": []}, "selects no row"),
        ({"rows": np.ones(300, bool)}, "No other rows"),
        ({"rows": np.ones(10, bool)}, "300 rows"),
        ({"rows": np.arange(300) % 2}, "labels == 3"),
        ({"rows": [300]}, "from 0 to 299"),
        ({"rows": [0], "against": np.ones((5, 2))}, "2 columns"),
        ({"rows": [0], "names": ["a"]}, "1 entries"),
    ],
)
def test_refusals(X, arguments, message):
    with pytest.raises(ValueError, match=message):
        explain(X, **arguments)


def test_it_needs_no_torch():
    code = "import sys, embedkit; embedkit.explain([[1], [2]], [0]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
