"""Sparse matrices, as three flat arrays in any format."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, SupportsInt

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import Region, extent, narrowed, whole, with_item
from streampca.core.tiles import Array, Tile, exceeds_float64, float_type
from streampca.core.tuning import tuning
from streampca.core.units import MIB
from streampca.dataset.packing import Packing
from streampca.dataset.stored_array import Span, StoredArray
from streampca.readers.storage.runs import RunReader
from streampca.readers.storage.sliced import SlicedArray

# Each format's major axis, and its arrays of minor and of major positions.
FORMS = {"csr": (0, "indices", "indptr"), "csc": (1, "indices", "indptr"), "coo": (None, "col", "row")}
# Rows and chunks don't end together, so neighbouring parts both decode the chunk between them.
LARGEST_SHARED_CHUNK = 16 * MIB


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseArray(StoredArray):
    """A matrix in CSR, CSC or COO form. A *line* is a row of CSR or a column of CSC; COO has none."""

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
        with ExitStack() as cleanup:
            readers = {
                name: RunReader(member, cleanup.enter_context(member.open()))
                for name, member in self.members.items()
            }
            yield SparseReader(self, **readers)

    def span(self, region: Region, axis: int) -> Span:
        if not isinstance(self.pointers, SlicedArray) or not isinstance(self.pointers.values, np.ndarray):
            return Span(self, region)

        # A worker gets its own lines, not the whole matrix.
        pointers = self.pointers.values[region[axis].start : region[axis].stop + 1]
        entries = (slice(pointers[0], pointers[-1]),)
        n_lines = len(pointers) - 1
        width = self.shape[1 - axis]
        share = replace(
            self,
            shape=with_item((width,), axis, n_lines),
            data=self.data.span(entries, 0).array,
            indices=self.indices.span(entries, 0).array,
            pointers=replace(self.pointers, values=pointers - pointers[0], shape=pointers.shape),
        )
        return Span(share, narrowed(region, axis, 0, n_lines))


class SparseReader:
    """A `Read` that checks every position, since SciPy would follow a bad one out of its buffers."""

    def __init__(self, array: SparseArray, data: RunReader, indices: RunReader, pointers: RunReader) -> None:
        self._array = array
        self._data = data
        self._indices = indices
        self._pointers = pointers
        self._reported_absent = 0

    def __call__(self, region: Region) -> tuple[Tile, int]:
        """Return a region as CSR or CSC, and the number of absent chunks since the last call."""
        from scipy.sparse import csr_array

        major = self._array.major
        assert major is not None
        minor = 1 - major
        width = self._array.shape[minor]

        pointers = self._line_starts(region[major].start, region[major].stop)
        first = int(pointers[0])
        last = int(pointers[-1])
        indices = self._positions(self._indices.take(first, last), width)
        pointers = (pointers - first).astype(indices.dtype)
        lines = csr_array((self._values(first, last), indices, pointers), shape=(len(pointers) - 1, width))

        if extent(region)[minor] < width:
            lines = lines[:, region[minor]]
        tile = lines.T if major == 1 else lines
        return tile, self._newly_absent()

    @property
    def absent(self) -> int:
        """The number of absent chunks that were met so far."""
        return self._data.absent + self._indices.absent + self._pointers.absent

    def reach(self, start: int, stop: int, entries: int) -> int:
        """Return where a run of lines with up to `entries` entries ends: after `start`, and by `stop`."""
        pointers = self._line_starts(start, stop)
        n_lines = int(np.searchsorted(pointers, int(pointers[0]) + entries, "right")) - 1
        return start + max(1, n_lines)

    def triples(self, entries: int) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the rows, columns and values of all entries, about `entries` at a time."""
        array = self._array
        if array.major is None:
            for start in range(0, array.n_stored, entries):
                stop = min(start + entries, array.n_stored)
                rows = self._positions(self._pointers.take(start, stop), array.shape[0])
                columns = self._positions(self._indices.take(start, stop), array.shape[1])
                yield rows, columns, self._values(start, stop)
            return

        n_lines = array.shape[array.major]
        start = 0
        while start < n_lines:
            stop = self.reach(start, min(n_lines, start + entries), entries)
            block, _ = self(narrowed(whole(array.shape), array.major, start, stop))
            positions = list(block.tocoo(copy=False).coords)
            positions[array.major] = np.add(positions[array.major], start, dtype=index_type(n_lines))
            yield positions[0], positions[1], block.data
            start = stop

    def _values(self, start: int, stop: int) -> Array:
        """Return the values of the entries `start:stop` as floats."""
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
        """Return the checked pointers of the lines `start:stop`, with the last line's end."""
        pointers = self._pointers.take(start, stop + 1).astype(np.int64)
        if pointers[0] < 0 or pointers[-1] > self._array.n_stored or (np.diff(pointers) < 0).any():
            raise _damaged(self._array.label, "its indptr decreases or points past its data")
        return pointers

    def _positions(self, positions: Array, size: int) -> Array:
        """Check positions along an axis of length `size`, and return them in SciPy's type."""
        if len(positions) and not 0 <= positions.min() <= positions.max() < size:
            raise _damaged(self._array.label, f"it has indices outside its shape {self._array.shape}")
        return positions.astype(index_type(max(size, len(positions))), copy=False)

    def _newly_absent(self) -> int:
        """Return the number of absent chunks that no call has reported yet."""
        count = self.absent - self._reported_absent
        self._reported_absent += count
        return count


def index_type(size: int) -> np.dtype[Any]:
    """Return int32 if it holds positions up to `size`, and otherwise int64."""
    return np.dtype(np.int32 if size < 2**31 else np.int64)


def describe_sparse(
    label: str, form: str, sizes: Iterable[SupportsInt], open_member: Callable[[str], StoredArray]
) -> SparseArray:
    """Return a sparse matrix of shape `sizes`. `open_member` returns its flat arrays by SciPy's names."""
    shape = tuple(map(int, sizes))
    if form not in FORMS or len(shape) != 2:
        raise InputError(
            f"{label} is a sparse {form} array of shape {shape}, but streampca reads CSR, CSC and COO with "
            "two axes. Save its tocsr() instead."
        )

    major, indices_name, pointers_name = FORMS[form]
    data = open_member("data")
    indices = open_member(indices_name)
    pointers = open_member(pointers_name)
    pointers_shape = data.shape if major is None else (shape[major] + 1,)
    if (
        len(data.shape) != 1
        or indices.shape != data.shape
        or pointers.shape != pointers_shape
        or indices.dtype.kind not in "iu"
        or pointers.dtype.kind not in "iu"
    ):
        raise _damaged(
            label, f"its data, {indices_name} and {pointers_name} don't fit each other and shape {shape}"
        )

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
    """Wrap a sparse matrix in memory.

    It is converted to `form` if that is given. Otherwise a large SciPy matrix in one of FORMS stays as it is,
    and any other becomes CSR.
    """
    is_usable = getattr(matrix, "format", None) in FORMS and hasattr(matrix, "toarray")
    if form or not is_usable or matrix.data.nbytes <= tuning().small_sparse_bytes:
        matrix = matrix.tocsc() if form == "csc" else matrix.tocsr()

    def open_member(name: str) -> StoredArray:
        values = getattr(matrix, name)
        return SlicedArray(label=label, shape=values.shape, dtype=values.dtype, values=values)

    return describe_sparse(label, matrix.format, matrix.shape, open_member)


def _damaged(label: str, cause: str) -> InputError:
    return InputError(f"{label} is a damaged sparse matrix: {cause}. Copy or write it again.")
