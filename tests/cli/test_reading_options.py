"""The options for gaps, transposed tables and cytometry, from the command line to the map."""

import io
import shlex

import numpy as np
import pandas as pd
import pytest

from embedkit.cli import run

XY = ["tsne_1", "tsne_2"]
KINDS = np.arange(60) % 3
VALUES = np.random.default_rng(0).normal(size=(60, 4)) + 12 * np.eye(4)[KINDS]
FRAME = pd.DataFrame(VALUES.round(3), columns=list("abcd")).assign(name=[f"r{i}" for i in range(60)])


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line; returns the table that it printed, if any, and its messages."""
    monkeypatch.chdir(tmp_path)

    def cli(line, status=0):
        result, printed = run(shlex.split(line)), capsys.readouterr()
        assert result == status, printed.err
        return pd.read_csv(io.StringIO(printed.out)) if printed.out else None, printed.err

    return cli


def test_gaps_are_dropped_or_filled(cli):
    FRAME.assign(b=FRAME.b.mask(FRAME.index == 6)).to_csv("gap.csv", index=False)
    assert "--missing drop" in cli("fit gap.csv", status=1)[1]
    table, messages = cli("fit gap.csv --missing drop")
    assert table.name.tolist() == FRAME.name.drop(6).tolist() and "dropped 1 of 60 rows" in messages
    points = cli("fit gap.csv --missing fill")[0][XY].to_numpy()
    assert KINDS[np.argsort(np.linalg.norm(points - points[6], axis=1))[:10]].tolist() == [KINDS[6]] * 10


def test_an_adopted_map_loses_the_dropped_rows(cli):
    FRAME.assign(b=FRAME.b.mask(FRAME.index == 6)).to_csv("gap.csv", index=False)
    np.save("map.npy", VALUES[:, :2])
    table, _ = cli("fit gap.csv --missing drop --coordinates map.npy")
    np.testing.assert_allclose(table[XY], np.delete(VALUES[:, :2], 6, axis=0))


def test_a_model_remembers_how_values_were_read(cli):
    FRAME.assign(d=FRAME.d.mask(FRAME.index % 5 == 0, -200)).to_csv("coded.csv", index=False)
    assert "--na-values -200" in cli("fit coded.csv", status=1)[1]
    fitted, _ = cli("fit coded.csv --na-values -200 --missing drop --arcsinh 5 --model m.npz")
    placed, messages = cli("place m.npz coded.csv --missing drop")
    assert "dropped 12 of 60 rows" in messages
    np.testing.assert_allclose(placed[XY], fitted[XY], atol=1e-3)


def test_a_transposed_table_gives_the_same_map(cli):
    FRAME.to_csv("rows.csv", index=False)
    FRAME.set_index("name").T.to_csv("columns.tsv", sep="\t")
    pd.testing.assert_frame_equal(cli("fit columns.tsv --transpose")[0], cli("fit rows.csv")[0])


def test_the_largest_column_is_called_as_options_call_it(cli):
    np.savetxt("bare.txt", VALUES * [1, 1, 100, 1])
    assert "the largest feature, column_3," in cli("fit bare.txt")[1]


@pytest.mark.parametrize("option", ["--missing zero", "--na-values -200,0", "--arcsinh 0"])
def test_doubtful_options_are_refused(cli, option):
    FRAME.to_csv("rows.csv", index=False)
    assert option.split()[0] in cli(f"fit rows.csv {option}", status=1)[1]


CLOCK = pd.date_range("2021-01-01", periods=60, freq="10min")
TRACKED = {
    "--time Date,Time": (FRAME.assign(Date=CLOCK.date, Time=CLOCK.time), 60),
    "--time day --interval 1d": (FRAME.assign(day=pd.date_range("2021-01-01", periods=20).repeat(3)), 20),
    "--time RECORD --interval 5": (FRAME.assign(RECORD=range(60)), 12),
}


@pytest.mark.parametrize("options", TRACKED)
def test_one_sensors_file_is_tracked(cli, options):
    frame, n_frames = TRACKED[options]
    frame.to_csv("sensor.csv", index=False)
    table, messages = cli(f"track sensor.csv {options}")
    assert f"{n_frames} frames" in messages and np.isfinite(table[XY]).all(axis=None) and len(table) == 60
