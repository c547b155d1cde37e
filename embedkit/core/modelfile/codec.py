"""Model state to and from plain JSON plus named arrays.

Anything that JSON lacks becomes an object tagged with "$". Decoding builds only the types listed here
and the dataclasses marked `@storable`, so a file cannot name code to run.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
import torch

from embedkit.core.modelfile.archive import MissingArgumentError

_Record = TypeVar("_Record", bound=type)
_RECORDS: dict[str, type] = {}


def storable(name: str) -> Callable[[_Record], _Record]:
    """Let a dataclass into model files under `name`.

    The name and the fields are part of the format; a field added later needs a default. Fields with
    `init=False` are caches and are left out. Kernels trust shapes and index ranges, so a record can
    define `check_stored`, which raises if those that came from a file are wrong.
    """

    def register(record: _Record) -> _Record:
        _RECORDS[name] = record
        return record

    return register


class Encoder:
    """Turns values into JSON, collecting their arrays. Objects in `supplied` are stored by name only."""

    def __init__(self, supplied: Mapping[str, Any]) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._supplied = {id(value): name for name, value in supplied.items()}
        self._names: dict[tuple[Any, ...], str] = {}
        self._records = {record: name for name, record in _RECORDS.items()}

    def encode(self, value: Any, where: str) -> Any:
        """The JSON for `value`; `where` is its dotted path, which names its arrays."""
        if id(value) in self._supplied:
            return {"$": "supplied", "name": self._supplied[id(value)]}
        if type(value).__name__ == "NAType":  # a gap in a pandas column
            return None
        if isinstance(value, timedelta):
            value = np.timedelta64(value)
        if isinstance(value, np.generic) and not isinstance(value, np.datetime64 | np.timedelta64):
            value = value.item()
        match value:
            case float() if not math.isfinite(value):
                return {"$": "float", "text": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(item, f"{where}.{i}") for i, item in enumerate(value)]
            case tuple():
                return {"$": "tuple", "items": self.encode(list(value), where)}
            case dict() if all(isinstance(key, str) and key != "$" for key in value):
                return {key: self.encode(item, f"{where}.{key}") for key, item in value.items()}
            case dict():
                return {"$": "dict", "items": self.encode([list(pair) for pair in value.items()], where)}
            case np.ndarray() if value.dtype == object and value.ndim == 1:
                return {"$": "objects", "items": self.encode(value.tolist(), where)}
            case np.ndarray() if not value.dtype.hasobject:
                return {"$": "array", "name": self._keep(value, where)}
            case np.generic():
                return {"$": "scalar", "name": self._keep(np.asarray(value), where)}
            case torch.device():
                return {"$": "device"}
            case torch.Tensor():
                return {"$": "tensor", "name": self._keep(value.numpy(force=True), where)}
        if sp.issparse(value):
            rows = value.tocsr()
            parts = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
            return {"$": "csr", "shape": [int(size) for size in rows.shape], **self.encode(parts, where)}
        if type(value) in self._records:
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
            return {"$": "record", "type": self._records[type(value)], "fields": self.encode(fields, where)}
        if hasattr(value, "__array__") and not isinstance(value, np.ndarray):  # a data frame as a setting
            return self.encode(np.asarray(value), where)
        raise TypeError(f"{where} is a {type(value).__name__}, which a model file cannot hold.")

    def _keep(self, array: np.ndarray, where: str) -> str:
        """Name an array; views of the very same memory are stored once."""
        memory = (array.ctypes.data, array.shape, array.strides, array.dtype)
        if memory not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.]", "_", where)[:200]  # keys may be users' text
            name = name if name not in self.arrays else f"{name}~{len(self.arrays)}"
            self._names[memory], self.arrays[name] = name, array
        return self._names[memory]


@dataclasses.dataclass
class Decoder:
    """The inverse of `Encoder`, with tensors on `device`."""

    arrays: Mapping[str, np.ndarray]
    supplied: Mapping[str, Any]
    device: torch.device

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self.decode(item) for item in node]
            case {"$": "supplied", "name": name}:
                if name not in self.supplied:
                    raise MissingArgumentError(
                        f"This model was built with its own `{name}`, and model files hold no code. "
                        f"Pass the same one again: load(path, {name}=...)."
                    )
                return self.supplied[name]
            case {"$": "device"}:
                return self.device
            case {"$": "float", "text": text}:
                return float(text)
            case {"$": "tuple", "items": items}:
                return tuple(self.decode(items))
            case {"$": "dict", "items": items}:
                return dict(self.decode(items))
            case {"$": "objects", "items": items}:
                return np.fromiter(self.decode(items), dtype=object)
            case {"$": "array", "name": name}:
                return self.arrays[name]
            case {"$": "scalar", "name": name}:
                return self.arrays[name][()]
            case {"$": "tensor", "name": name}:
                return torch.from_numpy(self.arrays[name]).to(self.device)
            case {"$": "csr", "shape": shape, "data": data, "indices": indices, "indptr": indptr}:
                matrix = sp.csr_array(tuple(self.decode([data, indices, indptr])), shape=tuple(shape))
                matrix.check_format(full_check=True)
                return matrix
            case {"$": "record", "type": name, "fields": fields} if name in _RECORDS:
                record = _RECORDS[name](**self.decode(fields))
                if hasattr(record, "check_stored"):
                    record.check_stored()
                return record
            case {"$": tag}:
                raise ValueError(f"unknown entry {node.get('type', tag)!r}")
            case dict():
                return {key: self.decode(item) for key, item in node.items()}
        return node
