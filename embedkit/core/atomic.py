"""Writing a file so that readers see the old one or the new one, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path to write to; it takes the place of `path` if the block ends without error.

    The scratch file keeps the suffix, for writers that choose a format by it.
    """
    target = Path(os.path.realpath(path))  # write through a link, as open() would
    scratch = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        scratch.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.filename == str(scratch):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keep other runs from resuming and saving `path` during the block. A crash leaves no stale lock."""
    from filelock import FileLock, Timeout

    target = Path(os.path.realpath(path))
    try:
        held = FileLock(target.with_name(f".{target.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise ValueError(f"{os.fspath(path)} is in use by another run") from None
    with held:
        yield
