"""Files as people save them give the clean file's numbers, or an error that names the cause."""

import gzip
import zipfile
from datetime import datetime

import anndata
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from embedkit.io.tables import table as table_module
from embedkit.io.tables import text
from embedkit.io.tables.numbers import NumberReader
from embedkit.io.tables.read import TableReader
from embedkit.io.tables.results import with_results
from embedkit.io.tables.table import Choice, ReadOptions
from embedkit.io.tables.values import as_labels, as_times
from embedkit.io.tables.write import table_writer
from embedkit.io.targets import check_targets

VALUES = np.array([[1.5, -2.25, 1200.5], [2.5, 3.125, 13400.25], [0.5, 4.75, 900], [7.5, 1, 1500]])
NAMES = ["width", "height", "mass"]
KINDS = ["Zoë", "cat", "café", "007"]
CLEAN = "kind,width,height,mass\nZoë,1.5,-2.25,1200.5\ncat,2.5,3.125,13400.25\n"
CLEAN += "café,0.5,4.75,900\n007,7.5,1,1500\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.DataFrame(VALUES, columns=NAMES).assign(kind=KINDS)


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", choice=None, **spelling):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return TableReader(path, ReadOptions(**spelling), choice).read()

    return read


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SPELLINGS = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("13400", "13.400").replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("13400", "13\u00a0400"),
    "thousands commas": CLEAN.replace("13400.25", '"13,400.25"'),
    "currency": CLEAN.replace("900", "$900").replace("1500", "1500 €"),
    "typographic minus": CLEAN.replace("-", "−"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": each_line(lambda line: "".join(f"{cell:>12}" for cell in line.split(","))),
    "space after comma": CLEAN.replace(",", ", "),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "trailing comma": each_line(lambda line: line + ","),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("cat", "\n,,,\n  \ncat") + ",,,\n\n",
    "title": "Survey of 2024, second part\n\n" + CLEAN,
    "padded title": "Survey;;;\nRows:;4;;\n;;;\n" + GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "comments": "# made by hand\n# " + CLEAN.replace("cat", "# checked\ncat"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("block_bytes", [1 << 20, 250])
def test_spellings_give_the_clean_result(read, monkeypatch, spelling, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    table = read(SPELLINGS[spelling])
    np.testing.assert_array_equal(table.features, VALUES)
    assert table.feature_names == NAMES
    assert table.carried.to_pydict() == {"kind": KINDS}


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.csv", CLEAN)


def workbook(path):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        pd.DataFrame({"Notes": ["see the next sheet"]}).to_excel(writer, sheet_name="about", index=False)
        FRAME.to_excel(writer, sheet_name="data", index=False, startrow=2, startcol=1)
        writer.sheets["data"]["B1"] = "Survey"


def h5ad(path, matrix=VALUES):
    obs = pd.DataFrame({"kind": pd.Categorical(KINDS)}, index=list("abcd"))
    anndata.AnnData(matrix, obs, pd.DataFrame(index=NAMES), obsm={"X_pca": VALUES[:, :2]}).write_h5ad(path)


FORMATS = {
    "data.csv.gz": lambda path: FRAME.to_csv(path),
    "data.tsv.bz2": lambda path: FRAME.to_csv(path, sep="\t"),
    "DATA.CSV.XZ": lambda path: FRAME.to_csv(path),
    "data.zip": zipped,
    "data.xlsx": workbook,
    "data.parquet": lambda path: FRAME.set_axis([9, 3, 5, 1]).rename_axis("plot").to_parquet(path),
    "vectors.parquet": lambda path: pd.DataFrame({"kind": KINDS, "vector": list(VALUES)}).to_parquet(path),
    "data.npz": lambda path: np.savez_compressed(path, data=np.asfortranarray(VALUES), kind=KINDS),
    "data.h5ad": h5ad,
    "csr.h5ad": lambda path: h5ad(path, sparse.csr_matrix(VALUES)),
    "csc.h5ad": lambda path: h5ad(path, sparse.csc_matrix(VALUES)),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(read, monkeypatch, name):
    monkeypatch.setattr(table_module, "block_rows", lambda width: 3)
    table = read(FORMATS[name], name)
    assert sparse.issparse(table.features) == name.startswith("cs")
    np.testing.assert_array_equal(sparse.csr_array(table.features).toarray(), VALUES)
    assert table.carried["kind"].to_pylist() == KINDS


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_cut_short_is_an_error_that_names_it(read, tmp_path, name):
    FORMATS[name](tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    with pytest.raises(ValueError, match=name):
        read(whole[: len(whole) * 2 // 3], name)


def test_arrays(read):
    np.testing.assert_array_equal(read(lambda p: np.save(p, VALUES.astype(">f8")), "a.npy").features, VALUES)
    table = read(lambda p: sparse.save_npz(p, sparse.coo_array(VALUES)), "a.npz")
    np.testing.assert_array_equal(table.features.toarray(), VALUES)
    np.testing.assert_array_equal(read(h5ad, "a.h5ad", key="X_pca").features, VALUES[:, :2])
    frames = read(lambda p: np.save(p, VALUES.reshape(2, 2, 3)), "a.npy", frames=True)
    np.testing.assert_array_equal(frames.features, VALUES)
    assert frames.carried.to_pydict() == {"frame": [0, 0, 1, 1], "unit": [0, 1, 0, 1]}
    with pytest.raises(ValueError, match="--key: a, b"):
        read(lambda p: np.savez(p, a=VALUES, b=VALUES), "a.npz")
    with pytest.raises(ValueError, match="row 4, column 'column_2': 'nan'"):
        read(lambda p: np.save(p, np.where(VALUES == 1, np.nan, VALUES)), "a.npy")
    with pytest.raises(ValueError, match=r"'kind' holds Python objects.*astype"):
        read(lambda p: np.savez(p, X=VALUES, kind=np.array(KINDS, object)), "a.npz")
    with pytest.raises(ValueError, match=r"shape \(4, 0\)"):
        read(lambda p: np.save(p, VALUES[:, :0]), "a.npy")
    with pytest.raises(ValueError, match="not object"):
        read(lambda p: np.save(p, VALUES.astype(object)), "a.npy")


@pytest.mark.parametrize(
    "write",
    [
        lambda p: np.savetxt(p, VALUES),
        lambda p: np.savetxt(p, VALUES, header="a b c"),
        lambda p: np.savetxt(p, VALUES, header="a,b,c", delimiter=","),
        lambda p: np.savetxt(p, VALUES, header="my readings", delimiter=","),
        lambda p: pd.DataFrame(VALUES).to_csv(p),
        lambda p: pd.DataFrame(VALUES).to_csv(p, index=False),
        lambda p: pd.DataFrame(VALUES).to_csv(p, index=False, header=False, sep=";", decimal=","),
        lambda p: FRAME.to_csv(p, index=False, header=False),
        lambda p: FRAME.to_csv(p, sep=" ", index_label=False, quoting=2),  # as R's write.table
        lambda p: FRAME.set_axis([9, 3, 5, 1]).to_csv(p, sep="\t", index_label=False),  # R, after sorting
        lambda p: FRAME.set_index([[0, 0, 1, 1], [0, 1, 0, 1]]).to_csv(p),
        lambda p: FRAME.rename_axis("Unnamed: 0").reset_index().to_csv(p),
    ],
)
def test_headers_and_indexes_are_never_features(read, write):
    np.testing.assert_array_equal(read(write).features, VALUES)


def test_numbers_that_name_rows_are_carried(read):
    content = "id,zip,label,unit_id,index,n\n1,01234,3,5,1.33,04\n2,90210,1,6,1.5,2\n"
    table = read(content)
    assert table.feature_names == ["index", "n"]
    assert table.carried["zip"].to_pylist() == ["01234", "90210"]
    assert read(content, choice=Choice(features=["n,*id"])).feature_names == ["n", "id", "unit_id"]
    assert read(content, choice=Choice(keep=["N"])).feature_names == ["index"]


def test_a_model_gets_its_columns_by_name(read):
    choice = Choice(model_names=["mass", "Width"], model_width=2)
    table = read(CLEAN, choice=choice)
    np.testing.assert_array_equal(table.features, VALUES[:, [2, 0]])
    assert table.carried["height"].to_pylist() == ["-2.25", "3.125", "4.75", "1"]
    with pytest.raises(ValueError, match="missing: mass"):
        read(CLEAN.replace("mass", "weight"), choice=choice)
    with pytest.raises(ValueError, match="takes 2 features but there are 3"):
        read(CLEAN, choice=Choice(model_width=2))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("3.125", ""), "line 3, column 'height': the cell is empty"),
        (CLEAN.replace("4.75", "4.7S"), "line 4, column 'height': '4.7S' is not a number"),
        (CLEAN.replace("1.5,", "NA,"), "line 2, column 'width': 'NA'"),
        (CLEAN.replace("900", "1e999"), "line 4, column 'mass'"),
        (CLEAN.replace("4.75", '"4,75"'), "line 4, column 'height'.*decimal mark"),
        (CLEAN.replace("4.75", "4,75"), "line 4 has 5 cells"),
        (CLEAN.replace(",4.75", ""), "line 4 has 3 cells"),
        (CLEAN.replace("cat", '"c\n\nat"').replace("900", "?"), "line 6, column 'mass'"),
        ("Title\n\n" + CLEAN.replace("900", "?"), "line 6, column 'mass'"),
        ('a,b\n1.5,x\n2.5,"y\n3.5,z\n', "line 3 has an unpaired quote"),
        ("a,b\n1.5,12%\n2.5,15%\n", "line 2, column 'b'"),
        ("a,b\nNA,NA\n1.5,2\n2.5,3\n", "line 2, column 'a'"),
        ("1.5,oops,3\n2.5,1,2\n3.5,2,1\n", "line 1.*--no-header"),
        ("a;b\n1.234;5\n2.345;1\n", "line 2, column 'a'.*--decimal"),
        ('a,b\n"1,234",5\n"2,345",1\n', "line 2, column 'a'.*--decimal"),
        ("400,410,420\n0.5,0.2,0.3\n0.1,0.4,0.2\n", "--header or --no-header"),
        ("town,2019,2020\nA,15,12\nB,31,40\n", "--header or --no-header"),
        ("0,1\n15,12\n31,40\n", "--header or --no-header"),
        ("k,a,b\ns1,ND,ND\ns2,1.5,2\ns3,2.5,ND\ns4,1,2\ns5,2,3\n", "line 2, column 'a'"),
        ("t,a,b\n10:00,Bad,Bad\n10:01,1.5,2\n10:02,2.5,1\n", "line 2, column 'a'"),
        ("gene,0,6,12\nA,15,12,9\nB,31,40,2\n", "--header or --no-header"),
        ("0.5  1.25\t3.5\n1.5  0.25\t2.5\n", "several numbers"),
        ("x\n1,5\n2,25\n3,5\n", "--delimiter"),
        ("1,5 2,5 3,5\n4,5 1,5 2,5\n", "line 1"),
        (CLEAN + "Total,12,6.625,17000.75\n", "line 6 is a row of totals"),
        (CLEAN + "Total,12,6.625,17000.75\nMean,3,1.66,4250.2\n", "line 6 is a row of totals"),
        (CLEAN + "Mean,3,1.66,4250.2\nSD,3.1,3,6105\n", "line 6 is a row of totals"),
        ("a;b\n1,234;2,345\n3,456;4.75\n", "line 2, column 'a'.*--decimal"),
        ("a\tb\n1.234\t2.345\n3.456\t4,75\n", "line 3, column 'b'.*decimal mark"),
        ('"a,b"\n"1,2"\n"3,4"\n', "quotes around whole lines"),
        ("a,b\n" + "".join(f"{count},5,2\n" for count in (3, 17, 40, 8)), "2 names but the rows have 3"),
        (CLEAN.replace("mass", "width"), "repeats width"),
        ("a,b\nx,y\nz,w\n", "no column of measurements"),
        ("", "empty"),
    ],
)
def test_errors_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", " "])
@pytest.mark.parametrize("label", ["a|b", "a;b", "a,b", "12 Jan 2021"])
def test_signs_in_text_are_no_delimiter(read, delimiter, label):
    content = FRAME.assign(kind=label).to_csv(sep=delimiter, index=False)
    np.testing.assert_array_equal(read(content).features, VALUES)


def test_labels_alone_make_no_totals(read):
    assert len(read("k,a,b,c\nx,0,0,5\ny,0,0,7\ntotal,0,0,2\n")) == 3
    assert len(read("rating,kelvin\ngood,293.1\naverage,293.4\npoor,292.9\naverage,293.2\n")) == 4


def test_one_padded_cell_does_not_drop_a_column(read):
    assert read("a,b\n5,1\n012,2\n130,3\n").features[:, 0].tolist() == [5, 12, 130]


def test_any_column_of_a_long_table_can_show_the_decimal_mark(read):
    assert read("a\tb\n" + "1.234\t2,5\n" * 25_000).features[0].tolist() == [1234, 2.5]


@pytest.mark.parametrize(("content", "name"), [(CLEAN, "data.csv"), (h5ad, "data.h5ad")])
def test_chosen_columns_are_put_in_the_models_order(read, content, name):
    choice = Choice(features=["width,mass"], model_names=["Mass", "width"], model_width=2)
    np.testing.assert_array_equal(read(content, name, choice).features, VALUES[:, [2, 0]])


def test_options_settle_ambiguity(read):
    assert read("a;b\n1.234;5\n", decimal=",").features.tolist() == [[1234, 5]]
    assert read("a;b\n1.234;5\n", decimal=".").features.tolist() == [[1.234, 5]]
    assert read("400,410\n0.5,0.2\n", header=True).feature_names == ["400", "410"]
    assert len(read("400,410\n0.5,0.2\n", header=False)) == 2
    assert read("x\n1,5\n2,25\n", delimiter=";").features.tolist() == [[1.5], [2.25]]
    assert read("a,b,c,d\n" + CLEAN, skip=1).feature_names == NAMES
    assert read("k,a\nкот,1\n".encode("cp1251"), encoding="cp1251").carried["k"].to_pylist() == ["кот"]


def test_faults_deep_in_a_file_keep_their_line(read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(text, "_PIECE_BYTES", 1000)
    start = "k,a\n" + 'x,1.5\n\n"two\nlines",2\n' * 500
    assert len(read(start)) == 1000
    with pytest.raises(ValueError, match="line 2002, column 'a'"):
        read(start + "x,oops\n")
    with pytest.raises(ValueError, match="line 2002 is not utf_8 text: pass --encoding"):
        read((start + "é,1\n").encode("cp1252"))


def test_an_accent_after_the_sample_is_utf8(read, monkeypatch):
    monkeypatch.setattr(text, "_PIECE_BYTES", 1000)
    content = "k,a\n" + "some words here,1.5\n" * 100 + "é,2\n"
    assert read(content).carried["k"][-1].as_py() == "é"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("other", ["x", "text/html; charset=windows-1252", "charset=utf-8"])
@pytest.mark.parametrize("n_rows", [1, 900])
def test_one_accent_at_the_very_end(read, encoding, other, n_rows):
    content = "a,k\n" + f"1.5,{other}\n" * n_rows + "2.5,café"
    assert read(content.encode(encoding)).carried["k"][-1].as_py() == "café"


def test_quotes_as_spark_escapes_them(read):
    table = read('a,k\n1.5,"say \\"hi\\", Al"\n2.5,"5\\" disk"\n3.5,"C:\\"\n')
    assert table.carried["k"].to_pylist() == ['say "hi", Al', '5" disk', "C:\\"]


def test_long_cells_do_not_stall_the_reader(read):
    assert read("k,a\n" + ("a." * 30_000 + "!,1.5\n") * 3).features.tolist() == [[1.5]] * 3


def test_an_endless_line_is_refused(read):
    with pytest.raises(ValueError, match="line is longer than the limit"):
        read(gzip.compress(b"1," * text.MAX_LINE, 1), "data.csv.gz")


LABELS = st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff"), max_size=6).map(
    lambda s: f"k{s}"
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(LABELS, st.floats(allow_nan=False, allow_infinity=False)), min_size=1, max_size=6))
def test_what_is_written_reads_back(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("table") / "out.csv"
    labels, numbers = map(list, zip(*rows, strict=True))
    with table_writer(path) as write:
        write(pa.table({"name": labels, "a": numbers, "b": numbers}))
    table = TableReader(path).read()
    assert table.carried["name"].to_pylist() == labels
    assert table.features[:, 0].tolist() == numbers


@pytest.mark.parametrize("name", ["o.csv", "o.tsv.gz", "o.csv.zst", "o.parquet", "o.xlsx"])
def test_chunks_are_written_in_order(tmp_path, name):
    with table_writer(tmp_path / name) as write:
        for rows in (slice(0, 3), slice(3, 4)):
            write(
                with_results(pa.table({"kind": KINDS[rows]}), dict(zip(NAMES, VALUES[rows].T, strict=True)))
            )
    table = TableReader(tmp_path / name).read()
    np.testing.assert_array_equal(table.features, VALUES)
    assert table.carried["kind"].to_pylist() == KINDS


def test_text_stays_text_in_a_sheet(tmp_path):
    labels = ["=1+1", "@SUM(A1)", "007", "http://example.org", "<r>&</r>", "{=A1}"]
    with table_writer(tmp_path / "o.xlsx") as write:
        write(pa.table({"=name": labels}))
    cells = openpyxl.load_workbook(tmp_path / "o.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(label, "s") for label in ["=name", *labels]]


def test_results_never_replace_an_input_column():
    table = with_results(pa.table({"novelty": ["old"], "input_novelty": ["older"]}), {"novelty": [0.5]})
    assert table.to_pylist() == [{"input_input_novelty": "old", "input_novelty": "older", "novelty": 0.5}]


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.xlsx"])
def test_an_interrupted_write_leaves_the_old_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), table_writer(tmp_path / name) as write:
        write(pa.table({"a": [1.0]}))
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


def test_unsafe_targets_are_refused(tmp_path):
    data = tmp_path / "data.csv"
    data.write_text(CLEAN)
    (tmp_path / "soft.csv").symlink_to(data)
    (tmp_path / "hard.csv").hardlink_to(data)
    for name in ("data.csv", "soft.csv", "hard.csv"):
        with pytest.raises(ValueError, match="also an input"):
            check_targets([tmp_path / name], [data])
    with pytest.raises(ValueError, match="also another output"):
        check_targets([tmp_path / "a.csv"] * 2, [data])
    for target in (tmp_path, tmp_path / "absent" / "a.csv", tmp_path / ("a" * 300)):
        with pytest.raises((ValueError, OSError), match=r"cannot be written|too long"):
            check_targets([target], [data])
    assert len(list(tmp_path.iterdir())) == 3


def cells(*texts):
    return pa.chunked_array([list(texts)])


def test_times():
    def times(*texts, time_format=None):
        return as_times(cells(*texts), NumberReader(), time_format).values.tolist()

    assert times("0,5", "10") == [0.5, 10]
    assert times("01/02/2024", "13/02/2024 9:30") == [datetime(2024, 2, 1), datetime(2024, 2, 13, 9, 30)]
    assert times("1/2/2024 1:05 PM", "2/13/2024 9:30 AM")[0] == datetime(2024, 1, 2, 13, 5)
    assert times("01/02/2024", time_format="%m/%d/%Y") == [datetime(2024, 1, 2)]
    with pytest.raises(ValueError, match=r"01/02/2024.*--time-format"):
        times("01/02/2024", "03/02/2024")
    with pytest.raises(ValueError, match="annot read the time 'soon'"):
        times("13/02/2024", "soon")


def test_labels_are_classes_or_quantities():
    assert as_labels(cells("1", " 2", "1"), NumberReader()).tolist() == ["1", "2", "1"]
    np.testing.assert_array_equal(as_labels(cells("1,5", "", "2"), NumberReader()), [1.5, np.nan, 2])
    assert as_labels(cells("1.5", "2.5", "high"), NumberReader()).tolist() == ["1.5", "2.5", "high"]
