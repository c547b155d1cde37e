"""`Server`: the service on a port, with its threads."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from embedkit.core.device import DeviceLike, resolve_device
from embedkit.core.extras import require
from embedkit.io.stream.answers import Answerer, Keys
from embedkit.io.tables.table import Choice, ReadOptions
from embedkit.io.targets import check_targets
from embedkit.monitor.checkpoint import resumed
from embedkit.serve.access import Access
from embedkit.serve.service import ModelFile, Service
from embedkit.strategies.loading import load

MAX_CONNECTIONS = 200
_WORKERS = 4
_SECONDS_BETWEEN_CHECKS = 0.25
_SECONDS_TO_FINISH = 2


@dataclass
class Server:
    """Places and monitors rows that come over HTTP, and shows them on a live page.

    It serves from a thread of its own for the length of a `with` block.

    Parameters
    ----------
    model : str or path
        A model file. When it is replaced, the new model takes over.
    host : str, default="127.0.0.1"
        Any address that other machines can reach needs a `token`.
    port : int, default=8000
        0 takes a free one.
    token : str, default=None
        At least 16 characters, which every request must then bear.
    allowed_hosts : sequence of str, default=()
        Further host names to answer to, such as a proxy's.
    id_column, time_column, time_format : str, default=None
        The columns that give each row's unit and time, and how dates are written.
    state : str, path, "auto" or None, default="auto"
        Where the `Monitor` is saved and resumed. "auto" is net.state.npz beside net.npz.
    max_units : int, default=None
        As for `Monitor`.
    device, n_jobs
        As for `load`.
    say : callable, default=the logger "embedkit"
        Receives a line for each event and warning.
    options, choice : ReadOptions and Choice, optional
        How CSV is written and which columns to use, as the command's reading options say.

    Attributes
    ----------
    url : str
        The address of the live page, once it is served.

    Examples
    --------
    >>> with Server("net.npz", port=0, id_column="motor") as server:  # doctest: +SKIP
    ...     print(server.url)
    ...     server.wait()
    """

    model: str | os.PathLike[str]
    _: KW_ONLY
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    allowed_hosts: Sequence[str] = ()
    id_column: str | None = None
    time_column: str | None = None
    time_format: str | None = None
    state: str | os.PathLike[str] | None = "auto"
    max_units: int | None = None
    device: DeviceLike = "cpu"
    n_jobs: int | None = None
    say: Callable[[str], None] = logging.getLogger("embedkit").warning
    options: ReadOptions = field(default_factory=ReadOptions)
    choice: Choice = field(default_factory=Choice)

    def __enter__(self) -> Self:
        access = Access(self.host, self.token, self.allowed_hosts)
        for package in ("fastapi", "uvicorn", "plotly"):
            require(package, "serve")
        with ExitStack() as stack:
            listener = stack.enter_context(self._listener())
            self.service = stack.enter_context(self._service())
            self._thread = stack.enter_context(self._answering(listener, access))
            host, port = listener.getsockname()[:2]
            host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            self.url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def feed(self, batches: Iterable[list[str]]) -> None:
        """Take in lines of CSV or JSON on a thread, as `embedkit stream` does.

        Parameters
        ----------
        batches : iterable of lists of str
            The lines that have arrived, without their ends. The iterable may wait for more.
        """
        threading.Thread(target=self.service.feed, args=(batches,), daemon=True).start()

    def wait(self) -> None:
        """Serve until the process is interrupted."""
        while self._thread.is_alive():
            time.sleep(_SECONDS_BETWEEN_CHECKS)  # an interrupted `join` would mark the thread as finished

    def _listener(self) -> socket.socket:
        if not 0 <= self.port < 1 << 16:
            raise ValueError(f"A port is a number from 0 to 65535, not {self.port}.")
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        listener = socket.create_server((self.host, self.port), family=family)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a short answer waits 40 ms
        return listener

    @contextmanager
    def _service(self) -> Iterator[Service]:
        device = resolve_device(self.device, n_rows=0)
        file = ModelFile(Path(self.model), partial(load, device=device, n_jobs=self.n_jobs))
        model = file.load()
        state = None if self.state is None else Path(self.state)
        if self.state == "auto":
            state = file.path.with_suffix(".state.npz")
        try:
            check_targets([state], [file.path])
        except ValueError as error:
            raise ValueError(f"{error}. Pass another --state, or --no-state.") from None
        keys = Keys(self.id_column, self.time_column, self.time_format).or_those_of(model)
        with resumed(model, state, self.max_units) as checkpoint:
            service = Service(file, Answerer(checkpoint, keys, self.say), self.options, self.choice)
            stopped = threading.Event()

            def maintain() -> None:
                while not stopped.wait(_SECONDS_BETWEEN_CHECKS):
                    service.maintain()

            with _running(maintain, stopped.set):
                try:
                    yield service
                finally:
                    service.close()

    @contextmanager
    def _answering(self, listener: socket.socket, access: Access) -> Iterator[threading.Thread]:
        import uvicorn

        from embedkit.serve.app import create_app

        with ThreadPoolExecutor(_WORKERS, "embedkit-serve") as workers:
            config = uvicorn.Config(
                create_app(self.service, access, workers),
                log_config=None,
                access_log=False,  # the live page's address may hold the token
                lifespan="off",
                ws="none",
                proxy_headers=False,
                limit_concurrency=MAX_CONNECTIONS,
                timeout_graceful_shutdown=_SECONDS_TO_FINISH,
            )
            server = uvicorn.Server(config)
            with _running(
                partial(server.run, [listener]), partial(setattr, server, "should_exit", True)
            ) as thread:
                yield thread


@contextmanager
def _running(task: Callable[[], None], stop: Callable[[], None]) -> Iterator[threading.Thread]:
    thread = threading.Thread(target=task, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        stop()
        thread.join()
