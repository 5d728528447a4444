"""The work of copying arrays to scratch space, in a form that a pass can stream."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core.regions import Shape, boxes, grow, without_item
from streampca.core.tiles import Array, float_type
from streampca.core.tuning import tuning
from streampca.dataset.packing import Packing
from streampca.dataset.stored_array import Span, StoredArray
from streampca.passes.checkpoints import Outcome
from streampca.passes.graph import Report, Work
from streampca.readers.npz import ZippedArray
from streampca.readers.storage.chunks import Edges, regular_edges
from streampca.readers.storage.raw import RawArray, reserve
from streampca.readers.storage.regrouped import Regrouping
from streampca.readers.storage.sparse import SparseArray
from streampca.readers.storage.staged import StagedArray

SHORT_RUN = 16  # contiguous runs of fewer values are slow to join
MOST_FILES = 8  # the most scratch files for one array

Copy = Callable[[list[Span]], int]  # returns the number of absent chunks


def scratch_bytes(array: StoredArray, axis: int) -> int:
    """Return the scratch space that staging an array takes, for runs along `axis`."""
    if not isinstance(array, SparseArray):
        return array.nbytes if _needs_decoding(array) else 0

    decoded = sum(scratch_bytes(member, 0) for member in array.members.values())
    if array.major == axis:
        return decoded
    entry_bytes = float_type(array.dtype).itemsize + 8  # a value and two 32-bit positions
    pointer_bytes = 8 * (array.shape[axis] + 1)
    return decoded + array.n_stored * entry_bytes + pointer_bytes


def run_copy(job: Copy, spans: list[Span], report: Report) -> Outcome:
    """Run one job of staging as a task, and report it as done."""
    absent = job(spans)
    report(1)
    return Outcome(None, absent)


@dataclass
class Staging:
    """A plan for copies in `folder`. They are complete once `decoding` and then `regrouping` have run."""

    folder: Path
    sample_axis: int
    streamed_axis: int
    parts: int
    memory: int  # for each job of `regrouping`
    decoding: list[Work] = field(default_factory=list)
    regrouping: list[Work] = field(default_factory=list)
    _file_numbers: Iterator[int] = field(default_factory=count)

    def add(self, array: StoredArray) -> StoredArray:
        """Plan the copies that `array` needs, and return the array to read in its place."""
        if not isinstance(array, SparseArray):
            return self._decode(array, self.sample_axis, _early_packing(array))

        members: dict[str, Any] = {name: self._decode(member, 0) for name, member in array.members.items()}
        paths = tuple(path for member in members.values() for path in member.paths)
        array = replace(array, **members, paths=paths)
        if array.major == self.streamed_axis:
            return array

        regrouping = Regrouping.of(array, self.streamed_axis, self._new_file(), self.memory)
        self.regrouping.append(_single_job(regrouping.run))
        return regrouping.result

    def _decode(self, array: StoredArray, axis: int, packing: Packing | None = None) -> StoredArray:
        """Plan an uncompressed copy of a dense array whose samples lie along `axis`, if it needs one.

        Given the array's `packing`, a copy of its chunks holds physical values instead of stored ones.
        """
        if not _needs_decoding(array):
            return array

        fields: dict[str, Any] = {
            name: getattr(array, name) for name in ("label", "shape", "dtype", "packing", "selection")
        }
        if isinstance(array, ZippedArray):
            file = reserve(self._new_file(), array.offset + array.nbytes)
            self.decoding.append(_single_job(partial(array.unpack, file)))
            return RawArray(**fields, file=file, offset=array.offset, is_fortran=array.is_fortran)

        assert array.chunks is not None
        box = grow(array.chunks, array.shape, tuning().box_bytes // array.dtype.itemsize)
        edges = _box_edges(array, box)
        order = self._axis_order(array.shape, box, axis)
        n_boxes = math.prod(len(each) - 1 for each in edges)
        n_files = min(n_boxes, self.parts, MOST_FILES)
        files = tuple(reserve(self._new_file(), 0) for _ in range(n_files))
        if packing:
            fields["packing"] = None
        staged = StagedArray(**fields, edges=edges, order=order, files=files)

        for numbers in self._boxes_by_job(array, n_boxes):
            first_span = array.span(staged.box(numbers[0]), axis)
            span = first_span if len(numbers) == 1 else Span(array, ())
            self.decoding.append(Work(partial(_copy_boxes, staged, numbers, packing), [span], 1))
        return staged

    def _axis_order(self, shape: Shape, box: Shape, axis: int) -> tuple[int, ...]:
        """Return the order in which a box's axes are stored. The samples lie along `axis`."""
        is_by_rows = self.streamed_axis == self.sample_axis
        if is_by_rows:
            run_length = math.prod(box) // box[axis]
            full_length = math.prod(shape) // shape[axis]
        else:
            run_length = box[axis]
            full_length = shape[axis]

        # With the streamed axis first a tile takes one read of a box, but short runs are slow to join.
        is_short = run_length < SHORT_RUN and run_length < full_length
        has_samples_first = not is_short if is_by_rows else is_short
        features = without_item(tuple(range(len(box))), axis)
        return (axis, *features) if has_samples_first else (*features, axis)

    def _boxes_by_job(self, array: StoredArray, n_boxes: int) -> list[range]:
        """Return the numbers of the boxes that each job copies."""
        if array.is_sequential and not array.part_start(0, array.shape[0] - 1):
            step = n_boxes  # each job would read from the start
        elif array.is_lazy:
            step = 1  # its tasks hand over all of a job's boxes at once
        else:
            step = math.ceil(n_boxes / self.parts)
        return [range(first, min(first + step, n_boxes)) for first in range(0, n_boxes, step)]

    def _new_file(self) -> Path:
        return self.folder / str(next(self._file_numbers))


def _needs_decoding(array: StoredArray) -> bool:
    """Tell whether an array has to be copied before any region of it can be read cheaply."""
    if array.is_lazy and array.n_stored is not None:  # a dense copy of sparse blocks could be vast
        return False
    return array.nbytes > 0 and (array.chunks is not None or not array.streams_along(0))


def _box_edges(array: StoredArray, box: Shape) -> Edges:
    """Return where the boxes start and end along each axis. A box holds whole chunks, even uneven ones."""
    uneven_edges = array.uneven_edges()
    if not uneven_edges:
        return regular_edges(array.shape, box)

    assert array.chunks is not None
    edges = []
    for chunk_edges, box_size, chunk_size in zip(uneven_edges, box, array.chunks, strict=True):
        chunks_per_box = -(-box_size // chunk_size)
        edges.append(sorted({*chunk_edges[::chunks_per_box], chunk_edges[-1]}))
    return edges


def _early_packing(array: StoredArray) -> Packing | None:
    """Return the array's packing where undoing it once, instead of in every pass, takes no more room."""
    keeps_type = array.dtype.kind == "f" and array.value_dtype == array.dtype
    # A lazy array's task keeps the stored values, so the physical ones would be one copy more.
    return array.packing if keeps_type and not array.is_lazy else None


def _single_job(job: Callable[[], int | None]) -> Work:
    """Return the work for a job that reads its array by itself."""
    return Work(partial(_without_spans, job), [], 1)


def _without_spans(job: Callable[[], int | None], spans: list[Span]) -> int:
    return job() or 0


def _copy_boxes(staged: StagedArray, numbers: range, packing: Packing | None, spans: list[Span]) -> int:
    """Copy some boxes to scratch space, and return the number of absent chunks in them."""
    (span,) = spans
    absent = 0
    with span.array.open() as read:
        for number in numbers:
            # The span of a job with several boxes has an empty region.
            values, absent_in_box = read(span.region or staged.box(number))
            if packing:
                values = _physical(values, packing)
            staged.write(number, values)
            absent += absent_in_box
            del values
    return absent


def _physical(stored: Array, packing: Packing) -> Array:
    """Return the physical values. Piece by piece, the masks take no memory to speak of."""
    values = np.empty_like(stored, packing.dtype)
    piece_shape = grow((1,) * stored.ndim, stored.shape, tuning().unpacked_cells)
    for box in boxes(stored.shape, piece_shape):
        with np.errstate(all="ignore"):  # a pass names the cell that overflowed
            values[box] = packing.decode(stored[box])
    return values
