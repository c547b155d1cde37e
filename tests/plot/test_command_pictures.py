"""What the commands put in their pages, read from the files that they write."""

import base64
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from embedkit.cli import run

FEATURES = list("abcd")


def rows(n, seed):
    kind = np.arange(n) % 3
    values = np.random.default_rng(seed).normal(size=(n, 4)) + 12 * np.eye(4)[kind]
    table = pd.DataFrame(values.round(3), columns=FEATURES).assign(kind=np.array(["x", "y", "z"])[kind])
    notes = {f"note{j}": "text" for j in range(7)}
    return table.assign(**notes, group="ours", sample_id=[f"{row:03}" for row in range(n)])


def unpack(value):
    return np.frombuffer(base64.b64decode(value["base64"]), value["dtype"]) if "base64" in value else value


class Written:
    """The first panel of a page."""

    def __init__(self, command):
        assert run([*shlex.split(command), "--plot", "page.html"]) == 0
        self.html = Path("page.html").read_text(encoding="utf-8")
        data = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', self.html)[1], object_hook=unpack)
        self.shared, self.panel = data["shared"], data["panels"][0]
        self.columns = {column["name"]: column for column in self.panel["columns"]}

    def cells(self, name):
        cells = self.shared[self.columns[name]["cells"]]
        return cells["numbers"] if "numbers" in cells else np.array(cells["labels"])[cells["codes"]]

    def coloring(self):
        return self.shared[self.columns[self.panel["color"]]["coloring"]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows(90, 0).to_csv("data.csv", index=False)


def test_fit_holds_every_carried_column_and_features_only_when_asked(capsys):
    page, data = Written("fit data.csv -o map.csv"), rows(90, 0)
    assert page.panel["key"] == "sample_id"
    assert page.cells("sample_id").tolist() == data.sample_id.tolist()
    assert page.panel["features"] is None and not set(FEATURES) & set(page.columns)
    distances = np.linalg.norm(data[FEATURES].to_numpy()[:, None] - data[FEATURES].to_numpy(), axis=2)
    np.testing.assert_array_equal(page.panel["neighbors"].reshape(90, 5) - 1, distances.argsort()[:, 1:6])

    for command in ("fit data.csv -o map.csv --plot-features", "plot map.csv --plot-features data.csv"):
        page = Written(command)
        features = page.shared[page.panel["features"]]
        assert features["names"] == FEATURES
        np.testing.assert_allclose(features["values"].reshape(90, 4), data[FEATURES], atol=1e-5)
    assert run(shlex.split("fit data.csv --plot map.png --plot-features")) == 1
    assert "needs a page" in capsys.readouterr().err


def test_plot_leaves_out_measurements_that_were_not_asked_for(capsys):
    assert set(Written("plot data.csv --coordinates a,b").columns) == set(rows(1, 0)) - set(FEATURES)
    assert "leaves out the measurements c, d" in capsys.readouterr().err
    assert "c" in Written("plot data.csv --coordinates a,b --keep c").columns
    assert set(Written("plot data.csv --coordinates a,b --hover d --color kind").columns) == {"d", "kind"}
    page = Written("plot data.csv --coordinates a,b --plot-features data.csv")
    assert page.shared[page.panel["features"]]["names"] == ["c", "d"]


def test_placed_rows_have_ids_confidence_and_rings_also_when_plotted_later():
    new = rows(30, 1)
    new.loc[[4, 9], "d"] = [40, 90]
    new.to_csv("new.csv", index=False)
    assert run(shlex.split("fit data.csv --model map.npz -o map.csv")) == 0
    for command in ("place map.npz new.csv -o placed.csv", "plot placed.csv"):
        page, placed = Written(command), pd.read_csv("placed.csv")
        assert page.cells("sample_id").tolist() == new.sample_id.tolist()
        assert set(page.cells("group")) == {"ours"}
        np.testing.assert_allclose(page.cells("kind_confidence"), placed.kind_confidence, atol=1e-6)
        np.testing.assert_array_equal(page.panel["novel"], placed.novelty > 0.99)
        assert page.panel["findings"][0]["rows"][:2].tolist() == [9, 4]


def test_track_has_steps_local_times_and_a_frame_per_interval():
    times = pd.date_range("2024-06-01 08:00", periods=90, freq="2min", tz="Asia/Kolkata")
    table = rows(90, 0)[FEATURES].assign(motor=np.arange(90) % 3, when=times)
    table[:60].to_csv("first.csv", index=False)
    table[60:].to_csv("later.csv", index=False)
    page = Written(
        "track first.csv --id motor --time when --interval 30min --perplexity 2 -o out.csv --model fleet.npz"
    )
    frames = page.shared[page.panel["time"]["frames"]]["labels"]
    assert frames == [f"2024-06-01 {clock}:00 +05:30" for clock in ("08:00", "08:30", "09:00", "09:30")]
    np.testing.assert_allclose(page.cells("map_step"), pd.read_csv("out.csv").map_step, atol=1e-4)
    assert not {"id", "time"} & set(page.columns)
    assert len(Written("track later.csv --resume fleet.npz -o out.csv").panel["reference"]["points"][0]) >= 12


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d.%m.%Y %H:%M"])
def test_plot_colours_dates_as_a_scale_and_takes_a_palette(spelling):
    days = pd.date_range("2024-01-01", periods=90).strftime(spelling)
    table = rows(90, 0).rename(columns={"a": "tsne_1", "b": "tsne_2"}).assign(day=days)
    table.to_csv("map.csv", index=False)
    page = Written("plot map.csv --color day")
    assert (np.diff(page.coloring()["codes"].astype(int)) > 0).all()
    assert page.coloring()["legend"] is None
    assert page.cells("day").tolist() == list(days)
    assert Written("plot map.csv --palette y=red,z=#00f").coloring()["colors"][1:3] == ["#ff0000", "#0000ff"]
