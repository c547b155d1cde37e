"""A page as a user has it: pixels, text, a mouse and a finger."""

import io

import numpy as np
import pandas as pd
from PIL import Image, ImageColor

BLUE, ORANGE, GREEN = "#1f77b4", "#ff7f0e", "#2ca02c"


def pixels_of(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB")).astype(int)


def where(pixels, color):
    """The (x, y) of each pixel of this colour."""
    return np.argwhere(np.abs(pixels - ImageColor.getrgb(color)).sum(axis=2) < 30)[:, ::-1]


class Tab:
    """Positions are in pixels from a map's top left corner."""

    def __init__(self, page):
        self.page, self.mouse, self.find = page, page.mouse, page.locator
        self.tooltip, self.card, self.lines = map(page.locator, ("#tooltip", ".card", ".table tbody tr"))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def map(self, panel=0):
        return self.find(".map").nth(panel)

    def settle(self):
        self.page.wait_for_timeout(80)
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def pixels(self, color, panel=0):
        self.settle()
        return where(pixels_of(self.map(panel)), color)

    def spot(self, color, panel=0):
        return np.median(self.pixels(color, panel), axis=0)

    def on_screen(self, position, panel=0):
        box = self.map(panel).bounding_box()
        return box["x"] + float(position[0]), box["y"] + float(position[1])

    def point_at(self, position, panel=0):
        self.mouse.move(*self.on_screen(position, panel), steps=2)

    def click(self, position, panel=0):
        self.point_at(position, panel)
        self.settle()
        self.mouse.click(*self.on_screen(position, panel))
        self.settle()

    def double_click(self, position, panel=0):
        self.point_at(position, panel)
        self.settle()
        self.mouse.dblclick(*self.on_screen(position, panel))
        self.settle()

    def drag(self, *positions, panel=0, pause=0):
        self.point_at(positions[0], panel)
        self.settle()
        self.mouse.down()
        for position in positions[1:]:
            self.point_at(position, panel)
            self.page.wait_for_timeout(pause)
        self.mouse.up()
        self.settle()

    def lasso(self, pixels, panel=0):
        (left, top), (right, bottom) = pixels.min(axis=0) - 6, pixels.max(axis=0) + 6
        self.button("Lasso").click()
        self.drag((left, top), (right, top), (right, bottom), (left, bottom), (left, top + 3), panel=panel)

    def wait_for_span(self, test, panel=0):
        """Waits until `span`, the height of the window on a flat map, passes a test. The whole map is 2."""
        script = f"""map => {{
            const [low, high] = map.querySelector('.js-plotly-plot')?.layout?.yaxis.range ?? [];
            const span = high - low;
            return {test};
        }}"""
        self.page.wait_for_function(script, arg=self.map(panel).element_handle())

    def table(self):
        script = "lines => lines.map(line => [...line.cells].map(cell => cell.textContent))"
        head, *cells = self.find(".table tr").evaluate_all(script)
        return pd.DataFrame(cells, columns=head)

    def download(self, button):
        with self.page.expect_download() as download:
            button.click()
        return download.value.path()
