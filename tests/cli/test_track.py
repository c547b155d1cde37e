"""`track` over days of operation."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from embedkit import DynamicTSNE, load, plot
from embedkit.cli import run
from embedkit.core.atomic import locked

XY = ["tsne_1", "tsne_2"]


def pumps():
    """Three pumps, read every hour. "007" runs hot from hour 40, and "b" leaks from hour 90."""
    hour, pump = np.divmod(np.arange(360), 3)
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(360, 3)).round(3), columns=["heat", "flow", "hum"]
    )
    table["heat"] += 12 * ((pump == 0) & (hour >= 40))
    table["flow"] -= 15 * ((pump == 1) & (hour >= 90))
    when = pd.Timestamp("2025-03-13") + pd.to_timedelta(hour, "h")
    names = np.array(["007", "b", "c"])[pump]
    return table.assign(
        pump=names, Date=when.strftime("%d/%m/%Y"), Time=when.strftime("%H:%M"), hall=pump // 2
    )


PUMPS = pumps()
FIRST = "first.csv --id pump --time Date,Time --label hall --model m.npz"


@pytest.fixture
def track(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PUMPS[:240].to_csv("first.csv", index=False)
    PUMPS[240:].to_csv("later.csv", index=False)

    def call(line, status=0):
        code, printed = run(["track", *shlex.split(line)]), capsys.readouterr()
        assert code == status, printed.err
        return printed

    return call


@pytest.fixture
def drawn(monkeypatch):
    views = []
    monkeypatch.setattr(plot, "save", lambda path, view: views.append(view))
    return views


def read(source):
    return pd.read_csv(source, dtype={"pump": str, "unit": str})


def test_states_episodes_and_changes_are_written_and_said(track):
    said = track(f"{FIRST} -o paths.csv --episodes episodes.csv --changes changes.csv").err
    assert "State 1: 40 readings; heat higher" in said
    table = read("paths.csv")
    assert table.state.tolist() == ((table.pump == "007") & (table.index >= 120)).astype(int).tolist()
    assert read("episodes.csv").values.tolist()[:2] == [
        ["007", 0, "2025-03-13 00:00:00", "2025-03-14 15:00:00", 40],
        ["007", 1, "2025-03-14 16:00:00", "2025-03-16 07:00:00", 40],
    ]
    assert read("changes.csv")[["unit", "time"]].values.tolist() == [["007", "2025-03-14 16:00:00"]]
    assert "also" in track(f"{FIRST} --episodes first.csv", status=1).err


def test_resume_reports_a_new_state_draws_over_the_old_map_and_extends(track, drawn):
    track(FIRST)
    said = track("later.csv --resume m.npz --model m.npz -o next.csv --plot next.png").err
    assert "State 2 (never seen before)" in said
    (view,) = drawn
    assert (view.color_name, len(view.reference.embedding)) == ("hall", 240)
    assert (view.novelty[31::3] > 0.99).all()
    track("later.csv --resume m.npz --model m.npz --extend -o grown.csv")
    np.testing.assert_allclose(load("m.npz").embedding_[240:], read("grown.csv")[XY], atol=1e-4)
    for table in map(read, ["next.csv", "grown.csv"]):
        assert set(table.cause[31::3]) == {"flow"}
        assert table.cause.notna().equals(table.novelty > 0.99)
    assert "Nothing is new" in track("later.csv --resume m.npz --model m.npz --extend -o again.csv").err


def test_extend_adds_only_the_readings_that_the_map_lacks(track):
    track(FIRST)
    PUMPS[210:].to_csv("overlap.csv", index=False)
    assert "Skipped 30" in track("overlap.csv --resume m.npz --model m.npz --extend -o grown.csv").err
    np.testing.assert_allclose(load("m.npz").embedding_[240:], read("grown.csv")[XY], atol=1e-4)


def test_readings_sent_again_lose_nothing(track):
    track(FIRST)
    PUMPS[210:].drop(columns="hall").to_csv("overlap.csv", index=False)
    assert "Skipped 30 readings" in track("overlap.csv --resume m.npz --model m.npz -o next.csv").err
    written = Path("next.csv").read_bytes()
    assert len(read("next.csv")) == 120
    assert set(read("next.csv").cause[31::3]) == {"flow"}
    assert "Nothing is new" in track("later.csv --resume m.npz --model m.npz -o next.csv").err
    assert Path("next.csv").read_bytes() == written


def test_the_id_column_can_be_the_group(track):
    track(f"{FIRST} --group pump")
    assert np.bincount(load("m.npz").groups_).tolist() == [80, 80, 80]


def test_a_second_run_on_one_model_is_refused(track):
    track(FIRST)
    with locked("m.npz"):
        assert "in use" in track("later.csv --resume m.npz --model m.npz -o next.csv", status=1).err
    assert not Path("next.csv").exists()
    assert "120 frames" in track("later.csv --resume m.npz --model m.npz").err


def test_gaps_are_filled_on_request_also_later(track):
    gappy = PUMPS.copy()
    gappy.loc[[100, 300], "hum"] = np.nan
    gappy[:240].to_csv("first.csv", index=False)
    gappy[240:].to_csv("later.csv", index=False)
    assert "--missing fill" in track(FIRST, status=1).err
    assert len(read(io.StringIO(track(f"{FIRST} --missing drop").out))) == 239
    track(f"{FIRST} --missing fill")
    assert np.isfinite(read(io.StringIO(track("later.csv --resume m.npz").out))[XY]).all(axis=None)


def test_an_interval_averages_repeats_and_lowers_the_perplexity(track, drawn):
    PUMPS[2::3].to_csv("one.csv", index=False)
    assert "5 frames" in track("one.csv --time Date --keep hall --interval 1d --plot one.png").err
    assert drawn[0].interval == "1d"


def test_windows_get_a_row_each_and_go_on_across_files(track):
    table = read(io.StringIO(track(f"{FIRST} --window 8 --step 6 --no-smooth --plot w.html").out))
    assert table[table.pump == "b"].Time.tolist()[:2] == ["07:00", "13:00"]
    model = DynamicTSNE(window=8, step=6, smooth=False, perplexity=None)
    features = PUMPS[["heat", "flow", "hum"]]
    np.testing.assert_allclose(
        table[XY], model.fit_transform(features[:240], ids=PUMPS.pump[:240]), atol=1e-4
    )
    printed = track("later.csv --resume m.npz --plot w.html --plot-features")
    later = read(io.StringIO(printed.out))
    assert later[later.pump == "b"].cause.iloc[-1] == "flow level"
    assert "flow level lower" in printed.err
    np.testing.assert_allclose(later[XY], model.update(features[240:], ids=PUMPS.pump[240:]), atol=1e-4)


def test_a_stack_keeps_the_frame_scope_despite_a_shared_drift(track):
    np.save("stack.npy", np.random.default_rng(0).normal(size=(4, 40, 3)) + 9 * np.arange(4)[:, None, None])
    assert "scope frame" in track("stack.npy").err
