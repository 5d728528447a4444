"""Sparse matrices, as three flat arrays in any format."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import Region, extent, narrowed, whole, with_item
from streampca.core.tiles import Array, Tile, exceeds_float64, float_type
from streampca.core.units import MIB
from streampca.dataset.packing import Packing
from streampca.dataset.stored_array import Read, Span, StoredArray
from streampca.readers.storage.sliced import SlicedArray

# Each format's major axis, and its arrays of minor and of major positions.
FORMS = {"csr": (0, "indices", "indptr"), "csc": (1, "indices", "indptr"), "coo": (None, "col", "row")}
# A matrix up to this size is converted in memory instead of in scratch space.
SMALL_MATRIX_BYTES = 4 * MIB
# Rows and chunks don't end together, so neighbouring parts both decode the chunk between them.
LARGEST_SHARED_CHUNK = 16 * MIB


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseArray(StoredArray):
    """A *line* is a row of CSR or a column of CSC. COO has none."""

    major: int | None  # the axis that counts lines
    data: StoredArray
    indices: StoredArray  # each entry's position in its line; its column in COO
    pointers: StoredArray  # where each line starts; each entry's row in COO
    markers: tuple[float, ...] = ()  # stored values that stand for "missing"

    @property
    def members(self) -> dict[str, StoredArray]:
        return {"data": self.data, "indices": self.indices, "pointers": self.pointers}

    @property
    def nbytes(self) -> int:
        return sum(member.nbytes for member in self.members.values())

    @property
    def chunk_bytes(self) -> int:
        return max(member.chunk_bytes for member in self.members.values())

    @property
    def n_stored(self) -> int:
        return self.data.shape[0]

    def streams_along(self, axis: int) -> bool:
        return (
            axis == self.major
            and self.chunk_bytes <= LARGEST_SHARED_CHUNK
            and all(member.streams_along(0) for member in self.members.values())
        )

    @contextmanager
    def open(self) -> Iterator["SparseReader"]:
        with ExitStack() as files:
            runs = (_Runs(each, files.enter_context(each.open())) for each in self.members.values())
            yield SparseReader(self, *runs)

    def span(self, region: Region, axis: int) -> Span:
        if not isinstance(self.pointers, SlicedArray) or not isinstance(self.pointers.values, np.ndarray):
            return Span(self, region)
        # A worker gets its own lines, not the whole matrix.
        pointers = self.pointers.values[region[axis].start : region[axis].stop + 1]
        entries, count = (slice(pointers[0], pointers[-1]),), len(pointers) - 1
        share = replace(
            self,
            shape=with_item(self.shape[1 - axis :][:1], axis, count),
            data=self.data.span(entries, 0).array,
            indices=self.indices.span(entries, 0).array,
            pointers=replace(self.pointers, values=pointers - pointers[0], shape=pointers.shape),
        )
        return Span(share, narrowed(region, axis, 0, count))


class _Runs:
    """Reads consecutive runs of a flat array, keeping the chunk that the next one starts in."""

    def __init__(self, array: StoredArray, read: Read) -> None:
        self.absent = 0
        self._array, self._read = array, read
        self._start, self._values = 0, np.empty(0, array.dtype)

    def take(self, start: int, stop: int) -> Array:
        if start == stop:
            return self._values[:0]
        if not self._array.chunks:
            return self._read((slice(start, stop),))[0]
        end, step = self._start + len(self._values), self._array.chunks[0]
        if not self._start <= start <= end:
            self._start = end = start - start % step
            self._values = self._values[:0]
        if stop > end:
            fresh, absent = self._read((slice(end, min(self._array.shape[0], stop + -stop % step)),))
            self.absent += absent
            if start < end:
                self._start, self._values = (
                    start,
                    np.concatenate([self._values[start - self._start :], fresh]),
                )
            else:
                self._start, self._values = end, fresh
        return self._values[start - self._start : stop - self._start]


class SparseReader:
    """A `Read` that checks every position, since SciPy would follow a bad one out of its buffers."""

    def __init__(self, array: SparseArray, data: _Runs, indices: _Runs, pointers: _Runs) -> None:
        self._array, self._data, self._indices, self._pointers = array, data, indices, pointers
        self._absent = 0

    def __call__(self, region: Region) -> tuple[Tile, int]:
        from scipy.sparse import csr_array

        array, major = self._array, self._array.major
        assert major is not None
        pointers = self._line_starts(region[major].start, region[major].stop)
        first, last, width = int(pointers[0]), int(pointers[-1]), array.shape[1 - major]
        indices = self._positions(self._indices.take(first, last), width)
        pointers = (pointers - first).astype(indices.dtype)
        lines = csr_array((self._values(first, last), indices, pointers), shape=(len(pointers) - 1, width))
        if extent(region)[1 - major] < width:
            lines = lines[:, region[1 - major]]
        return lines.T if major else lines, self._newly_absent()

    @property
    def absent(self) -> int:
        return self._data.absent + self._indices.absent + self._pointers.absent

    def reach(self, start: int, stop: int, entries: int) -> int:
        """The furthest line up to `stop` that a run of so many entries reaches, and at least the next."""
        pointers = self._line_starts(start, stop)
        return start + max(1, int(np.searchsorted(pointers, int(pointers[0]) + entries, "right")) - 1)

    def triples(self, entries: int) -> Iterator[tuple[Array, Array, Array]]:
        """The rows, columns and values of all entries, so many at a time."""
        array, start = self._array, 0
        if array.major is None:
            for start in range(0, array.n_stored, entries):
                stop = min(start + entries, array.n_stored)
                rows = self._positions(self._pointers.take(start, stop), array.shape[0])
                columns = self._positions(self._indices.take(start, stop), array.shape[1])
                yield rows, columns, self._values(start, stop)
            return
        while start < (count := array.shape[array.major]):
            stop = self.reach(start, min(count, start + entries), entries)
            block = self(narrowed(whole(array.shape), array.major, start, stop))[0]
            positions = list(block.tocoo(copy=False).coords)
            positions[array.major] = np.add(positions[array.major], start, dtype=index_type(count))
            yield positions[0], positions[1], block.data
            start = stop

    def _values(self, start: int, stop: int) -> Array:
        # SciPy has no float16, and repeated integers could overflow as they add up.
        packing = Packing(float_type(self._array.dtype), self._array.markers)
        stored = self._data.take(start, stop)
        if exceeds_float64(stored):
            raise InputError(
                f"{self._array.label} is sparse, and holds integers above 2⁵³, which float64 would round. "
                "Store it dense, or as floats if those digits don't matter."
            )
        return packing.decode(stored)

    def _line_starts(self, start: int, stop: int) -> Array:
        pointers = self._pointers.take(start, stop + 1).astype(np.int64)
        if pointers[0] < 0 or pointers[-1] > self._array.n_stored or (np.diff(pointers) < 0).any():
            raise _damaged(self._array.label, "its indptr decreases or points past its data")
        return pointers

    def _positions(self, positions: Array, size: int) -> Array:
        if len(positions) and not 0 <= positions.min() <= positions.max() < size:
            raise _damaged(self._array.label, f"it has indices outside its shape {self._array.shape}")
        return positions.astype(index_type(max(size, len(positions))), copy=False)

    def _newly_absent(self) -> int:
        before, self._absent = self._absent, self.absent
        return self._absent - before


def index_type(size: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if size < 2**31 else np.int64)


def describe_sparse(
    label: str, form: str, sizes: Iterable[Any], open_member: Callable[[str], StoredArray]
) -> SparseArray:
    shape = tuple(map(int, sizes))
    if form not in FORMS or len(shape) != 2:
        raise InputError(
            f"{label} is a sparse {form} array of shape {shape}, but streampca reads CSR, CSC and COO with "
            "two axes. Save its tocsr() instead."
        )
    major, *names = FORMS[form]
    data, indices, pointers = map(open_member, ("data", *names))
    if (
        len(data.shape) != 1
        or indices.shape != data.shape
        or pointers.shape != (data.shape if major is None else (shape[major] + 1,))
        or {indices.dtype.kind, pointers.dtype.kind} - {"i", "u"}
    ):
        raise _damaged(label, f"its data, {names[0]} and {names[1]} don't fit each other and shape {shape}")
    return SparseArray(
        label=label,
        shape=shape,
        dtype=data.dtype,
        paths=(*data.paths, *indices.paths, *pointers.paths),
        major=major,
        data=data,
        indices=indices,
        pointers=pointers,
    )


def from_sparse(matrix: Any, label: str, form: str | None = None) -> SparseArray:
    """A matrix in memory, as it is where that is large, or else in `form`."""
    own = getattr(matrix, "format", None)
    if form or own not in FORMS or not hasattr(matrix, "toarray") or matrix.data.nbytes <= SMALL_MATRIX_BYTES:
        matrix = matrix.tocsc() if form == "csc" else matrix.tocsr()

    def open_member(name: str) -> StoredArray:
        values = getattr(matrix, name)
        return SlicedArray(label=label, shape=values.shape, dtype=values.dtype, values=values)

    return describe_sparse(label, matrix.format, matrix.shape, open_member)


def _damaged(label: str, cause: str) -> InputError:
    return InputError(f"{label} is a damaged sparse matrix: {cause}. Copy or write it again.")
