"""`demo --live`: a service that watches a simulated fleet."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from embedkit.core.extras import require
from embedkit.io import sample_pumps
from embedkit.serve.server import Server
from embedkit.strategies.standard import TSNE

_SECONDS_PER_MINUTE = 0.3


@contextmanager
def live_demo(say: Callable[[str], None]) -> Iterator[Server]:
    """Serves on a free port of this machine, and leaves no file behind."""
    for package in ("fastapi", "pandas"):
        require(package, "serve")
    readings = sample_pumps.minutes()
    ordinary = sample_pumps.take(readings, sample_pumps.ORDINARY_MINUTES).to_pandas()
    model = TSNE(scale=True).fit(ordinary[list(sample_pumps.SENSORS)], groups=ordinary["pump"])
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "pumps.npz"))
        with Server(path, port=0, id_column="pump", time_column="time", state=None, say=say) as server:
            server.feed(_paced(readings))
            yield server


def _paced(readings: Iterator[pa.Table]) -> Iterator[list[str]]:
    for table in readings:
        yield list(map(json.dumps, table.to_pylist()))
        time.sleep(_SECONDS_PER_MINUTE)
