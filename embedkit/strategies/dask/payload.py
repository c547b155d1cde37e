"""Getting a model to the workers: once for each, and again after a restart."""

import pickle
import threading
import warnings
from typing import TYPE_CHECKING, Generic, TypeVar
from uuid import uuid4

if TYPE_CHECKING:
    from dask.delayed import Delayed

Value = TypeVar("Value")


class Payload(Generic[Value]):
    """A pickled value. It travels as bytes and is unpickled once, however many threads ask."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled, self._lock = pickled, threading.Lock()
        self._value: Value | None = None

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Payload, (self._pickled,)

    def open(self) -> Value:
        with self._lock:
            if self._value is None:
                self._value = pickle.loads(self._pickled)
            return self._value


def send(value: object) -> "Delayed":
    """A copy of `value` as one node of the graph, which a worker fetches once for all its blocks."""
    import cloudpickle
    import dask.base

    pickled = cloudpickle.dumps(value)  # now, so that a later refit cannot change a pending result
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    if client is None or not hasattr(client, "submit"):
        return dask.delayed(Payload(pickled), name=f"embedkit-{uuid4().hex}", traverse=False)
    # The scheduler can run a task again. Scattered data would be lost with the workers that held it.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return dask.delayed(client.submit(Payload, pickled, pure=False))
