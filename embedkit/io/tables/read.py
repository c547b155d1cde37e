"""Any supported file as features and carried columns, whole or in chunks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from embedkit.io.tables.checks import Totals, prepared, refuse_gap_codes
from embedkit.io.tables.columns import Roles, choose_features, column_indices
from embedkit.io.tables.formats import read_blocks
from embedkit.io.tables.numbers import NumberReader
from embedkit.io.tables.table import Block, Choice, ReadOptions, Table, abridged, make_cells, matrix_blocks
from embedkit.io.tables.text import Source
from embedkit.io.tables.values import as_keys

_TOO_LARGE = "Fit a sample, then run `embedkit place`, which reads in chunks."
_FOR_GAPS = (
    ". Pass --missing drop to leave out the rows with gaps, or --missing fill to estimate their values"
)
_FOR_FAULTS = (
    ". Correct it, or pass --na-values if it stands for a gap, or --keep if the column is no feature"
)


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
    ...     table = TableReader(path, choice=Choice(missing="drop")).read()
    >>> table.feature_names, table.features.tolist(), table.carried.to_pydict()
    (['mass', 'length'], [[4.5, 46.0]], {'name': ['Tom']})
    """

    def __init__(self, path: Path, options: ReadOptions | None = None, choice: Choice | None = None):
        self.path, self.options, self.choice = Path(path), options or ReadOptions(), choice or Choice()
        self.numbers, self.roles = NumberReader(), Roles([])
        self.notes: list[str] = []
        self.dropped: list[int] = []

    def read(self) -> Table:
        """The whole file."""
        with self._naming_the_file():
            return self._joined(self._chunks())

    def chunks(self) -> Iterator[Table]:
        """The file in pieces of about 8 MB; one at least, even of a file without rows."""
        with self._naming_the_file():
            yield from self._chunks()

    def names(self) -> list[str]:
        """What messages call each feature."""
        features = self.roles.features
        return [f"{features[0]}[{j}]" for j in range(self.roles.vector_width)] or features

    def describe(self, table: Table) -> str:
        """Which columns are features, which are carried and why, and what was assumed about the file."""
        width, groups = table.features.shape[1], dict[str, list[str]]()
        for name in table.carried.column_names:
            groups.setdefault(self.roles.left_out.get(name, ""), []).append(name)
        features = "the vectors in " * bool(self.roles.vector_width) + abridged(
            self.roles.features, 24 if width <= 24 else 8
        )
        carried = ", ".join(
            abridged(names, 12) + f" ({why})" * bool(why)
            for why, names in sorted(groups.items(), reverse=True)
        )
        parts = [f"{width} feature{'s' * (width != 1)} ({features})"]
        parts += [f"carried, not features: {carried}"] if carried else []
        parts += ["decimal commas"] if self.numbers.decimal == "," else []
        return "; ".join(parts + self.notes)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError) as error:
            raise ValueError(f"{self.path}: {getattr(error, 'strerror', None) or error}") from None

    def _joined(self, pieces: Iterable[Table]) -> Table:
        chunks, size = [], 0
        for chunk in pieces:
            chunks.append(chunk)
            size += getattr(chunk.features, "nbytes", 0) + chunk.carried.nbytes
            if size > 1 << 28:  # small files need not wait for torch
                from embedkit.core.device import CPU, require_memory

                require_memory(3 * size, CPU, f"Mapping even the start of {self.path}", _TOO_LARGE)
        parts, n_rows, choice = [chunk.features for chunk in chunks], sum(map(len, chunks)), self.choice
        if isinstance(parts[0], np.ndarray):
            features = np.empty((n_rows, parts[0].shape[1]), np.result_type(*{part.dtype for part in parts}))
            np.concatenate(parts, out=features)
            if n_rows and not (choice.model_width or choice.coordinates or "none" in choice.na_values):
                refuse_gap_codes(features, self.names())
        else:
            from scipy import sparse

            features = sparse.vstack(parts, format="csr")
        carried = [chunk.carried for chunk in chunks]
        whole = pa.concat_tables(carried) if carried[0].num_columns else make_cells({}, n_rows)
        return Table(features, chunks[0].feature_names, whole)

    def _transposed(self) -> Iterator[Block]:
        """The file's columns of numbers as rows. Its first other column names the features."""
        choice = Choice(
            keep=self.choice.keep,
            missing=self.choice.missing and "fill",
            na_values=[*self.choice.na_values, "none"],
        )
        inner = TableReader(self.path, replace(self.options, transpose=False), choice)
        table = inner._joined(inner._chunks())
        matrix = table.features.T if isinstance(table.features, np.ndarray) else table.features.T.tocsr()
        names = list(as_keys(table.carried[0])) if table.carried.num_columns else []
        self.choice = replace(self.choice, keep=())
        return matrix_blocks(matrix, {"name": table.feature_names} if table.feature_names else {}, names)

    def _chunks(self) -> Iterator[Table]:
        source = Source(self.path, self.options, self.choice, self.notes)
        blocks = self._transposed() if self.options.transpose else read_blocks(source)
        choice, totals, n_rows = self.choice, Totals(), 0
        for index, block in enumerate(blocks):
            if index == 0:
                self.roles = choose_features(block, choice, self.options.key)
                self.numbers = NumberReader(self.options.decimal, block.delimiter, choice.na_values)
            features, values, carried = self.roles.features, block.matrix, block.cells
            if values is None:
                values, carried = self.roles.split(block.cells, self.numbers)
                for row in totals.find(values, carried, footer=True):
                    raise ValueError(f"{block.place(row)} is a row of totals, not an observation: delete it")
            elif features != block.matrix_names:
                values = values[:, column_indices(features, block.matrix_names)]
            if isinstance(values, np.ndarray):
                values = prepared(values, choice)
            else:
                values.data = prepared(values.data, choice)
            if (gaps := self._rows_with_gaps(values, block)).size and choice.missing == "drop":
                self.dropped += (n_rows + gaps).tolist()
                rows = np.delete(np.arange(len(block.positions)), gaps)
                values, carried = values[rows], carried.take(rows)
            n_rows += len(block.positions)
            is_named = block.named and not self.roles.vector_width
            yield Table(values, list(choice.model_names or features) if is_named else None, carried)
        if self.dropped:
            self.notes.append(f"dropped {len(self.dropped):,} of {n_rows:,} rows for their gaps")

    def _rows_with_gaps(self, values: Any, block: Block) -> np.ndarray:
        """Refuses a cell that is no number, and a gap unless the user has said what to do about gaps."""
        stored = values if isinstance(values, np.ndarray) else values.data
        if not (bad := ~np.isfinite(stored)).any():
            return np.empty(0, int)
        rows, columns = np.nonzero(bad) if stored is values else (axis[bad] for axis in values.tocoo().coords)
        is_fault = np.isinf(found := stored[bad])
        if self.choice.missing and not is_fault.any():
            return np.unique(rows)
        first = is_fault.argmax() if self.choice.missing else 0
        problem = f"column {self.names()[columns[first]]!r}: {found[first]} is not a finite number"
        if block.matrix is None:
            problem = self.roles.complaint(block.cells, rows[first], columns[first], self.numbers)
        advice = "" if "pass --" in problem else _FOR_FAULTS if is_fault[first] else _FOR_GAPS
        raise ValueError(f"{block.place(rows[first])}, {problem}{advice}")
