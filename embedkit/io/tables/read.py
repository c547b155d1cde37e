"""Any supported file as features and carried columns, whole or in chunks."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from embedkit.io.tables.columns import Choice, choose_features, in_model_order, model_columns, select
from embedkit.io.tables.formats import reader_for
from embedkit.io.tables.numbers import NumberReader, is_quantity
from embedkit.io.tables.table import Block, ReadOptions, Table, abridged, make_cells
from embedkit.io.tables.totals import Totals

_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException, UnicodeError)
_TOO_LARGE = "Fit a sample, then run `embedkit place`, which reads in chunks."


class TableReader:
    """Reads one file. The first block of rows decides the roles of the columns."""

    def __init__(self, path: Path, options: ReadOptions | None = None, choice: Choice | None = None):
        self.path = path
        self.options = options or ReadOptions()
        self.choice = choice or Choice()
        self.notes: list[str] = []
        self.numbers = NumberReader(self.options.decimal)

    def read(self) -> Table:
        chunks, size = [], 0
        for chunk in self.chunks():
            chunks.append(chunk)
            size += getattr(chunk.features, "nbytes", 0) + chunk.carried.nbytes
            if size > 1 << 28:  # small files need not wait for torch
                from embedkit.core.device import CPU, require_memory

                require_memory(3 * size, CPU, f"Mapping even the start of {self.path}", _TOO_LARGE)
        parts = [chunk.features for chunk in chunks]
        if isinstance(parts[0], np.ndarray):
            features = np.empty((sum(map(len, chunks)), parts[0].shape[1]), parts[0].dtype)
            np.concatenate(parts, out=features)
        else:
            from scipy import sparse

            features = sparse.vstack(parts, format="csr")
        carried = [chunk.carried for chunk in chunks]
        whole = pa.concat_tables(carried) if carried[0].num_columns else make_cells({}, features.shape[0])
        return Table(features, chunks[0].feature_names, whole)

    def chunks(self) -> Iterator[Table]:
        """At least one chunk, even of a file without rows. Every error names the file."""
        try:
            yield from self._chunks()
        except _DAMAGE as error:
            raise ValueError(
                f"{self.path}: the file is damaged or not what its name says ({error})"
            ) from None
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None
        except OSError as error:
            raise ValueError(f"{self.path}: {error.strerror or error}") from None

    def _chunks(self) -> Iterator[Table]:
        features: list[str] | None = None
        totals, last = Totals(), None
        for block in reader_for(self.path)(self.path, self.options):
            if block.matrix is not None:
                yield self._from_matrix(block)
                continue
            if features is None:
                features = choose_features(block, self.choice)
                self.numbers = NumberReader(self.options.decimal, block.delimiter)
                self.notes = list(block.notes)
            values = self.numbers.read(block.cells.select(features).columns)
            self._require_finite(values, block, features, is_first=last is None)
            names = list(self.choice.model_names or features) if block.named else None
            used = set(features)
            carried = block.cells.select([name for name in block.cells.column_names if name not in used])
            if rows := totals.labelled_sums(values, carried):
                raise _totals_error(block, rows[0])
            last = (block, values, carried) if len(values) else last
            yield Table(values, names, carried)
        if last is not None and (row := totals.footer(*last[1:])) is not None:
            raise _totals_error(last[0], row)

    def _require_finite(self, values: np.ndarray, block: Block, features: list[str], is_first: bool) -> None:
        bad = ~np.isfinite(values)
        if not bad.any():
            return
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        name = features[column]
        cell = block.cells[name][row].as_py()
        message = f"{block.unit} {block.positions[row]}, column {name!r}: {self.numbers.complaint(cell)}"
        if is_first and row == 0 and bad[0].mean() > 0.5 and not is_quantity(str(cell)):
            message += ". If this is a second header or a row of units, delete it or pass --skip"
        elif self.choice.model_width is None and "pass --" not in message:
            message += f". Correct it, or pass --keep {name!r} if the column is not a feature"
        raise ValueError(message)

    def _from_matrix(self, block: Block) -> Table:
        matrix, names, choice = block.matrix, block.matrix_names, self.choice
        labels = names or [f"column_{j + 1}" for j in range(matrix.shape[1])]
        wanted = labels
        if choice.features:
            wanted = in_model_order(select(choice.features, labels), choice)
        elif names and choice.model_names is not None:
            wanted = model_columns(choice.model_names, names)
        if wanted != labels:
            index = {name: j for j, name in enumerate(labels)}
            matrix = matrix[:, [index[name] for name in wanted]]
        select(choice.keep, block.cells.column_names)
        if choice.model_width not in (None, len(wanted)):
            raise ValueError(f"the model takes {choice.model_width} features but there are {len(wanted)}")
        if not np.isfinite(matrix if isinstance(matrix, np.ndarray) else matrix.data).all():
            dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
            row, column = np.argwhere(~np.isfinite(dense))[0]
            place = f"row {block.positions[row]}, column {wanted[column]!r}"
            raise ValueError(f"{place}: {dense[row, column]} is not a finite number")
        return Table(matrix, list(choice.model_names or wanted) if names else None, block.cells)

    def describe(self, table: Table) -> str:
        """Which columns are features, which are carried, and what was assumed about the file."""
        width = table.features.shape[1]
        parts = [f"{width} feature{'s' * (width != 1)}"]
        if table.feature_names:
            parts[0] += f" ({abridged(table.feature_names, 24 if width <= 24 else 8)})"
        if table.carried.num_columns:
            parts.append(f"carried, not features: {abridged(table.carried.column_names, 24)}")
        if self.numbers.decimal == ",":
            parts.append("decimal commas")
        return "; ".join(parts + self.notes)


def _totals_error(block: Block, row: int) -> ValueError:
    return ValueError(
        f"{block.unit} {block.positions[row]} is a row of totals, not an observation: delete it"
    )
