"""An uncompressed .npz of arrays, a JSON manifest and a seal."""

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from embedkit.core.atomic import replacing
from embedkit.core.modelfile.migration import migrated

FORMAT = "embedkit-model"
VERSION = 2
_MANIFEST = "manifest.json"
_SEAL = "seal.txt"

FilePath = str | os.PathLike[str]


class ModelFileError(ValueError):
    """A file is not a model that this release can load."""


class MissingArgumentError(ValueError):
    """The model was built with a function or module, which files do not hold."""


def write(path: FilePath, manifest: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Replace `path` atomically. The same content always gives the same bytes."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **manifest}, indent=1, allow_nan=False)
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(_SEAL), _seal(archive))


def is_model_file(path: FilePath) -> bool:
    """Whether a file is meant as a model, whatever its name. Only `read` checks that it is whole."""
    if not zipfile.is_zipfile(path):
        return False
    with blaming(path), zipfile.ZipFile(path) as archive:
        return _MANIFEST in archive.namelist()


def read(path: FilePath) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The manifest and the arrays of an intact file, in today's format. Allocates about the file's size."""
    with open(path, "rb") as file, blaming(path):
        if file.read(4) != b"PK\x03\x04":
            raise _foreign(path)
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if _MANIFEST not in archive.namelist():
                raise _foreign(path)
            if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                raise ValueError("it has compressed entries, which embedkit does not write")
            if sum(max(m.file_size, m.compress_size) for m in members) > os.fstat(file.fileno()).st_size:
                raise ValueError("its entries claim more bytes than it has")
            manifest = _checked_manifest(json.loads(archive.read(_MANIFEST)), path)
            if archive.read(_SEAL) != _seal(archive):
                raise ValueError("its contents changed after it was saved")
            return migrated(manifest), {
                member.filename.removesuffix(".npy"): _read_array(archive, member)
                for member in members
                if member.filename not in (_MANIFEST, _SEAL)
            }


@contextmanager
def blaming(path: FilePath) -> Iterator[None]:
    """Report whatever goes wrong while interpreting a file as damage to that file."""
    try:
        yield
    except (ModelFileError, MissingArgumentError, MemoryError):
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ModelFileError(f"{os.fspath(path)} is damaged or incomplete: {cause}") from error


def _foreign(path: FilePath) -> ModelFileError:
    return ModelFileError(f"{os.fspath(path)} is not an embedkit model file.")


def _checked_manifest(manifest: Any, path: FilePath) -> dict[str, Any]:
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _foreign(path)
    if manifest["version"] > VERSION:
        raise ModelFileError(
            f"{os.fspath(path)} has model format {manifest['version']}, and this release of embedkit reads "
            f"formats up to {VERSION}. Upgrade embedkit to load it."
        )
    return manifest


def _seal(archive: zipfile.ZipFile) -> bytes:
    """A digest of every entry's name, size and CRC. zipfile holds the bytes to the CRC as it reads them."""
    lines = (f"{m.filename} {m.file_size} {m.CRC}\n" for m in archive.infolist() if m.filename != _SEAL)
    return hashlib.sha256("".join(lines).encode()).hexdigest().encode()


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as stream:
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        # numpy allocates what the header asks for before it reads anything.
        if math.prod(shape) * max(dtype.itemsize, 1) != member.file_size - stream.tell():
            raise ValueError(f"{member.filename} does not have the size that it declares")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)
