"""The service's live page, used with a mouse in headless Chromium."""

import json

import numpy as np
import pytest

from embedkit import FrozenMap
from embedkit.serve import Server, demo

expect = pytest.importorskip("playwright.sync_api").expect

TOKEN = "a-secret-of-sixteen-letters"
HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def open_live(browser):
    """A script error or a request to anywhere but the service fails the test."""
    context, problems = browser.new_context(viewport={"width": 1200, "height": 800}), []

    def open_url(url, query=""):
        page = context.new_page()
        page.on("pageerror", lambda problem: problems.append(problem))
        page.on("dialog", lambda problem: problems.append(problem))
        page.on(
            "request", lambda sent: sent.url.startswith((url, "data:", "blob:")) or problems.append(sent.url)
        )
        page.goto(url + query, timeout=120_000)
        page.wait_for_selector("body[data-ready]", timeout=120_000)
        return page

    yield open_url
    context.close()
    assert problems == []


def test_following_a_unit_through_a_fault_a_reload_and_a_restart(open_live, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    FrozenMap().fit(X, X[:, :2]).save(tmp_path / "map.npz")

    def send(server, unit, centre, n):
        rows = centre + 0.3 * rng.normal(size=(n, 3))
        server.service.place(json.dumps([{"unit": unit, "values": row} for row in rows.tolist()]).encode())

    options = {"id_column": "unit", "token": TOKEN}
    with Server(tmp_path / "map.npz", port=0, **options) as server:
        page = open_live(server.url, f"?token={TOKEN}")
        expect(page.locator("#status")).to_contain_text("waiting for rows")
        send(server, "calm", [-1, 0, 0], 30)
        send(server, HOSTILE, [1, 0, 20], 30)
        expect(page.locator("#status")).to_have_text("60 rows · 2 units · 1 open alarm")
        expect(page.locator("#alarms td").nth(0)).to_have_text(HOSTILE)
        expect(page.locator("#alarms tbody tr")).to_contain_text("still open")
        expect(page.locator("#map .annotation-text")).to_have_text([HOSTILE, "calm"])

        find_dot = """() => document.querySelector('#map .point[style*="31, 119"]')"""
        box = page.evaluate(f"({find_dot})().getBoundingClientRect().toJSON()")
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(page.locator("#chart-title")).to_contain_text("of calm")
        expect(page.locator("#tooltip")).to_contain_text("alarm score")
        assert page.evaluate("document.getElementById('chart').data[0].y.length") == 30
        row = page.locator("#alarms").bounding_box()
        page.mouse.click(row["x"] + 30, row["y"] + 40)
        expect(page.locator("#chart-title")).to_contain_text(f"of {HOSTILE}")

        page.reload()
        expect(page.locator("#units tbody tr")).to_have_count(2)
        port = int(server.url.rstrip("/").rpartition(":")[2])
    expect(page.locator("#status")).to_contain_text("No connection")
    with Server(tmp_path / "map.npz", port=port, **options) as server:
        expect(page.locator("#status")).to_contain_text("1 open alarm")
        send(server, HOSTILE, [1, 0, 0], 80)
        expect(page.locator("#status")).to_have_text("80 rows · 2 units")
        expect(page.locator("#alarms tbody tr")).not_to_contain_text("still open")


def test_a_wild_value_or_time_does_not_flatten_the_chart(open_live, tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 3))
    FrozenMap().fit(X, X[:, :2]).save(tmp_path / "map.npz")
    rows = [{"unit": "ab"[t % 2], "t": t, "values": row} for t, row in enumerate(X[:20].tolist())]
    rows[10] |= {"t": 10**9, "values": [0, 0, 1e12]}
    with Server(tmp_path / "map.npz", port=0, id_column="unit", time_column="t") as server:
        for row in rows:
            server.service.place(json.dumps(row).encode())
        layout = open_live(server.url).evaluate("document.getElementById('chart').layout")
    assert layout["xaxis"]["range"][1] < 25 and 4 < layout["yaxis"]["range"][1] < 5


def test_the_live_demo_shows_a_bearing_that_wears(open_live, monkeypatch):
    monkeypatch.setattr(demo, "_SECONDS_PER_MINUTE", 0.05)
    with demo.live_demo(lambda _: None) as server:
        page = open_live(server.url)
        expect(page.locator("#alarms tbody tr", has_text="P07").first).to_contain_text("vibration")
        expect(page.locator("#units tbody tr")).to_have_count(12)
