"""How much memory this process may use."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: cgroup v2 names none


@cache
def host_memory() -> int:
    """The least of the machine's memory, the address-space limit and the control groups' limits."""
    limits = [psutil.virtual_memory().total]
    if psutil.LINUX:
        limits += [psutil.Process().rlimit(psutil.RLIMIT_AS)[0], *_cgroup_limits()]
    return int(min(limit for limit in limits if limit > 0))


def _cgroup_limits() -> Iterator[int]:
    """Every group above this process's own binds it too."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for controller in _LIMIT_FILES.keys() & controllers.split(","):
            for level in (group, *group.parents):
                with suppress(OSError, ValueError):  # no file at this level, or "max"
                    yield int((_CGROUPS / controller / level / _LIMIT_FILES[controller]).read_text())
