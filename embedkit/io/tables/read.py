"""Any supported file as features and carried columns, whole or in chunks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np
import pyarrow as pa
from scipy import sparse

from embedkit.io.tables.checks import Totals, prepared, refuse_gap_codes
from embedkit.io.tables.columns import choose_features
from embedkit.io.tables.formats import read_blocks
from embedkit.io.tables.table import Block, Choice, ReadOptions, Table, abridged, make_cells, matrix_blocks
from embedkit.io.tables.text import Source
from embedkit.io.tables.values import as_keys

_TOO_LARGE = "Fit a sample, then run `embedkit place`, which reads in chunks."
_FOR_GAPS = ". Pass --missing drop to leave out rows with gaps, or --missing fill to estimate their values"
_FOR_FAULTS = ". Correct it, or pass --na-values if it stands for a gap, or --keep to carry the column"


class TableReader:
    """Reads one file as the commands do. Its first block of rows decides the roles of the columns.

    Parameters
    ----------
    path : Path
        A file or folder in any of the formats of `embedkit.io.tables.formats`.
    options : ReadOptions, default=None
        How the file is written, where that cannot be told from it.
    choice : Choice, default=None
        Which columns are features, and what happens to gaps.

    Attributes
    ----------
    dropped : list of int
        The rows that were left out for their gaps so far, counted from 0.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "cats.csv")
    ...     _ = path.write_text("name;mass;length\\nTom;4,5;46\\nKit;;30\\n")
    ...     table = TableReader(path, choice=Choice(missing="fill")).read()
    >>> table.feature_names, table.features.tolist(), table.carried.to_pydict()
    (['mass', 'length'], [[4.5, 46.0], [nan, 30.0]], {'name': ['Tom', 'Kit']})
    """

    def __init__(self, path: Path, options: ReadOptions | None = None, choice: Choice | None = None):
        self.path, self.options, self.choice = Path(path), options or ReadOptions(), choice or Choice()
        self.notes, self.dropped = list[str](), list[int]()

    def read(self) -> Table:
        """The whole file."""
        chunks, size, choice = [], 0, self.choice
        for chunk in self.chunks():
            chunks.append(chunk)
            size += getattr(chunk.features, "nbytes", 0) + chunk.carried.nbytes
            if size > 1 << 28:  # small files need not wait for torch
                from embedkit.core.device import CPU, require_memory

                require_memory(3 * size, CPU, f"Mapping even the start of {self.path}", _TOO_LARGE)
        parts, n_rows = [chunk.features for chunk in chunks], sum(map(len, chunks))
        if sparse.issparse(parts[0]):
            features = sparse.vstack(parts, format="csr")
        else:
            features = np.empty((n_rows, parts[0].shape[1]), np.result_type(*{part.dtype for part in parts}))
            np.concatenate(parts, out=features)
            if n_rows and not (choice.model_width or choice.coordinates or "none" in choice.na_values):
                refuse_gap_codes(features, [f"{self.path}: column {name!r}" for name in self.names()])
        carried = [chunk.carried for chunk in chunks]
        whole = pa.concat_tables(carried) if carried[0].num_columns else make_cells({}, n_rows)
        return Table(features, chunks[0].feature_names, whole)

    def chunks(self) -> Iterator[Table]:
        """The file in pieces of about 8 MB; one at least, even of a file without rows."""
        source = Source(self.path, self.options, self.choice, self.notes)
        blocks = self._transposed() if self.options.transpose else read_blocks(source)
        try:
            yield from self._chunks(blocks)
        except (ValueError, OSError) as error:
            raise ValueError(f"{self.path}: {getattr(error, 'strerror', None) or error}") from None

    def names(self) -> list[str]:
        """What messages call each feature."""
        features = self.roles.features
        return [f"{features[0]}[{j}]" for j in range(self.roles.vector_width)] or features

    def describe(self, table: Table) -> str:
        """Which columns are features, which are carried and why, and what was assumed about the file."""
        width, groups = table.features.shape[1], dict[str, list[str]]()
        for name in table.carried.column_names:
            groups.setdefault(self.roles.left_out.get(name, ""), []).append(name)
        features = abridged(self.roles.features, 24 if width <= 24 else 8)
        parts = [f"{width} feature{'s' * (width != 1)} ({'in ' * bool(self.roles.vector_width)}{features})"]
        parts += [f"carried{why and f' ({why})'}: {abridged(names, 12)}" for why, names in groups.items()]
        return "; ".join(parts + ["decimal commas"] * (self.numbers.decimal == ",") + self.notes)

    def _transposed(self) -> Iterator[Block]:
        """The file's columns of numbers as rows. Its first other column names the features."""
        gaps = [*self.choice.na_values, "none"]  # codes for gaps are looked for once the table is turned
        choice = Choice(keep=self.choice.keep, missing=self.choice.missing and "fill", na_values=gaps)
        table = TableReader(self.path, replace(self.options, transpose=False), choice).read()
        names = list(as_keys(table.carried[0])) if table.carried.num_columns else []
        self.choice = replace(self.choice, keep=())
        carried = {"name": table.feature_names} if table.feature_names else {}
        return matrix_blocks(table.features.T, carried, names)

    def _chunks(self, blocks: Iterator[Block]) -> Iterator[Table]:
        if (first := next(blocks, None)) is None:
            raise ValueError("the file is empty")
        self.roles = choose_features(first, self.options, self.choice)
        self.numbers, totals, n_rows = self.roles.numbers, Totals(), 0
        names = list(self.choice.model_names or self.roles.features)
        is_plain = first.matrix is None and not self.roles.vector_width
        for block in chain([first], blocks):
            values, carried = self.roles.split(block)
            for row in totals.find(values, carried, footer=True) if is_plain else ():
                raise ValueError(f"{block.place(row)} is a row of totals, not an observation: delete it")
            values = prepared(values, self.choice)
            if (gaps := self._rows_with_gaps(values, block)).size and self.choice.missing == "drop":
                self.dropped += (n_rows + gaps).tolist()
                rows = np.delete(np.arange(len(block.positions)), gaps)
                values, carried = values[rows], carried.take(rows)
            n_rows += len(block.positions)
            yield Table(values, names if block.named and not self.roles.vector_width else None, carried)
        if self.dropped:
            warn(f"{self.path}: dropped {len(self.dropped):,} of {n_rows:,} rows for gaps", stacklevel=1)

    def _rows_with_gaps(self, values: Any, block: Block) -> np.ndarray:
        """Refuses a cell that is no number, and a gap unless the user has said what to do about gaps."""
        stored = values.data if sparse.issparse(values) else values
        if not (bad := ~np.isfinite(stored)).any():
            return np.empty(0, int)
        rows, columns = np.nonzero(bad) if stored is values else (axis[bad] for axis in values.tocoo().coords)
        is_fault = np.isinf(stored[bad])
        if self.choice.missing and not is_fault.any():
            return np.unique(rows)
        first = is_fault.argmax() if self.choice.missing else 0
        problem = self.roles.complaint(block, rows[first], columns[first])
        advice = "" if "pass --" in problem else _FOR_FAULTS if is_fault[first] else _FOR_GAPS
        if advice == _FOR_FAULTS and block.matrix is None and np.isinf(values[0]).mean() > 0.5:
            advice = ". If this is the header, pass --skip for the lines above it"
        raise ValueError(f"{block.place(rows[first])}, {problem}{advice}")
