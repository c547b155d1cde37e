"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an ImportError that gives the command which installs `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        # The command names the clone: on PyPI, `embedkit` is an unrelated package.
        raise ImportError(
            f'{error.name or module} is not installed. In a clone of embedkit, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
