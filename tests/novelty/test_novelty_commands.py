"""Groups, gaps, causes and the summary on the command line."""

import numpy as np
import pandas as pd
import pytest

from embedkit import load
from embedkit.cli import run


def pumps(n, seed):
    rng = np.random.default_rng(seed)
    speed, rest = rng.normal(3000, 300, n), rng.normal(size=(n, 2))
    columns = {"speed": speed, "flow": speed / 1e5 + 1e-4 * rest[:, 0], "heat": rest[:, 1], "volts": 24.5}
    return pd.DataFrame(columns).assign(pump=[f"p{row % 6}" for row in range(n)])


@pytest.mark.parametrize("command", [["fit"], ["train", "--epochs", "1"]], ids=["fit", "train"])
def test_a_fault_is_named_and_the_summary_is_no_all_clear(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    old, new = pumps(300, 0), pumps(100, 1)
    old.loc[::20, "heat"] = new.loc[0, "flow"] = np.nan
    new.loc[40:, "volts"], new.loc[1, "heat"] = 0, 50
    old.to_csv("old.csv", index=False)
    new.to_csv("new.csv", index=False)

    fit = [*command, "old.csv", "--model", "model.npz", "-o", "map.csv", "--group", "pump"]
    assert run(fit) == 1 and "--missing" in capsys.readouterr().err
    assert run([*fit, "--missing", "fill"]) == 0
    assert run(["place", "model.npz", "new.csv", "-o", "placed.csv"]) == 0
    model, table, said = load("model.npz"), pd.read_csv("placed.csv"), capsys.readouterr().err

    assert len(set(model.groups_)) == 6 and "predicted_pump" not in table
    np.testing.assert_allclose(table.score, model.place(new).score, rtol=1e-4)
    assert table.cause[1] == "heat" and set(table.cause[40:]) == {"volts"}
    assert (table.cause.notna() == (table.novelty > 0.99)).all()
    assert table.missing.dropna().to_dict() == {0: "flow"}
    assert "far more than the 1%" in said and "Leading columns: volts (60)" in said and "flow (1)" in said
