"""Numba's disk cache, made safe against upgrades and against folders that cannot be written."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.np.ufunc.ufuncbuilder import UFuncDispatcher


@cache
def _package_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


class _BestEffortCache(FunctionCache):
    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):  # a full disk only costs the next process a compilation
            super().save_overload(signature, compiled)


class _PackageCache(_BestEffortCache):
    """Numba watches only a kernel's own file, but its helpers and constants come from the whole package."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._stem, digest = self._impl.filename_base.partition("-")[0], _package_digest()
        # In the name, so that a half-written entry cannot point at the machine code of another release.
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}.{digest}", digest)

    def load_overload(self, signature: object, target_context: object) -> object:
        # Numba would first import its whole compiler, which takes longer than a small job. Machine code
        # needs only the runtime.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):
            for path in Path(self.cache_path).glob(f"{self._stem}-*.nb[ic]"):
                if _package_digest() not in path.name:
                    path.unlink()
        super().save_overload(signature, compiled)


def enable_cache(dispatcher: Dispatcher, kind: type[FunctionCache] = _PackageCache) -> None:
    """Keep a compiled function's machine code on disk, if there is a folder for it."""
    with suppress(RuntimeError):  # no writable folder
        # A ufunc's dispatcher has another name for it.
        setattr(
            dispatcher, "_cache" if isinstance(dispatcher, Dispatcher) else "cache", kind(dispatcher.py_func)
        )


@contextmanager
def best_effort_caching() -> Iterator[None]:
    """Around the import of a library whose `cache=True` would raise for a full or read-only folder."""
    from unittest.mock import patch

    def enable(dispatcher: Dispatcher) -> None:
        enable_cache(dispatcher, _BestEffortCache)

    with (
        patch.object(Dispatcher, "enable_caching", enable),
        patch.object(UFuncDispatcher, "enable_caching", enable),
    ):
        yield
