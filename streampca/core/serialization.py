"""Values made of arrays and streampca's dataclasses, as bytes or as a digest. Never a pickle."""

import hashlib
import json
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from types import MethodType
from typing import Any, Literal

import google_crc32c
import numpy as np

from streampca.core.tiles import Array

CHECKSUM_BYTES = 4


def pack(value: object) -> list[bytes | memoryview]:
    """Return the pieces of a file that holds `value`: a line of JSON, the arrays' bytes and a checksum."""
    arrays: list[Array] = []
    header = json.dumps(_describe(value, arrays)).encode() + b"\n"
    pieces = [np.frombuffer(header, np.uint8), *arrays]

    checksum = 0
    for piece in pieces:
        checksum = google_crc32c.extend(checksum, piece)
    return [*(piece.data for piece in pieces), checksum.to_bytes(CHECKSUM_BYTES, "little")]


def unpack(data: Array) -> Any:
    """Return the value that `pack` turned into `data`. Raise ValueError if `data` is anything else."""
    if not _is_intact(data):
        raise ValueError("its checksum does not match")
    header_length = int(np.argmax(data == ord("\n"))) + 1
    position = header_length  # of the next array's bytes

    def build(node: Any) -> Any:
        nonlocal position
        match node:
            case {"array": dtype, "shape": shape, "order": order}:
                array = np.empty(shape, dtype, order)
                _bytes_of(array)[:] = data[position : position + array.nbytes]
                position += array.nbytes
                return array
            case {"class": name, "fields": values}:
                kind = _find_dataclass(name)
                return kind(**{field: build(value) for field, value in values.items()})
            case {"dict": items}:
                return {key: build(value) for key, value in items}
            case {"tuple": items}:
                return tuple(map(build, items))
            case list():
                return list(map(build, node))
        return node

    return build(json.loads(data[:header_length].tobytes()))


def digest(*values: object) -> str:
    """Return a digest that is equal for equal values, in any process."""
    arrays: list[Array] = []
    result = hashlib.sha256(json.dumps(_describe(values, arrays)).encode())
    for array in arrays:
        result.update(array.data)
    return result.hexdigest()[:20]


def packed_bytes(value: object) -> int:
    """Return the number of bytes in all the arrays that `value` holds."""
    arrays: list[Array] = []
    _describe(value, arrays)
    return sum(map(len, arrays))


def _is_intact(data: Array) -> bool:
    """Tell whether `data` ends with the checksum of the rest."""
    if len(data) <= CHECKSUM_BYTES:
        return False
    checksum = google_crc32c.value(data[:-CHECKSUM_BYTES])
    return checksum.to_bytes(CHECKSUM_BYTES, "little") == data[-CHECKSUM_BYTES:].tobytes()


def _find_dataclass(full_name: str) -> Any:
    """Return one of streampca's dataclasses by its name. Raise ValueError if it names anything else."""
    module, _, name = full_name.rpartition(".")
    if module.startswith("streampca."):
        kind = getattr(import_module(module), name)
        if is_dataclass(kind):
            return kind
    raise ValueError(f"it names {name}")


def _describe(value: object, arrays: list[Array]) -> Any:
    """Return a description of `value` that JSON can hold, and append each array's bytes to `arrays`."""
    if isinstance(value, np.ndarray):
        # BLAS rounds by memory order, so it is kept.
        is_fortran = value.flags.f_contiguous and not value.flags.c_contiguous
        order: Literal["C", "F"] = "F" if is_fortran else "C"
        arrays.append(_bytes_of(np.asarray(value, order=order)))
        return {"array": value.dtype.str, "shape": value.shape, "order": order}
    if isinstance(value, np.generic):
        return value.item()
    if is_dataclass(value) and not isinstance(value, type):
        named = {
            field.name: _describe(getattr(value, field.name), arrays)
            for field in fields(value)
            if field.compare
        }
        return {"class": f"{type(value).__module__}.{type(value).__name__}", "fields": named}
    if isinstance(value, dict):
        return {"dict": [(key, _describe(item, arrays)) for key, item in value.items()]}
    if isinstance(value, tuple | list):
        items = [_describe(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, partial):
        return _describe([value.func, value.args, value.keywords], arrays)
    if isinstance(value, MethodType):
        return _describe([value.__name__, value.__self__], arrays)
    if value is None or isinstance(value, int | float | str):
        return value
    return getattr(value, "__qualname__", None) or str(value)


def _bytes_of(array: Array) -> Array:
    """Return a flat view of the bytes of a contiguous array, in memory order."""
    return array.reshape(-1, order="A").view(np.uint8)
