"""Files that know their own types (Parquet, .npy, .npz, .h5ad), in blocks of rows."""

import math
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from embedkit.core.extras import require
from embedkit.io.tables.layout import column_names
from embedkit.io.tables.table import BLOCK_BYTES, Block, ReadOptions, abridged, make_cells


def parquet_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        schema = file.schema_arrow
        stored = (schema.pandas_metadata or {}).get("index_columns", [])
        batches = file.iter_batches(_block_rows(max(len(schema), 64)), use_threads=False)
        start = 0
        for batch in batches if file.metadata.num_rows else [pa.RecordBatch.from_pylist([], schema)]:
            cells = pa.Table.from_batches([batch]).replace_schema_metadata()
            cells = cells.rename_columns(column_names(cells.column_names, cells.num_columns))
            positions = np.arange(start + 1, start + len(cells) + 1)
            block = Block(cells, positions, index=[name for name in stored if isinstance(name, str)])
            _lift_vectors(block, options.key)
            yield block
            start += len(cells)


def _lift_vectors(block: Block, key: str | None) -> None:
    """A column of equally long lists, as embeddings are often stored, is the matrix of features."""
    lists = [
        field.name
        for field in block.cells.schema
        if hasattr(field.type, "value_field") and pa.types.is_floating(field.type.value_type)
    ]
    if not lists and key is None:
        return
    name = _choose(key, lists, "column of vectors")
    vectors = block.cells[name].combine_chunks()
    lengths = vectors.value_lengths().fill_null(0).to_numpy()
    if (uneven := np.flatnonzero(lengths != lengths[:1])).size:
        row = uneven[0]
        raise ValueError(
            f"row {block.positions[row]}, column {name!r}: {lengths[row]} values, not {lengths[0]}"
        )
    values = vectors.flatten().to_numpy(zero_copy_only=False)
    block.matrix = values.reshape(len(vectors), lengths.max(initial=0))
    block.cells = block.cells.drop_columns([name])


def npy_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    with path.open("rb") as file:
        yield from _array_blocks(file, {}, options)


def npz_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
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
            yield from _matrix_blocks(lambda a, b: matrix[a:b], matrix.shape, make_cells({}, matrix.shape[0]))
            return
        matrices = [name for name, shape in shapes.items() if len(shape) > 1]
        key = _choose(options.key or ("X" if "X" in matrices else None), matrices, "matrix")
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


def h5ad_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    anndata = require("anndata", extra="anndata")
    import h5py

    with h5py.File(path) as file:
        if "obs" not in file:
            raise ValueError("not an AnnData file: it has no obs")
        places = {name: f"{group}/{name}" for group in ("obsm", "layers") for name in file.get(group, ())}
        places |= {"X": "X"} if "X" in file else {}
        key = _choose(options.key or "X", list(places), "layer or obsm entry")
        stored = file[places[key]]
        if stored.attrs.get("encoding-type") == "dataframe":
            stored = anndata.io.read_elem(stored).to_numpy()
        elif stored.attrs.get("encoding-type") == "csc_matrix":  # its rows cannot be read in turn
            stored = anndata.io.read_elem(stored).tocsr()
        elif isinstance(stored, h5py.Group):
            stored = anndata.io.sparse_dataset(stored)
        obs = anndata.io.read_elem(file["obs"])
        columns = {"obs_names": pa.array(obs.index)} | {str(name): pa.array(obs[name]) for name in obs}
        genes = None if places[key].startswith("obsm") else list(anndata.io.read_elem(file["var"]).index)
        for block in _matrix_blocks(lambda a, b: stored[a:b], stored.shape, pa.table(columns)):
            block.matrix_names = genes
            yield block


def _choose(key: str | None, names: list[str], kind: str) -> str:
    if key in names or (key is None and len(names) == 1):
        return key or names[0]
    if not names:
        raise ValueError(f"the file holds no {kind}")
    raise ValueError(f"choose a {kind} with --key: {abridged(names, 20)}")


def _block_rows(width: int) -> int:
    return max(BLOCK_BYTES // (8 * max(width, 8)), 256)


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

    yield from _matrix_blocks(rows, (n_rows, width), make_cells(columns, n_rows))


def _array_column(values: np.ndarray) -> pa.Array:
    if values.dtype.kind == "S":
        return pa.array(np.char.decode(values, "utf-8", "replace"))
    return pa.array(values.astype(values.dtype.newbyteorder("=")))


def _matrix_blocks(
    rows: Callable[[int, int], Any], shape: tuple[int, int], cells: pa.Table
) -> Iterator[Block]:
    n_rows, step = shape[0], _block_rows(shape[1])
    for start in range(0, max(n_rows, 1), step):
        stop = min(start + step, n_rows)
        part = cells.slice(start, stop - start) if cells.num_columns else make_cells({}, stop - start)
        yield Block(part, np.arange(start + 1, stop + 1), matrix=rows(start, stop))
