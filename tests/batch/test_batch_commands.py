"""`embedkit place` on whole batches, against the library's own results."""

import numpy as np
import pandas as pd
import pytest

from embedkit import load
from embedkit.cli import run

COLUMNS = list("abcdefghijkl")
XY = ["tsne_1", "tsne_2"]


def frame(X, kind):
    return pd.DataFrame(X, columns=COLUMNS).assign(kind=np.array(list("pqrstuv"))[kind])


@pytest.fixture(scope="module")
def folder(tmp_path_factory, known, kinds):
    folder = tmp_path_factory.mktemp("batch")
    frame(*known).to_csv(folder / "known.csv", index=False)
    X, kind = kinds.draw([50] * 5)
    lab = np.arange(len(X)) % 2
    frame(X + 2 * lab[:, None], kind).assign(lab=lab).to_csv(folder / "new.csv", index=False)
    assert (
        run(["fit", f"{folder}/known.csv", "-o", f"{folder}/map.csv", "--model", f"{folder}/atlas.npz"]) == 0
    )
    return folder


@pytest.fixture
def place(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def place(line, status=0):
        assert run(["place", *line.split()]) == status
        return capsys.readouterr().err

    return place


def test_together_gives_the_librarys_result_and_an_extended_map(place):
    said = place("atlas.npz new.csv --batch lab -o placed.csv --model bigger.npz --plot placed.html")
    new, placed = pd.read_csv("new.csv"), pd.read_csv("placed.csv")
    expected = load("atlas.npz").place_batch(new[COLUMNS], correct=new["lab"])
    np.testing.assert_allclose(placed[XY], expected.embedding, atol=1e-3)
    np.testing.assert_array_equal(placed["group"], np.where(new["kind"] == "t", 0, -1))
    assert placed["predicted_kind"].fillna("t").tolist() == new["kind"].tolist()
    assert "New groups: 0 (50 rows). Shift removed" in said

    bigger = load("bigger.npz")
    np.testing.assert_array_equal(bigger.embedding_[:600], load("atlas.npz").embedding_)
    assert bigger.annotations_["kind"][600:].tolist() == new["kind"].tolist()
    new[new["lab"] == 0].drop(columns="kind").to_csv("later.csv", index=False)
    assert "New groups: none" in place("bigger.npz later.csv --together -o again.csv --model third.npz")
    assert load("third.npz").annotations_["kind"][850:].tolist() == new["kind"][new["lab"] == 0].tolist()


def test_gaps_and_calibration(place):
    new = pd.read_csv("new.csv").query("lab == 1 and kind != 't'")
    new.iloc[0, 0] = np.nan
    new.to_csv("gaps.csv", index=False)
    place("atlas.npz gaps.csv --missing fill --correct -o placed.csv --model bigger.npz")
    assert pd.read_csv("placed.csv")["missing"][0] == "a" and load("bigger.npz").missing == "error"
    place("atlas.npz gaps.csv --missing fill --calibrate -o placed.csv --model reset.npz")
    before, after = (load(name).place(new[COLUMNS][1:]).novelty for name in ("atlas.npz", "reset.npz"))
    assert np.mean(before > 0.99) > 0.9 and np.mean(after > 0.99) < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model other.npz", "--together has extended"),
        ("--calibrate", "needs --model"),
        ("--batch site", "site"),
        ("--together --model atlas.npz", "atlas.npz"),
    ],
)
def test_refusals(place, options, message):
    assert message in place(f"atlas.npz new.csv {options}", status=1)
