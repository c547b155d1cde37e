"""Files of arrays: NumPy's, MATLAB's and Matrix Market."""

import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy

from embedkit.core.extras import require
from embedkit.io.tables.formats.json_lines import flattened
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
        is_sparse = {"format", "shape", "data"} <= arrays.keys()
        yield from _archive_blocks({"X": scipy.sparse.load_npz(source.path)} if is_sparse else arrays, source)


def read_matlab(source: Source) -> Iterator[Block]:
    try:
        variables = scipy.io.loadmat(source.path, simplify_cells=True)
    except NotImplementedError:  # version 7.3, which is HDF5
        variables = require("pymatreader", extra="matlab").read_mat(source.path)
    arrays = {name: value for name, value in flattened(variables).items() if name[0] != "_"}
    for name, value in arrays.items():
        if not hasattr(value, "dtype") or value.dtype.hasobject:  # cells of labels, and lone values
            arrays[name] = np.array(list(map(str, value)) if np.iterable(value) else "")
    return _archive_blocks(arrays, source)


def read_matrix_market(source: Source) -> Iterator[Block]:
    return _array_blocks(load_matrix_market(source.path), {}, source)


def load_matrix_market(path: Path) -> Any:
    with open_bytes(path) as file:  # given the file itself, SciPy aborts the process on a bad header
        return scipy.io.mmread(io.BytesIO(file.read()))


def _archive_blocks(arrays: dict[str, Any], source: Source) -> Iterator[Block]:
    """One of several arrays as the features, and the vectors that are as long as carried columns."""
    names = [name for name, array in arrays.items() if len(array.shape) > 1]
    matrix = arrays[choose_entry(source.options.key or ("X" if "X" in names else None), names, "matrix")]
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
    shape = array.shape[0], int(np.prod(array.shape[1:]))
    if source.options.frames and len(array.shape) == 3:
        shape = array.shape[0] * array.shape[1], array.shape[2]
        frame, unit = np.divmod(np.arange(shape[0]), array.shape[1])
        carried = {"frame": frame, "unit": unit} | {name: values[unit] for name, values in carried.items()}
    return matrix_blocks(array.reshape(shape), carried)


@dataclass
class _StoredArray:
    """An array whose rows are read in turn: a memory map would count its whole file against the process."""

    file: Any
    shape: tuple[int, ...]
    dtype: np.dtype

    def reshape(self, shape: tuple[int, ...]) -> "_StoredArray":
        return _StoredArray(self.file, shape, self.dtype)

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
