"""The commands, run as users run them, against the library's own results."""

import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import embedkit
from embedkit.cli import run
from embedkit.io.tables import text

GUIDES = sorted((Path(__file__).parents[2] / "docs" / "guides").glob("*.md"))
EMBEDKIT = [sys.executable, "-m", "embedkit"]
XY = ["tsne_1", "tsne_2"]
FEATURES = list("abcd")


def blobs(n, seed):
    kind = np.arange(n) % 3
    values = np.random.default_rng(seed).normal(size=(n, 4)) + 12 * np.eye(4)[kind]
    frame = pd.DataFrame(values.round(3), columns=FEATURES)
    return frame.assign(
        id=[f"{row:03}" for row in range(n)], kind=np.array(["=1+1", "$x$", "</script>"])[kind]
    )


REFERENCE, NEW = blobs(120, 0), blobs(30, 1)


def read(path):
    return pd.read_csv(path, dtype={"id": str})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    REFERENCE.to_csv(folder / "data.csv", index=False)
    for command in ("fit", "train"):
        outputs = ["-o", folder / f"{command}.csv", "--model", folder / f"{command}.npz"]
        assert run(list(map(str, [command, folder / "data.csv", *outputs]))) == 0
    return folder


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds data.csv and new.csv; returns what it printed."""
    monkeypatch.chdir(tmp_path)
    REFERENCE.to_csv("data.csv", index=False)
    NEW.to_csv("new.csv", index=False)

    def cli(line, status=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        result = run(shlex.split(line))
        printed = capsys.readouterr()
        assert result == status, printed.err
        return printed

    return cli


def test_fit_writes_the_librarys_map_beside_the_carried_columns(cli):
    printed = cli("fit data.csv --perplexity 10")
    table = read(io.StringIO(printed.out))
    assert list(table) == ["id", "kind", *XY]
    assert table[["id", "kind"]].equals(REFERENCE[["id", "kind"]])
    expected = embedkit.TSNE(perplexity=10).fit_transform(REFERENCE[FEATURES].to_numpy().copy())
    np.testing.assert_array_equal(table[XY].to_numpy(np.float32), expected)
    variances = REFERENCE[FEATURES].var()
    assert "4 features (a, b, c, d)" in printed.err
    assert f"{variances.idxmax()}, has {variances.max() / variances.sum():.0%} of the variance" in printed.err
    assert "variance" not in cli("fit data.csv --scale").err


def test_a_few_rows_need_no_perplexity(cli):
    REFERENCE[:4].to_csv("few.csv")
    assert np.isfinite(read(io.StringIO(cli("fit few.csv -d 3").out))[[*XY, "tsne_3"]]).all(axis=None)


@pytest.mark.parametrize("model", ["fit", "train"])
def test_place_matches_columns_by_name_and_works_in_chunks(cli, models, monkeypatch, model):
    monkeypatch.setattr(text, "BLOCK_BYTES", 700)
    new = NEW.assign(extra=1.5)
    new.loc[7, FEATURES] *= 10
    new[["extra", "d", "kind", "c", "b", "a", "id"]].to_csv("new.csv", sep=";", decimal=",", index=False)
    cli(f"place {models}/{model}.npz new.csv -o out.parquet --plot out.html")
    table = pd.read_parquet("out.parquet")
    expected = embedkit.load(models / f"{model}.npz").transform(new[FEATURES])
    np.testing.assert_allclose(table[XY], expected, atol=1e-3)
    assert table.predicted_kind.drop(7).equals(NEW.kind.drop(7))
    assert table.novelty.idxmax() == 7
    assert set(table.extra) == {"1,5"}


@pytest.mark.parametrize("model", ["fit", "train"])
def test_no_new_rows_give_an_empty_table(cli, models, model):
    NEW[:0].to_csv("new.csv", index=False)
    table = read(io.StringIO(cli(f"place {models}/{model}.npz new.csv").out))
    assert len(table) == 0 and "novelty" in table


def test_a_fault_in_a_late_chunk_leaves_the_old_output(cli, models, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 700)
    Path("out.csv").write_text("old")
    Path("new.csv").write_text(NEW.to_csv(index=False) + "1,2,x,4,999,k\n")
    assert "line 32, column 'c'" in cli(f"place {models}/fit.npz new.csv -o out.csv", status=1).err
    assert Path("out.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["data.csv", "new.csv", "out.csv"]


@pytest.mark.parametrize(
    "source",
    [
        "both.csv --coordinates x,y",
        "data.csv --coordinates shuffled.csv",
        "data.csv --coordinates both.csv:x,y",
    ],
)
def test_an_adopted_map_keeps_its_coordinates(cli, models, source):
    theirs = 60 * read(models / "fit.csv")[XY].to_numpy().round(2) + 1000
    both = REFERENCE.assign(x=theirs[:, 0], y=theirs[:, 1])
    both.to_csv("both.csv", index=False)
    both[["id", "x", "y"]].sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    assert "4 features" in cli(f"fit {source} -o out.csv --model m.npz").err
    np.testing.assert_allclose(
        read(io.StringIO(cli("place m.npz data.csv").out))[XY], theirs, rtol=1e-6, atol=1e-3
    )


def test_a_doubtful_map_is_not_adopted(cli, models):
    theirs = read(models / "fit.csv").rename(columns={"tsne_1": "x", "tsne_2": "y"})
    theirs.assign(n=np.arange(len(theirs)) % 3).to_csv("counted.csv", index=False)
    theirs.assign(n=range(len(theirs))).to_csv("numbered.csv", index=False)
    assert "the coordinates are x, y\n" in cli("fit data.csv --coordinates numbered.csv").err
    assert "(x, y, n)" in cli("fit data.csv --coordinates counted.csv", status=1).err
    theirs.replace({"id": {"007": "700"}}).to_csv("other.csv", index=False)
    assert "no row whose id is 007" in cli("fit data.csv --coordinates other.csv", status=1).err


def test_a_reference_is_a_model_or_a_table_whatever_its_name(cli, models):
    model = embedkit.load(models / "fit.npz")
    del model.annotations_  # labels would name the clusters, which bare points cannot
    model.save("atlas")
    np.savez("points.npz", model.embedding_)
    for reference in ("atlas", "points.npz"):
        cli(f"plot {models}/train.csv --reference {reference} -o {reference}.html")
    assert Path("atlas.html").read_bytes() == Path("points.npz.html").read_bytes()


def test_a_network_can_imitate_a_map(cli, models):
    cli(f"train data.csv --coordinates {models}/fit.csv -o out.csv")
    theirs = read(models / "fit.csv")[XY].to_numpy()
    assert np.median(np.linalg.norm(read("out.csv")[XY] - theirs, axis=1)) < 0.1 * theirs.std()


def test_sparse_cells_are_matched_by_gene(cli, models):
    obs = REFERENCE[["kind", "id"]].set_index("id")
    cells = anndata.AnnData(sparse.csr_matrix(REFERENCE[FEATURES]), obs, pd.DataFrame(index=FEATURES))
    cells.obsm["X_umap"] = theirs = read(models / "fit.csv")[XY].to_numpy()
    cells.write_h5ad("cells.h5ad")
    cells[:, ::-1].copy().write_h5ad("query.h5ad")
    cli("fit cells.h5ad --coordinates X_umap --model m.npz")
    cli("place m.npz query.h5ad -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), theirs, atol=1e-3)


@pytest.mark.parametrize("model", ["fit", "train"])
def test_stream_agrees_with_place_and_flags_bad_lines(cli, models, model):
    placed = read(io.StringIO(cli(f"place {models}/{model}.npz new.csv").out))
    lines = NEW.to_csv(index=False).splitlines()
    lines[3:3] = ["oops", "1e300,0,0,0,far,k"]
    printed = cli(f"stream {models}/{model}.npz", stdin="\n".join(lines).encode())
    streamed = read(io.StringIO(printed.out))
    assert streamed.error.dropna().to_dict() == {2: "line 4: has 1 cell where the table has 6 columns"}
    assert streamed.novelty[3] > 0.99
    good = streamed.drop([2, 3]).reset_index(drop=True)
    assert streamed.cause[3] == "a" and streamed.alarm[3]
    placed = placed.drop(columns="cause", errors="ignore")  # an alarm names its own while it is held
    pd.testing.assert_frame_equal(good[list(placed)], placed, check_dtype=False, atol=1e-3)
    printed = cli(f"stream {models}/{model}.npz", stdin=NEW.to_json(orient="records", lines=True).encode())
    records = pd.DataFrame(map(json.loads, printed.out.splitlines()))
    pd.testing.assert_frame_equal(records[list(placed)], placed, check_dtype=False, atol=1e-3)


def test_stream_fails_without_a_good_line(cli, models):
    assert "no line" in cli(f"stream {models}/train.npz", status=1, stdin=b"a,b,c,d\n1,2,3,x\n").err
    assert cli(f"stream {models}/train.npz").out == ""


def test_track_orders_by_time_keeps_ids_and_resumes(cli):
    ids = ["007", "7", *NEW.id[8:]]
    frames = [blobs(24, seed)[FEATURES].assign(id=ids, t=t) for seed, t in enumerate([2, 10, 11])]
    first = pd.concat(frames[:2]).sample(frac=1, random_state=0)
    first.to_csv("first.csv", index=False)
    frames[2].to_csv("later.csv", index=False)
    table = read(io.StringIO(cli("track first.csv --id id --time t --model m.npz").out))
    assert table.id.tolist() == first.id.tolist()
    assert table.input_step.isna().tolist() == (first.t == 2).tolist()
    model = embedkit.DynamicTSNE(perplexity=None)
    np.testing.assert_allclose(
        table[XY], model.fit_transform(first[FEATURES], ids=first.id, times=first.t), atol=1e-4
    )
    later = read(io.StringIO(cli("track later.csv --resume m.npz --model m.npz").out))
    np.testing.assert_allclose(later[XY], model.update(frames[2][FEATURES], ids=ids, time=11), atol=1e-4)
    assert "Without --time" in cli("track first.csv --id id --keep t").err
    frames[1].assign(t=11).to_csv("other.csv", index=False)
    assert "11" in cli("track other.csv --resume m.npz", status=1).err
    assert "keeps its settings" in cli("track later.csv --resume m.npz --scale", status=1).err
    assert "track --resume" in cli("place m.npz new.csv", status=1).err


def test_track_takes_a_stack_of_frames(cli):
    np.savez("stack.npz", frames=[blobs(24, seed)[FEATURES] for seed in range(3)])
    table = read(io.StringIO(cli("track stack.npz").out))
    assert table.groupby("frame").unit.apply(list).tolist() == [list(range(24))] * 3


def test_check_scores_each_row(cli):
    cli("check data.csv --perplexities 8 --seeds 1 -o kept.csv")
    table = read("kept.csv")
    nearest = [np.argsort(cdist(rows, rows))[:, 1:11] for rows in (REFERENCE[FEATURES], table[XY])]
    np.testing.assert_allclose(
        table.kept_worst, [len({*a} & {*b}) / 10 for a, b in zip(*nearest, strict=True)]
    )
    assert "trustworthiness" in Path("check.html").read_text()


def test_pages_of_fit(cli):
    cli("fit data.csv -o out.csv --plot plain.html")
    for option in ("--images", "--animate"):
        cli(f"fit data.csv -o out.csv --plot rich.html {option}")
        assert Path("rich.html").stat().st_size > Path("plain.html").stat().st_size


@pytest.mark.parametrize(("model", "kind"), [("fit", "TSNE"), ("train", "ParametricTSNE")])
def test_info(cli, models, model, kind):
    facts = dict(line.split(maxsplit=1) for line in cli(f"info {models}/{model}.npz").out.splitlines())
    assert facts["model"].startswith(kind)
    assert (facts["features"], facts["labels"], facts["map"]) == (
        "4: a, b, c, d",
        "kind",
        "120 points in 2 dimensions",
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit data.csv -o ./data.csv", "also an input"),
        ("fit data.csv --model data.csv", "also an input"),
        ("fit data.csv -o absent/out.csv", "no folder"),
        ("fit data.csv -o out.doc", ".parquet"),
        ("fit data.csv --plot out.doc", "png"),
        ("fit data.csv --delimiter ab", "one character"),
        ("fit data.csv --encoding hex", "unknown"),
        ("fit data.csv --label sort", "no column 'sort'"),
        ("fit absent.csv", "absent.csv: No such file"),
        ("place data.csv new.csv", "not an embedkit model"),
        ("info absent.npz", "absent.npz: No such file"),
        ("plot data.csv", "--coordinates"),
    ],
)
def test_mistakes_are_refused_in_one_line_before_the_work(cli, line, message):
    [error] = cli(line, status=1).err.splitlines()
    assert error.startswith("error: ") and message in error
    assert sorted(os.listdir()) == ["data.csv", "new.csv"]
    assert read("data.csv").equals(REFERENCE)


def test_bad_usage_is_one_line(cli):
    assert len(cli("fit data.csv --perplexity high", status=2).err.splitlines()) == 1


def test_help_imports_nothing_heavy():
    script = "import sys; from embedkit.cli import run; run(['fit', '--help']); print(*sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "perplexity" in printed
    assert not {"torch", "numpy", "pyarrow", "sklearn"} & set(printed.split())


def start(*arguments, **pipes):
    """A real process, with buffered output and Ctrl-C as a terminal would leave them."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.Popen(
        [*EMBEDKIT, *map(str, arguments)],
        env=environment,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    )


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_stream_answers_each_line_and_ends_quietly_with_its_reader(models):
    with start(
        "stream", models / "train.npz", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        for line, is_good in [(b"[12,0,0,0]\n", True), (b"oops\n", False), (b"[0,12,0,0]\n", True)]:
            process.stdin.write(line)
            assert (json.loads(process.stdout.readline())["error"] is None) == is_good
        process.stdout.close()
        process.stdin.write(b"[0,0,12,0]\n")
        assert process.wait(60) != 0
        assert process.stderr.read() == b""


@pytest.mark.skipif(os.name != "posix", reason="needs signals and named pipes")
def test_ctrl_c_leaves_no_partial_file(models, tmp_path):
    os.mkfifo(tmp_path / "rows.csv")
    with start("place", models / "fit.npz", tmp_path / "rows.csv", "-o", tmp_path / "out.csv") as process:
        with open(tmp_path / "rows.csv", "w"):  # returns once the command is reading
            assert len(os.listdir(tmp_path)) == 2
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        assert b"Traceback" not in process.stderr.read()
    assert os.listdir(tmp_path) == ["rows.csv"]


def test_without_the_extra_plot_a_page_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    for command in ("fit data.csv --plot map.html", "demo"):
        assert 'pip install ".[plot]"' in cli(command, status=1).err


def test_demo_shows_four_maps(cli):
    assert "embedkit-demo.html" in cli("demo").out
    page = Path("embedkit-demo.html").read_text()
    assert all(f"{kind}: embedkit" in page for kind in ("Standard", "Frozen", "Parametric", "Dynamic"))


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_the_commands_of_a_guide_run(cli, guide):
    lines = "".join(re.findall(r"```sh\n(.*?)```", guide.read_text(), re.DOTALL)).splitlines()
    assert lines
    for line in lines:
        command, source, target = re.fullmatch(r"embedkit (.*?)(?: < (\S+) > (\S+))?", line).groups()
        printed = cli(command, stdin=Path(source).read_bytes() if source else b"")
        if target:
            Path(target).write_text(printed.out)
        assert all(Path(name).stat().st_size for name in re.findall(r"(?:-o|--model|--plot|>) (\S+)", line))
