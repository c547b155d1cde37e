"""Refusing, before the work starts, outputs that would destroy something or cannot be written."""

import os
from collections.abc import Iterable
from pathlib import Path

from embedkit.core.atomic import replacing


def check_targets(targets: Iterable[Path | None], sources: Iterable[Path | None]) -> None:
    """Refuses outputs that would overwrite an input or each other, or that cannot be written."""
    taken = [(path, "an input") for path in sources if path is not None]
    for target in targets:
        if target is None:
            continue
        real = Path(os.path.realpath(target))
        for other, role in taken:
            if real == Path(os.path.realpath(other)) or (
                real.exists() and other.exists() and real.samefile(other)
            ):
                raise ValueError(f"{target} is also {role}: choose another name")
        if not real.parent.is_dir():
            raise ValueError(f"{target} cannot be written: there is no folder {target.parent}")
        if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
            raise ValueError(
                f"{target} cannot be written: it is {'read-only' if real.is_file() else 'not a file'}"
            )
        try:
            with replacing(real):
                raise _Rehearsed
        except _Rehearsed:
            taken.append((target, "another output"))
        except OSError as error:
            raise ValueError(f"{target} cannot be written: {error.strerror}") from None


class _Rehearsed(Exception):
    """Abandons a trial write."""
