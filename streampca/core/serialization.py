"""Values made of arrays and streampca's dataclasses, as bytes or as a digest. Never a pickle."""

import hashlib
import json
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from types import MethodType
from typing import Any

import google_crc32c
import numpy as np

from streampca.core.tiles import Array


def pack(value: Any) -> list[Any]:
    """The pieces of a file: a line of JSON, the arrays' bytes and a checksum."""
    arrays: list[Array] = []
    pieces = [np.frombuffer(json.dumps(_describe(value, arrays)).encode() + b"\n", np.uint8), *arrays]
    checksum = 0
    for piece in pieces:
        checksum = google_crc32c.extend(checksum, piece)
    return [*(piece.data for piece in pieces), checksum.to_bytes(4, "little")]


def unpack(data: Array) -> Any:
    """Raises ValueError where `data` is not what `pack` gave."""
    if len(data) < 5 or google_crc32c.value(data[:-4]).to_bytes(4, "little") != data[-4:].tobytes():
        raise ValueError("its checksum does not match")
    position = int(np.argmax(data == ord("\n"))) + 1

    def build(node: Any) -> Any:
        nonlocal position
        match node:
            case {"array": dtype, "shape": shape, "order": order}:
                out = np.empty(shape, dtype, order)
                _bytes_of(out)[:] = data[position : (position := position + out.nbytes)]
                return out
            case {"class": name, "fields": values}:
                module, _, name = name.rpartition(".")
                if not (
                    module.startswith("streampca.")
                    and is_dataclass(kind := getattr(import_module(module), name))
                ):
                    raise ValueError(f"it names {name}")
                return kind(**{field: build(value) for field, value in values.items()})  # type: ignore[operator]
            case {"dict": items}:
                return {key: build(value) for key, value in items}
            case {"tuple": items}:
                return tuple(map(build, items))
            case list():
                return list(map(build, node))
        return node

    return build(json.loads(data[:position].tobytes()))


def digest(*values: Any) -> str:
    """Equal for equal values, in any process."""
    arrays: list[Array] = []
    result = hashlib.sha256(json.dumps(_describe(values, arrays)).encode())
    for array in arrays:
        result.update(array.data)
    return result.hexdigest()[:20]


def packed_bytes(value: Any) -> int:
    arrays: list[Array] = []
    _describe(value, arrays)
    return sum(map(len, arrays))


def _describe(value: Any, arrays: list[Array]) -> Any:
    """As JSON values. Each array's bytes are added to `arrays`."""
    if isinstance(value, np.ndarray):
        # BLAS rounds by memory order, so it is kept.
        order: Any = "F" if value.flags.f_contiguous and not value.flags.c_contiguous else "C"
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
    return array.reshape(-1, order="A").view(np.uint8)
