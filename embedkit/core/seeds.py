"""Private random streams."""

from zlib import crc32

import numpy as np


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream for one purpose. Plain `default_rng(seed)` may have drawn the data, and would echo it."""
    return np.random.default_rng([seed, crc32(purpose.encode())])
