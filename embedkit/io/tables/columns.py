"""Which columns are features."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pyarrow as pa
import pyarrow.compute as pc

from embedkit.io.tables.numbers import are_plain_numbers, count_matches, is_numeric, is_text
from embedkit.io.tables.table import Block, abridged

COORDINATE = re.compile(r"(?i)tsne_\d+")
_NEVER_MEASURED = re.compile(r"(?i)|unnamed: \d+(\.\d+)?|\.\.\.1|(input_)*tsne_\d+|labels?|target|timestamp")
_CODE_IF_WHOLE = re.compile(r"(?i:(.*[ _.-])?id|index|idx|class|cluster|category|date|#)|.*[a-z]I[dD]")
_GROUP = 128  # columns that are first judged together, which makes wide tables quick


@dataclass(frozen=True)
class Choice:
    """What the user, or a fitted model, says about the columns."""

    features: Sequence[str] = ()  # names or patterns; by default, the columns of measurements
    keep: Sequence[str] = ()  # names or patterns that are never features
    model_names: Sequence[str] | None = None
    model_width: int | None = None
    coordinates: bool = False  # the table is a map: take tsne_1, tsne_2, ... if it has them


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def match_names(wanted: Sequence[str], names: Sequence[str]) -> list[str | None]:
    """The column for each wanted name: spelled alike or, failing that, alone in differing by case."""
    exact = set(names)
    folded: dict[str, str | None] = {}
    for name in exact - set(wanted):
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
                raise ValueError(f"there is no column {part!r}; the columns are {abridged(list(names), 12)}")
            chosen += found
    return list(dict.fromkeys(chosen))


def select_one(request: str, names: Sequence[str]) -> str:
    found = select([request], names)
    if len(found) > 1:
        raise ValueError(f"{request!r} means several columns ({abridged(found)}) where one is needed")
    return found[0]


def choose_features(block: Block, choice: Choice) -> list[str]:
    """The feature columns of a table, in the order that the model, if there is one, expects."""
    names = block.cells.column_names
    kept = {*select(choice.keep, names), *block.index}
    if choice.model_names is not None and block.named and not choice.features:
        return model_columns(choice.model_names, names)
    if choice.features:
        features = in_model_order([n for n in select(choice.features, names) if n not in kept], choice)
    elif choice.coordinates and any(map(COORDINATE.fullmatch, names)):
        features = sorted(filter(COORDINATE.fullmatch, names), key=lambda name: int(name[5:]))
    elif len(block.cells) == 0:
        features = [name for name in names if name not in kept][: choice.model_width]
    else:
        features = _measured(block.cells.select([name for name in names if name not in kept]))
    if not features:
        raise ValueError(
            f"no column of measurements among {abridged(names)}: name them with --features, "
            "or pass --delimiter or --skip if the table was not found"
        )
    if choice.model_width not in (None, len(features)):
        raise ValueError(
            f"the model takes {choice.model_width} features but there are {len(features)} "
            f"({abridged(features)}): choose them with --features or --keep"
        )
    return features


def in_model_order(features: list[str], choice: Choice) -> list[str]:
    """Chosen columns in the model's order if they bear its names, and otherwise as they were given."""
    found = [name for name in match_names(choice.model_names or (), features) if name is not None]
    return found if len(found) == len(features) == choice.model_width else features


def model_columns(model_names: Sequence[str], names: Sequence[str]) -> list[str]:
    found = match_names(model_names, names)
    if missing := [wanted for wanted, name in zip(model_names, found, strict=True) if name is None]:
        raise ValueError(f"the model needs columns that are missing: {abridged(missing, 12)}")
    return [name for name in found if name is not None]


def _measured(table: pa.Table) -> list[str]:
    names, columns, found = table.column_names, table.columns, []
    for start in range(0, len(names), _GROUP):
        group = slice(start, start + _GROUP)
        plain = are_plain_numbers(columns[group])
        found += [
            n for n, cells in zip(names[group], columns[group], strict=True) if _is_measured(n, cells, plain)
        ]
    return found


def _is_measured(name: str, cells: pa.ChunkedArray, plain: bool) -> bool:
    """Numbers that measure something, as against numbers that name a row or its class."""
    if _NEVER_MEASURED.fullmatch(name) or not (plain or is_numeric(cells)):
        return False
    if not is_text(cells):
        return not (_CODE_IF_WHOLE.fullmatch(name) and pa.types.is_integer(cells.type))
    if _CODE_IF_WHOLE.fullmatch(name):
        return count_matches(cells, r"[.,]\d*[1-9]") > 0
    if plain or not (cells[0].as_py() or "").strip().isdecimal():
        return True
    # Codes such as 007 and postcodes give themselves away by leading zeros, unless those are a lone slip.
    cells = pc.utf8_trim_whitespace(cells)
    padded = count_matches(cells, r"^0\d\d") if pc.all(pc.ascii_is_decimal(cells)).as_py() else 0
    return not padded or (padded == 1 and len(pc.unique(pc.utf8_length(cells))) > 1)
