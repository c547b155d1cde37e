"""The service, over real connections to 127.0.0.1."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest

from embedkit import FrozenMap, Monitor
from embedkit.cli import run
from embedkit.serve import Server, app, service
from embedkit.serve.access import Access

TOKEN = "a-secret-of-sixteen-letters"
REFERENCE, NEW = (
    pd.DataFrame(rows, columns=list("abc")) for rows in np.random.default_rng(0).normal(size=(2, 200, 3))
)
FAULTY = NEW.assign(b=NEW.b + 20, unit="007", t=range(200))
KEYS = {"id_column": "unit", "time_column": "t"}


@pytest.fixture(scope="module")
def models():
    """Two maps of the same rows, the second far to the right."""
    return [FrozenMap().fit(REFERENCE, REFERENCE[["a", "b"]].to_numpy() + shift) for shift in (0, 1000)]


@pytest.fixture
def path(models, tmp_path):
    models[0].save(tmp_path / "map.npz")
    return tmp_path / "map.npz"


@pytest.fixture
def serve(path):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Server(path, port=0, **options)).url


def connect(url):
    address = urlsplit(url)
    assert address.hostname == "127.0.0.1"
    return http.client.HTTPConnection(address.hostname, address.port, timeout=120)


def call(url, route, body=None, status=200, **headers):
    if isinstance(body, pd.DataFrame):
        body = body.to_json(orient="records", double_precision=15)
    with closing(connect(url)) as connection:
        connection.request("GET" if body is None else "POST", route, body, headers)
        response = connection.getresponse()
        text = response.read()
    assert response.status == status, text
    return json.loads(text) if "json" in response.getheader("content-type") else text


def eventually(condition):
    for _ in range(2400):
        if result := condition():
            return result
        time.sleep(0.05)
    raise AssertionError("it never happened")


@pytest.mark.parametrize(
    "body",
    [
        NEW.iloc[:, ::-1],
        json.dumps(NEW.to_numpy().tolist()),
        NEW.to_csv(index=False),
        NEW.to_csv(index=False, header=False),
    ],
    ids=["objects", "lists", "csv", "bare csv"],
)
def test_every_form_of_rows_gets_the_monitors_answer(serve, models, body):
    table, expected = pd.DataFrame(call(serve(), "/place", body)), Monitor(models[0]).update(NEW)
    assert " ".join(table) == "tsne_1 tsne_2 novelty score cause missing alarm alarm_score error"
    np.testing.assert_allclose(table[["tsne_1", "tsne_2"]], expected.embedding, atol=1e-4)
    np.testing.assert_allclose(table.alarm_score, expected.alarm_score, rtol=1e-4)


def test_one_bad_row_spoils_only_itself(serve):
    url = serve()
    rows = [
        {"a": 0, "b": 0, "c": 0, "note": "</script>"},
        [1, 2],
        "text",
        [0, "x", 0],
        [0, None, 0],
        [0, 0, 1e300],
    ]
    answers = call(url, "/place", json.dumps(rows))
    assert [answer["error"] is not None for answer in answers] == [False, True, True, True, False, False]
    assert (answers[0]["note"], answers[4]["missing"], answers[5]["cause"]) == ("</script>", "b", "c")
    assert call(url, "/place", "[]") == call(url, "/place", "") == []
    assert "features (a, b, c)" in call(url, "/place", b"\xff\x00nonsense", status=400)["detail"]
    assert call(url, "/health").items() >= {"status": "ok", "n_rows": 6, "n_bad": 3, "n_alarms": 1}.items()
    assert list(call(url, "/openapi.json")["paths"]) == ["/place", "/health", "/events"]


def test_requests_past_the_limits_are_refused_whole(serve, monkeypatch):
    monkeypatch.setattr(app, "MAX_BODY_BYTES", 2000)
    monkeypatch.setattr(service, "MAX_ROWS", 10)
    url = serve()
    assert "2,000 bytes" in call(url, "/place", b"1,2,3\n" * 400, status=413)["detail"]
    call(url, "/place", iter([b"1,2,3\n" * 400]), status=413)  # in chunks, with no stated length
    for body in (NEW[:11], NEW[:11].to_csv(index=False)):
        assert "at most 10 rows" in call(url, "/place", body, status=400)["detail"]
    assert len(call(url, "/place", NEW[:10].to_csv(index=False))) == call(url, "/health")["n_rows"] == 10


def test_alarms_survive_a_restart(path):
    with Server(path, port=0, **KEYS) as server:
        assert all(answer["alarm"] for answer in call(server.url, "/place", FAULTY[:20]))
        with pytest.raises(ValueError, match="in use by another run"), Server(path, port=0):
            pass
        events = call(server.url, "/events")
    assert [(event["id"], event["start"], event["end"], event["columns"]) for event in events] == [
        ("007", "0", None, ["b"])
    ]
    said = []
    with Server(path, port=0, say=said.append, **KEYS) as server:
        assert call(server.url, "/events") == events
        answers = call(server.url, "/place", FAULTY.assign(b=NEW.b)[19:100])
    assert "skipped" in answers[0]["error"] and answers[0]["alarm"] is None
    assert answers[1]["alarm"] and not answers[-1]["alarm"]
    assert said[0].startswith("alarm 1 for 007 cleared")


def test_a_replaced_model_takes_over_without_a_lost_request(serve, models, path):
    url = serve()

    def ask_until_the_new_map():
        for n_asked in range(1, 20_000):
            if call(url, "/place", "[[0, 0, 0]]")[0]["tsne_1"] > 900:
                return n_asked
            time.sleep(0.01)

    with ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(ask_until_the_new_map) for _ in range(3)]
        eventually(lambda: call(url, "/health")["n_rows"])
        models[1].save(path)
        assert sum(asker.result() for asker in askers) == call(url, "/health")["n_rows"]


def test_a_bad_model_file_leaves_the_old_model_serving(serve, models, path):
    url, whole = serve(), path.read_bytes()
    other_columns = FrozenMap().fit(REFERENCE[["a", "b"]], REFERENCE[["a", "b"]])
    for damage, words in [
        (lambda: path.write_bytes(whole[:2000]), "damaged"),
        (lambda: other_columns.save(path), "other columns"),
        (path.unlink, "No such file"),
    ]:
        damage()
        eventually(lambda words=words: words in str(call(url, "/health")["problems"]))
        assert abs(call(url, "/place", "[[0, 0, 0]]")[0]["tsne_1"]) < 10
    models[1].save(path)
    eventually(lambda: not call(url, "/health")["problems"])
    assert call(url, "/place", "[[0, 0, 0]]")[0]["tsne_1"] > 900


def test_a_viewer_that_never_reads_holds_up_nothing(serve):
    url = serve()
    with ExitStack() as stack:
        for _ in range(6):  # the page is larger than a socket's buffers
            stack.enter_context(closing(connect(url))).request("GET", "/")
        assert len(call(url, "/place", NEW)) == 200


def test_history_is_bounded_and_in_order(serve):
    url = serve(**KEYS)
    for start in (0, 700):
        answers = call(url, "/place", pd.concat([FAULTY] * 4)[:700].assign(t=range(start, start + 700)))
    units = call(url, "/live")["units"]
    assert units["series"]["0"]["time"] == list(range(900, 1400))
    np.testing.assert_allclose(
        units["trails"]["0"][0], [answer["tsne_1"] for answer in answers[-20:]], rtol=1e-5
    )


def test_other_sites_are_refused(serve):
    url = serve()
    own = urlsplit(url).netloc
    for headers in (
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ):
        for route, body in [("/", None), ("/events", None), ("/place", "[[0, 0, 0]]")]:
            call(url, route, body, status=403, **headers)
    assert call(url, "/health", Origin=f"http://{own}")["n_rows"] == 0
    call(url, "/health", Host="localhost:9000")  # as through an SSH tunnel


def test_a_token_guards_every_route(serve):
    url = serve(token=TOKEN)
    for route in ("/", "/health", "/events", "/live", "/live/map", "/openapi.json"):
        call(url, route, status=401)
        call(url, route, status=401, Authorization=f"Bearer {TOKEN}é")
        call(url, route, Authorization=f"Bearer {TOKEN}")
    assert TOKEN.encode() not in call(url, f"/?token={TOKEN}")
    call(url, f"/place?token={TOKEN}", "[[0, 0, 0]]", status=401)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "plant.example"])
def test_other_addresses_need_a_token_before_any_socket_is_made(path, host, monkeypatch, capsys):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    monkeypatch.delenv("EMBEDKIT_TOKEN", raising=False)
    for options, words in [([], "needs a token"), (["--token", "short"], "16 or more")]:
        assert run(["serve", str(path), "--host", host, *options]) == 1
        assert words in capsys.readouterr().err


def test_host_names_on_other_addresses():
    def status(host):
        access = Access("0.0.0.0", TOKEN, ["Plant.example"])  # only the rule: nothing listens
        return (access.refusal({"host": host, "authorization": f"Bearer {TOKEN}"}, None) or [200])[0]

    hosts = ["192.0.2.7:8000", "[2001:db8::7]", "plant.example", "other.example", "[", ""]
    assert list(map(status, hosts)) == [200, 200, 200, 403, 403, 403]
    with pytest.raises(ValueError, match="needs a token"):
        Access("127.0.0.1", None, ["plant.example"])


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_the_command_takes_piped_rows_and_saves_when_it_is_stopped(path, models):
    command = [sys.executable, "-m", "embedkit", "serve", path, "--port", "0", "--id", "unit"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stderr.readline())[0]
            print(FAULTY[:5].to_json(orient="records", lines=True), "oops", file=process.stdin, flush=True)
            eventually(lambda: call(url, "/health")["n_rows"] == 6)
            process.send_signal(signal.SIGTERM)
            said = process.stderr.read()
        finally:
            process.terminate()
    assert process.returncode == 143 and "Traceback" not in said
    assert "alarm 1 for 007 opened at 0: unusual in b" in said and "line 6" in said
    assert Monitor.load(path.with_name("map.state.npz"), models[0]).events[0].id == "007"
