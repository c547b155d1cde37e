"""One headless Chromium for all the tests of pages."""

import shutil

import pytest

from embedkit import plot

from .browsing import Tab

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--disable-gpu", "--enable-unsafe-swiftshader", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
DESKTOP = {"viewport": {"width": 1100, "height": 700}}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="package")
def browser():
    if CHROMIUM is None:
        pytest.skip("chromium is not on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def open_file(browser):
    """Opens a page from disk, offline. A script error or a request for another file fails the test."""
    contexts, problems = [], []

    def open_path(path, phone=False):
        contexts.append(browser.new_context(offline=True, **(PHONE if phone else DESKTOP)))
        contexts[-1].set_default_timeout(120_000)
        page, own = contexts[-1].new_page(), (path.as_uri(), "data:", "blob:")
        page.on("pageerror", lambda problem: problems.append(problem))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(own) or problems.append(sent.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        return Tab(page)

    yield open_path
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def open_page(open_file, tmp_path):
    def open_views(*views, phone=False, **options):
        plot.save(tmp_path / "map.html", *views, **options)
        return open_file(tmp_path / "map.html", phone)

    return open_views
