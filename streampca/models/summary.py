"""All that a fit needs to know of some rows, in a form that merges."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.serialization import digest
from streampca.core.tiles import Array
from streampca.dataset.agreement import FeatureDescription
from streampca.dataset.coordinates import Annotations
from streampca.dataset.layout import Layout, describe_features
from streampca.readers.trees.single_cell import is_other_matrix
from streampca.stores.publishing import publish
from streampca.stores.segments import Segment, check_disjoint
from streampca.stores.summaries import SummaryRecord, write_summary

if TYPE_CHECKING:
    from streampca.stats.factor import Factor

log = logging.getLogger("streampca")

MOST_LISTED = 10


@dataclass(frozen=True)
class ShardSet:
    """Which parts of a job array a summary holds."""

    inputs: str  # a digest of all that the job array reads
    count: int
    indices: tuple[int, ...]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Summary:
    """The count, mean and R factor of some rows. It serves any k, with or without centring and scaling."""

    factor: "Factor | None"  # of the present features; None without rows
    layout: Layout
    feature_names: tuple[str, ...] | None
    missing: str
    tolerance: float  # the least that it can serve
    absent_chunks: int
    segments: tuple[Segment, ...]
    shard_sets: tuple[ShardSet, ...] = ()
    present: Array | None = None  # whether each feature has a value in any row; None where all do
    annotations: Annotations = field(default_factory=Annotations)

    def __repr__(self) -> str:
        return f"Summary({self.n_samples} samples of {describe_features(self.layout.feature_shape)})"

    @property
    def n_samples(self) -> int:
        return self.factor.mean.count if self.factor else 0

    @property
    def total_weight(self) -> float:
        return self.factor.mean.weight if self.factor else 0

    @property
    def mask(self) -> Array:
        """`present`, as an array in any case."""
        return np.ones(self.layout.n_features, bool) if self.present is None else self.present

    @cached_property
    def id(self) -> str:
        """A digest of everything in the summary."""
        arrays = self.factor and (
            self.factor.mean.origin,
            self.factor.mean.offset,
            self.factor.upper.T.copy(),
        )
        weight = None if self.total_weight == self.n_samples else self.total_weight
        optional = [each for each in (weight, self.present, *self.annotations.contents()) if each is not None]
        return digest(arrays, self.n_samples, self.feature_names, self.settings(), *optional)[:16]

    def settings(self) -> dict[str, Any]:
        """All but the arrays and names, as JSON values."""
        return {
            "layout": vars(self.layout),
            "missing": self.missing,
            "tolerance": self.tolerance,
            "absent_chunks": self.absent_chunks,
            "shards": [segment.to_json() for segment in self.segments],
            "shares": [vars(shard_set) for shard_set in self.shard_sets],
        }

    def merge(self, *others: "Summary") -> "Summary":
        """The summary of all their rows. It refuses rows that would count twice."""
        parts = (self, *others)
        combined = combine([(f"summary {number}", part) for number, part in enumerate(parts)])
        return combined.with_rows_of(parts)

    def with_rows_of(self, parts: Iterable["Summary"]) -> "Summary":
        """For what `combine` gave. A part that lacks one of its features has no complete row."""
        factors = (part.factor for part in parts if np.array_equal(part.present, self.present))  # type: ignore[arg-type]
        return replace(self, factor=merge_factors(factors))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        with publish(path, overwrite) as draft:
            write_summary(self.to_record(), draft.store)

    def to_record(self) -> SummaryRecord:
        """Return what a store holds of the summary."""
        return SummaryRecord(
            id=self.id,
            settings=self.settings(),
            layout=self.layout,
            feature_names=self.feature_names,
            annotations=self.annotations,
            factor=self.factor,
            present=self.present,
        )

    @classmethod
    def from_record(cls, record: SummaryRecord) -> "Summary":
        """Return the summary that `to_record` described."""
        settings = record.settings
        return cls(
            factor=record.factor,
            layout=record.layout,
            feature_names=record.feature_names,
            annotations=record.annotations,
            present=record.present,
            missing=settings["missing"],
            tolerance=settings["tolerance"],
            absent_chunks=settings["absent_chunks"],
            segments=tuple(map(Segment.from_json, settings["shards"])),
            shard_sets=tuple(
                ShardSet(each["inputs"], each["count"], tuple(each["indices"])) for each in settings["shares"]
            ),
        )

    def check_complete(self) -> None:
        for shard_set in self.shard_sets:
            present = set(shard_set.indices)
            if n_absent := shard_set.count - len(present):
                absent = (index for index in range(shard_set.count) if index not in present)
                listed = ", ".join(f"{index}/{shard_set.count}" for index in islice(absent, MOST_LISTED))
                more = f" and {n_absent - MOST_LISTED} more" * (n_absent > MOST_LISTED)
                raise InputError(
                    f"{n_absent} of the {shard_set.count} parts are missing: {listed}{more}. "
                    "Summarize those shards, and pass every part."
                )


def combine(parts: Sequence[tuple[str, Summary]]) -> Summary:
    """Check that named summaries belong together, and merge all but their factors."""
    first_name, first = parts[0]
    for name, part in parts[1:]:
        check_compatible(name, part, first_name, first)
    owners: dict[tuple[str, int], dict[int, str]] = {}
    for name, part in parts:
        for shard_set in part.shard_sets:
            known = owners.setdefault((shard_set.inputs, shard_set.count), {})
            if both := known.keys() & set(shard_set.indices):
                shard = f"{min(both)}/{shard_set.count}"
                raise InputError(f"{known[min(both)]} and {name} are both shard {shard}. Leave one out.")
            known.update(dict.fromkeys(shard_set.indices, name))
    check_disjoint([(name, part.segments) for name, part in parts])
    # Two job arrays may be merged if each is whole.
    if len(owners) > 1 and sum(len(known) < count for (_, count), known in owners.items()) > 1:
        one, other = [
            next(iter(known.values())) for (_, count), known in owners.items() if len(known) < count
        ][:2]
        raise InputError(
            f"{one} and {other} are shards of different job arrays: their inputs or their N differ, "
            "or an input changed between them. Summarize them again with one command."
        )
    return replace(
        first,
        factor=None,
        present=joint_mask(parts),
        tolerance=max(part.tolerance for _, part in parts),
        absent_chunks=sum(part.absent_chunks for _, part in parts),
        segments=tuple(segment for _, part in parts for segment in part.segments),
        shard_sets=tuple(ShardSet(*key, tuple(sorted(known))) for key, known in owners.items()),
    )


def check_compatible(name: str, part: Summary, other_name: str, other: Summary) -> None:
    shape, other_shape = part.layout.feature_shape, other.layout.feature_shape
    if shape != other_shape:
        difference = f"it has {describe_features(shape)} and the other {describe_features(other_shape)}"
    elif part.missing != other.missing:
        difference = f"it has --missing {part.missing} and the other {other.missing}"
    elif part.feature_names != other.feature_names:
        difference = (
            "their features have other names or another order, which only --shard over all files evens out"
        )
    elif (
        any(map(is_other_matrix, matrices := (part.layout.name, other.layout.name)))
        and len(set(matrices) - {None}) > 1
    ):
        difference = "it is of {} and the other of {}".format(*matrices)
    else:
        own, theirs = (
            FeatureDescription(label, each.layout, each.annotations.coordinates, each.annotations.attributes)
            for label, each in ((name, part), (other_name, other))
        )
        own.check_against(theirs)
        own.check_same_variable(theirs)
        return
    raise InputError(f"{name} does not go with {other_name}: {difference}. Summarize both alike.")


def joint_mask(parts: Sequence[tuple[str, Summary]]) -> Array | None:
    """The features that any part has. As in one fit, those that only some have are gaps in the others."""
    layout, names = parts[0][1].layout, parts[0][1].feature_names
    masks = [(name, part.mask) for name, part in parts]
    joint = np.logical_or.reduce([mask for _, mask in masks])
    for name, mask in masks:
        if mask.any() and len(lacking := np.flatnonzero(joint & ~mask)):
            first = f"feature {names[lacking[0]]!r}" if names else layout.name_feature(int(lacking[0]))
            other = next(other for other, theirs in masks if theirs[lacking[0]])
            problem = f"{name} lacks {len(lacking)} features in every row, such as {first}, which {other} has"
            if parts[0][1].missing == "error":
                raise InputError(f"{problem}. Use --missing drop-rows to leave such rows out.")
            log.warning("%s, so its rows are left out", problem)
    return None if joint.all() else joint


def merge_factors(factors: Iterable["Factor | None"]) -> "Factor | None":
    total = None
    for factor in factors:
        total = total.merge(factor) if total and factor else total or factor
    return total
