"""`embedkit serve` on 127.0.0.1: rows a second, the latency of single rows, and memory with a page open.

The client shares the machine's cores. It sends prepared bodies, one at a time, and reads every answer.
"""

import http.client
import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import numpy as np
import pandas as pd
import psutil
from harness import report

from embedkit import TSNE, ParametricTSNE

MODELS = {"network": ParametricTSNE, "frozen map": TSNE}
WIDTHS = (8, 50)
REFERENCE_ROWS, BATCH_ROWS, UNITS = 5000, 5000, 100
BATCHES, SINGLE_ROWS = 20, 1500


def readings(n, width, seed):
    """Five regimes, with each unit in one of them. One unit is faulty for a part of every batch."""
    centres = 3 * np.random.default_rng(0).normal(size=(5, width))
    unit = np.arange(n) % UNITS
    values = centres[unit % 5] + np.random.default_rng(seed).normal(size=(n, width))
    values[: n // 5 : UNITS, 0] += 10 * (seed > 0)
    table = pd.DataFrame(values.round(3), columns=[f"s{j + 1}" for j in range(width)])
    return table.assign(unit=[f"u{number}" for number in unit])


def saved_model(name, width):
    path = report.output_path(f"serve/{name.split()[0]}-{width}.npz")
    if not path.exists():
        table = readings(REFERENCE_ROWS, width, 0)
        MODELS[name]().fit(table.drop(columns="unit"), groups=table.unit).save(path)
    return path


@contextmanager
def serving(path):
    """The process, its address, and a function that posts a body."""
    path.with_suffix(".state.npz").unlink(missing_ok=True)
    command = [sys.executable, "-m", "embedkit", "serve", path, "--port", "0", "--id", "unit"]
    log = path.with_suffix(".log")
    with log.open("w") as said, subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=said) as process:
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:(\d+)/", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            with closing(http.client.HTTPConnection("127.0.0.1", int(found[1]), timeout=60)) as connection:

                def post(body):
                    connection.request("POST", "/place", body)
                    response = connection.getresponse()
                    answer = response.read()
                    assert response.status == 200 and b'"error":"' not in answer, answer[:500]

                yield psutil.Process(process.pid), found[0], post
        finally:
            process.terminate()


def seconds(post, bodies):
    times = []
    for body in bodies:
        start = time.perf_counter()
        post(body)
        times.append(time.perf_counter() - start)
    return np.array(times)


def speed():
    rows = []
    for name in MODELS:
        for width in WIDTHS:
            table = readings(BATCH_ROWS, width, 1)
            bodies = table.to_json(orient="records").encode(), table.to_csv(index=False).encode()
            singles = [json.dumps([row]).encode() for row in table[:SINGLE_ROWS].to_dict("records")]
            with serving(saved_model(name, width)) as (_, _, post):
                seconds(post, bodies)
                rates = [f"{BATCH_ROWS / seconds(post, [body] * BATCHES).mean():,.0f}" for body in bodies]
                latencies = 1000 * np.quantile(seconds(post, singles), [0.5, 0.99])
            rows.append([f"{name}, {width} columns", *rates, *(f"{ms:.1f}" for ms in latencies)])
    report.print_table(["", "JSON, rows/s", "CSV, rows/s", "One row, median ms", "99th percentile"], rows)


def memory(n_rows):
    from playwright.sync_api import sync_playwright

    body = readings(BATCH_ROWS, WIDTHS[0], 1).to_csv(index=False).encode()
    with serving(saved_model("network", WIDTHS[0])) as (process, url, post), sync_playwright() as driver:
        flags = ["--disable-gpu", "--enable-unsafe-swiftshader", "--disable-background-networking"]
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.goto(url)
        page.wait_for_selector("body[data-ready]")
        rows = []
        for tenth in range(1, 11):
            seconds(post, [body] * (n_rows // BATCH_ROWS // 10))
            heap = page.evaluate("performance.memory.usedJSHeapSize")
            sizes = (f"{size / 1e6:.0f}" for size in (process.memory_info().rss, heap))
            rows.append([f"{tenth * n_rows // 10:,}", *sizes, page.inner_text("#status")])
    report.print_table(["Rows", "Service, MB", "Page's scripts, MB", "The page says"], rows)


def main():
    parser = report.parser(__doc__)
    parser.add_argument(
        "--memory", type=int, metavar="ROWS", help="measure memory over this many rows instead"
    )
    n_rows = parser.parse_args().memory
    memory(n_rows) if n_rows else speed()


if __name__ == "__main__":
    main()
