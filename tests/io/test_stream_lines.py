"""The stream gives one line for each line, wherever the bytes are cut and whatever they hold."""

import csv
import io
import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from embedkit.io.stream import rows as rows_module
from embedkit.io.stream.arrivals import arrivals
from embedkit.io.stream.read import read_body, read_stream
from embedkit.io.tables import text as text_module
from embedkit.io.tables.table import Choice, ReadOptions
from embedkit.io.tables.text import line_batches

NAMED = Choice(model_names=["a", "b", "c"], model_width=3)
UNNAMED = Choice(model_width=3)
fuzz = settings(max_examples=120, deadline=None, derandomize=True)


def run(data, choice=NAMED, cuts=(), **spelling):
    """The output's records. The one result, `sum`, weighs each feature by its place."""
    data = data if isinstance(data, bytes) else data.encode()
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    batches = line_batches((data[start:stop] for start, stop in pairwise(edges)), spelling.get("encoding"))
    parsed = read_stream(batches, ReadOptions(**spelling), choice)
    with np.errstate(over="ignore", invalid="ignore"):
        text = b"".join(rows.encode({"sum": rows.features @ [100, 10, 1]}) for rows in parsed).decode()
    if text.startswith("{"):
        return [json.loads(line) for line in text.split("\n")[:-1]]
    rows = csv.DictReader(io.StringIO(text))
    return [
        row | {"sum": float(row["sum"]) if row["sum"] else None, "error": row["error"] or None}
        for row in rows
    ]


def sums(records):
    return [record["sum"] for record in records]


@pytest.mark.parametrize(
    ("data", "choice"),
    [
        ("a,b,c\n1,2,3\n4,5,6.5\n", NAMED),
        ("a,b,c\n1,2,3\n4,5,6.5\n", UNNAMED),
        ("0,1,2\n1,2,3\n4,5,6.5\n", UNNAMED),
        ("1,2,3\n4,5,6.5", NAMED),
        ("1 2 3\r\n\r\n 4  5 6.5\r\n", UNNAMED),
        ("Export of today\nC;n;B;A\n3;9;2;1\n6,5;9;5;4\n", NAMED),
        ("id,a,b,c\r7,1,2,3\r8,4,5,6.5\r", UNNAMED),
        ("a,b,c,\n1,2,3,\n4,5,6.5,\n", NAMED),
        ("a\tb\tc\r\n1\t2\t3\r\n4\t5\t6.5\r\n".encode("utf-16"), NAMED),
        ("\ufeffa,b,c\n1,2,3\n4,5,6.5\n", NAMED),
        ("[1,2,3]\n[4,5,6.5]\n", NAMED),
        ('{"c":3,"b":2,"a":1}\n{"a":4,"b":"5","c":6.5,"n":9}\n', NAMED),
        ('{"id":7,"x":1,"y":2,"z":3}\n{"z":6.5,"y":5,"x":4}\n', UNNAMED),
        ('{"id":7,"v":[1,2,3]}\n{"v":[4,5,6.5]}\n', UNNAMED),
    ],
)
def test_spellings(data, choice):
    assert sums(run(data, choice)) == [123, 456.5]
    assert sums(run(data, choice, cuts=range(4, len(data)))) == [123, 456.5]  # all but a BOM


def test_a_bad_csv_line_is_flagged_in_its_place():
    records = run(
        b'id,a,b,c\n007,1,x,3\n\nB,1,2\n"C,1,2,3\n\xff,1,2,3\nE,1,2,inf\n=F,1,2,3\n', encoding="utf-8"
    )
    assert [record["error"] for record in records[:2]] == [
        "line 2: column 'b': 'x' is not a number",
        "line 4: has 3 cells where the table has 4 columns",
    ]
    assert sums(records) == [None] * 5 + [123]
    assert (records[0]["id"], records[-1]["id"]) == ("007", "=F")


@pytest.mark.parametrize("cuts", [(), range(200)])
def test_a_later_header_names_the_columns_from_there_on(cuts):
    files = ["id,a,b,c\nu,1,2,3\n", "id,a,b,c\n", "C,b,a,id\n3,2,1,v\n", "b,c,a\n2,3,1\n", "b,x,a\n2,3,1\n"]
    records = run("".join(files), cuts=cuts)
    assert sums(records) == [123, None, None, 123, None, 123, None, None]
    assert [record["id"] for record in records if record["sum"]] == ["u", "v", ""]
    assert "header" in records[1]["error"] and "column 'c'" in records[-1]["error"]


@pytest.mark.parametrize("cuts", [(), range(200)])
def test_a_row_of_totals_is_flagged(cuts):
    records = run("k,a,b,c\n" + "u,1,2,3\nv,4,5,6\nTotal,5,7,9\n" * 2 + "total,1,1,1\n", cuts=cuts)
    assert sums(records) == [123, 456, None, 123, 456, None, 111]
    assert records[2]["error"] == "line 4: a row of totals, not an observation"


def test_a_mistyped_line_does_not_change_the_decimal_mark():
    records = run("a\tb\tc\n1.000\t2\t3\n1,5\t2,5\t3\n1.000\t2\t3\n", cuts=range(200))
    assert sums(records) == [123, None, 123]


def test_a_bad_json_line_is_flagged_in_its_place():
    lines = ['3, "c": 1}', '{"id":"007","a":1,"b":true,"c":3}', '{"a":1,"b":2}', "[" * 100_000, "[1,2]", "7"]
    records = run("\n".join([*lines, '{"sum":"mine","a":1,"b":2,"c":3,"n":123456789012345678901234567890}']))
    assert records[1] == {"id": "007", "sum": None, "error": "line 2: 'b' is not a number"}
    assert records[2]["error"] == "line 3: 'c' is missing"
    assert sums(records) == [None] * 6 + [123]
    assert (records[-1]["input_sum"], records[-1]["n"]) == ("mine", 123456789012345678901234567890)


def test_a_gap_as_python_writes_it_spoils_only_a_feature():
    sent = [{"id": 'a "NaN"', "a": 1, "b": 2, "c": 3, "n": np.nan}, {"id": "x", "a": 1, "b": -np.inf, "c": 3}]
    assert run("\n".join(map(json.dumps, sent))) == [
        {"id": 'a "NaN"', "n": None, "sum": 123, "error": None},
        {"id": "x", "sum": None, "error": "line 2: 'b' is missing"},
    ]


@pytest.mark.parametrize("first", ["2,3", "1,x,3", "garbage", "device is starting up now", ",,x"])
def test_a_bad_first_line_does_not_end_the_stream(first):
    assert sums(run(f"{first}\n1,2,3\n")) == [None, 123]


@pytest.mark.parametrize(
    ("data", "message"),
    [("a,b,d\n1,2,3\n", "missing: c"), ("x,y,z\n1,2,3\n", "missing: a, b, c"), ("1,2\n" * 200, "a, b, c")],
)
def test_a_stream_without_the_features_is_an_error(data, message):
    with pytest.raises(ValueError, match=message):
        run(data)


TELEGRAF = [
    {
        "fields": {"b": 2, "a": 1, "c": 3, "state": "on"},
        "name": "pump",
        "tags": {"host": "h1"},
        "timestamp": 7,
    },
    {"fields": {"free": 9}, "name": "disk", "tags": {"host": "h1"}, "timestamp": 8},
    {"fields": {"a": 4, "b": 5, "c": 6}, "name": "pump", "tags": {"host": "h2"}, "timestamp": 9},
]


@pytest.mark.parametrize("prefix", ["", "fields."])
def test_nested_json_as_telegraf_writes_it(prefix):
    choice = Choice(model_names=[prefix + name for name in "abc"], model_width=3)
    records = run("\n".join(map(json.dumps, TELEGRAF)), choice)
    assert sums(records) == [123, None, 456]
    assert records[0] == {
        "state": "on",
        "name": "pump",
        "host": "h1",
        "timestamp": 7,
        "sum": 123,
        "error": None,
    }
    [batch] = read_body(json.dumps({"metrics": TELEGRAF}).encode(), ReadOptions(), choice)
    assert batch.column("host").to_pylist() == ["h1", "h1", "h2"] and list(batch.errors) == [1]


def test_each_row_of_telegrafs_batches_gets_a_line():
    batch = json.dumps({"metrics": TELEGRAF}) + "\n"
    records = run(batch + batch[:40] + "\n" + batch)
    assert sums(records) == [123, None, 456, None, 123, None, 456]
    assert [record["error"][:6] for record in records if record["error"]] == ["line 1", "line 2", "line 3"]
    with pytest.raises(ValueError, match="at most 5 rows"):
        read_body(2 * batch.encode(), ReadOptions(), NAMED, max_rows=5)


@pytest.mark.parametrize(
    "data",
    [
        "a,b,c\n1,,3\n1,-200,n.d.\n1,x,3\nNA,NA,NA\n",
        '{"a":1,"c":3}\n{"a":1,"b":-200,"c":"n.d."}\n{"a":1,"b":"x","c":3}\n{"a":null}\n',
    ],
)
def test_gaps_are_handed_over_to_be_filled(data):
    choice = replace(NAMED, missing="fill", na_values=["-200", "n.d."])
    [rows] = read_body(data.encode(), ReadOptions(), choice)
    np.testing.assert_array_equal(rows.features[:2], [[1, np.nan, 3], [1, np.nan, np.nan]])
    assert sorted(rows.errors) == [2, 3]
    assert len(read_body(data.encode(), ReadOptions(), replace(choice, missing="drop"))[0].errors) == 4


@pytest.mark.parametrize(
    "body",
    [
        "id,day,at,a,b,c\nu,1,2,1,2,3\nv,1,3,1,x,3",
        '[{"id":"u","day":1,"at":2,"a":1,"b":2,"c":3},\n {"id":"v","day":1,"at":3,"a":1,"b":[],"c":3}]',
    ],
)
def test_a_bad_row_of_a_request_spoils_only_itself(body):
    [rows] = read_body(body.encode(), ReadOptions(), NAMED)
    assert (rows.column("ID").to_pylist(), rows.column("day,at").to_pylist()) == (["u", "v"], ["1 2", "1 3"])
    first, second = rows.records({"sum": rows.features @ [100, 10, 1]})
    assert (first["sum"], first["error"], second["sum"]) == (123, None, None) and "'b'" in second["error"]


@pytest.mark.parametrize("first", ["null", "NaN", "7", '"text"'])
def test_a_first_entry_that_is_no_row_spoils_only_itself(first):
    [rows] = read_body(f'[{first}, {{"a": 1, "b": 2, "c": 3}}, [4, 5, 6]]'.encode(), ReadOptions(), NAMED)
    assert list(rows.errors) == [0] and rows.features[1:].tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_flat_list_is_one_row():
    [rows] = read_body(b"[1, 2, 3]", ReadOptions(), NAMED)
    assert rows.features.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("end", [', {"a": 1', ",]"])
def test_a_body_of_broken_json_is_called_so(end):
    with pytest.raises(ValueError, match="not valid JSON"):
        read_body(('[{"a": 1, "b": 2, "c": 3}' + end).encode(), ReadOptions(), NAMED)


def test_vectors_in_a_csv_stream():
    assert sums(run('id,v\nu,"[1, 2, 3]"\nv,"[1, 2]"\n', UNNAMED, header=True)) == [123, None]


def test_an_endless_line_is_cut_and_flagged(monkeypatch):
    for module in (text_module, rows_module):
        monkeypatch.setattr(module, "MAX_LINE", 100)
    data = "1,2,3\n1,2," + "0" * 5000 + "\n1,2,3\n"
    assert sums(run(data, cuts=range(0, 5000, 50))) == [123, None, 123]


def test_a_line_is_handed_over_before_the_next_is_awaited():
    def pieces():
        yield b"1,2,3\r"
        pytest.fail("read ahead")

    assert next(read_stream(line_batches(pieces(), None), ReadOptions(), NAMED)).features.tolist() == [
        [1, 2, 3]
    ]


def test_arrivals_lose_nothing():
    data = np.random.default_rng(0).bytes(5 << 20)
    assert b"".join(arrivals(io.BytesIO(data).read)) == data


TOKENS = [
    *'0123456789,,,,;"" \t.-e{}[]:\\#\0\x1a\x0c\x85é\u2028',
    '"a":',
    '"b":',
    '"c":',
    "nan",
    "1e999",
    "null",
]
JUNK = st.one_of(
    st.lists(st.sampled_from(TOKENS), max_size=14).map(lambda tokens: "".join(tokens).encode()),
    st.binary(max_size=12).map(lambda junk: junk.replace(b"\n", b"").replace(b"\r", b"")),
)
CUTS = st.lists(st.integers(0, 1000), max_size=8)
FORMS = {
    "csv": ("id,a,b,c\n", "k{0},0.5,0,{0}"),
    "quoted": ('"id";"a";"b";"c"\n', '"k{0}";0,5;0;{0}'),
    "spaces": ("id a b c\n", "k{0} 0.5 0 {0}"),
    "json": ("", '{{"id":"k{0}","a":0.5,"b":0,"c":{0}}}'),
}


@fuzz
@given(st.sampled_from(list(FORMS)), st.lists(JUNK, max_size=6), CUTS, st.sampled_from([b"\n", b"\r\n"]))
def test_junk_never_harms_the_good_lines(form, junk, cuts, end):
    header, good = FORMS[form]
    lines = [good.format(0).encode()]
    for i, line in enumerate(junk, 1):
        lines += [line, good.format(i).encode()]
    data = header.encode() + end.join(lines)
    records = run(data, cuts=cuts, encoding="utf-8")
    kept = [
        (record["id"], record["sum"]) for record in records if record.get("id") in {f"k{i}" for i in range(7)}
    ]
    assert kept == [(f"k{i}", 50 + i) for i in range(len(junk) + 1)]
    assert len(kept) + sum(any(c.isalnum() for c in line.decode("ascii", "ignore")) for line in junk) <= len(
        records
    )
    assert len(records) <= len(lines)
    assert all((record["sum"] is None) == (record["error"] is not None) for record in records)
    assert records == run(data, encoding="utf-8")


@fuzz
@given(st.lists(JUNK, max_size=5), CUTS, st.sampled_from([NAMED, UNNAMED]))
def test_any_opening_gives_rows_or_a_clear_error(junk, cuts, choice):
    try:
        records = run(b"\n".join([*junk, b"1,2,3"]), choice, cuts)
    except ValueError as error:
        assert "model" in str(error)
    else:
        assert len(records) <= len(junk) + 1
