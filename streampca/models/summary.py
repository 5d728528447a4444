"""All that a fit needs to know of some rows, in a form that merges."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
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

MOST_LISTED = 10  # missing shards that an error names


@dataclass(frozen=True)
class ShardSet:
    """The shards of one job array that a summary holds."""

    inputs: str  # a digest of all that the job array reads
    count: int
    indices: tuple[int, ...]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Summary:
    """The count, the mean and the R factor of some rows, as `streampca.summarize` returns them.

    `streampca.fit` takes a summary in place of its rows, for any number of components, with or without
    centring and scaling.

    Attributes
    ----------
    n_samples : int
        The number of rows.
    total_weight : float
        The sum of the rows' weights, which is their number if they had none.
    feature_names : tuple of str, or None
        The names of the features, if the data had any.
    missing : str
        The treatment of missing values that the rows were read with.
    tolerance : float
        The least tolerance that a fit on the summary can have.
    id : str
        A digest of the whole summary.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> summary = streampca.summarize(np.random.default_rng(0).normal(size=(100, 5)))
    >>> streampca.fit(summary, 2).n_samples
    100
    """

    factor: "Factor | None"  # of the present features; None without rows
    layout: Layout
    feature_names: tuple[str, ...] | None
    missing: str
    tolerance: float
    absent_chunks: int
    segments: tuple[Segment, ...]
    shard_sets: tuple[ShardSet, ...] = ()
    present: Array | None = None  # whether each feature has a value in any row; None where all do
    annotations: Annotations = field(default_factory=Annotations)

    def __repr__(self) -> str:
        return f"Summary({self.n_samples} samples of {describe_features(self.layout.feature_shape)})"

    @property
    def n_samples(self) -> int:
        """The number of rows."""
        return self.factor.mean.count if self.factor else 0

    @property
    def total_weight(self) -> float:
        """The sum of the rows' weights."""
        return self.factor.mean.weight if self.factor else 0

    @property
    def mask(self) -> Array:
        """An array that is true for each unmasked feature, even if none is masked."""
        return np.ones(self.layout.n_features, bool) if self.present is None else self.present

    @cached_property
    def id(self) -> str:
        """A digest of everything in the summary."""
        arrays = None
        if self.factor:
            arrays = (self.factor.mean.origin, self.factor.mean.offset, self.factor.upper.T.copy())
        weight = None if self.total_weight == self.n_samples else self.total_weight
        optional = [each for each in (weight, self.present, *self.annotations.contents()) if each is not None]
        return digest(arrays, self.n_samples, self.feature_names, self.settings(), *optional)[:16]

    def settings(self) -> dict[str, Any]:
        """Return all but the summary's arrays and labels, as JSON values."""
        return {
            "layout": vars(self.layout),
            "missing": self.missing,
            "tolerance": self.tolerance,
            "absent_chunks": self.absent_chunks,
            "shards": [segment.to_json() for segment in self.segments],
            "shares": [vars(shard_set) for shard_set in self.shard_sets],
        }

    def merge(self, *others: "Summary") -> "Summary":
        """Return the summary of the rows of this summary and of others.

        Parameters
        ----------
        *others : Summary
            Summaries of other rows with the same features.

        Returns
        -------
        Summary
            The summary of all the rows.

        Raises
        ------
        InputError
            If some rows would count twice, or the summaries differ in their features or in `missing`.

        Examples
        --------
        >>> import numpy as np
        >>> import streampca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> streampca.summarize(X[:60]).merge(streampca.summarize(X[60:])).n_samples
        100
        """
        parts = (self, *others)
        combined = combine([(f"summary {number}", part) for number, part in enumerate(parts)])
        return combined.with_rows_of(parts)

    def with_rows_of(self, parts: Iterable["Summary"]) -> "Summary":
        """Return this result of `combine` with the merged factor of its `parts`.

        A part that lacks one of the features has no complete row, so it is left out.
        """
        factors = (part.factor for part in parts if np.array_equal(part.present, self.present))  # type: ignore[arg-type]
        return replace(self, factor=merge_factors(factors))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the summary as a Zarr store, which `streampca.merge` reads.

        Parameters
        ----------
        path : str or path-like
            The path or URL of the store.
        overwrite : bool, default False
            Whether to replace a store that streampca wrote there.

        Examples
        --------
        >>> import numpy as np
        >>> import streampca
        >>> streampca.summarize(np.random.default_rng(0).normal(size=(100, 5))).save("part.zarr")
        >>> streampca.merge("part.zarr", 2).n_samples
        100
        """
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
        """Raise InputError if the summary holds only some of a job array's shards."""
        for shard_set in self.shard_sets:
            present = set(shard_set.indices)
            n_absent = shard_set.count - len(present)
            if not n_absent:
                continue
            absent = (index for index in range(shard_set.count) if index not in present)
            listed = ", ".join(f"{index}/{shard_set.count}" for index in islice(absent, MOST_LISTED))
            if n_absent > MOST_LISTED:
                listed += f" and {n_absent - MOST_LISTED} more"
            raise InputError(
                f"{n_absent} of the {shard_set.count} parts are missing: {listed}. "
                "Summarize those shards, and pass every part."
            )


# For each job array, as told by its inputs and its count, the name of the summary that holds each shard.
_ShardOwners = dict[tuple[str, int], dict[int, str]]


def combine(parts: Sequence[tuple[str, Summary]]) -> Summary:
    """Check that named summaries belong together, and merge all but their factors."""
    first_name, first = parts[0]
    for name, part in parts[1:]:
        check_compatible(name, part, first_name, first)
    owners = _find_shard_owners(parts)
    check_disjoint([(name, part.segments) for name, part in parts])
    _check_job_arrays(owners)

    shard_sets = [ShardSet(inputs, count, tuple(sorted(held))) for (inputs, count), held in owners.items()]
    return replace(
        first,
        factor=None,
        present=joint_mask(parts),
        tolerance=max(part.tolerance for _, part in parts),
        absent_chunks=sum(part.absent_chunks for _, part in parts),
        segments=tuple(chain.from_iterable(part.segments for _, part in parts)),
        shard_sets=tuple(shard_sets),
    )


def _find_shard_owners(parts: Sequence[tuple[str, Summary]]) -> _ShardOwners:
    """Return which summary holds each shard, and refuse a shard that two of them hold."""
    owners: _ShardOwners = {}
    for name, part in parts:
        for shard_set in part.shard_sets:
            held = owners.setdefault((shard_set.inputs, shard_set.count), {})
            if repeated := held.keys() & set(shard_set.indices):
                index = min(repeated)
                shard = f"{index}/{shard_set.count}"
                raise InputError(f"{held[index]} and {name} are both shard {shard}. Leave one out.")
            held.update(dict.fromkeys(shard_set.indices, name))
    return owners


def _check_job_arrays(owners: _ShardOwners) -> None:
    """Raise InputError if more than one job array is incomplete. Whole ones may be merged."""
    incomplete = [held for (_, count), held in owners.items() if len(held) < count]
    if len(incomplete) > 1:
        one = next(iter(incomplete[0].values()))
        other = next(iter(incomplete[1].values()))
        raise InputError(
            f"{one} and {other} are shards of different job arrays: their inputs or their N differ, "
            "or an input changed between them. Summarize them again with one command."
        )


def check_compatible(name: str, part: Summary, other_name: str, other: Summary) -> None:
    """Raise InputError unless two summaries have the same features, and treat missing values alike."""
    if difference := _describe_difference(part, other):
        raise InputError(f"{name} does not go with {other_name}: {difference}. Summarize both alike.")
    features = _features_of(name, part)
    other_features = _features_of(other_name, other)
    features.check_against(other_features)
    features.check_same_variable(other_features)


def _describe_difference(part: Summary, other: Summary) -> str | None:
    """Return in words the first difference that keeps two summaries from merging, or None."""
    shape = part.layout.feature_shape
    other_shape = other.layout.feature_shape
    if shape != other_shape:
        return f"it has {describe_features(shape)} and the other {describe_features(other_shape)}"
    if part.missing != other.missing:
        return f"it has --missing {part.missing} and the other {other.missing}"
    if part.feature_names != other.feature_names:
        return "their features have other names or another order, which only --shard over all files evens out"
    matrices = {part.layout.name, other.layout.name}
    if any(map(is_other_matrix, matrices)) and len(matrices - {None}) > 1:
        return f"it is of {part.layout.name} and the other of {other.layout.name}"
    return None


def _features_of(name: str, summary: Summary) -> FeatureDescription:
    annotations = summary.annotations
    return FeatureDescription(name, summary.layout, annotations.coordinates, annotations.attributes)


def joint_mask(parts: Sequence[tuple[str, Summary]]) -> Array | None:
    """Return which features any part has, or None if that is all of them.

    As in a single fit, a feature that only some parts have is a gap in the others.
    """
    _, first = parts[0]
    masks = [(name, part.mask) for name, part in parts]
    joint = np.logical_or.reduce([mask for _, mask in masks])
    for name, mask in masks:
        lacking = np.flatnonzero(joint & ~mask)
        if not mask.any() or not len(lacking):
            continue
        feature = int(lacking[0])
        names = first.feature_names
        example = f"feature {names[feature]!r}" if names else first.layout.name_feature(feature)
        holder = next(other for other, other_mask in masks if other_mask[feature])
        problem = f"{name} lacks {len(lacking)} features in every row, such as {example}, which {holder} has"
        if first.missing == "error":
            raise InputError(f"{problem}. Use --missing drop-rows to leave such rows out.")
        log.warning("%s, so its rows are left out", problem)
    return None if joint.all() else joint


def merge_factors(factors: Iterable["Factor | None"]) -> "Factor | None":
    """Return the factor of the rows of all `factors`, in which None stands for no rows."""
    total: Factor | None = None
    for factor in factors:
        if factor is not None:
            total = factor if total is None else total.merge(factor)
    return total
