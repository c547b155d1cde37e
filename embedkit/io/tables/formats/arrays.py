"""NumPy's files."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from embedkit.io.tables.table import BLOCK_BYTES, Block, ReadOptions, choose_entry, make_cells, matrix_blocks


def read_npy(path: Path, options: ReadOptions) -> Iterator[Block]:
    with path.open("rb") as file:
        yield from _array_blocks(file, {}, options)


def read_npz(path: Path, options: ReadOptions) -> Iterator[Block]:
    with zipfile.ZipFile(path) as archive:
        shapes, dtypes = {}, {}
        for member in archive.namelist():
            if not member.endswith(".npy"):
                raise ValueError(f"{member} in it is not an array: is this a model file?")
            with archive.open(member) as file:
                name = member.removesuffix(".npy")
                shapes[name], _, dtypes[name] = _header(file)
        if "format" in shapes and "shape" in shapes and "data" in shapes:
            from scipy import sparse

            matrix = sparse.load_npz(path).tocsr()
            yield from matrix_blocks(lambda a, b: matrix[a:b], matrix.shape, make_cells({}, matrix.shape[0]))
            return
        matrices = [name for name, shape in shapes.items() if len(shape) > 1]
        key = choose_entry(options.key or ("X" if "X" in matrices else None), matrices, "matrix")
        n_rows = shapes[key][1 if options.frames and len(shapes[key]) == 3 else 0]
        carried = [name for name, shape in shapes.items() if shape == (n_rows,)]
        if pickled := [name for name in carried if dtypes[name].hasobject]:
            raise ValueError(
                f"{pickled[0]!r} holds Python objects, which are unsafe to load: save it with .astype(str)"
            )
        with np.load(path) as arrays:
            others = {name: arrays[name] for name in carried}
        with archive.open(key + ".npy") as file:
            yield from _array_blocks(file, others, options)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = np.lib.format.read_magic(file)
    return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)


def _array_blocks(file: IO[bytes], others: dict[str, np.ndarray], options: ReadOptions) -> Iterator[Block]:
    """One .npy array, read in turn: a memory map would count its whole file against the process."""
    shape, fortran, dtype = _header(file)
    if dtype.kind not in "biuf" or not shape or 0 in shape[1:]:
        raise ValueError(f"the array must hold rows of numbers, not {dtype} of shape {shape}")

    def take(count: int) -> np.ndarray:
        data = bytearray()
        while (short := count * dtype.itemsize - len(data)) > 0:
            if not (piece := file.read(min(short, BLOCK_BYTES))):
                raise ValueError("the file is cut short")
            data += piece
        return np.frombuffer(data, dtype).astype(dtype.newbyteorder("="), copy=False)

    columns = {name: _array_column(values) for name, values in others.items()}
    n_rows, width = shape[0], math.prod(shape[1:])
    if options.frames and len(shape) == 3:
        n_rows, width = shape[0] * shape[1], shape[2]
        frame, unit = np.divmod(np.arange(n_rows), shape[1])
        columns = {"frame": frame, "unit": unit} | {name: cells.take(unit) for name, cells in columns.items()}
    whole = take(math.prod(shape)).reshape(shape, order="F").reshape(n_rows, width) if fortran else None

    def rows(start: int, stop: int) -> np.ndarray:
        return (
            take((stop - start) * width).reshape(stop - start, width) if whole is None else whole[start:stop]
        )

    yield from matrix_blocks(rows, (n_rows, width), make_cells(columns, n_rows))


def _array_column(values: np.ndarray) -> pa.Array:
    if values.dtype.kind == "S":
        return pa.array(np.char.decode(values, "utf-8", "replace"))
    return pa.array(values.astype(values.dtype.newbyteorder("=")))
