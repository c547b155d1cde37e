"""Measurements of single cells: AnnData as h5ad or zarr, the output of 10x Genomics, and cytometers' FCS."""

import re
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from embedkit.core.extras import require
from embedkit.io.tables.layout import column_names
from embedkit.io.tables.table import Block, choose_entry, matrix_blocks
from embedkit.io.tables.text import UNREAD, Source, open_bytes

NAME = r"\.(h5ad|h5|zarr)"
_NOT_MARKERS = re.compile(r"(?i)time|event.?(length|count|#)|cell.?length|center|offset|width|residual")


def is_single_cell(path: Path) -> bool:
    """Whether `read_anndata` reads this file or folder."""
    return bool(re.search(f"(?i){NAME}$", path.name) or (path / "obs").is_dir() or _tenx_files(path))


def read_anndata(path: Path) -> Any:
    """The whole AnnData of an h5ad file of any age, a zarr store, or a 10x folder or HDF5 file."""
    anndata = require("anndata", extra="anndata")
    if files := _tenx_files(path):
        import pandas as pd
        from scipy.io import mmread

        cells, genes = (
            pd.read_csv(file, sep="\t", header=None, dtype=str, na_filter=False) for file in files[1:]
        )
        with open_bytes(files[0]) as file:
            adata = anndata.AnnData(mmread(file).T.tocsr().astype("float32"))
        adata.obs_names, adata.var_names = list(cells[0]), list(genes.get(1, genes[0]))
        adata = adata[:, genes[2].eq("Gene Expression").values].copy() if 2 in genes else adata
    elif path.is_dir() or path.suffix.lower() == ".h5ad":
        with warnings.catch_warnings(action="ignore"):  # of each element in an old layout
            return (anndata.read_zarr if path.is_dir() else anndata.read_h5ad)(path)
    else:
        with require("h5py", extra="anndata").File(path) as file:
            if not any(f"{group}/barcodes" in file for group in file):
                raise ValueError(UNREAD)
        adata = require("scanpy", extra="scanpy").read_10x_h5(path)
    adata.var_names_make_unique()  # some genes share a symbol
    return adata


def _tenx_files(path: Path) -> list[Path]:
    """The matrix, barcodes and genes that a folder holds, or that a matrix belongs to; else nothing."""
    matrices = list(path.glob("*matrix.mtx*")) if path.is_dir() else [path] * ("matrix.mtx" in path.name)
    if len(matrices) != 1:
        return []
    prefix = re.escape(matrices[0].name.partition("matrix.mtx")[0])
    found = [
        file
        for file in sorted(matrices[0].parent.iterdir())
        if re.match(rf"{prefix}(barcodes|features|genes)\.tsv", file.name)
    ]
    return matrices + found if len(found) == 2 else []


def read_cells(source: Source) -> Iterator[Block]:
    """An h5ad file in today's layout is read block by block, and all others whole."""
    io, h5py = require("anndata", extra="anndata").io, require("h5py", extra="anndata")
    with h5py.File(source.path) if source.path.suffix.lower() == ".h5ad" else nullcontext() as file:
        if file and "encoding-type" in file.attrs:
            obs, var, groups = io.read_elem(file["obs"]), io.read_elem(file["var"]), file
        else:
            adata = read_anndata(source.path)
            obs, var, groups = (
                adata.obs,
                adata.var,
                {"X": adata.X, "obsm": adata.obsm, "layers": adata.layers},
            )
        by_gene = {"X": groups.get("X"), **groups.get("layers", {})}
        entries = {
            name: entry for name, entry in {**groups.get("obsm", {}), **by_gene}.items() if entry is not None
        }
        matrix = entries[key := choose_entry(source.options.key or "X", list(entries), "layer or obsm entry")]
        if isinstance(matrix, h5py.Group):  # only the rows of CSR can be read in turn
            matrix = (io.sparse_dataset if matrix.attrs["encoding-type"] == "csr_matrix" else io.read_elem)(
                matrix
            )
        matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else getattr(matrix, "values", matrix)
        carried = {"obs_names": pa.array(obs.index)} | {str(name): pa.array(obs[name]) for name in obs}
        yield from matrix_blocks(matrix, carried, list(var.index) if key in by_gene else ())


def read_fcs(source: Source) -> Iterator[Block]:
    """Channels go by their markers' names, if they have some. Clocks and pulse shapes are carried."""
    from flowio import FlowData

    data = FlowData(source.path, ignore_offset_error=True)
    markers = [marker.strip() if data.pns_labels.count(marker) == 1 else "" for marker in data.pns_labels]
    names = column_names(
        [marker or channel for marker, channel in zip(markers, data.pnn_labels, strict=True)]
    )
    cells = pa.table(list(data.as_array().T), names)
    source.notes += (
        [] if source.choice.arcsinh else ["linear values: --arcsinh 150, or 5 for mass cytometry, is usual"]
    )
    yield Block(cells, range(1, len(cells) + 1), "event", labels=list(filter(_NOT_MARKERS.fullmatch, names)))
