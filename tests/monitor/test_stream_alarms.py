"""`embedkit stream` on the simulated pumps, whose faults are known."""

import io
import json
import shlex
import sys

import numpy as np
import pandas as pd
import pytest

import embedkit
from embedkit.cli import run
from embedkit.core.atomic import locked
from embedkit.io import sample_pumps

SENSORS = list(sample_pumps.SENSORS)
_minutes = sample_pumps.minutes()
ORDINARY, LATER = (
    sample_pumps.take(_minutes, n).to_pandas()
    for n in (sample_pumps.ORDINARY_MINUTES, sample_pumps.CYCLE_MINUTES)
)
KEYS = "--id pump --time time"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("pumps") / "pumps.npz"
    X = ORDINARY[SENSORS]
    embedkit.FrozenMap(scale=True).fit(X, X[["speed", "flow"]], groups=ORDINARY.pump).save(path)
    return path


@pytest.fixture
def stream(path, tmp_path, monkeypatch, capsys):
    """Streams a table or text, and returns the output as a table and the messages."""
    monkeypatch.chdir(tmp_path)

    def stream(rows, options=KEYS, status=0, model=path):
        text = rows if isinstance(rows, str) else rows.to_csv(index=False)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        result = run(["stream", str(model), *shlex.split(options)])
        out, err = capsys.readouterr()
        assert result == status, err
        if out.startswith("{"):
            return pd.DataFrame(map(json.loads, out.splitlines())), err
        return pd.read_csv(io.StringIO(out)) if out else None, err

    return stream


def test_faults_are_named_as_they_open_and_close(stream, path):
    table, said = stream(LATER)
    expected = embedkit.Monitor(embedkit.load(path)).update(LATER, LATER.pump, LATER.time)
    np.testing.assert_array_equal(table.alarm, expected.alarm)
    np.testing.assert_allclose(
        table[["score", "alarm_score"]].T, [expected.score, expected.alarm_score], rtol=1e-5
    )
    assert [line for line in said.splitlines() if line.startswith("alarm")] == list(map(str, expected.events))
    minute = table.index // 12
    worn = table[(table.pump == "P07") & (minute >= 60) & (minute < 170)]
    stuck = table[(table.pump == "P03") & (minute >= 120) & (minute < 150)]
    assert worn.alarm.all() and set(worn.cause) == {"vibration"}
    assert stuck.alarm.all() and set(stuck.cause) == {"pressure"} and "stuck in pressure" in said
    assert table.alarm[~table.pump.isin(["P03", "P07"])].mean() < 0.005 and not table.alarm.tail(12).any()
    assert "train" not in said


@pytest.mark.parametrize("as_json", [False, True])
def test_a_dead_sensor_is_named_and_its_rows_are_scored(stream, as_json):
    rows = LATER[LATER.pump == "P10"].reset_index(drop=True)
    table, said = stream(rows.to_json(orient="records", lines=True) if as_json else rows)
    assert table.missing.dropna().to_dict() == dict.fromkeys(range(120, 160), "flow")
    assert table.error.isna().all() and table.score.notna().all() and "flow (40)" in said
    assert stream(rows, f"{KEYS} --missing drop")[0].error.notna().sum() == 40


def test_a_resumed_stream_goes_on_and_skips_what_it_has_seen(stream):
    whole, _ = stream(LATER)
    assert "2 still open" in stream(LATER[:1600], f"{KEYS} --state state.npz")[1]
    rest, said = stream(LATER[1500:], f"{KEYS} --state state.npz")
    assert rest.error[:100].str.contains("skipped").all() and "Skipped 100 readings" in said
    pd.testing.assert_frame_equal(
        rest[100:].reset_index(drop=True), whole[1600:].reset_index(drop=True), check_dtype=False
    )
    assert "for P07 cleared" in said and "for P07 opened" not in said


def test_the_state_file_is_guarded(stream, path, tmp_path):
    with locked("state.npz"):
        assert "in use by another run" in stream(LATER[:5], "--state state.npz", status=1)[1]
    assert "also an input" in stream(LATER[:5], f"--state {path}", status=1)[1]
    (tmp_path / "notes.txt").write_text("mine")
    stream(LATER[:5], "--state notes.txt", status=1)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_bad_id_or_time_spoils_only_its_row(stream):
    rows = LATER[:8].copy()
    rows.loc[1, "pump"], rows.loc[2, "time"], rows.loc[3, "time"], rows.loc[4, "time"] = "", "", "soon", "17"
    rows.loc[7, "pump"], rows.loc[7, "time"] = "P01", "2025-03-01 04:01"
    table, said = stream(rows, f"{KEYS} --max-units 2")
    reasons = {1: "no pump", 2: "no time", 3: "'soon'", 4: "not numbers", 6: "'P07' would be one unit more"}
    assert table.error.dropna().index.tolist() == list(reasons) and "Flagged 5 bad" in said
    assert all(reason in table.error[row] for row, reason in reasons.items())
    assert table.score.notna().tolist() == table.alarm.notna().tolist() == table.error.isna().tolist()
    assert "nobody" in stream(rows, "--id nobody", status=1)[1]


def test_a_pooled_track_model_brings_its_own_id_and_time(stream, capsys):
    ORDINARY[ORDINARY.pump > "P06"][:600].to_csv("pumps.csv", index=False)
    assert run(shlex.split(f"track pumps.csv {KEYS} --scale -o paths.csv --model track.npz")) == 0
    capsys.readouterr()
    _, said = stream(LATER[LATER.pump > "P06"], "", model="track.npz")
    assert "for P07 opened at 2025-03-01 04:" in said


def test_raw_samples_are_judged_window_by_window(stream, capsys):
    def signal(n, period):
        shake = np.sin(2 * np.pi * np.arange(n) / period) + 0.2 * np.random.default_rng(n).normal(size=n)
        return pd.DataFrame({"second": 100 * n + np.arange(n) // 10, "shake": shake.round(3)})

    signal(3200, 8).to_csv("signal.csv", index=False)
    assert run(shlex.split("track signal.csv --time second --window 16 -o paths.csv --model track.npz")) == 0
    capsys.readouterr()
    table, said = stream(pd.concat([signal(320, 8), signal(480, 3)]), "", model="track.npz")
    assert table.score.notna().tolist() == [row % 16 == 15 for row in range(800)] and table.error.isna().all()
    assert table.alarm.tolist() == [row >= 335 for row in range(800)] and "in shake band" in said
