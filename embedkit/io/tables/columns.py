"""Which columns are features."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedkit.io.tables.numbers import NumberReader, end_to_end, is_text, matches
from embedkit.io.tables.table import UNNAMED, Block, Choice, abridged, choose_entry
from embedkit.io.tables.vectors import read_vectors, vector_width

COORDINATE = re.compile(r"(?i)tsne_\d+")
_NEVER_MEASURED = re.compile(r"(?i)|unnamed: \d+(\.\d+)?|\.\.\.1|(input_)*tsne_\d+|labels?|target|timestamp")
_CODE_IF_WHOLE = re.compile(
    r"(?i:(.*[ _.-])?(id|label|class|cluster)|index|idx|category|date|#|no\.?|record|serial.?(no|number)?|y"
    r"|(leiden|louvain).*|seurat_clusters|cell_?type|(is_?)?(anomaly|outlier)|changepoint)|.*[a-z]I[dD]"
)
_TIME_NAME = re.compile(r"(?i)time|date|epoch|created|updated|_at$|^ts?$|^sec(onds)?$")
_PLAIN_NUMBER = r"^ *-?(?:0|[1-9]\d*)(?:[.,]\d+)?(?:[eE][-+]?\d+)?$"
_EPOCH_SECONDS = (6e8, 2.6e9)  # the years 1989 to 2052
_FEWEST_ROWS = 10  # fewer can count up by chance
_MANY_COLUMNS = 10  # plain columns that rival a vector of any length


@dataclass(frozen=True)
class Roles:
    features: list[str]  # columns of numbers, or one column of vectors
    vector_width: int = 0
    left_out: dict[str, str] = field(default_factory=dict)  # why other columns are no features

    def split(self, cells: pa.Table, numbers: NumberReader) -> tuple[np.ndarray, pa.Table]:
        """The values of the features, as `NumberReader.read` gives them, and the carried columns."""
        used, columns = set(self.features), cells.select(self.features).columns
        values = read_vectors(columns[0], self.vector_width) if self.vector_width else numbers.read(columns)
        return values, cells.select([name for name in cells.column_names if name not in used])

    def complaint(self, cells: pa.Table, row: int, feature: int, numbers: NumberReader) -> str:
        name = self.features[0 if self.vector_width else feature]
        if (cell := cells[name][row].as_py()) and self.vector_width:
            return f"column {name!r}: {str(cell)[:80]!r} is not {self.vector_width} finite numbers"
        return f"column {name!r}: {numbers.complaint(cell)}"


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


def model_columns(model_names: Sequence[str], names: Sequence[str]) -> list[str]:
    found = match_names(model_names, names)
    if missing := [wanted for wanted, name in zip(model_names, found, strict=True) if name is None]:
        raise ValueError(f"the model needs columns that are missing: {abridged(missing, 12)}")
    return [name for name in found if name is not None]


def column_indices(wanted: list[str], names: Sequence[str]) -> list[int]:
    """Where a matrix has the wanted columns. Its names, unlike a table's, can repeat."""
    index, counts = {name: j for j, name in enumerate(names)}, Counter(names) | Counter(wanted)
    if repeated := [name for name in dict.fromkeys(wanted) if counts[name] > 1]:
        raise ValueError(f"columns cannot be matched by name, as these names repeat: {abridged(repeated)}")
    return [index[name] for name in wanted]


def choose_features(block: Block, choice: Choice, key: str | None = None) -> Roles:
    """The features of a table's first block, in the order that the model, if there is one, expects."""
    cells, model_names = block.cells, choice.model_names or ()
    names, kept = block.matrix_names or cells.column_names, set(select(choice.keep, cells.column_names))
    left_out: dict[str, str] = {}
    if choice.features:
        features = [name for name in select(choice.features, names) if name not in kept]
        in_order = [name for name in match_names(model_names, features) if name is not None]
        features = in_order if len(in_order) == len(features) == choice.model_width else features
    elif model_names and block.named and (any(match_names(model_names, names)) or not _vectors(cells)):
        features = model_columns(model_names, names)
    elif block.matrix is not None:
        features = list(names)
    elif choice.coordinates and any(map(COORDINATE.fullmatch, names)):
        features = sorted(filter(COORDINATE.fullmatch, names), key=lambda name: int(name[5:]))
    elif len(cells) == 0:
        features = [name for name in names if name not in kept][: choice.model_width]
    else:
        features, left_out = _measured(cells.drop_columns([*{*kept, *block.labels}]), choice, key)
        left_out |= dict.fromkeys(block.labels, "marked so in the file")
    if not features:
        advice = "name them with --features, or pass --delimiter or --skip if the table was not found"
        raise ValueError(f"no column of measurements among {abridged(names)}: {advice}")
    width = vector_width(cells[features[0]]) if len(features) == 1 and block.matrix is None else 0
    if choice.model_width not in (None, width or len(features)):
        raise ValueError(
            f"the model takes {choice.model_width} features but there are {width or len(features)} "
            f"({abridged(features)}): choose them with --features or --keep"
        )
    return Roles(features, width, left_out)


def _vectors(cells: pa.Table) -> dict[str, int]:
    return {name: width for name in cells.column_names if (width := vector_width(cells[name]))}


def _measured(cells: pa.Table, choice: Choice, key: str | None) -> tuple[list[str], dict[str, str]]:
    """The columns that measure something, as against those that name a row or its class, with the reasons."""
    columns = dict(zip(cells.column_names, cells.columns, strict=True))
    texts = [name for name, column in columns.items() if is_text(column)]
    is_plain = matches(end_to_end(cells.columns), _PLAIN_NUMBER).reshape(-1, len(cells)).all(axis=1)
    others = cells.drop_columns(np.array(texts, object)[is_plain].tolist())
    numbers, vectors = NumberReader(gaps=choice.na_values), _vectors(others)
    left_out = {name: "not numbers" for name in others.column_names if not numbers.is_numeric(others[name])}
    left_out |= {name: "codes" for name in others.column_names if _has_padded_codes(others[name])}
    left_out |= dict.fromkeys(vectors, "vectors")
    left_out |= dict.fromkeys(filter(_NEVER_MEASURED.fullmatch, columns), "by name")
    for name in filter(_CODE_IF_WHOLE.fullmatch, [name for name in columns if name not in left_out]):
        is_axis = name in "yY" and ("x" in columns or "X" in columns)
        if not is_axis and not matches(columns[name].cast(pa.string()), r"[.,]\d*[1-9]").any():
            left_out[name] = "whole numbers, by name"
    names = [name for name in columns if name not in left_out]
    if names and len(names) != choice.model_width and len(cells) >= _FEWEST_ROWS:
        left_out |= _counters(numbers.read([columns[name] for name in names]), names)
        names = [name for name in names if name not in left_out]
    if usable := [name for name, width in vectors.items() if choice.model_width in (None, width)]:
        vector = choose_entry(key if key in columns else None, usable, "column of vectors")
        are_many = len(names) >= min(max(vectors[vector] / 2, 2), _MANY_COLUMNS)
        if are_many and key != vector and choice.model_width in (None, len(names)):
            raise ValueError(
                f"the features could be the vectors in {vector!r} or the columns {abridged(names)}: "
                f"pass --features {vector!r} or --keep {vector!r}"
            )
        return [vector], left_out | dict.fromkeys(names, "beside the vectors")
    return names, left_out


def _has_padded_codes(cells: pa.ChunkedArray) -> bool:
    """Codes such as 007 and postcodes give themselves away by leading zeros, unless those are a lone slip."""
    if not is_text(cells) or not matches(cells, r"^\s*\d+\s*$").all():
        return False
    padded = matches(cells, r"^\s*0\d\d").sum()
    return padded > 1 or (padded == 1 and len(pc.unique(pc.utf8_length(cells))) == 1)


@np.errstate(all="ignore")
def _counters(values: np.ndarray, names: list[str]) -> dict[str, str]:
    """The columns that only number or time the rows, each with what it is."""
    is_whole = ~(values % 1 > 0).any(axis=0)
    is_timed = np.array([bool(_TIME_NAME.search(name)) for name in names])
    steps = np.diff(values, axis=0)
    usual = np.median(np.nan_to_num(steps[:100]), axis=0)
    # Counters skip rows, wrap around and start again for each unit; serial numbers come in any order.
    is_even = (usual != 0) & ((abs(steps - usual) <= 1e-3 * abs(usual)).mean(axis=0) >= 0.75)
    is_serial = is_whole & (np.ptp(values, axis=0) < 2 * len(values)) & (len(values) >= 3 * _FEWEST_ROWS)
    is_serial[is_serial] = np.diff(np.sort(values[:, is_serial], axis=0), axis=0).all(axis=0)
    seconds = values[0] / 1000 ** np.round(np.log10(values[0] / 1e9) / 3).clip(0, 3)  # from ms, µs or ns
    is_epoch = (seconds > _EPOCH_SECONDS[0]) & (seconds < _EPOCH_SECONDS[1])
    is_epoch &= is_timed | (abs(np.sign(steps).sum(axis=0)) > 0.8 * (steps != 0).sum(axis=0))
    found = {names[j]: "counter" for j in np.flatnonzero((is_even & (is_whole | is_timed)) | is_serial)}
    return found | {names[j]: "epoch time" for j in np.flatnonzero(is_epoch)}
