"""How a data set's samples and features are arranged and named."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import with_item
from streampca.core.tiles import Array
from streampca.dataset.coordinates import TEXT, Coordinate

# The stores use these for their own dimensions and members.
RESERVED_NAMES = ("component", "components", "mean", "scores")
# A name with a slash or a null, of dots alone, or with a leading "__" can't name an array of a store.
UNUSABLE_NAME = re.compile(r"[/\\\0]|^\.*$|^__")


@dataclass(frozen=True)
class Layout:
    """The shape of one sample, the axis that the samples lie along, and the input's names."""

    feature_shape: tuple[int, ...]
    sample_axis: int = 0
    name: str | None = None
    dimensions: tuple[str, ...] | None = None
    orders: tuple[str, ...] = ()  # unused, but the ids of stored models cover it

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Layout":
        dimensions = fields["dimensions"] and tuple(fields["dimensions"])
        return cls(
            feature_shape=tuple(fields["feature_shape"]),
            sample_axis=fields["sample_axis"],
            name=fields["name"],
            dimensions=dimensions,
            orders=tuple(fields["orders"]),
        )

    @property
    def n_features(self) -> int:
        return math.prod(self.feature_shape)

    def shape(self, n_samples: int) -> tuple[int, ...]:
        return with_item(self.feature_shape, self.sample_axis, n_samples)

    def dimension_names(self) -> tuple[str, ...]:
        """Return the input's names of dimensions, or else stand-ins.

        All are distinct, and each can name an array of a store.
        """
        rank = len(self.feature_shape)
        if self.dimensions:
            is_usable = not any(UNUSABLE_NAME.search(name) for name in self.dimensions)
            are_distinct = len(set(self.dimensions) - set(RESERVED_NAMES)) == rank + 1
            if is_usable and are_distinct:
                return self.dimensions
        features = ("feature",) if rank == 1 else tuple(f"feature_{axis}" for axis in range(rank))
        return with_item(features, self.sample_axis, "sample")

    def names_index(self, names: tuple[str, ...] | None) -> list[Coordinate]:
        """Return a table's names of features as a list of one coordinate, or else an empty list."""
        if not names or len(self.feature_shape) != 1:
            return []
        return [Coordinate.of(None, (1 - self.sample_axis,), np.array(names, TEXT))]

    def name_all(self, coordinates: Iterable[Coordinate]) -> dict[str, Coordinate]:
        """Return the coordinates by name, where an index takes the name of its dimension."""
        dimensions = self.dimension_names()
        return {each.name or dimensions[each.axes[0]]: each for each in coordinates}

    def name_feature(self, feature: int) -> str:
        """Return how messages name the feature at this flat position."""
        position = tuple(map(int, np.unravel_index(feature, self.feature_shape)))
        return f"feature {position[0] if len(position) == 1 else position}"


def describe_features(shape: tuple[int, ...]) -> str:
    """Return a text such as "12 features (3 × 4)"."""
    count = f"{math.prod(shape)} features"
    if len(shape) <= 1:
        return count
    sizes = " × ".join(map(str, shape))
    return f"{count} ({sizes})"


def is_numbered(names: Sequence[str]) -> bool:
    """Tell whether the names merely count from 0, as AnnData's do by default."""
    return all(name == str(position) for position, name in enumerate(names))


def _only_one_is_named(names: Sequence[str], others: Sequence[str]) -> bool:
    """Tell whether `names` are real names, while `others` merely count."""
    return is_numbered(others) and not all(map(str.isdecimal, names))


def respell(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return `wanted` as `names` spells them, where only letter case or outer spaces differ."""
    known = set(names)
    folded = [name.strip().casefold() for name in names]
    counts = Counter(folded)
    spellings = {key: name for key, name in zip(folded, names, strict=True) if counts[key] == 1}
    return [name if name in known else spellings.get(name.strip().casefold(), name) for name in wanted]


def match_names(
    label: str, names: Sequence[str], wanted: Sequence[str], wanted_label: str, any_case: bool = False
) -> Array | None:
    """Return where each of the `wanted` features is among `names`, or None to match them by position."""
    if any_case and names != wanted:
        wanted = tuple(respell(wanted, names))
    if names == wanted or _only_one_is_named(names, wanted) or _only_one_is_named(wanted, names):
        return None
    positions = {name: position for position, name in enumerate(names)}
    if absent := [name for name in wanted if name not in positions]:
        raise InputError(
            f"{label} lacks {len(absent)} of the features of {wanted_label}, such as {absent[0]!r}. "
            "Features are matched by name, so give both the same ones."
        )
    counts = Counter(names) | Counter(wanted)
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise InputError(
            f"The features of {label} can't be matched with those of {wanted_label}, since the name "
            f"{repeated[0]!r} is repeated. Make the names unique, or put both in the same order."
        )
    return np.array([positions[name] for name in wanted])
