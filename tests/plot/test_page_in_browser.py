"""Pages, used with a mouse in headless Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image, ImageColor

from embedkit import plot
from embedkit.plot import View

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)

FLAGS = [
    *("--disable-gpu", "--enable-unsafe-swiftshader", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
BLUE, ORANGE = "#1f77b4", "#ff7f0e"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens views offline, and fails the test on any script error or request for another file."""
    context = browser.new_context(offline=True, viewport={"width": 900, "height": 700})
    context.set_default_timeout(120_000)
    tab, path, problems = context.new_page(), tmp_path / "map.html", []
    tab.on("pageerror", problems.append)
    tab.on("console", lambda message: message.type == "error" and problems.append(message.text))
    tab.on("request", lambda sent: sent.url.startswith((path.as_uri(), "data:")) or problems.append(sent.url))

    def open_views(*views, **options):
        plot.save(path, *views, **options)
        tab.goto(path.as_uri())
        tab.wait_for_selector("body[data-ready]")
        return tab

    yield open_views
    context.close()
    assert problems == []


def pixels_of(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB")).astype(int)


def where(pixels, color):
    """The (x, y) of each pixel of this colour."""
    return np.argwhere(np.abs(pixels - ImageColor.getrgb(color)).sum(axis=2) < 30)[:, ::-1]


def point_at(tab, locator, position):
    box = locator.bounding_box()
    tab.mouse.move(box["x"] + position[0], box["y"] + position[1], steps=2)


def ranges(tab):
    return tab.evaluate(
        "['xaxis', 'yaxis'].map(a => document.querySelector('.js-plotly-plot').layout[a].range)"
    )


def test_70000_points_are_drawn_and_can_be_hovered_zoomed_and_filtered(open_page):
    n, lone = 70_000, 54_321
    points = np.random.default_rng(0).uniform(0, 1, (n, 2))
    points[lone] = (1.5, 0.5)
    images = np.zeros((n, 4, 4), np.uint8)
    images[lone, :2] = 255
    hover = {"name": [f"cell {row}" for row in range(n)], "weight": np.arange(n) / 8}
    tab = open_page(View(points + 1e9, np.arange(n) == lone, hover=hover, images=images, size=5))
    panel, tooltip = tab.locator(".map"), tab.locator("#tooltip")
    pixels = pixels_of(panel)
    square, dot = where(pixels, BLUE), where(pixels, ORANGE).mean(axis=0)
    assert len(square) > 100_000
    assert np.ptp(square[:, 0]) == pytest.approx(np.ptp(square[:, 1]), rel=0.02)

    point_at(tab, panel, dot)
    expect(tooltip).to_contain_text("cell 54321")
    expect(tooltip).to_contain_text("6790.125")
    thumbnail = pixels_of(tab.locator(".thumbnail"))
    assert thumbnail[5:50, 5:-5].min() == 255
    assert thumbnail[62:-5, 5:-5].max() == 0

    before = np.ptp(ranges(tab)[0])
    tab.mouse.wheel(0, -100)
    tab.wait_for_function(
        "span => document.querySelector('.js-plotly-plot').layout.xaxis.range.reduce("
        "(low, high) => high - low) < 0.99 * span",
        arg=float(before),
    )
    tab.get_by_role("button", name="True").click()
    pixels = pixels_of(panel)
    assert len(where(pixels, BLUE)) == 0 < len(where(pixels, ORANGE))
    assert np.ptp(ranges(tab)[0]) < before * 0.99


def test_frames_play_on_fixed_axes(open_page):
    # Unit "007" walks right; "7" is missing at time 2 and stays at the top left.
    points = np.array([[2, 0], [0, 0], [1, 0], [0, 1], [0, 1]])
    ids = ["007", "007", "007", "7", "7"]
    tab = open_page(View(points, ids, ids=ids, times=[10, 1, 2, 1, 10]))
    panel, axes, places = tab.locator(".map"), ranges(tab), []
    for frame, time in enumerate(["1", "2", "10"]):
        tab.get_by_role("slider").fill(str(frame))
        expect(tab.locator("output")).to_have_text(time)
        pixels = pixels_of(panel)
        places.append(where(pixels, BLUE).mean(axis=0))
        assert (len(where(pixels, ORANGE)) > 0) == (time != "2")
        assert ranges(tab) == axes
    first, second = np.diff(places, axis=0)
    assert first[0] > 100
    np.testing.assert_allclose(first, second, atol=2)
    point_at(tab, panel, places[-1])
    expect(tab.locator("#tooltip")).to_contain_text("id007time10")

    tab.get_by_role("slider").fill("0")
    tab.get_by_role("button", name="Play").click()
    expect(tab.locator("output")).to_have_text("10")
    expect(tab.get_by_role("button", name="Play")).to_be_visible()
    np.testing.assert_allclose(where(pixels_of(panel), BLUE).mean(axis=0), places[-1], atol=1)


def test_a_3d_map_rotates_and_keeps_its_camera_between_frames(open_page):
    points = np.linspace(-1, 1, 200)[:, None] * [1, -1, 0]
    tab = open_page(View([points, points]))
    panel = tab.locator(".map")

    def width_at_rest():
        widths = []
        while len(widths) < 20 and (len(widths) < 3 or len(set(widths[-3:])) > 1):
            tab.wait_for_timeout(100)
            widths.append(np.ptp(where(pixels_of(panel), BLUE)[:, 0]))
        return widths[-1]

    turned = before = width_at_rest()
    for _ in range(15):  # Plotly's camera follows the clock, so on a busy machine a drag turns it less
        point_at(tab, panel, (300, 100))
        tab.mouse.down()
        for x in (310, 330, 350):
            point_at(tab, panel, (x, 100))
            tab.wait_for_timeout(150)
        tab.mouse.up()
        if (turned := width_at_rest()) < 0.8 * before:
            break
    assert turned < 0.8 * before
    tab.get_by_role("slider").fill("0")
    assert width_at_rest() == pytest.approx(turned, abs=10)


def test_more_panels_than_a_browser_has_webgl_contexts(open_page):
    points = np.random.default_rng(0).uniform(size=(1100, 3))
    tab = open_page(View(points, size=9), *[View(points[:, :2], size=5)] * 9, columns=5)
    pixels, origin = pixels_of(tab.locator("main")), tab.locator("main").bounding_box()
    for panel in tab.locator(".map").all():
        box = panel.bounding_box()
        x, y, side = int(box["x"] - origin["x"]), int(box["y"] - origin["y"]), int(box["width"])
        assert len(where(pixels[y : y + side, x : x + side], BLUE)) > 300
    for step in range(4):  # the first move wakes the resting panel
        point_at(tab, tab.locator(".map").nth(1), (80 + step, 80))
        tab.locator(".map").nth(1).locator(".js-plotly-plot").wait_for()
        tab.wait_for_timeout(100)
    expect(tab.locator("#tooltip")).to_contain_text("row")


def test_users_text_stays_text(open_page):
    text = "</script><!--<b>$x$ ${y} %{x} &amp; \"é' =1+1"
    named = {"title": text, "caption": text, "color_name": text + "1", "hover": {text + "2": [text]}}
    tab = open_page(View([[0, 0]], [text], **named), title=text, text=text, table={text: [text]})
    assert tab.title() == text
    for selector in ("h1", "header p", "h2", "figcaption", ".legend button", "th", "td"):
        assert tab.locator(selector).text_content() == text
    tab.locator(".map").hover()
    expect(tab.locator("#tooltip")).to_have_text(f"row0{text}1{text}{text}2{text}")
