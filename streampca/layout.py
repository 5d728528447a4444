"""How a data set's samples and features are arranged and named."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.blocks import Array
from streampca.errors import InputError
from streampca.regions import with_item, without_item


@dataclass(frozen=True)
class Layout:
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


def describe_features(shape: tuple[int, ...]) -> str:
    return f"{math.prod(shape)} features" + (f" ({' × '.join(map(str, shape))})" if len(shape) > 1 else "")


def is_numbered(names: Sequence[str]) -> bool:
    """As AnnData names features by default."""
    return all(name == str(position) for position, name in enumerate(names))


def _only_one_is_named(names: Sequence[str], others: Sequence[str]) -> bool:
    return is_numbered(others) and not all(map(str.isdecimal, names))


def match_names(label: str, names: Sequence[str], wanted: Sequence[str], wanted_label: str) -> Array | None:
    """Where each of the `wanted` features is among `names`, or None to match them by position."""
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
