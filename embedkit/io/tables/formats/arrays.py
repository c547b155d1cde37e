"""Files of arrays: NumPy's, MATLAB's and Matrix Market."""

import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from embedkit.core.extras import require
from embedkit.io.tables.formats.json_lines import flattened
from embedkit.io.tables.formats.single_cell import is_single_cell, read_cells
from embedkit.io.tables.table import Block, choose_entry, matrix_blocks
from embedkit.io.tables.text import Source, open_bytes


def read_npy(source: Source) -> Iterator[Block]:
    with source.path.open("rb") as file:
        yield from _array_blocks(_open_array(file), {}, source)


def read_npz(source: Source) -> Iterator[Block]:
    with zipfile.ZipFile(source.path) as archive:
        if others := [name for name in archive.namelist() if not name.endswith(".npy")]:
            raise ValueError(f"{others[0]} in it is not an array: is this a model file?")
        arrays = {name.removesuffix(".npy"): _open_array(archive.open(name)) for name in archive.namelist()}
        if {"format", "shape", "data"} <= arrays.keys():
            from scipy import sparse

            arrays = {"X": sparse.load_npz(source.path)}
        yield from _archive_blocks(arrays, source)


def read_matlab(source: Source) -> Iterator[Block]:
    from scipy.io import loadmat

    try:
        variables = loadmat(source.path, simplify_cells=True)
    except NotImplementedError:  # version 7.3, which is HDF5
        variables = require("pymatreader", extra="matlab").read_mat(source.path)
    arrays = {name: value for name, value in flattened(variables).items() if name[0] != "_"}
    for name, value in arrays.items():
        if not hasattr(value, "dtype") or value.dtype.hasobject:  # cells of labels, and lone values
            arrays[name] = np.array(list(map(str, value)) if np.iterable(value) else "")
    return _archive_blocks(arrays, source)


def read_matrix_market(source: Source) -> Iterator[Block]:
    from scipy.io import mmread

    if is_single_cell(source.path):
        return read_cells(source)
    with open_bytes(source.path) as file:
        return _array_blocks(mmread(file), {}, source)


def _archive_blocks(arrays: dict[str, Any], source: Source) -> Iterator[Block]:
    """One of several arrays as the features, and the vectors that are as long as carried columns."""
    matrices = [name for name, array in arrays.items() if len(array.shape) > 1]
    matrix = arrays[
        choose_entry(source.options.key or ("X" if "X" in matrices else None), matrices, "matrix")
    ]
    n_rows = matrix.shape[1 if source.options.frames and len(matrix.shape) == 3 else 0]
    carried = {name: array for name, array in arrays.items() if array.shape == (n_rows,)}
    for name, array in carried.items():
        if array.dtype.hasobject:
            raise ValueError(f"{name!r} holds Python objects, which are unsafe to load: use .astype(str)")
        values = array[0:n_rows]
        carried[name] = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
    return _array_blocks(matrix, carried, source)


def _array_blocks(array: Any, carried: dict[str, np.ndarray], source: Source) -> Iterator[Block]:
    if array.dtype.kind not in "biuf" or not array.shape or 0 in array.shape[1:]:
        raise ValueError(f"the array must hold rows of numbers, not {array.dtype} of shape {array.shape}")
    shape = array.shape[0], math.prod(array.shape[1:])
    if source.options.frames and len(array.shape) == 3:
        shape = math.prod(array.shape[:2]), array.shape[2]
        frame, unit = np.divmod(np.arange(shape[0]), array.shape[1])
        carried = {"frame": frame, "unit": unit} | {name: values[unit] for name, values in carried.items()}
    return matrix_blocks(array.tocsr() if hasattr(array, "tocsr") else array.reshape(shape), carried)


@dataclass
class _StoredArray:
    """An array whose rows are read in turn: a memory map would count its whole file against the process."""

    file: Any
    shape: tuple[int, ...]
    dtype: np.dtype

    def reshape(self, shape: tuple[int, ...]) -> "_StoredArray":
        return replace(self, shape=shape)

    def __getitem__(self, rows: slice) -> np.ndarray:
        values = np.empty((rows.stop - rows.start, *self.shape[1:]), self.dtype)
        if self.file.readinto(values.reshape(-1).view(np.uint8)) < values.nbytes:
            raise ValueError("the file is cut short")
        return values.astype(self.dtype.newbyteorder("="), copy=False)


def _open_array(file: IO[bytes]) -> _StoredArray | np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if is_fortran and dtype.kind in "biuf":  # its rows do not lie one after another
        return _StoredArray(file, shape[::-1], dtype)[0 : shape[-1]].T
    return _StoredArray(file, shape, dtype)
