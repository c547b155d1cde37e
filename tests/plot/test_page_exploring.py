"""The questions that a page answers: which rows are novel, what sets some apart, what a unit did."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from embedkit import explain
from embedkit.plot import View

from .browsing import BLUE, GREEN, ORANGE

expect = pytest.importorskip("playwright.sync_api").expect


def three_blobs(size):
    kind = np.repeat([0, 1, 2], size)
    return np.array([[0, 0], [8, 0], [4, 7]])[kind] + np.random.default_rng(0).normal(
        0, 0.4, (3 * size, 2)
    ), kind


def test_placed_rows_open_on_the_novel_ones_and_the_table_is_linked_both_ways(open_page):
    reference, kind = three_blobs(20)
    table = pd.DataFrame({"site": list("xyxy"), "sample": ["s1", "s2", "s3", "s10"]})
    view = View(
        [[0, 3], [8, 3], [4, 3], [2, 7]],
        ["a", "b", "c", "a"],
        reference=View(reference, np.array(["<b>left</b>", "$right$", "top"])[kind], color_name="kind"),
        novelty=[0.995, 0.2, 0.999, 0.5],
        score=[9, 0.3, 4, 0.5],
        neighbors=[[0, 1], [20, 41], [2, 3], [4, -1]],
        hover=table,
    )
    tab = open_page(view)
    expect(tab.find(".summary")).to_contain_text("Novel: 2 of 4 rows")
    assert tab.table()["sample"].tolist() == ["s1", "s3"]
    assert set(tab.find(".annotation-text").all_text_contents()) == {"<b>left</b>", "$right$", "top"}
    expect(tab.find("footer")).to_contain_text("no other feature values")

    green, orange = tab.spot(GREEN), tab.spot(ORANGE)
    tab.lines.nth(1).click()
    np.testing.assert_allclose(tab.spot("#e6007e"), green, atol=2)  # the pin
    tab.click(orange)
    expect(tab.find('.table [aria-selected="true"]')).to_contain_text("s2")
    expect(tab.card).to_contain_text("Nearest reference rowsrow 20kind$right$row 41kindtop")

    tab.page.get_by_role("searchbox").press_sequentially("S1")
    expect(tab.card).to_contain_text("sample s1")
    expect(tab.lines).to_have_count(1)
    tab.page.get_by_role("searchbox").fill("y")
    expect(tab.lines).to_have_count(2)
    tab.page.keyboard.press("Escape")
    expect(tab.card).to_be_hidden()

    tab.page.get_by_role("tab", name="All rows").click()
    tab.find(".table th", has_text="score").click()
    assert tab.table()["sample"].tolist() == ["s1", "s3", "s10", "s2"]
    tab.page.get_by_role("combobox").select_option("site")
    assert tab.find(".legend button").all_text_contents() == ["x", "y", "novel (2)"]
    assert len(tab.pixels(GREEN)) == 0


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_lasso_explains_and_downloads_its_rows(open_page, is_sparse):
    size = 20 if is_sparse else 400  # drawn as SVG, and by WebGL
    points, kind = three_blobs(size)
    chosen, X = kind == 1, np.random.default_rng(1).normal(size=(3 * size, 5))
    X[chosen] = X[chosen] * [1, 3, 1, 1, 1] + [0, 4, -2, 0.7, 0]
    X[:, 4] = chosen  # constant on both sides
    if is_sparse:
        X[X < 0] = 0
        features = csr_array(X)
    else:
        X[::7, 1], X[:, 2] = np.nan, X[:, 2] + 1e9
        features = pd.DataFrame(X, columns=["speed", "flow", "heat", "load", "valve"])
    ids = [f"{row:04}" for row in range(3 * size)]
    tab = open_page(View(1000 + points, kind, features=features, hover={"id": ids}))
    expect(tab.find("footer")).to_contain_text("the feature values of every row")
    tab.lasso(tab.pixels(ORANGE))
    expect(tab.card).to_contain_text(f"these {size} rows")

    truth = pd.DataFrame(explain(features, chosen))
    cells = np.reshape(tab.find(".effects").first.locator("td").all_text_contents(), (-1, 3))
    names = [f"column {name}" if is_sparse else name for name in truth.column]
    assert list(cells[:, 0]) == [f"{name} {way}" for name, way in zip(names, truth.direction, strict=True)]
    np.testing.assert_allclose(cells[:, 1].astype(float), truth.effect.abs(), atol=0.0051)

    saved = pd.read_csv(tab.download(tab.button("Download")), dtype={"id": str}, float_precision="round_trip")
    assert saved.id.tolist() == ids[size : 2 * size]
    np.testing.assert_allclose(saved[["tsne_1", "tsne_2"]], 1000 + points[chosen], rtol=0, atol=1e-5)
    np.testing.assert_array_equal(saved.iloc[:, -5:], X[chosen])
    tab.button(names[1]).click()
    expect(tab.page.get_by_role("combobox")).to_have_value(names[1])


def test_new_groups_are_listed_and_select_in_all_views_of_the_same_rows(open_page):
    points, kind = three_blobs(10)
    hover = {"batch": np.where(kind == 2, "late", "early")}
    label = np.array(["known", None, None])[kind]
    tab = open_page(View(points, label, group=kind - 1, hover=hover), View(-points, kind, hover=hover))
    assert tab.table().to_dict("list") == {"group": ["0", "1"], "rows": ["10", "10"]}
    assert "new group 1" in tab.find(".annotation-text").all_text_contents()
    first, last = (tab.find("figure").nth(1).locator(".swatch").nth(i) for i in (0, 2))
    colors = [swatch.evaluate("swatch => swatch.style.background") for swatch in (first, last)]
    tab.lines.nth(1).click()
    expect(tab.card).to_contain_text("batch late")
    expect(tab.card).to_contain_text("100% against 0%")
    assert len(tab.pixels(colors[0], panel=1)) == 0 < len(tab.pixels(colors[1], panel=1))


def test_a_unit_is_followed_from_the_table_the_map_the_timeline_and_the_search(open_page):
    time, unit = np.tile(np.arange(12), 3), np.repeat(["7", "17", "8"], 12)
    states = ((unit == "17") & (time >= 8)).astype(int)
    points = np.c_[time + 10 * states, np.repeat([0, 5, 10], 12)]
    tab = open_page(View(points, ids=unit, times=time, states=states, interval=2))
    assert tab.page.get_by_role("slider").get_attribute("max") == "5"
    assert tab.table()[["id", "time", "before", "after"]].to_numpy().tolist() == [["17", "8", "0", "1"]]
    before = len(tab.pixels(BLUE))
    tab.lines.first.click()
    expect(tab.card).to_contain_text("12 readings, 0 to 10.state 00 to 6state 18 to 10")
    expect(tab.find("output")).to_have_text("8")
    path = tab.pixels(BLUE)
    assert len(path) > before / 3 and np.ptp(path[:, 1]) < 15 < 100 < np.ptp(path[:, 0])
    assert {"start", "end"} <= set(tab.find(".annotation-text").all_text_contents())

    strip = tab.find(".timeline")
    strip.click(position={"x": 80, "y": 20})
    expect(tab.card).to_contain_text("id 8, time 0")
    tab.page.get_by_role("searchbox").fill("7")
    expect(tab.card).to_contain_text("id 7, time 10")
    expect(tab.lines).to_have_count(12)
    tab.button("Clear").click()
    tab.click(tab.spot(ORANGE))
    expect(tab.card).to_contain_text("id 17, time 10")
