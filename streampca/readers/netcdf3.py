"""NetCDF-3: classic, 64-bit offset and 64-bit data.

Its values lie uncompressed where the header says, so they are read like any raw array. No library tells those
places: netCDF-C reads only from disk and under one lock, and SciPy only a whole or a mapped file.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from streampca.core import files
from streampca.core.files import AnyPath
from streampca.core.tiles import Array
from streampca.dataset.coordinates import Pieces, plain_attributes
from streampca.dataset.packing import Packing
from streampca.dataset.stored_array import StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.storage.raw import RawArray
from streampca.readers.trees.finding import open_in_tree

TYPES = dict(enumerate(["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"], start=1))


@dataclass(frozen=True)
class Variable:
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    attributes: dict[str, Any]
    dtype: np.dtype[Any]
    offset: int
    record_bytes: int | None  # for one along the unlimited dimension, from one of its rows to the next


@dataclass(frozen=True)
class NetcdfTree:
    label: str
    file: AnyPath
    file_attributes: dict[str, Any]
    variables: dict[str, Variable]

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        return (
            self.variables[key].attributes if key in self.variables else None if key else self.file_attributes
        )

    def is_array(self, key: str) -> bool:
        return key in self.variables

    def names_in(self, key: str) -> list[str]:
        return list(self.variables)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: each.shape for key, each in self.variables.items() if each.dtype.kind != "S"}

    def array(self, key: str) -> RawArray:
        variable = self.variables[key]
        return RawArray(
            label=f"{self.label} ({key})",
            name=key,
            shape=variable.shape,
            dtype=variable.dtype,
            dimensions=variable.dimensions,
            packing=Packing.of(variable.attributes, variable.dtype, is_netcdf=True),
            attributes=plain_attributes(variable.attributes),
            paths=(self.file,),
            file=self.file,
            offset=variable.offset,
            row_stride=variable.record_bytes,
        )

    def pieces(self, key: str) -> Pieces:
        array = self.array(key)
        return replace(array, shape=array.shape or (1,), packing=None).read_blocks


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    with path.open("rb") as stream:
        tree = NetcdfTree(str(path), path.absolute(), *_Header(stream, files.size(path)).read())
    return open_in_tree(tree, read_options)


class _Header:
    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._size = stream, size
        version = stream.read(4)[3]
        self._count_bytes, self._offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def read(self) -> tuple[dict[str, Any], dict[str, Variable]]:
        records = self._count()
        dimensions = [(name, self._count()) for name in self._names()]
        attributes, variables = self._attributes(), {}
        for name in self._names():
            own = [dimensions[at] for at in self._values(f">u{self._count_bytes}", self._count())]
            own_attributes, dtype, _ = self._attributes(), self._type(), self._count()
            offset, lengths = self._number(self._offset_bytes), tuple(length for _, length in own)
            row_bytes = math.prod(lengths[1:]) * dtype.itemsize if lengths[:1] == (0,) else None
            variables[name] = Variable(
                tuple(each for each, _ in own), lengths, own_attributes, dtype, offset, row_bytes
            )
        along = {name: each for name, each in variables.items() if each.record_bytes}
        # A record holds a row of each such variable, padded to four bytes unless there is only one.
        sizes = [each.record_bytes or 0 for each in along.values()]
        stride = sum(size + -size % 4 * (len(sizes) > 1) for size in sizes)
        if along and records == 2 ** (8 * self._count_bytes) - 1:  # written as a stream, so not counted
            records = (self._size - min(each.offset for each in along.values())) // stride
        for name, each in along.items():
            variables[name] = replace(each, shape=(records, *each.shape[1:]), record_bytes=stride)
        return attributes, variables

    def _names(self) -> Iterator[str]:
        """Of the items of a list. The caller reads the rest of each."""
        self._number(4)
        for _ in range(self._count()):
            if not (name := self._bytes(self._count())):
                raise ValueError("its header has an empty name")
            yield name.decode()

    def _attributes(self) -> dict[str, Any]:
        found = {name: self._values(self._type(), self._count()) for name in self._names()}
        return {
            name: values.tobytes().rstrip(b"\0") if values.dtype.kind == "S" else values
            for name, values in found.items()
        }

    def _type(self) -> np.dtype[Any]:
        return np.dtype(TYPES[self._number(4)])

    def _values(self, dtype: Any, count: int) -> Array:
        return np.frombuffer(self._bytes(count * np.dtype(dtype).itemsize), dtype)

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _number(self, size: int) -> int:
        return int.from_bytes(self._bytes(size))

    def _bytes(self, count: int) -> bytes:
        if self._stream.tell() + count > self._size:
            raise EOFError("it ends inside its header")
        return self._stream.read(count + -count % 4)[:count]
