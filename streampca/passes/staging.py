"""The work of copying arrays to scratch space, in a form that a pass can stream."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core.regions import boxes, grow, without_item
from streampca.core.tiles import Array, float_type
from streampca.dataset.packing import Packing
from streampca.dataset.stored_array import Span, StoredArray
from streampca.passes.checkpoints import Outcome
from streampca.passes.graph import Report, Work
from streampca.passes.planner import BOX_BYTES
from streampca.readers.npz import ZippedArray
from streampca.readers.storage.chunks import regular_edges
from streampca.readers.storage.raw import RawArray, reserve
from streampca.readers.storage.regrouped import Regrouping
from streampca.readers.storage.sparse import SparseArray
from streampca.readers.storage.staged import StagedArray

SHORT_RUN = 16
MOST_FILES = 8  # for one array
CACHED_CELLS = 2**16  # that are decoded at a time

Copy = Callable[[list[Span]], int]  # gives the number of absent chunks


def scratch_bytes(array: StoredArray, axis: int) -> int:
    """What staging takes for runs along `axis`."""
    if not isinstance(array, SparseArray):
        return array.nbytes if _needs_decoding(array) else 0
    decoded = sum(scratch_bytes(member, 0) for member in array.members.values())
    regrouped = array.n_stored * (float_type(array.dtype).itemsize + 8) + 8 * (array.shape[axis] + 1)
    return decoded + (array.major != axis) * regrouped


def run_copy(job: Copy, spans: list[Span], report: Report) -> Outcome:
    absent = job(spans)
    report(1)
    return Outcome(None, absent)


@dataclass
class Staging:
    """Gives the arrays that will be in `folder` once `decoding` and then `regrouping` have run."""

    folder: Path
    sample_axis: int
    streamed_axis: int
    parts: int
    memory: int  # for each job of `regrouping`
    decoding: list[Work] = field(default_factory=list)
    regrouping: list[Work] = field(default_factory=list)
    _numbers: Any = field(default_factory=count)

    def add(self, array: StoredArray) -> StoredArray:
        if not isinstance(array, SparseArray):
            return self._decode(array, self.sample_axis, _early_coding(array))
        members: dict[str, Any] = {name: self._decode(member, 0) for name, member in array.members.items()}
        array = replace(
            array, **members, paths=tuple(path for each in members.values() for path in each.paths)
        )
        if array.major == self.streamed_axis:
            return array
        regrouping = Regrouping.of(array, self.streamed_axis, self._new_file(), self.memory)
        self.regrouping.append(Work(partial(_without_spans, regrouping.run), [], 1))
        return regrouping.result

    def _decode(self, array: StoredArray, axis: int, packing: Packing | None = None) -> StoredArray:
        """With the array's `coding`, a copy of its chunks holds physical values."""
        if not _needs_decoding(array):
            return array
        fields: dict[str, Any] = {
            name: getattr(array, name) for name in ("label", "shape", "dtype", "packing", "selection")
        }
        if isinstance(array, ZippedArray):
            file = reserve(self._new_file(), array.offset + array.nbytes)
            self.decoding.append(Work(partial(_without_spans, partial(array.unpack, file)), [], 1))
            return RawArray(**fields, file=file, offset=array.offset, is_fortran=array.is_fortran)
        assert array.chunks is not None
        box = grow(array.chunks, array.shape, BOX_BYTES // array.dtype.itemsize)
        edges: Any = regular_edges(array.shape, box)
        if uneven := array.uneven_edges():
            steps = (-(-size // chunk) for size, chunk in zip(box, array.chunks, strict=True))
            edges = [sorted({*each[::step], each[-1]}) for each, step in zip(uneven, steps, strict=True)]
        features = without_item(tuple(range(len(box))), axis)
        # With the streamed axis first a tile takes one read of a box, but short runs are slow to join.
        is_by_rows = self.streamed_axis == self.sample_axis
        length = math.prod(box) // box[axis] if is_by_rows else box[axis]
        is_short = length < SHORT_RUN and length < (
            math.prod(array.shape) // array.shape[axis] if is_by_rows else array.shape[axis]
        )
        order = (axis, *features) if is_by_rows != is_short else (*features, axis)
        numbers = range(math.prod(len(each) - 1 for each in edges))
        files = tuple(reserve(self._new_file(), 0) for _ in numbers[: min(self.parts, MOST_FILES)])
        if packing:
            fields["packing"] = None
        staged = StagedArray(**fields, edges=edges, order=order, files=files)
        # A lazy array's tasks hand over all of a job's boxes at once.
        step = 1 if array.is_lazy else math.ceil(len(numbers) / self.parts)
        if array.is_sequential and not array.part_start(0, array.shape[0] - 1):
            step = len(numbers)  # each job would read from the start
        for run in (numbers[first : first + step] for first in numbers[::step]):
            span = array.span(staged.box(run[0]), axis)
            job = partial(_copy_boxes, staged, run, packing)
            self.decoding.append(Work(job, [span if len(run) == 1 else Span(array, ())], 1))
        return staged

    def _new_file(self) -> Path:
        return self.folder / str(next(self._numbers))


def _needs_decoding(array: StoredArray) -> bool:
    is_stuck = array.is_lazy and array.n_stored is not None  # a dense copy of sparse blocks could be vast
    return array.nbytes > 0 and not is_stuck and (array.chunks is not None or not array.streams_along(0))


def _early_coding(array: StoredArray) -> Packing | None:
    """Return the array's coding where applying it once, instead of in every pass, takes no more room."""
    keeps_type = array.dtype.kind == "f" and array.value_dtype == array.dtype
    # A lazy array's task keeps the stored values, so the physical ones would be one copy more.
    return array.packing if keeps_type and not array.is_lazy else None


def _without_spans(job: Callable[[], int | None], spans: list[Span]) -> int:
    return job() or 0


def _copy_boxes(staged: StagedArray, numbers: range, packing: Packing | None, spans: list[Span]) -> int:
    (span,), absent = spans, 0
    with span.array.open() as read:
        for number in numbers:
            values, count = read(span.region or staged.box(number))
            if packing:
                values = _physical(values, packing)
            staged.write(number, values)
            absent += count
            del values
    return absent


def _physical(stored: Array, packing: Packing) -> Array:
    """Return the physical values. Piece by piece, the masks take no memory to speak of."""
    values = np.empty_like(stored, packing.dtype)
    for box in boxes(stored.shape, grow((1,) * stored.ndim, stored.shape, CACHED_CELLS)):
        with np.errstate(all="ignore"):  # a pass names the cell that overflowed
            values[box] = packing.decode(stored[box])
    return values
