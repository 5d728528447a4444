"""Telling whether inputs have changed. A *stamp* is a digest of some files' sizes and times of writing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streampca.core import files
from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath
from streampca.core.remote import RemotePath
from streampca.core.serialization import digest
from streampca.core.version import __version__
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.readers.options import ReadOptions


@dataclass(frozen=True)
class Watch:
    """The stamps of a job's arrays at its start, and the check to make at its end."""

    stamps: Sequence[str | None]
    check_unchanged: Callable[[], None]  # raises InputError

    @classmethod
    def of_source(cls, source: Source | None) -> "Watch":
        if source is None:
            return cls.of_paths([])
        stamps = stamps_of(source)
        others = cls.of_paths(source.other_paths)

        def check_unchanged() -> None:
            for array, before, after in zip(source.arrays, stamps, stamps_of(source), strict=True):
                if before != after:
                    raise changed_while_read(array.label)
            others.check_unchanged()

        return cls(stamps, check_unchanged)

    @classmethod
    def of_paths(cls, paths: Sequence[AnyPath]) -> "Watch":
        stamps = [_stamp_of_path(path) for path in paths]

        def check_unchanged() -> None:
            for path, before in zip(paths, stamps, strict=True):
                if before != _stamp_of_path(path):
                    raise changed_while_read(str(path))

        return cls(stamps, check_unchanged)


def stamp_of(array: StoredArray) -> str | None:
    """Return the stamp of its files. It is an error if its file has changed since it was opened."""
    origin = array.origin
    if origin is None:
        return None
    with reading(array.label):
        stamp = files.stamp(array.paths)
        if origin.marks and origin.marks != files.marks_of_writing(origin.path):
            raise changed_while_read(array.label)
    return stamp


def stamps_of(source: Source) -> list[str | None]:
    is_remote = any(array.is_remote for array in source.arrays)
    return list(files.overlapped(stamp_of, source.arrays) if is_remote else map(stamp_of, source.arrays))


def changed_while_read(label: str) -> InputError:
    return InputError(f"{label} changed while it was read. Run this again once it is complete.")


def job_key(
    source: Source, stamps: Sequence[str | None], read_options: ReadOptions, *settings: Any
) -> str | None:
    """Return a digest that is equal for runs of one job on unchanged files, or None if changes don't show."""
    if not all(stamps):
        return None
    inputs = [(array.origin and array.origin.location, array.selection) for array in source.arrays]
    chosen = replace(read_options, threads=1)  # the threads change no value
    return digest(__version__, inputs, list(stamps), chosen, source.layout, source.feature_names, settings)


def _stamp_of_path(path: AnyPath) -> str | None:
    with reading(str(path)):
        return files.stamp([path])


def stamps_of_items(paths: Sequence[AnyPath], expected: Sequence[str | None]) -> list[str | None]:
    """Return the stamp that each of these inputs would get, without opening any.

    An input costs no request if the listing that found it shows the `expected` stamp. The others are
    asked about, since some stores describe a file in one way in a listing, and in another by itself.
    """

    def stamp(position: int) -> str | None:
        path = paths[position]
        if isinstance(path, RemotePath) and path.listed is not None:
            listed_stamp = files.stamp_of_survey(path.listed)
            if listed_stamp and listed_stamp == expected[position]:
                return listed_stamp
        return _stamp_of_path(path)

    is_remote = any(isinstance(path, RemotePath) for path in paths)
    positions = range(len(paths))
    return list(files.overlapped(stamp, positions) if is_remote else map(stamp, positions))
