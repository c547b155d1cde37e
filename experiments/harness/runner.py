"""Time a contestant in a process of its own."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Prepare = Callable[..., Callable[[], Any]]


@dataclass(frozen=True)
class Run:
    """What a timed call returned and cost. If it did not finish, `failure` says why."""

    value: Any = None
    seconds: float = float("nan")
    cpu_seconds: float = float("nan")
    peak_mb: float = float("nan")
    failure: str | None = None


def _peak_mb() -> float:
    """The peak of this process or of a command that it ran, whichever is higher."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    if sys.platform == "darwin":
        return max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, children) / 1e6
    # Linux's own ru_maxrss starts at the parent's size, so it would hide a small contestant's.
    own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return max(own, children) * 1024 / 1e6


def _cpu_seconds() -> float:
    return time.process_time() + os.times().children_user + os.times().children_system


def _timed(call: Callable[[], Any]) -> Run:
    wall, cpu = time.perf_counter(), _cpu_seconds()
    value = call()
    return Run(value, time.perf_counter() - wall, _cpu_seconds() - cpu, _peak_mb())


def _contest(pipe: Connection, prepare: Prepare, args: tuple[Any, ...], repeats: int) -> None:
    call = prepare(*args)
    for _ in range(repeats):
        pipe.send(None)
        pipe.send(_timed(call))


def run(prepare: Prepare, *args: Any, limit: float = 600.0, repeats: int = 1) -> Run:
    """Call `prepare(*args)` in a fresh process, then time the function that it returns.

    `prepare` is a module-level function that imports, loads and warms up. It, and each timed call, may take
    `limit` seconds. The quickest of `repeats` calls counts. Peak memory is the whole process's.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_contest, args=(sender, prepare, args, repeats))
    process.start()
    sender.close()
    runs = []
    try:
        while len(runs) < repeats:
            if not receiver.poll(limit):
                return Run(failure=f"over {limit:g} s")
            if message := receiver.recv():
                runs.append(message)
    except EOFError:
        process.join()
        return Run(failure=f"failed with exit status {process.exitcode}")
    finally:
        process.kill()
        process.join()
    return min(runs, key=lambda finished: finished.seconds)
