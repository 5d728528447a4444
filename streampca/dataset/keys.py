"""The labels that tell one row from all others, however its files are cut, ordered or converted."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array
from streampca.dataset.coordinates import Attributes, Coordinate, Queue, as_text
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.dataset.times import in_nanoseconds, is_time

NO_KEY = "none"  # as --key
RUN_ROWS = 2**13  # of labels that are spelled at a time
MEMBER_NAMES = ("realization", "member", "member_id")  # of an ensemble, whose members share their times
# What pandas calls the row numbers that a filter has left.
ROW_NUMBER_NAMES = ("index", "__index_level_0__")


@dataclass(frozen=True)
class KeyLabel:
    """One of the labels that make up a row's key."""

    name: str | None  # None for the index of the samples
    time_attributes: Attributes = field(default_factory=dict)  # the units in which times are compared

    def title(self, source: Source) -> str:
        """Return the name by which the user knows this label."""
        return self.name or _sample_dimension(source)


Key = tuple[KeyLabel, ...]
Labels = dict[str | None, Coordinate]  # of an array's rows, by name


def parse_key(given: str | Sequence[str] | None) -> tuple[str, ...] | None:
    """Return the names in --key, which are none for "none", or None without the option."""
    if given is None:
        return None
    names = tuple(given.split(",") if isinstance(given, str) else given)
    return () if names == (NO_KEY,) else names


def choose_key(source: Source, names: tuple[str, ...] | None, id_column: str | None) -> Key:
    """Return the labels that `names` stand for. By default those are the ids, and any times or names."""
    scalars = set(MEMBER_NAMES if names is None else names)
    if id_column:
        scalars.add(id_column)
    labels = _labels_of(source, 0, scalars)
    chosen = (
        _default_labels(source, labels, id_column) if names is None else _named_labels(source, labels, names)
    )
    chosen.sort(key=lambda each: each.name or "")
    return tuple(KeyLabel(each.name, _time_attributes(each)) for each in chosen)


def _default_labels(source: Source, labels: Labels, id_column: str | None) -> list[Coordinate]:
    """Return the labels that hold ids, and the index if it holds times or names.

    An ensemble's member goes with its times.
    """
    ids = {id_column}
    if source.annotations.id_column not in ROW_NUMBER_NAMES:
        ids.add(source.annotations.id_column)
    ids.discard(None)

    # The index goes by the name of its dimension, but is listed under None.
    dimension = _sample_dimension(source)
    ids = {None if name == dimension else name for name in ids}
    if None in labels and is_time(labels[None].attributes):
        ids.update(MEMBER_NAMES)
    return [each for name, each in labels.items() if name in ids or (not name and _names_rows(each))]


def _named_labels(source: Source, labels: Labels, names: Sequence[str]) -> list[Coordinate]:
    """Return the labels that --key names. Raise InputError if one is absent."""
    dimension = _sample_dimension(source)
    by_title = {name or dimension: each for name, each in labels.items()}
    if absent := [name for name in names if name not in by_title]:
        choices = f"It has {', '.join(by_title)}." if by_title else "It has no labels."
        raise InputError(
            f"--key names {absent[0]!r}, which does not label the rows of {source.arrays[0].label}. "
            f"{choices} A table's column becomes a label with --id-column."
        )
    return [by_title[name] for name in names]


def _sample_dimension(source: Source) -> str:
    return source.layout.dimension_names()[source.layout.sample_axis]


def spell_keys(source: Source, position: int, key: Key) -> Iterator[list[Array]]:
    """Yield runs of the keys of one of the source's arrays: for each label, an array of bytes.

    As text, an id is the same in a Parquet file of integers and in a CSV file.
    """
    array = source.arrays[position]
    rows = source.rows[position]
    labels = _labels_of(source, position, {label.name for label in key if label.name})
    queues = []
    for label in key:
        found = labels.get(label.name)
        if found and label.time_attributes:
            found = in_nanoseconds(found, label.time_attributes)
        if not found:
            raise InputError(
                f"{array.label} has no {label.title(source)} that can be compared with those of the other "
                "rows, which it tells apart. Check its name, units and calendar. To tell all rows by their "
                f"values, pass --key {NO_KEY}."
            )
        queues.append(Queue(found.pieces(0, len(rows))))

    for start in range(0, len(rows), RUN_ROWS):
        count = min(RUN_ROWS, len(rows) - start)
        spelled = [_spelled(queue.take(count)) for queue in queues]
        for label, texts in zip(key, spelled, strict=True):
            blank = np.flatnonzero(texts == b"")
            if len(blank):
                raise InputError(
                    f"{array.label}: row {rows.start + start + blank[0]} has no {label.title(source)}, which "
                    f"tells the rows apart. Fill it in, or use a store with --key {NO_KEY}."
                )
        yield spelled


def spell_others(source: Source, position: int, key: Key, with_labels: bool) -> Iterator[list[Array]]:
    """Yield the same runs as `spell_keys`, of the rows' weights and perhaps their other labels."""
    rows = source.rows[position]
    columns = []
    if weights := source.arrays[position].sample_weights:
        columns.append(weights(rows.start, rows.stop))
    if with_labels:
        in_key = {label.name for label in key}
        labels = _labels_of(source, position, set())
        columns += [each.pieces(0, len(rows)) for name, each in labels.items() if name not in in_key]
    queues = list(map(Queue, columns))
    for start in range(0, len(rows), RUN_ROWS):
        yield [_spelled(queue.take(min(RUN_ROWS, len(rows) - start))) for queue in queues]


def describe_key(source: Source, array: StoredArray, row: int, key: Key) -> str:
    """Return the key of one row as its input spells it, for a message."""
    labels = _labels_of(source.select([(array, range(row, row + 1))]), 0, {each.name or "" for each in key})
    parts = []
    for each in key:
        label = labels[each.name]
        units = f" ({label.attributes['units']})" if each.time_attributes else ""
        parts.append(f"{each.title(source)} {as_text(label.read()[0])}{units}")
    return " and ".join(parts)


def label_salt(label: KeyLabel) -> int:
    """Return a number that keeps equal texts under different labels apart."""
    return zlib.crc32((label.name or "").encode())


def _labels_of(source: Source, position: int, scalars: set[str]) -> Labels:
    """Return one array's labels of rows. The scalar coordinates with these names count as such."""
    alone = source.select([(source.arrays[position], source.rows[position])])
    labelled = replace(alone, row_scalars=frozenset(scalars))
    return {each.name: each for each in labelled.sample_coordinates}


def _names_rows(index: Coordinate) -> bool:
    """Tell whether an index holds times or names. Mere numbers may well start again in each file."""
    if not index.is_text:
        return is_time(index.attributes)
    return not all(name.isdecimal() for name in index.read(0, min(index.shape[0], RUN_ROWS)))


def _time_attributes(label: Coordinate) -> Attributes:
    """Return the units and the calendar of times, and nothing for other labels."""
    if not is_time(label.attributes):
        return {}
    return {name: label.attributes[name] for name in ("units", "calendar") if name in label.attributes}


def _spelled(labels: Array) -> Array:
    """Return the labels as an array of bytes. A missing one is empty."""
    if labels.dtype.kind in "ui":
        return labels.astype("S20")  # which holds any 64-bit integer
    return np.array([as_text(each).encode(errors="backslashreplace") for each in labels], bytes)
