"""NetCDF-3: classic, 64-bit offset and 64-bit data.

Its values lie uncompressed where the header says, so they are read like any raw array. No library tells those
places: netCDF-C reads only from disk and under one lock, and SciPy only a whole or a mapped file.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from streampca.core import files
from streampca.core.files import AnyPath
from streampca.core.tiles import Array
from streampca.dataset.coordinates import Pieces, plain_attributes
from streampca.dataset.packing import Packing
from streampca.dataset.stored_array import StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.storage.raw import RawArray
from streampca.readers.trees.finding import open_in_tree

# The dtype for each of the header's type numbers.
TYPES = dict(enumerate(["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"], start=1))
WORD_BYTES = 4  # the size of a tag, to which everything else is padded


@dataclass(frozen=True)
class Variable:
    """What the header says about one variable."""

    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    attributes: dict[str, Any]
    dtype: np.dtype[Any]
    offset: int
    record_bytes: int | None  # from one row to the next; None unless it has the unlimited dimension


@dataclass(frozen=True)
class NetcdfTree:
    """A NetCDF-3 file as a `Tree`, whose root is its only group."""

    label: str
    file: AnyPath
    file_attributes: dict[str, Any]
    variables: dict[str, Variable]

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        if key in self.variables:
            return self.variables[key].attributes
        return None if key else self.file_attributes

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
    """Return the chosen variable of a NetCDF-3 file, with its coordinates."""
    with path.open("rb") as stream:
        file_attributes, variables = _Header(stream, files.size(path)).read()
    tree = NetcdfTree(str(path), path.absolute(), file_attributes, variables)
    return open_in_tree(tree, read_options)


class _Header:
    """A parser of the header. Each method that reads a field moves on past it."""

    def __init__(self, stream: IO[bytes], file_size: int) -> None:
        self._stream = stream
        self._file_size = file_size
        version = stream.read(4)[3]  # the byte after "CDF"
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8

    def read(self) -> tuple[dict[str, Any], dict[str, Variable]]:
        """Return the file's attributes and its variables."""
        n_records = self._count()
        dimensions = [(name, self._count()) for name in self._names()]
        attributes = self._attributes()
        variables = {name: self._variable(dimensions) for name in self._names()}
        return attributes, variables | self._record_variables(variables, n_records)

    def _variable(self, file_dimensions: list[tuple[str, int]]) -> Variable:
        """Read one variable's entry. For now, its `record_bytes` covers only a row of its own."""
        dimension_ids = self._values(f">u{self._count_bytes}", self._count())
        dimensions = [file_dimensions[number] for number in dimension_ids]
        attributes = self._attributes()
        dtype = self._type()
        self._count()  # its size, which follows from its shape
        offset = self._number(self._offset_bytes)

        shape = tuple(length for _, length in dimensions)
        is_unlimited = shape[:1] == (0,)
        return Variable(
            dimensions=tuple(name for name, _ in dimensions),
            shape=shape,
            attributes=attributes,
            dtype=dtype,
            offset=offset,
            record_bytes=math.prod(shape[1:]) * dtype.itemsize if is_unlimited else None,
        )

    def _record_variables(self, variables: dict[str, Variable], n_records: int) -> dict[str, Variable]:
        """Return the variables along the unlimited dimension, with their true length and stride."""
        unlimited = {name: each for name, each in variables.items() if each.record_bytes}
        # A record holds a row of each such variable, padded unless there is only one.
        row_sizes = [each.record_bytes or 0 for each in unlimited.values()]
        stride = sum(map(_padded, row_sizes)) if len(row_sizes) > 1 else sum(row_sizes)

        # A file that was written as a stream has all bits set in place of the count.
        if unlimited and n_records == 2 ** (8 * self._count_bytes) - 1:
            first_offset = min(each.offset for each in unlimited.values())
            n_records = (self._file_size - first_offset) // stride
        return {
            name: replace(each, shape=(n_records, *each.shape[1:]), record_bytes=stride)
            for name, each in unlimited.items()
        }

    def _names(self) -> Iterator[str]:
        """Yield the name of each item of a list. The caller reads the rest of the item."""
        self._number(WORD_BYTES)  # the tag that says which list this is
        for _ in range(self._count()):
            name = self._bytes(self._count())
            if not name:
                raise ValueError("its header has an empty name")
            yield name.decode()

    def _attributes(self) -> dict[str, Any]:
        """Read a list of attributes. Texts come as bytes, and numbers as arrays."""
        attributes = {}
        for name in self._names():
            dtype = self._type()
            values = self._values(dtype, self._count())
            attributes[name] = values.tobytes().rstrip(b"\0") if dtype.kind == "S" else values
        return attributes

    def _type(self) -> np.dtype[Any]:
        return np.dtype(TYPES[self._number(WORD_BYTES)])

    def _values(self, dtype: DTypeLike, count: int) -> Array:
        return np.frombuffer(self._bytes(count * np.dtype(dtype).itemsize), dtype)

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _number(self, size: int) -> int:
        return int.from_bytes(self._bytes(size))

    def _bytes(self, count: int) -> bytes:
        """Read `count` bytes, and skip the padding after them."""
        if self._stream.tell() + count > self._file_size:
            raise EOFError("it ends inside its header")
        return self._stream.read(_padded(count))[:count]


def _padded(size: int) -> int:
    """Return `size` rounded up to whole words."""
    return size + -size % WORD_BYTES
