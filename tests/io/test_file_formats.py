"""Each format, and each kind of column that is no measurement, gives the numbers that were written."""

import gzip
import json
import pickle
import subprocess
import sys
from datetime import datetime

import anndata
import dask.dataframe
import flowio
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from embedkit.io.tables import text
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.table import Choice, ReadOptions
from embedkit.io.tables.values import as_times, joined_columns

N = 60
RNG = np.random.default_rng(0)
X = (RNG.normal(size=(N, 4)) + 5 * np.eye(4)[np.arange(N) % 3]).round(3)
NAMES = list("abcd")
FRAME = pd.DataFrame(X, columns=NAMES)
KINDS = list("pqr") * (N // 3)
NOTES = pd.DataFrame({"text": [f"note {i}" for i in range(N)], "n_tokens": RNG.integers(20, 90, N)})
COUNTS = RNG.poisson(2, (N, 40))
CELLS, GENES = [f"cell{i}" for i in range(N)], [f"gene{j}" for j in range(40)]


@pytest.fixture
def read(tmp_path):
    """Writes a file from text or by a function, and reads it. The table gains the `summary` of the run."""

    def read(content, name="data.csv", choice=None, **options):
        path = tmp_path / name
        content(path) if callable(content) else path.write_text(content)
        reader = TableReader(path, ReadOptions(**options), choice)
        table = reader.read()
        table.summary = reader.describe(table)
        table.features = table.features.toarray() if sparse.issparse(table.features) else table.features
        return table

    return read


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def parquet(column):
    return lambda path: pq.write_table(pa.table(NOTES).append_column("embedding", column), path)


def with_vectors(spell):
    return NOTES.assign(embedding=[spell(row) for row in X])


LISTS = with_vectors(np.ndarray.tolist)
VECTORS = {
    "lists.csv": csv(LISTS),
    "lists.tsv": csv(LISTS, sep="\t"),
    "printed.csv": csv(with_vectors(lambda row: np.array2string(row, max_line_width=16))),
    "reprs.csv": csv(with_vectors(lambda row: repr(row.astype("float32")))),
    "scalars.csv": csv(with_vectors(lambda row: str(list(row)))),
    "postgres.csv": csv(with_vectors(lambda row: "{" + ",".join(map(str, row)) + "}")),
    "bare.csv": csv(with_vectors(lambda row: ",".join(map("{:.3f}".format, row)))),
    "lines.jsonl": LISTS.to_json(orient="records", lines=True),
    "quoted.jsonl": with_vectors(lambda row: list(map(str, row))).to_json(orient="records", lines=True),
    "records.json": LISTS.to_json(orient="records", indent=2),
    "lines.txt": LISTS.to_json(orient="records", lines=True),
    "text.parquet": parquet(pa.array(map(str, X.tolist()))),
    "fixed.parquet": parquet(pa.FixedSizeListArray.from_arrays(X.ravel(), 4)),
    "nested.parquet": parquet(pa.array(X[:, None].tolist())),
    "tensor.parquet": parquet(pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(N, 2, 2))),
}


@pytest.mark.parametrize("name", VECTORS)
def test_a_column_of_vectors_holds_the_features(read, monkeypatch, name):
    monkeypatch.setattr(text, "BLOCK_BYTES", 4000)
    table = read(VECTORS[name], name)
    np.testing.assert_allclose(table.features, X, atol=1e-6)
    assert table.carried.column_names == ["text", "n_tokens"]
    assert "4 features (in embedding)" in table.summary and "(beside vectors): n_tokens" in table.summary


@pytest.mark.parametrize("kind", ["int8", "uint8", "int64", "float16"])
def test_vectors_of_any_type_of_number(read, kind):
    values = abs(10 * X).astype(kind)
    np.testing.assert_array_equal(read(parquet(pa.array(list(values))), "a.parquet").features, values)


@pytest.mark.parametrize("width", [8, 768])
def test_arrays_that_pandas_prints_over_many_lines(read, width):
    values = np.random.default_rng(1).normal(size=(N, width))
    np.testing.assert_allclose(read(csv(NOTES.assign(embedding=list(values)))).features, values, atol=1e-6)


def test_vectors_of_spark(read):
    dense = [{"type": 1, "size": None, "indices": None, "values": row} for row in np.tile(X, 2).tolist()]
    np.testing.assert_array_equal(read(parquet(pa.array(dense)), "a.parquet").features, np.tile(X, 2))
    rows = [{"type": 0, "size": 9, "indices": [1, 2, 5, 7], "values": row} for row in X.tolist()]
    with pytest.raises(ValueError, match="sparse vectors"):
        read(parquet(pa.array(rows)), "a.parquet")


def test_vectors_need_no_other_column(read):
    np.testing.assert_array_equal(read(csv(LISTS[["text", "embedding"]])).features, X)
    np.testing.assert_array_equal(read("\n".join(map(str, X.tolist())), "rows.jsonl").features, X)


def test_vectors_beside_many_numbers_are_ambiguous(read):
    boxes = RNG.integers(0, 500, (N, 4))
    write = FRAME.assign(box=list(boxes), tokens=[list(range(i % 7)) for i in range(N)]).to_parquet
    with pytest.raises(ValueError, match=r"a, b, c, d: pass --features 'box' or --keep 'box'"):
        read(write, "a.parquet")
    np.testing.assert_array_equal(read(write, "a.parquet", Choice(keep=["box"])).features, X)
    np.testing.assert_array_equal(read(write, "a.parquet", Choice(features=["box"])).features, boxes)
    np.testing.assert_array_equal(read(write, "a.parquet", key="box").features, boxes)
    np.testing.assert_array_equal(
        read(write, "a.parquet", Choice(model_names=NAMES, model_width=4)).features, X
    )
    with pytest.raises(ValueError, match="--key: embedding, other"):
        read(csv(LISTS.assign(other=LISTS.embedding)))


@pytest.mark.filterwarnings("ignore:.*dropped 1 of")
def test_a_faulty_vector_is_named(read):
    vectors = LISTS.embedding.copy()
    vectors[0] = None
    with pytest.raises(ValueError, match=r"line 2, column 'embedding': the cell is empty.*--missing"):
        read(csv(LISTS.assign(embedding=vectors)))
    np.testing.assert_array_equal(
        read(csv(LISTS.assign(embedding=vectors)), choice=Choice(missing="drop")).features, X[1:]
    )
    vectors[7] = [1.5, 2.5]
    with pytest.raises(ValueError, match=r"line 9, column 'embedding': '\[1.5, 2.5\]' is not 4 finite"):
        read(csv(LISTS.assign(embedding=vectors)), choice=Choice(missing="drop"))
    with pytest.raises(ValueError, match=r"line 2, column 'embedding'.*\.\.\."):
        read(csv(with_vectors(lambda row: np.array2string(np.tile(row, 300)))))


def words(odd, delimiter=" "):
    names = [odd.get(i, f"w{i}") for i in range(N)]
    return names, "".join(
        delimiter.join([name, *map(str, row)]) + "\n" for name, row in zip(names, X, strict=True)
    )


@pytest.mark.parametrize("shape", ["", "60 4\n"])
@pytest.mark.parametrize(
    "odd",
    [
        {},
        {8: '"'},
        {10: '"open', 30: 'shut"'},
        {0: ",", 1: "#", 2: "2", 3: "[", 4: "a\u00a0b", 5: '"x"', 6: '""'},
    ],
)
def test_word_vectors_have_no_quoting(read, shape, odd):
    names, content = words(odd)
    table = read(shape + content.replace("\n", " \n" if shape else "\n"), "words.vec")
    np.testing.assert_array_equal(table.features, X)
    assert table.carried["column_1"].to_pylist() == names


def test_words_that_are_numbers_are_carried(read):
    _, content = words(dict(enumerate(map(str, NOTES.n_tokens * 1000 + np.arange(N)))))
    np.testing.assert_array_equal(read("60 4\n" + content, "nodes.emb").features, X)


@pytest.mark.parametrize("rows", [(10, 30), (10, 11), (59,)])
def test_ditto_marks_swallow_no_rows(read, rows):
    names, content = words(dict.fromkeys(rows, '"'), "\t")
    table = read("name\ta\tb\tc\td\n" + content.replace("\nw11", "\n\nw11"), "ditto.tsv")
    np.testing.assert_array_equal(table.features, X)
    assert table.carried["name"].to_pylist() == names


def test_ditto_marks_between_commas_are_refused(read):
    with pytest.raises(ValueError, match="line 12 has an unpaired quote"):
        read("name,a,b,c,d\n" + words({10: '"', 30: '"'}, ",")[1])


@pytest.mark.parametrize(
    "remark", ["one, two\nthree, four", "a, 1, b\nc, 2, d, e, f, g", "x,5\n7,y\nz", "so\n1, 2, 3, 4, go"]
)
@pytest.mark.parametrize("place", [0, 4])
def test_a_quoted_cell_can_span_lines(read, remark, place):
    frame = FRAME.copy()
    frame.insert(place, "remark", ["plain", remark] * (N // 2))
    table = read(csv(frame))
    np.testing.assert_array_equal(table.features, X)
    assert table.carried["remark"][1].as_py() == remark


def test_a_last_row_that_adds_up_is_data(read):
    doubling = np.outer([1, *2 ** np.arange(13)], [1, 3])
    np.testing.assert_array_equal(read(csv(pd.DataFrame(doubling, columns=["a", "b"]))).features, doubling)


@pytest.mark.parametrize("name", ["rows.libsvm", "a9a", "rows.txt"])
@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(read, name, zero_based):
    table = read(
        lambda p: dump_svmlight_file(X, np.arange(N) % 3, str(p), zero_based=zero_based, comment="x"), name
    )
    np.testing.assert_allclose(table.features, X)
    assert table.carried.to_pydict() == {"label": list("012") * (N // 3)}


def test_new_libsvm_rows_keep_their_indices(read):
    names = read("+1 0:1 1:2 2:3 3:4\n-1\n", "old.svm").feature_names
    new = read("1 2:5\n1 1:6\n", "new.svm", Choice(model_names=names, model_width=4))
    assert new.features.tolist() == [[0, 0, 5, 0], [0, 6, 0, 0]]


COUNTERS = {
    "RECORD": np.arange(N),
    "wraps": np.arange(N) % 16,
    "lossy": np.delete(np.arange(500, 500 + 5 * (N + 3), 5), [4, 9, 30]),
    "shuffled": RNG.permutation(N) + 1000,
    "engine": np.arange(N) // 7 + 1,
    "time": np.arange(N) * 0.1,
    "logged": 1.7e9 + RNG.uniform(1, 9, N).cumsum().round(3),
    "nanos": 1_700_000_000_000_000_000 + RNG.integers(1, 10**9, N).cumsum(),
    "created_at": RNG.integers(1_500_000_000_000, 1_700_000_000_000, N),
    **{name: RNG.integers(0, 3, N) for name in ("y", "leiden", "true_label", "serial_no")},
    "anomaly": RNG.integers(0, 2, N).astype(float),
}
MEASUREMENTS = {
    "age": np.sort(RNG.integers(18, 90, N)),
    "bytes": RNG.integers(10**9, 2 * 10**9, N),
    "wavelength": np.linspace(0.4, 0.7, N),
    "step": np.arange(N) // 30,
    "grade": np.arange(N) // 7 + 1,
    "dose": np.arange(N) % 6 * 10,
    "NO": NOTES.n_tokens,
    "switch": np.arange(N) % 2,
    "anomaly": X[:, 0],
    "x": RNG.integers(0, 99, N),
    "y": RNG.integers(0, 99, N),
}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_counters_times_and_labels_are_carried(read, name):
    def write(columns):
        frame = FRAME.assign(**columns)
        return frame.to_parquet if name == "a.parquet" else csv(frame)

    table = read(write(COUNTERS), name)
    np.testing.assert_array_equal(table.features, X)
    assert "(counters): wraps, lossy, shuffled, engine, time" in table.summary
    assert "(epoch times): logged, nanos, created_at" in table.summary
    assert read(write(MEASUREMENTS), name).feature_names == [*NAMES, *MEASUREMENTS]
    assert read(write(COUNTERS), name, Choice(features=["a,wraps"])).feature_names == ["a", "wraps"]


def test_units_are_known_by_the_counter_that_starts_again_with_each(read):
    frame = FRAME.assign(u=np.arange(N) // 12 + 1, v=np.arange(N) % 12 + 1, grade=np.arange(N) // 7)
    assert read(csv(frame)).feature_names == [*NAMES, "grade"]


def test_a_meter_that_only_rises_is_a_feature(read):
    meter = np.random.default_rng(1).integers(20, 60, 3000).cumsum()
    assert read(csv(pd.DataFrame({"odometer": meter, "a": 1.5}))).feature_names == ["odometer", "a"]


def test_the_summary_uses_names_that_options_take(read):
    table = read(FRAME.to_csv(header=False))
    assert "(column_2, column_3, column_4, column_5); carried (counters): column_1" in table.summary
    assert "carried (labels or codes): (unnamed)" in read(FRAME.to_csv()).summary
    assert read(FRAME.to_csv(), choice=Choice(features=["(unnamed),a"])).feature_names == ["", "a"]


@pytest.mark.parametrize("code", [-200, -9999, 999.9, 65535])
def test_a_code_for_gaps_stops_the_run(read, code):
    is_gap = np.arange(N) % 5 == 0
    content = csv(FRAME.assign(d=np.where(is_gap, code, X[:, 3])))
    with pytest.raises(ValueError, match=f"column 'd'.*--na-values {code} "):
        read(content)
    with pytest.raises(ValueError, match=r"line 2, column 'd'.*--missing"):
        read(content, choice=Choice(na_values=[str(code)]))
    filled = read(content, choice=Choice(na_values=[str(code)], missing="fill"))
    np.testing.assert_array_equal(np.isnan(filled.features[:, 3]), is_gap)
    assert read(content, choice=Choice(na_values=["none"])).features[0, 3] == code


def test_a_lone_negative_code_among_large_readings_stops_the_run(read):
    with pytest.raises(ValueError, match="--na-values -200 "):
        read(csv(FRAME.assign(d=np.where(np.arange(N) % 5, 30 * NOTES.n_tokens, -200))))


def test_ordinary_extremes_are_no_codes(read):
    extremes = {"off": np.where(X[:, 0] > 2, 0, 900 + X[:, 1]), "clipped": (40 * X[:, 0]).clip(-20, 99)}
    assert read(csv(FRAME.assign(**extremes, sign=np.sign(X[:, 1])))).features.shape == (N, 7)


GAPPED = np.where(np.arange(4 * N).reshape(N, 4) == 29, np.nan, X)
GAPPED_FILES = {
    "empty.csv": csv(pd.DataFrame(GAPPED, columns=NAMES).assign(kind=KINDS)),
    "na.csv": csv(pd.DataFrame(GAPPED, columns=NAMES), na_rep="NA", sep=";", decimal=","),
    "a.jsonl": "\n".join(json.dumps(dict(zip(NAMES, row, strict=True))) for row in GAPPED),
    "a.parquet": pd.DataFrame(GAPPED, columns=NAMES).to_parquet,
    "a.xlsx": lambda path: pd.DataFrame(GAPPED, columns=NAMES).to_excel(path, index=False),
    "a.npy": lambda path: np.save(path, GAPPED),
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.csr_array(GAPPED)),
}


@pytest.mark.parametrize("name", GAPPED_FILES)
def test_a_gap_is_refused_filled_or_dropped(read, name):
    with pytest.raises(ValueError, match=r" [89], column '(b|column_2)'.*--missing drop.*--missing fill"):
        read(GAPPED_FILES[name], name)
    np.testing.assert_array_equal(read(GAPPED_FILES[name], name, Choice(missing="fill")).features, GAPPED)
    with pytest.warns(UserWarning, match="dropped 1 of 60 rows"):
        table = read(GAPPED_FILES[name], name, Choice(missing="drop"))
    np.testing.assert_array_equal(table.features, np.delete(X, 7, axis=0))
    assert len(table.carried) == N - 1


def test_a_mistyped_cell_is_no_gap(read):
    content = csv(FRAME.assign(b=np.where(np.arange(N) % 3, "n.d.", X[:, 1].astype(str))))
    assert np.isnan(read(content, choice=Choice(missing="fill", na_values=["n.d."])).features).sum() == 40
    with pytest.raises(ValueError, match=r"line 9, column 'b': '1\.2\.3' is not a number.*--na-values"):
        read(GAPPED_FILES["empty.csv"].replace(",,", ",1.2.3,"), choice=Choice(missing="drop"))


def test_rows_of_units_are_skipped(read):
    header, rows = csv(FRAME).split("\n", 1)
    for units in ("mV,mV,kPa,kPa", "[m],,°C,1", "cm,kg,s,%"):
        table = read(f"{header}\n{units}\n{rows}")
        np.testing.assert_array_equal(table.features, X)
        assert table.feature_names == NAMES and "skipped units in line 2" in table.summary
    with pytest.raises(ValueError, match=r"line 2, column 'Survey'.*--skip"):
        read(f"Survey,by,Ann,Lee\n{header}\n{rows}")


@pytest.mark.parametrize("unit", ["mV", ""])
@pytest.mark.parametrize("width", [1, 3, 6, 9])
def test_a_data_loggers_export(read, width, unit):
    values, names = np.tile(X, 3)[:, :width], [f"v{j}" for j in range(width)]
    head = [
        ["TOA5", "site", "LG1", "77", "LG1.os", "CPU:demo", "123", "Ten"],
        ["TIMESTAMP", "RECORD", *names],
        ["TS", "RN", *[unit] * width],
        ["", "", *["Avg", "Max", "Smp"] * 3][: width + 2],
    ]
    lines = ['"' + '","'.join(row) + '"' for row in head]
    lines += [f'"2021-01-01 00:{i:02}:00",{i},' + ",".join(map(str, row)) for i, row in enumerate(values)]
    table = read("\r\n".join(lines), "logger.dat")
    np.testing.assert_array_equal(table.features, values)
    assert table.feature_names == names


def test_two_columns_are_one_time(read):
    table = read("Date,Time,a\n13/01/2021,23:50:00,1.5\n14/01/2021,00:00:00,2.5\n")
    times = as_times(joined_columns(table.carried, "Date,Time"), None)
    assert times.values.tolist() == [datetime(2021, 1, 13, 23, 50), datetime(2021, 1, 14)]


def test_arff(read):
    head = "% a, b\n@RELATION demo\n" + "".join(f"@attribute\t{name} numeric\n" for name in NAMES)
    head += "@attribute kind {0,1,2}\n@attribute 'the name' string\n@attribute day date 'yyyy-MM-dd'\n@data\n"
    rows = [",".join(map(str, [*row, i % 3, "'Zoë, 1'", "2021-01-01"])) for i, row in enumerate(X)]
    table = read(head + "\n".join(rows), "table.arff")
    np.testing.assert_array_equal(table.features, X)
    assert table.carried.slice(1, 1).to_pylist() == [{"kind": "1", "the name": "Zoë, 1", "day": "2021-01-01"}]
    assert read(head + "{1 2.5,4 2}\n{0 1}\n", "sparse.arff").features.tolist() == [
        [0, 2.5, 0, 0],
        [1, 0, 0, 0],
    ]
    loose = head.replace("a numeric", "a integer").replace("b numeric", "b real [0, 9]")
    np.testing.assert_array_equal(read(loose + "\n".join(rows), "loose.arff").features, X)
    with pytest.raises(ValueError, match=r"data row 1, column 'b'.*--missing"):
        read(head + "1,?,3,4,0,x,2021-01-01\n" + rows[0], "gap.arff")


def matlab_7_3(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("X", data=X.T).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def test_matlab(read):
    variables = {
        "fea": X,
        "gnd": np.arange(N)[:, None] % 3,
        "kind": np.array(KINDS, object),
        "rate": 5.0,
        "by": "me",
    }
    table = read(lambda path: scipy.io.savemat(path, variables), "table.mat")
    np.testing.assert_array_equal(table.features, X)
    assert table.carried.to_pydict() == {"gnd": [0, 1, 2] * (N // 3), "kind": KINDS}
    nested = {"run": {"data": sparse.csc_array(X)}, "other": X.T}
    np.testing.assert_array_equal(
        read(lambda p: scipy.io.savemat(p, nested), "a.mat", key="run.data").features, X
    )
    np.testing.assert_array_equal(read(matlab_7_3, "new.mat").features, X)


def test_matrix_market(read):
    np.testing.assert_allclose(read(lambda p: scipy.io.mmwrite(p, sparse.coo_array(X)), "a.mtx").features, X)
    np.testing.assert_allclose(read(lambda p: scipy.io.mmwrite(p, X.T), "a.mtx", transpose=True).features, X)
    with pytest.raises(ValueError, match="Not a Matrix Market file"):
        read("1 2 3\n", "a.mtx")


def test_fcs(read):
    def write(path):
        with path.open("wb") as file:
            events = np.column_stack([X, RNG.uniform(0, 9, N)]).ravel().tolist()
            flowio.create_fcs(file, events, ["FSC-A", "FL1", "FL2", "FL3", "Time"], ["", "CD3", "-", "-", ""])

    table = read(write, "events.fcs")
    np.testing.assert_allclose(table.features, X, atol=1e-6)
    assert table.feature_names == ["FSC-A", "CD3", "FL2", "FL3"] and "--arcsinh" in table.summary
    np.testing.assert_allclose(read(write, "a.fcs", Choice(arcsinh=5)).features, np.arcsinh(X / 5), atol=1e-6)


def tenx(prefix="", genes="genes.tsv", kinds=None, suffix=""):
    def write(folder):
        folder = folder if not folder.suffix else folder.parent
        folder.mkdir(exist_ok=True)
        scipy.io.mmwrite(folder / f"{prefix}matrix.mtx", sparse.coo_array(COUNTS.T))
        (folder / f"{prefix}barcodes.tsv").write_text("\n".join(CELLS))
        features = pd.DataFrame({"id": range(40), "name": GENES} | ({"kind": kinds} if kinds else {}))
        (folder / f"{prefix}{genes}").write_text(csv(features, sep="\t", header=False))
        for file in list(folder.iterdir()) if suffix else ():
            file.with_name(file.name + suffix).write_bytes(gzip.compress(file.read_bytes()))
            file.unlink()

    return write


def tenx_h5(path):
    matrix = sparse.csr_array(COUNTS.astype("int32"))
    with h5py.File(path, "w") as file:
        arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": [40, N]}
        texts = {
            "barcodes": CELLS,
            "features/name": GENES,
            "features/id": GENES,
            "features/genome": ["x"] * 40,
        }
        texts["features/feature_type"] = ["Gene Expression"] * 40
        for name, values in (
            arrays | {name: np.array(values, "S") for name, values in texts.items()}
        ).items():
            file[f"matrix/{name}"] = values


def legacy_h5ad(path):
    with h5py.File(path, "w") as file:
        file["X"] = COUNTS.astype("float32")
        for name, index in (("obs", CELLS), ("var", GENES)):
            file[name] = np.array([(entry,) for entry in index], [("index", "S8")])


def cells(genes=GENES):
    return anndata.AnnData(sparse.csr_matrix(COUNTS), pd.DataFrame(index=CELLS), pd.DataFrame(index=genes))


SINGLE_CELL = {
    "v2": tenx(),
    "v3": tenx(genes="features.tsv", kinds=["Gene Expression"] * 40, suffix=".gz"),
    "GSM1_matrix.mtx.gz": tenx("GSM1_", suffix=".gz"),
    "filtered.h5": tenx_h5,
    "legacy.h5ad": legacy_h5ad,
    "cells.zarr": lambda path: cells().write_zarr(path),
}


@pytest.mark.parametrize("name", SINGLE_CELL)
def test_single_cell_formats(read, name):
    table = read(SINGLE_CELL[name], name)
    np.testing.assert_array_equal(table.features, COUNTS)
    assert (table.feature_names, table.carried["obs_names"].to_pylist()) == (GENES, CELLS)


def test_antibodies_are_no_genes(read):
    write = tenx(genes="features.tsv", kinds=["Gene Expression"] * 38 + ["Antibody Capture"] * 2)
    assert read(write, "tenx").feature_names == GENES[:38]


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_repeated_genes_in_a_query_are_named(read):
    genes = [*GENES[:39], "gene3"]
    with pytest.raises(ValueError, match="repeat: gene3"):
        read(cells(genes).write_h5ad, "query.h5ad", Choice(model_names=GENES[:9], model_width=9))
    for wanted in (GENES[:3], genes):  # the repeat is not needed, or the model has it in the same place
        table = read(
            cells(genes).write_h5ad, "query.h5ad", Choice(model_names=wanted, model_width=len(wanted))
        )
        np.testing.assert_array_equal(table.features, COUNTS[:, : len(wanted)])


@pytest.mark.parametrize("index_label", [False, "gene"])
def test_transpose(read, index_label):
    content = pd.DataFrame(COUNTS.T, GENES, CELLS).to_csv(sep="\t", index_label=index_label)
    table = read(content, "genes_by_cells.tsv", transpose=True)
    np.testing.assert_array_equal(table.features, COUNTS)
    assert (table.feature_names, table.carried.to_pydict()) == (GENES, {"name": CELLS})
    choice = Choice(model_names=["gene7", "gene2"], model_width=2, keep=["cell0"])
    np.testing.assert_array_equal(read(content, "a.tsv", choice, transpose=True).features, COUNTS[1:, [7, 2]])


def test_parquet_folders(read):
    parts = dask.dataframe.from_pandas(FRAME, npartitions=12)
    np.testing.assert_array_equal(read(parts.to_parquet, "dask").features, X)

    def spark(folder):
        FRAME.assign(year=np.repeat([2023, 2024], N // 2)).to_parquet(folder, partition_cols=["year"])
        (folder / "_SUCCESS").touch()
        (folder / ".part-0.parquet.crc").write_text("x")

    table = read(spark, "spark.parquet")
    np.testing.assert_array_equal(table.features, X)
    assert table.carried["year"].to_pylist() == ["2023"] * 30 + ["2024"] * 30


def test_categories_and_partitions_of_parquet_are_carried(read):
    def write(path):  # polars keeps a partition's column in its files too
        (path / "site=3").mkdir(parents=True)
        FRAME.assign(site=3, ward=pd.Categorical(NOTES.n_tokens)).to_parquet(path / "site=3" / "0.parquet")

    assert read(write, "parts").carried.column_names == ["site", "ward"]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_a_frame_as_one_json_object_is_refused(read, orient):
    with pytest.raises(ValueError, match="orient='records'"):
        read(FRAME.to_json(orient=orient), "frame.json")


def test_nested_json(read):
    metrics = [
        {
            "fields": dict(zip(NAMES, row, strict=True)),
            "tags": {"host": "7"},
            "timestamp": 1,
            "at": {"site": "s"},
        }
        for row in X
    ]
    batches = [{"metrics": metrics[:9]}, {"metrics": metrics[9:]}]
    for lines in (metrics, [{"metrics": metrics}], batches):
        table = read("\n".join(map(json.dumps, lines)), "telegraf.out")
        np.testing.assert_array_equal(table.features, X)
        assert table.carried.column_names == ["host", "timestamp", "at.site"]


def other_hdf5(path):
    with h5py.File(path, "w") as file:
        file["values"] = X


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.pkl", lambda path: path.write_bytes(pickle.dumps(FRAME))),
        ("a.feather", FRAME.to_feather),
        ("a.dta", FRAME.to_stata),
        ("a.bin", lambda path: path.write_bytes(b"60 4\nthe " + (X / 7).astype("float32").tobytes())),
        ("a.out", lambda path: path.write_text("cpu,host=h idle=1.5,user=2 1700000000000000000\n")),
        ("a.h5", other_hdf5),
        ("a.xml", lambda path: path.write_text('<?xml version="1.0"?>\n<rows>\n<r>1 2</r>\n</rows>')),
        ("a.rds", lambda path: path.write_bytes(gzip.compress(b"X\n\0\0\0\3\0\4\3\1" + X.tobytes()))),
    ],
)
def test_a_format_that_is_not_read_is_called_so(read, name, write):
    with pytest.raises(ValueError, match="this format is not read") as caught:
        read(write, name)
    assert "encoding" not in str(caught.value).split(": ", 1)[1]


WITHOUT_PANDAS = """
import sys

class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoPandas())
from pathlib import Path
import pyarrow as pa
from embedkit.io.tables.values import as_keys
from embedkit.io.tables.write import table_writer

table = pa.table({"fine": pa.array([1], pa.timestamp("ns")), "whole": pa.array([10**9], pa.timestamp("ns"))})
table = table.append_column("span", pa.array([1], pa.duration("ns")))
with table_writer(Path(sys.argv[1])) as write:
    write(table)
with table_writer(None) as write:
    write(table)
print(as_keys(table["fine"])[0])
"""


def test_nanoseconds_are_written_without_pandas(tmp_path):
    command = [sys.executable, "-c", WITHOUT_PANDAS, tmp_path / "out.xlsx"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines() == [
        "fine,whole,span",
        "1970-01-01 00:00:00.000000001,1970-01-01 00:00:01,1",
        "1970-01-01 00:00:00.000000001",
    ]
