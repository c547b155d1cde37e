"""Nested parallel loops on a fixed number of threads.

A loop inside another must not bring threads of its own: they would take the cores from the longest task.
Instead, a thread that runs out of work takes items from the inner loops.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any

_enclosing: ContextVar[tuple["_Loop", ...]] = ContextVar("enclosing_loops", default=())


def run_shared(task: Callable[[Any], Any], items: Sequence[Any], n_threads: int, pool: Executor) -> list[Any]:
    """`task` of each item, on this thread and on so many of `pool` that `n_threads` work in all."""
    loop = _Loop(task, items)
    try:
        loop.team.start(loop, n_threads - 1, pool)
        loop.team.finish(loop)
    except BaseException as interruption:  # such as Ctrl-C, after which an item may be claimed but never run
        loop.team.abandon(interruption)
        raise
    finally:
        if not loop.outer:
            loop.team.disband()
    if error := loop.error:
        try:
            raise error
        finally:
            loop.error = error = None  # a cycle through the traceback would keep the task's arrays alive
    return loop.results


class _Loop:
    def __init__(self, task: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.task, self.items, self.context, self.outer = task, items, copy_context(), _enclosing.get()
        self.team: _Team = self.outer[0].team if self.outer else _Team()
        self.results: list[Any] = [None] * len(items)
        self.pending, self.n_running = list(reversed(range(len(items)))), 0
        self.error: BaseException | None = None

    def run(self, position: int) -> None:
        context = self.context.copy()
        context.run(_enclosing.set, (*self.outer, self))
        try:
            self.results[position] = context.run(self.task, self.items[position])
        except Exception as error:
            self.error = self.error or error
        except BaseException as interruption:
            self.team.abandon(interruption)
        with self.team.lock:
            self.n_running -= 1
            if self.error:
                self.pending.clear()
            if not (self.n_running or self.pending):
                self.team.loops.remove(self)
                self.team.changed.notify_all()


class _Team:
    """The threads of an outermost loop. `lock` guards its state and that of its loops."""

    def __init__(self) -> None:
        # Entered directly, since Ctrl-C within a Condition's methods can leave it held.
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.loops: list[_Loop] = []
        self.helpers: list[Future[None]] = []
        self.n_helping = 0
        self.interruption: BaseException | None = None

    def start(self, loop: _Loop, most_helpers: int, pool: Executor) -> None:
        with self.lock:
            self.loops.append(loop)
            self.changed.notify_all()
            n_more = max(0, min(most_helpers - self.n_helping, len(loop.items) - 1))
            self.n_helping += n_more
        with suppress(RuntimeError):  # once the main thread has returned, pools take no work
            self.helpers += [pool.submit(self._help) for _ in range(n_more)]

    def finish(self, own: _Loop) -> None:
        """Work on `own` and the loops inside it until it is done. Others might need the caller's locks."""
        while True:
            with self.lock:
                while not (claimed := self._claim(own)):
                    if self.interruption:
                        raise self.interruption
                    if not own.n_running:
                        return
                    self.changed.wait()
            _Loop.run(*claimed)

    def abandon(self, interruption: BaseException) -> None:
        with self.lock:
            self.interruption = self.interruption or interruption
            self.changed.notify_all()

    def disband(self) -> None:
        for helper in self.helpers:
            if not helper.cancel() and self.interruption:
                helper.result()

    def _help(self) -> None:
        while True:
            with self.lock:
                if not (claimed := self._claim(None)):
                    self.n_helping -= 1
                    return
            _Loop.run(*claimed)

    def _claim(self, within: _Loop | None) -> tuple[_Loop, int] | None:
        """An item of the oldest loop that has one left: of any loop, or of `within` and those inside it."""
        for loop in () if self.interruption else self.loops:
            if loop.pending and (within in (None, loop, *loop.outer)):
                loop.n_running += 1
                return loop, loop.pending.pop()
        return None
