"""Measurements of single cells: AnnData as h5ad or zarr, the output of 10x Genomics, and cytometers' FCS."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from embedkit.core.extras import require
from embedkit.io.tables.formats.arrays import load_matrix_market
from embedkit.io.tables.layout import column_names
from embedkit.io.tables.table import Block, choose_entry, matrix_blocks
from embedkit.io.tables.text import UNREAD, Source

_NOT_MARKERS = re.compile(r"(?i)time|event.?(length|count|#)|cell.?length|center|offset|width|residual")


def is_single_cell(path: Path) -> bool:
    """Whether `read_anndata` reads this file or folder."""
    return path.suffix.lower() in (".h5ad", ".h5") or (path / "obs").is_dir() or bool(_tenx_files(path))


def read_anndata(path: Path) -> Any:
    """The whole AnnData of an h5ad file of any age, a zarr store, or a 10x folder or HDF5 file."""
    anndata = require("anndata", extra="anndata")
    with warnings.catch_warnings(action="ignore"):  # of old layouts, and of genes that share a symbol
        if files := _tenx_files(path):
            from pandas import read_table

            cells, genes = (read_table(file, header=None, dtype=str, na_filter=False) for file in files[1:])
            adata = anndata.AnnData(load_matrix_market(files[0]).T.tocsr().astype("float32"))
            adata.obs_names, adata.var_names = list(cells[0]), list(genes.get(1, genes[0]))
            adata = adata[:, genes[2].eq("Gene Expression").values].copy() if 2 in genes else adata
        elif path.suffix.lower() == ".h5":
            with require("h5py", extra="anndata").File(path) as file:
                if not any(f"{group}/barcodes" in file for group in file):
                    raise ValueError(UNREAD)
            adata = require("scanpy", extra="scanpy").read_10x_h5(path)
        else:
            return (anndata.read_zarr if path.is_dir() else anndata.read_h5ad)(path)
    adata.var_names_make_unique()
    return adata


def _tenx_files(path: Path) -> list[Path]:
    """The matrix, barcodes and genes that a folder holds, or that a matrix belongs to; else nothing."""
    matrices = list(path.glob("*matrix.mtx*")) if path.is_dir() else [path]
    if len(matrices) != 1 or "matrix.mtx" not in matrices[0].name:
        return []
    lists = re.escape(matrices[0].name.partition("matrix.mtx")[0]) + r"(barcodes|features|genes)\.tsv"
    found = sorted(file for file in matrices[0].parent.iterdir() if re.match(lists, file.name))
    return matrices + found if len(found) == 2 else []


def read_cells(source: Source) -> Iterator[Block]:
    """An h5ad file in today's layout is read block by block, and all others whole."""
    read, h5py = require("anndata", extra="anndata").io, require("h5py", extra="anndata")
    file = h5py.File(source.path) if source.path.suffix.lower() == ".h5ad" else None
    if file and "encoding-type" in file.attrs:
        obs, var = read.read_elem(file["obs"]), read.read_elem(file["var"])
    else:
        adata = read_anndata(source.path)
        obs, var, file = adata.obs, adata.var, {"X": adata.X, "obsm": adata.obsm, "layers": adata.layers}
    by_gene = dict(file.get("layers", {})) | ({} if file.get("X") is None else {"X": file["X"]})
    entries = dict(file.get("obsm", {})) | by_gene
    key = choose_entry(source.options.key or "X", list(entries), "layer or obsm entry")
    if isinstance(matrix := entries[key], h5py.Group):
        has_rows = matrix.attrs["encoding-type"] == "csr_matrix"  # which can be read in turn
        matrix = read.sparse_dataset(matrix) if has_rows else read.read_elem(matrix)
    carried = {"obs_names": pa.array(obs.index)} | {str(name): pa.array(obs[name]) for name in obs}
    return matrix_blocks(getattr(matrix, "values", matrix), carried, list(var.index) * (key in by_gene))


def read_fcs(source: Source) -> Iterator[Block]:
    """Channels go by their markers' names, if they have some. Clocks and pulse shapes are carried."""
    from flowio import FlowData

    data = FlowData(source.path, ignore_offset_error=True)
    labels = zip(data.pns_labels, data.pnn_labels, strict=True)
    names = [pns if pns.strip() and data.pns_labels.count(pns) == 1 else pnn for pns, pnn in labels]
    cells = pa.table(list(data.as_array().T), column_names(names))
    source.notes += [] if source.choice.arcsinh else ["linear values: --arcsinh 150 is usual, or 5 for CyTOF"]
    yield Block(cells, range(1, len(cells) + 1), "event", labels=list(filter(_NOT_MARKERS.fullmatch, names)))
