"""Zooming, rotating, playing and tapping, in pages opened as files."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from embedkit.plot import View

from .browsing import BLUE, ORANGE, pixels_of, where

expect = pytest.importorskip("playwright.sync_api").expect


def test_70000_points_are_drawn_and_can_be_hovered_zoomed_and_filtered(open_page):
    n, lone = 70_000, 54_321
    points = np.random.default_rng(0).uniform(0, 1, (n, 2))
    points[lone] = (1.5, 0.5)
    images = np.zeros((n, 4, 4), np.uint8)
    images[lone, :2] = 255
    hover = {
        "name": [f"cell {row}" for row in range(n)],
        "weight": np.arange(n) / 8,
        "third": np.arange(n) / 7e4,
    }
    tab = open_page(View(points + 1e9, np.arange(n) == lone, hover=hover, images=images, size=3))
    pixels = pixels_of(tab.map())
    square, dot = where(pixels, BLUE), where(pixels, ORANGE).mean(axis=0)
    assert len(square) > 100_000
    assert np.ptp(square[:, 0]) == pytest.approx(np.ptp(square[:, 1]), rel=0.02)

    tab.point_at(dot)
    expect(tab.tooltip).to_have_text("namecell 54321colourTrueweight6790.125third0.776row54321")
    thumbnail = pixels_of(tab.find(".thumbnail"))
    assert thumbnail[5:50, 5:-5].min() == 255
    assert thumbnail[62:-5, 5:-5].max() == 0

    tab.mouse.wheel(0, -100)
    tab.wait_for_span("span < 1.98")
    tab.button("True").click()
    expect(tab.lines).to_have_count(1)
    assert len(tab.pixels(BLUE)) == 0 < len(tab.pixels(ORANGE))
    tab.wait_for_span("span < 1.98")


def test_frames_play_on_fixed_axes_and_the_tooltip_follows(open_page):
    # Unit "007" walks right; "7" is missing at the second time and stays at the top left.
    points = np.array([[2, 0], [0, 0], [1, 0], [0, 1], [0, 1]])
    clock = ["2024-03-31 01:00:00 +01:00", "2024-03-31 03:00:00 +02:00", "2024-03-31 10:00:00 +02:00"]
    times = pd.to_datetime([clock[i] for i in (2, 0, 1, 0, 2)], utc=True).tz_convert("Europe/Berlin")
    table = pd.DataFrame({"motor": ["007", "007", "007", "7", "7"], "when": times})
    tab = open_page(View(points, table.motor, ids=table.motor.to_numpy(), times=table.when, hover=table))
    slider, places = tab.page.get_by_role("slider"), []
    for frame, time in enumerate(clock):
        slider.fill(str(frame))
        expect(tab.find("output")).to_have_text(time)
        places.append(tab.spot(BLUE))
        assert (len(tab.pixels(ORANGE)) > 0) == (frame != 1)
    first, second = np.diff(places, axis=0)
    assert first[0] > 100
    np.testing.assert_allclose(first, second, atol=2)

    staying = tab.spot(ORANGE)
    slider.fill("0")
    tab.point_at(staying)
    expect(tab.tooltip).to_have_text("motor7when2024-03-31 01:00:00+01:00row3")
    tab.button("Play").press("Enter")  # the mouse rests where it is
    expect(tab.tooltip).to_have_text("motor7when2024-03-31 10:00:00+02:00row4")
    expect(tab.button("Play")).to_be_visible()
    np.testing.assert_allclose(tab.spot(BLUE), places[-1], atol=1)


def test_a_3d_map_rotates_during_play_keeps_its_camera_and_resets(open_page):
    points = np.r_[np.linspace(-1, 1, 400)[:, None] * [1, -1, 0], [[0, 0, 1]]]
    tab = open_page(View([points] * 20, np.arange(401) == 400, names=False))

    def width_at_rest():
        widths = []
        while len(widths) < 20 and (len(widths) < 2 or widths[-1] != widths[-2]):
            widths.append(np.ptp(tab.pixels(BLUE)[:, 0]))
        return widths[-1]

    def turn():
        for _ in range(15):  # Plotly's camera follows the clock, so on a busy machine a drag turns it less
            tab.drag((300, 60), (330, 60), (360, 60), (390, 60), pause=100)
            if (width := width_at_rest()) < 0.8 * home:
                return width
        raise AssertionError("dragging does not rotate the map")

    home = width_at_rest()
    tab.point_at(tab.spot(ORANGE))
    expect(tab.tooltip).to_contain_text("unit400")
    tab.button("Play").click()
    turned = turn()
    tab.page.get_by_role("slider").fill("0")
    tab.button("False").click()
    assert width_at_rest() == pytest.approx(turned, abs=10)
    tab.double_click((30, 60))
    assert width_at_rest() == pytest.approx(home, abs=3)
    turn()
    tab.button("See the whole map").click()
    assert width_at_rest() == pytest.approx(home, abs=3)


def test_many_maps_zoom_reset_and_fit_a_narrower_window(open_page):
    """There are more of them than the browser has WebGL contexts, on a page that scrolls."""
    points = np.random.default_rng(0).uniform(size=(1100, 3))
    linked = {"number": range(1100)}  # a click redraws them all, as in the report of `check`
    views = View(points, size=9), *[View(points[:, :2], size=5, hover=linked)] * 7
    tab = open_page(*views, columns=4, table={"line": range(60)})
    tab.point_at((80, 80), panel=1)
    expect(tab.tooltip).to_contain_text("row")
    tab.mouse.wheel(0, 20)
    tab.page.wait_for_function("scrollY > 0")
    tab.wait_for_span("Math.abs(span - 2) < 0.01", panel=1)

    tab.click((80, 80), panel=1)
    tab.wait_for_span("map.querySelector('.js-plotly-plot').data.length > 1", panel=7)
    tab.mouse.wheel(0, -100)
    tab.wait_for_span("span < 1.98", panel=1)
    for panel in range(2, 8):
        tab.point_at((80, 80), panel)
        tab.map(panel).locator(".js-plotly-plot .main-svg").first.wait_for()
        tab.settle()
    tab.point_at((80, 80), panel=1)
    tab.wait_for_span("span < 1.98", panel=1)
    tab.double_click((80, 80), panel=1)
    tab.wait_for_span("Math.abs(span - 2) < 0.01", panel=1)

    tab.page.set_viewport_size({"width": 900, "height": 700})
    fits = "map => Math.abs(map.querySelector('.main-svg')?.clientWidth - map.clientWidth) < 2"
    tab.page.wait_for_function(f"[...document.querySelectorAll('.map')].every({fits})")
    tab.settle()
    pixels, origin = pixels_of(tab.find("main")), tab.find("main").bounding_box()
    for box in (panel.bounding_box() for panel in tab.find(".map").all()):
        x, y, side = int(box["x"] - origin["x"]), int(box["y"] - origin["y"]), int(box["width"])
        assert len(where(pixels[y : y + side, x : x + side], BLUE)) > 300


def test_on_a_phone_a_tap_shows_the_row_and_nothing_is_wider_than_the_screen(open_page):
    long_name = "a class with a very long name that differs from the other one only at its very end: "
    view = View([[0, 0], [-1, 1]], [long_name + "a", long_name + "b"], hover={"id": ["first", "second"]})
    scores = {
        name: [0.123456, 0.5] for name in ("perplexity", "trustworthiness", "distance correlation", "KL")
    }
    tab = open_page(view, phone=True, table=scores)
    tab.page.touchscreen.tap(*tab.on_screen(tab.spot(ORANGE) + 10))
    expect(tab.tooltip).to_contain_text("second")
    expect(tab.card).to_contain_text("id second")
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 390
    for part in (tab.find(".below td").first, tab.find(".legend button").first):
        assert part.evaluate("part => part.scrollWidth <= part.clientWidth")
    assert tab.find(".below td").first.bounding_box()["height"] < 25  # the number is on one line


def test_a_swipe_scrolls_past_many_maps_until_one_is_tapped(open_page):
    tab = open_page(*[View([[0, 0], [-1, 1]])] * 3, phone=True)
    touch = tab.page.context.new_cdp_session(tab.page)

    def swipe_up():
        x, y = tab.on_screen((200, 300))
        for kind, rise in [("touchStart", 0), *(("touchMove", rise) for rise in (20, 40, 60, 60))]:
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - rise}]})
            tab.settle()
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    swipe_up()
    tab.page.wait_for_function("scrollY > 0")
    tab.wait_for_span("Math.abs(high - 1) < 0.01")
    tab.page.touchscreen.tap(*tab.on_screen((200, 200)))
    swipe_up()
    tab.wait_for_span("high < 0.9")


def test_the_downloaded_picture_has_the_legend(open_page):
    tab = open_page(View([[0, 0], [1, 1], [np.nan, np.nan]], ["a", "b", "only in the legend"]))
    picture = Image.open(tab.download(tab.button("Download as PNG"))).convert("RGB")
    pixels = np.asarray(picture).astype(int)
    assert where(pixels, "#2ca02c")[:, 0].min() > 2 * tab.map().bounding_box()["width"] - 10
    assert np.ptp(where(pixels, BLUE)[:, 0]) > 500


def test_users_text_stays_text(open_page):
    text = "=1+1</script><!--<b>$x$ ${y} %{x} &amp; \"é'"
    named = {"title": text, "caption": text, "color_name": text + "1", "hover": {text + "2": [text]}}
    tab = open_page(View([[0, 0]], [text], **named), title=text, text=text, table={text: [text]})
    assert tab.page.title() == text
    for selector in ("h1", "header p", "figure h2", "figcaption", ".legend button", ".below th", ".below td"):
        assert tab.find(selector).first.text_content() == text
    tab.map().hover()
    expect(tab.tooltip).to_have_text(f"{text}2{text}{text}1{text}row0")
    assert tab.table().iloc[0].tolist() == [text, text, "0"]
    saved = pd.read_csv(tab.download(tab.button("Download")))
    assert saved[f"'{text}1"].tolist() == [f"'{text}"]
