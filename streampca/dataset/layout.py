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

# Of the stores' own dimensions and members.
RESERVED_NAMES = ("component", "components", "mean", "scores")


@dataclass(frozen=True)
class Layout:
    feature_shape: tuple[int, ...]
    sample_axis: int = 0
    name: str | None = None
    dimensions: tuple[str, ...] | None = None
    orders: tuple[str, ...] = ()  # unused, but the ids of stored models cover it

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
        """The input's, or else stand-ins. All are distinct, and each can name an array of a store."""
        rank = len(self.feature_shape)
        is_usable = not any(re.search(r"[/\\\0]|^\.*$|^__", name) for name in self.dimensions or ())
        if (
            self.dimensions
            and is_usable
            and len({*self.dimensions, *RESERVED_NAMES}) == rank + 1 + len(RESERVED_NAMES)
        ):
            return self.dimensions
        features = ("feature",) if rank == 1 else tuple(f"feature_{axis}" for axis in range(rank))
        return with_item(features, self.sample_axis, "sample")

    def names_index(self, names: tuple[str, ...] | None) -> list[Coordinate]:
        """A table's names of features, as a coordinate."""
        is_table = names and len(self.feature_shape) == 1
        return [Coordinate.of(None, (1 - self.sample_axis,), np.array(names, TEXT))] if is_table else []

    def name_all(self, coordinates: Iterable[Coordinate]) -> dict[str, Coordinate]:
        dimensions = self.dimension_names()
        return {each.name or dimensions[each.axes[0]]: each for each in coordinates}

    def name_feature(self, feature: int) -> str:
        position = tuple(map(int, np.unravel_index(feature, self.feature_shape)))
        return f"feature {position[0] if len(position) == 1 else position}"


def describe_features(shape: tuple[int, ...]) -> str:
    return f"{math.prod(shape)} features" + (f" ({' × '.join(map(str, shape))})" if len(shape) > 1 else "")


def is_numbered(names: Sequence[str]) -> bool:
    """As AnnData names features by default."""
    return all(name == str(position) for position, name in enumerate(names))


def _only_one_is_named(names: Sequence[str], others: Sequence[str]) -> bool:
    return is_numbered(others) and not all(map(str.isdecimal, names))


def respell(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """`wanted` as `names` spells them, where only letter case or outer spaces differ."""
    known, folded = set(names), [name.strip().casefold() for name in names]
    counts = Counter(folded)
    spellings = {key: name for key, name in zip(folded, names, strict=True) if counts[key] == 1}
    return [name if name in known else spellings.get(name.strip().casefold(), name) for name in wanted]


def match_names(
    label: str, names: Sequence[str], wanted: Sequence[str], wanted_label: str, any_case: bool = False
) -> Array | None:
    """Where each of the `wanted` features is among `names`, or None to match them by position."""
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
