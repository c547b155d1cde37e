"""Arguments and options that several commands share."""

import codecs
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedkit.cli.console import is_watched

if TYPE_CHECKING:
    from embedkit.io.tables.table import Choice, ReadOptions

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="CSV, TSV, JSON Lines, word vectors, libsvm, ARFF, Matrix Market (all also compressed), "
        "Parquet, xlsx, npy, npz, MATLAB, FCS, h5ad, zarr or 10x.",
    ),
]
SavedModel = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", help="Table to write: csv, tsv, parquet, xlsx or npy. Default: standard output."
    ),
]
Picture = Annotated[Path | None, typer.Option("--plot", help="Picture to write: png, pdf, svg or html.")]
PlotFeatures = Annotated[
    bool,
    typer.Option("--plot-features", help="Put the feature values in the html page, to explain selections."),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        "--label", metavar="COL", help="Column to colour by and to transfer to new rows. Repeatable."
    ),
]
Coordinates = Annotated[
    str | None,
    typer.Option(
        metavar="COLS|FILE", help="Adopt an existing map: columns of DATA (x,y), FILE, or FILE:x,y."
    ),
]
Group = Annotated[
    str | None,
    typer.Option(
        "--group",
        metavar="COL",
        help="Column of patients, machines or the like, of which new ones will come.",
    ),
]
Unit = Annotated[str | None, typer.Option("--id", metavar="COL", help="Column that names each row's unit.")]
Time = Annotated[
    str | None, typer.Option("--time", metavar="COL", help="Column of numbers or dates, or two: Date,Time.")
]
TimeFormat = Annotated[str | None, typer.Option(help="How dates are written, such as '%d/%m/%Y %H:%M'.")]
Perplexity = Annotated[float | None, typer.Option(help="Neighbourhood size. Default: 30, less for few rows.")]


def _reading(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Reading", show_default=False)


def _mapping(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Mapping")


@dataclass(frozen=True)
class Targets:
    output: Output = None
    model: Annotated[Path | None, typer.Option("--model", help="Model file to write (.npz).")] = None
    plot: Picture = None
    plot_features: PlotFeatures = False


@dataclass(frozen=True)
class Reading:
    features: Annotated[
        list[str] | None, _reading("Use only these columns: a,b or 'pixel*'. Repeatable.", metavar="COLS")
    ] = None
    keep: Annotated[list[str] | None, _reading("Carry these columns; never use them.", metavar="COLS")] = None
    key: Annotated[str | None, _reading("Sheet, array, column of vectors, AnnData layer or obsm entry.")] = (
        None
    )
    transpose: Annotated[
        bool, _reading("The file has a row for each feature, as genes by cells.", "--transpose")
    ] = False
    missing: Annotated[
        str | None, _reading("Estimate the values of gaps, or leave out their rows.", metavar="fill|drop")
    ] = None
    na_values: Annotated[
        list[str] | None,
        _reading("What else stands for a gap, such as -200 or n.d. Repeatable.", metavar="TEXT"),
    ] = None
    arcsinh: Annotated[
        float | None, _reading("Use arcsinh(value / COFACTOR), as for FCS.", metavar="COFACTOR")
    ] = None
    header: Annotated[
        bool | None, _reading("Whether the first row names the columns.", "--header/--no-header")
    ] = None
    skip: Annotated[int, _reading("Lines to skip at the top.")] = 0
    delimiter: Annotated[str | None, _reading("One character, 'tab' or 'space'.")] = None
    decimal: Annotated[str | None, _reading("The decimal mark: '.' or ','.")] = None
    encoding: Annotated[str | None, _reading("Such as cp1251. UTF-8, UTF-16 and cp1252 need no option.")] = (
        None
    )

    def read_options(self, frames: bool = False) -> "ReadOptions":
        from embedkit.io.tables.table import ReadOptions

        delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.delimiter or "", self.delimiter)
        if delimiter is not None and not (
            len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\r\n'
        ):
            raise ValueError(f"--delimiter takes one character, 'tab' or 'space', not {delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal takes '.' or ',', not {self.decimal!r}")
        if self.skip < 0:
            raise ValueError("--skip cannot be negative")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise ValueError(f"--encoding {self.encoding!r} is unknown; try utf-8 or cp1252") from None
        return ReadOptions(
            delimiter=delimiter,
            decimal=self.decimal,
            encoding=self.encoding,
            header=self.header,
            skip=self.skip,
            key=self.key,
            frames=frames,
            transpose=self.transpose,
        )

    def choice(self, keep: Sequence[str | None] = (), model: Any = None) -> "Choice":
        """The columns to use, leaving out `keep` too. New rows are read as `model`'s own were."""
        from embedkit.io.tables.table import Choice

        if self.missing not in (None, "fill", "drop"):
            raise ValueError(f"--missing takes fill or drop, not {self.missing!r}")
        if any(re.search(r"\d,\d", text) for text in self.na_values or ()):
            raise ValueError(
                "--na-values: write decimals with a point, and repeat the option for several numbers"
            )
        if self.arcsinh is not None and not 0 < self.arcsinh < float("inf"):
            raise ValueError("--arcsinh takes a positive cofactor, such as 150 or 5")
        asked = Choice(
            features=self.features or (),
            keep=[*(self.keep or ()), *(name for name in keep if name is not None)],
            missing=self.missing,
            na_values=self.na_values or (),
            arcsinh=self.arcsinh,
        )
        return asked.for_model(model)


@dataclass(frozen=True)
class Mapping:
    n_components: Annotated[int, _mapping("Dimensions of the map.", "--n-components", "-d")] = 2
    metric: Annotated[str, _mapping("Distance between rows, such as cosine or manhattan.")] = "euclidean"
    scale: Annotated[bool, _mapping("Standardise the columns.", "--scale")] = False
    pca: Annotated[int | None, _mapping("Reduce to this many principal components first.")] = None
    random_state: Annotated[int, _mapping("Seed of every random choice.", "--seed")] = 0

    def arguments(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Machine:
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.", rich_help_panel="Machine")] = (
        "auto"
    )
    n_jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", help="Cores to use. Default: all.", rich_help_panel="Machine"),
    ] = None

    def arguments(self) -> dict[str, Any]:
        return asdict(self) | {"verbose": is_watched()}

    def load(self, path: Path) -> Any:
        from embedkit import load
        from embedkit.core.device import resolve_device

        return load(path, device=resolve_device(self.device, n_rows=0), n_jobs=self.n_jobs)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of a command's dataclass parameters as options of their own."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def expanded(**values: Any) -> None:
        built = {
            name: group(**{key: values.pop(key) for key in fields[name]}) for name, group in groups.items()
        }
        command(**values, **built)

    flat = [field for p in own for field in (fields[p.name].values() if p.name in groups else [p])]
    flat = [p.replace(kind=p.KEYWORD_ONLY) for p in flat]
    expanded.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    expanded.__annotations__ = {p.name: p.annotation for p in flat}
    expanded.__doc__ = command.__doc__
    return expanded
