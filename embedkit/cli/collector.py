"""Python's garbage collector, kept from sweeping through all that torch and Numba have built."""

import gc

_USUAL = gc.get_threshold()


def collect_seldom() -> None:
    """For a command's start: at the usual rate, collections take a quarter of the imports' time."""
    gc.set_threshold(100_000)


def collect_only_new_objects() -> None:
    """For a long run once it has started, and for the exit."""
    gc.freeze()
    gc.set_threshold(*_USUAL)
