"""A data set: stored arrays stacked along their sample axis."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from streampca.blocks import Array
from streampca.errors import InputError

Region = tuple[slice, ...]
# Gives a region's values, which the caller must not change, and the number of absent chunks in it.
Read = Callable[[Region], tuple[Array, int]]


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredArray:
    """One array in some format. It holds no open handle, so it can travel to a worker."""

    label: str  # how messages name it
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None = None  # the unit of decoding; None where any region reads at its own cost
    name: str | None = None
    dimensions: tuple[str, ...] | None = None
    orders: tuple[str, ...] = ()  # see Layout.orders; here for every axis
    paths: tuple[Path, ...] = ()  # what no output may touch
    markers: tuple[float, ...] = ()  # values that stand for "missing"

    # A lazy array's rows come from tasks, a whole part at a time.
    is_lazy = False
    # A packed array reads only from start to end, so it is unpacked to scratch space first.
    is_packed = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def open(self) -> AbstractContextManager[Read]:
        raise NotImplementedError

    def unpack(self, path: Path) -> "StoredArray":
        raise NotImplementedError

    def chunk_start(self, axis: int, row: int) -> int:
        """The last position up to `row` where reading can start without decoding a chunk twice."""
        return row - row % self.chunks[axis] if self.chunks else row

    def graph(self) -> dict[Any, Any]:
        """The Dask tasks that `span` refers to."""
        return {}

    def span(self, axis: int, start: int, stop: int) -> Any:
        """What a task needs to read these rows: a `Span`, or a Dask task that gives one."""
        return Span(self, start, stop)


@dataclass(frozen=True)
class Span:
    """A run of one array's samples."""

    array: StoredArray
    start: int
    stop: int


@dataclass(frozen=True)
class Layout:
    """How samples and features are arranged and named in a data set."""

    feature_shape: tuple[int, ...]
    sample_axis: int = 0
    name: str | None = None
    dimensions: tuple[str, ...] | None = None
    # For each feature axis with coordinates, "A/B": digests of the set of labels, and of their sequence.
    orders: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Layout":
        dimensions = fields["dimensions"] and tuple(fields["dimensions"])
        return cls(
            tuple(fields["feature_shape"]),
            fields["sample_axis"],
            fields["name"],
            dimensions,
            tuple(fields["orders"]),
        )

    @property
    def n_features(self) -> int:
        return math.prod(self.feature_shape)

    def shape(self, n_samples: int) -> tuple[int, ...]:
        return with_item(self.feature_shape, self.sample_axis, n_samples)

    def dimension_names(self) -> tuple[str, ...]:
        """The input's, or else stand-ins. All are distinct, and none is "component"."""
        rank = len(self.feature_shape)
        if self.dimensions and len({*self.dimensions, "component"}) == rank + 2:
            return self.dimensions
        features = ("feature",) if rank == 1 else tuple(f"feature_{axis}" for axis in range(rank))
        return with_item(features, self.sample_axis, "sample")

    def check_order(self, label: str, other: "Layout", other_label: str) -> None:
        """Features are matched by position, so refuse those whose names show that they are out of place."""
        names, others = (without_item(each.dimensions or (), each.sample_axis) for each in (self, other))
        is_turned = sorted(names) == sorted(others) or sorted(self.dimensions or ()) == sorted(
            other.dimensions or ()
        )
        if names != others and is_turned:
            raise InputError(
                f"{label} has features along {names}, but {other_label} has them along {others}. "
                "Check --sample-axis, or put both in the same order."
            )
        for name, own, theirs in zip(names, self.orders, other.orders, strict=False):
            if own != theirs and own.partition("/")[0] == theirs.partition("/")[0]:
                raise InputError(
                    f"{label} has its {name} labels in another order than {other_label}. "
                    "Put both in the same order."
                )

    def name_feature(self, feature: int) -> str:
        position = tuple(map(int, np.unravel_index(feature, self.feature_shape)))
        return f"feature {position[0] if len(position) == 1 else position}"


@dataclass(frozen=True, eq=False)
class Source:
    """Arrays whose samples, in order, are the rows of one data set."""

    arrays: tuple[StoredArray, ...]
    layout: Layout
    starts: list[int] = field(init=False)  # each array's first row, then the total

    def __post_init__(self) -> None:
        counts = (array.shape[self.layout.sample_axis] for array in self.arrays)
        object.__setattr__(self, "starts", [0, *accumulate(counts)])

    @property
    def n_samples(self) -> int:
        return self.starts[-1]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{array.dtype for array in self.arrays})

    @property
    def label(self) -> str:
        others = len(self.arrays) - 1
        return self.arrays[0].label + (f" and {others} more" if others else "")

    @property
    def paths(self) -> list[Path]:
        return [path for array in self.arrays for path in array.paths]

    def locate(self, row: int) -> tuple[StoredArray, int]:
        """The array that holds `row`, and the row's position in it."""
        index = bisect_right(self.starts, row) - 1
        return self.arrays[index], row - self.starts[index]

    def split(self, parts: int) -> list[int]:
        """The edges of up to `parts` runs of rows, of about equal length, that share no chunk."""
        edges = {0, self.n_samples}
        for part in range(1, parts):
            row = part * self.n_samples // parts
            array, inner = self.locate(row)
            edges.add(row - inner + array.chunk_start(self.layout.sample_axis, inner))
        return sorted(edges)

    def spans(self, start: int, stop: int) -> Iterator[Any]:
        """See `StoredArray.span`."""
        while start < stop:
            array, inner = self.locate(start)
            count = min(stop - start, array.shape[self.layout.sample_axis] - inner)
            yield array.span(self.layout.sample_axis, inner, inner + count)
            start += count


def stack(arrays: list[StoredArray], sample_axis: int | str) -> Source:
    """Check that `arrays` form one data set."""
    for array in arrays:
        check_numbers(array.label, array.dtype)
    # An empty file often has no meaningful width.
    arrays = [array for array in arrays if 0 not in array.shape] or arrays[:1]
    first = arrays[0]
    layout = find_layout(first, sample_axis)
    if 0 in first.shape:
        raise InputError(f"{first.label} has shape {first.shape}: it holds 0 values.")
    for array in arrays[1:]:
        other = find_layout(array, sample_axis)
        if other.feature_shape != layout.feature_shape:
            raise InputError(
                f"{array.label} has {describe_features(other.feature_shape)}, but {first.label} has "
                f"{describe_features(layout.feature_shape)}. All inputs must have the same features."
            )
        other.check_order(array.label, layout, first.label)
    return Source(tuple(arrays), layout)


def find_layout(array: StoredArray, sample_axis: int | str) -> Layout:
    axis = _find_axis(array, sample_axis)
    return Layout(
        without_item(array.shape, axis), axis, array.name, array.dimensions, without_item(array.orders, axis)
    )


def _find_axis(array: StoredArray, wanted: int | str) -> int:
    label, shape, names = array.label, array.shape, array.dimensions
    rank = len(shape)
    if rank < 2:
        raise InputError(
            f"{label} has shape {shape}, but samples and features need two axes or more. "
            "One feature is (samples, 1), and one sample is (1, features)."
        )
    axis = names.index(wanted) if names and isinstance(wanted, str) and wanted in names else wanted
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        choices = f"0 to {rank - 1}" + (f", or one of {', '.join(names)}" if names else "")
        raise InputError(f"{label} has no axis {wanted!r}. Set --sample-axis to {choices}.")
    return int(axis) % rank


def check_numbers(label: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "buif":
        raise InputError(f"{label} has dtype {dtype}, but PCA needs real numbers (bool, integer or float).")


def describe_features(shape: tuple[int, ...]) -> str:
    return f"{math.prod(shape)} features" + (f" ({' × '.join(map(str, shape))})" if len(shape) > 1 else "")


def with_item(items: tuple[Any, ...], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis:])


def without_item(items: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    return items[:axis] + items[axis + 1 :]


def sample_region(shape: tuple[int, ...], axis: int, start: int, stop: int) -> Region:
    """The region that holds every feature of the samples `start` to `stop`."""
    return tuple(slice(start, stop) if at == axis else slice(0, size) for at, size in enumerate(shape))
