"""Which columns are features."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from embedkit.data.types import Matrix
from embedkit.io.tables.numbers import NumberReader, end_to_end, is_text, matches, read_vectors, vector_width
from embedkit.io.tables.table import UNNAMED, Block, Choice, ReadOptions, abridged, choose_entry

COORDINATE = re.compile(r"(?i)tsne_\d+")
_NEVER_MEASURED = re.compile(r"(?i)|unnamed: \d+(\.\d+)?|\.\.\.1|(input_)*tsne_\d+|labels?|target|timestamp")
_ROW_NAMES = r"(.*[ _.-])?id|(?-i:.*[a-z]I[dD])|index|idx|date|#|no\.|record|serial.?(no|number)?"
_CLASS_NAMES = r"(.*[ _.-])?(label|class|cluster)|category|y|(leiden|louvain).*|seurat_clusters|cell_?type"
_CODE_IF_WHOLE = re.compile(rf"(?i){_ROW_NAMES}|{_CLASS_NAMES}|(is_?)?(anomaly|outlier)|changepoint")
_UNIT_NAME = re.compile(r"(?i)unit|engine|machine|device|subject|patient|individual|frame|run|batch|trial")
_TIME_NAME = re.compile(r"(?i)time|date|year|epoch|created|updated|_at$|^ts?$|^sec(onds)?$")
_PLAIN_NUMBER = r"^ *-?(?:0|[1-9]\d*)(?:[.,]\d+)?(?:[eE][-+]?\d+)?$"
_EPOCH_SECONDS = (6e8, 2.6e9)  # the years 1989 to 2052
_FEWEST_ROWS = 10  # fewer can count up by chance
_SAMPLE_CELLS = 100_000
_MANY_COLUMNS = 10  # plain columns that rival a vector of any length


class Roles(NamedTuple):
    features: list[str]  # columns of numbers, or one column of vectors
    vector_width: int
    left_out: dict[str, str]  # why other columns are no features
    numbers: NumberReader

    def split(self, block: Block) -> tuple[Matrix, pa.Table]:
        """The values of the features, as `NumberReader.read` gives them, and the carried columns."""
        if block.matrix is None:
            used, columns = set(self.features), block.cells.select(self.features).columns
            width, others = self.vector_width, [name for name in block.cells.column_names if name not in used]
            values = read_vectors(columns[0], width) if width else self.numbers.read(columns)
            return values, block.cells.select(others)
        if self.features == block.matrix_names:
            return block.matrix, block.cells
        counts = Counter(block.matrix_names) | Counter(self.features)  # genes, unlike columns, can repeat
        if repeated := [name for name in dict.fromkeys(self.features) if counts[name] > 1]:
            raise ValueError(f"columns cannot be matched by name, as these repeat: {abridged(repeated)}")
        index = {name: j for j, name in enumerate(block.matrix_names)}
        return block.matrix[:, [index[name] for name in self.features]], block.cells

    def complaint(self, block: Block, row: int, feature: int) -> str:
        """Why a value is not a finite number."""
        name = self.features[0 if self.vector_width else feature]
        cell = block.cells[name][row].as_py() if block.matrix is None else self.split(block)[0][row, feature]
        if self.vector_width and cell:
            return f"column {name!r}: {str(cell)[:80]!r} is not {self.vector_width} finite numbers"
        return f"column {name!r}: {self.numbers.complaint(cell)}"


def _folded(name: str) -> str:
    return re.sub(r"^(fields|tags)\.", "", unicodedata.normalize("NFC", name or UNNAMED).strip().casefold())


def match_names(wanted: Sequence[str], names: Sequence[str]) -> list[str | None]:
    """The column for each wanted name: spelled alike or, failing that, alone in differing by case."""
    exact = set(names)
    folded: dict[str, str | None] = {}
    for name in exact - set(wanted) if not exact.issuperset(wanted) else ():
        folded[_folded(name)] = None if _folded(name) in folded else name
    return [name if name in exact else folded.get(_folded(name)) for name in wanted]


def select(requests: Sequence[str], names: Sequence[str]) -> list[str]:
    """The columns meant by names, comma-separated lists of names, and patterns such as `pixel*`."""
    chosen = []
    for request in requests:
        parts = [request] if match_names([request], names)[0] is not None else request.split(",")
        for part, name in zip(parts, match_names(parts, names), strict=True):
            found = [name] if name is not None else [n for n in names if fnmatchcase(n, part.strip())]
            if not found:
                raise ValueError(f"there is no column {part!r}; the columns are {abridged(names, 12)}")
            chosen += found
    return list(dict.fromkeys(chosen))


def choose_features(block: Block, options: ReadOptions, choice: Choice) -> Roles:
    """The features of a table's first block, in the order that the model, if there is one, expects."""
    cells, wanted, left_out = block.cells, choice.model_names or (), dict[str, str]()
    names, kept = block.matrix_names or cells.column_names, set(select(choice.keep, cells.column_names))
    free = [name for name in select(choice.features, names) or names if name not in kept]
    found = match_names(wanted, free if choice.features else names)
    features = [name for name in found if name is not None]
    if choice.features:
        features = features if len(features) == len(free) == choice.model_width else free
    elif wanted and block.named and (features or not any(map(vector_width, cells.columns))):
        if missing := [name for name, column in zip(wanted, found, strict=True) if column is None]:
            raise ValueError(f"the model needs columns that are missing: {abridged(missing, 12)}")
    elif block.matrix is not None or len(cells) == 0:
        features = list(block.matrix_names or free[: choice.model_width])
    elif choice.coordinates and any(map(COORDINATE.fullmatch, names)):
        features = sorted(filter(COORDINATE.fullmatch, names), key=lambda name: int(name[5:]))
    else:
        left_out = _not_measured(cells.select(free), block.labels, choice)
        features = _features(cells.select(free), left_out, options.key, choice.model_width)
    if not features:
        advice = "name them with --features, or pass --delimiter or --skip if the table was not found"
        raise ValueError(f"no column of measurements among {abridged(names)}: {advice}")
    width = vector_width(cells[features[0]]) if len(features) == 1 and block.matrix is None else 0
    if choice.model_width not in (None, count := width or len(features)):
        advice = f"({abridged(features)}): choose them with --features or --keep"
        raise ValueError(f"the model takes {choice.model_width} features but there are {count} {advice}")
    return Roles(features, width, left_out, NumberReader(options.decimal, block.delimiter, choice.na_values))


def _features(cells: pa.Table, left_out: dict[str, str], key: str | None, width: int | None) -> list[str]:
    """A column of vectors displaces a few columns of numbers, such as counts of tokens, but not many."""
    names = [name for name in cells.column_names if name not in left_out]
    for name in (name for name in left_out if name.endswith(".indices") and any(cells[name].to_pylist())):
        raise ValueError(f"{name!r} belongs to sparse vectors: save them dense, or choose other --features")
    widths = {name: vector_width(cells[name]) for name, why in left_out.items() if why == "vectors"}
    if not (usable := [name for name in widths if width in (None, widths[name])]):
        return names
    vector = choose_entry(key if key in widths else None, usable, "column of vectors")
    are_many = len(names) >= min(max(widths[vector] / 2, 2), _MANY_COLUMNS)
    if are_many and key != vector and width in (None, len(names)):
        advice = f"pass --features {vector!r} or --keep {vector!r}"
        raise ValueError(f"the features could be the vectors in {vector!r}, or {abridged(names)}: {advice}")
    left_out |= dict.fromkeys(names, "beside vectors")
    return [vector]


def measured_columns(cells: pa.Table, choice: Choice) -> list[str]:
    """The columns that a fit might map: numbers that are no ids, labels or times, and vectors."""
    left_out = _not_measured(cells, (), choice) if cells.num_columns and len(cells) else {}
    return [name for name in cells.column_names if left_out.get(name, "vectors") == "vectors"]


def _not_measured(cells: pa.Table, labels: Sequence[str], choice: Choice) -> dict[str, str]:
    """The columns that are no measurements, each with the reason."""
    columns = dict(zip(cells.column_names, cells.columns, strict=True))
    numbers, has_x, left_out = NumberReader(gaps=choice.na_values), "x" in columns or "X" in columns, {}
    # Plain numbers are recognised all at once, which makes wide tables quick.
    is_plain = matches(end_to_end(cells.columns), _PLAIN_NUMBER).reshape(-1, len(cells)).min(axis=1)
    plain = set(compress((name for name, column in columns.items() if is_text(column)), is_plain))
    for name, column in columns.items():
        is_code_name = _CODE_IF_WHOLE.fullmatch(name) and not (has_x and name in ("y", "Y"))
        if name not in plain and vector_width(column):
            left_out[name] = "vectors"
        elif name not in plain and not numbers.is_numeric(column):
            left_out[name] = "not numbers"
        elif name in labels or _NEVER_MEASURED.fullmatch(name) or (name not in plain and _is_padded(column)):
            left_out[name] = "labels or codes"
        elif is_code_name and not matches(column.cast(pa.string()), r"[.,]\d*[1-9]").any():
            left_out[name] = "whole numbers with a label's name"
    names = [name for name in columns if name not in left_out]
    if len(names) not in (0, choice.model_width) and len(cells) >= _FEWEST_ROWS:
        sample = cells.select(names).slice(0, max(_SAMPLE_CELLS // len(names), 3 * _FEWEST_ROWS))
        left_out |= _counters(numbers.read(sample.columns), names)
    return left_out


def _is_padded(cells: pa.ChunkedArray) -> bool:
    """Codes such as 007 and postcodes give themselves away by leading zeros, unless those are a lone slip."""
    padded = is_text(cells) and matches(cells, r"^ *\d+ *$").all() and matches(cells, r"^ *0\d\d").sum()
    return bool(padded > 1 or (padded == 1 and len(set(map(len, cells.drop_null().to_pylist()))) == 1))


@np.errstate(all="ignore")
def _counters(values: np.ndarray, names: list[str]) -> dict[str, str]:
    """The columns that only number or time the rows, each with what it is."""
    is_whole, steps = ~(values > np.floor(values)).any(axis=0), np.diff(values, axis=0)
    is_timed = np.array([bool(_TIME_NAME.search(name)) for name in names])
    usual = np.median(np.nan_to_num(steps[:100]), axis=0)
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    is_even = (usual != 0) & ((abs(steps - usual) <= 1e-3 * abs(usual)).mean(axis=0) >= 0.75)
    # Counters skip rows, and start again from 0 or 1. Doses or speeds that are swept over and over do not.
    from_one, turns = np.isin(ends[0], (0, 1)), steps * usual < 0
    is_counter = is_even & (is_timed | (is_whole & ((from_one & (usual == 1)) | (turns.mean(axis=0) < 0.01))))
    # Units are numbered 1, 1, 2, 2, 3. So are sorted grades, but no counter starts again with each of those.
    for j in np.flatnonzero(from_one & np.isin(steps, (0, 1)).all(axis=0) & steps.any(axis=0)):
        is_counter[j] |= bool(_UNIT_NAME.match(names[j])) or (turns.T[is_even] == steps[:, j]).all(1).any()
    # Serial numbers come in any order. Chance would repeat one number for every two that are neighbours.
    spacing = np.diff(np.sort(values, axis=0), axis=0)
    is_counter |= is_whole & (spacing > 0).all(axis=0) & ((spacing == 1).sum(axis=0) >= 24)
    seconds = ends / 1000 ** np.round(np.log10(ends[0] / 1e9) / 3).clip(0, 3)  # from ms, µs or ns
    is_ordered = abs(np.sign(np.nan_to_num(steps)).sum(axis=0)) > 0.8 * (abs(steps) > 0).sum(axis=0)
    is_epoch = (seconds[0] > _EPOCH_SECONDS[0]) & (seconds[1] < _EPOCH_SECONDS[1]) & (is_timed | is_ordered)
    counters = dict.fromkeys(compress(names, is_counter), "counters")
    return counters | dict.fromkeys(compress(names, is_epoch), "epoch times")
