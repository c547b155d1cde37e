"""AnnData files."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from embedkit.core.extras import require
from embedkit.io.tables.table import Block, ReadOptions, choose_entry, matrix_blocks


def read_h5ad(path: Path, options: ReadOptions) -> Iterator[Block]:
    anndata = require("anndata", extra="anndata")
    import h5py

    with h5py.File(path) as file:
        if "obs" not in file:
            raise ValueError("not an AnnData file: it has no obs")
        places = {name: f"{group}/{name}" for group in ("obsm", "layers") for name in file.get(group, ())}
        places |= {"X": "X"} if "X" in file else {}
        key = choose_entry(options.key or "X", list(places), "layer or obsm entry")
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
        for block in matrix_blocks(lambda a, b: stored[a:b], stored.shape, pa.table(columns)):
            block.matrix_names = genes
            yield block
