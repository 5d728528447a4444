"""What lies behind an HDF5 virtual data set."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from streampca.core.errors import InputError


@dataclass(frozen=True)
class VirtualSource:
    path: Path
    chunks: tuple[int, ...] | None
    absent: int


def count_absent(dataset: h5py.Dataset) -> int:
    """Count unwritten chunks. An unwritten contiguous data set counts as one, as do a virtual one's holes."""
    if dataset.is_virtual:
        return int(_count_mapped(dataset) < dataset.size)
    if not dataset.chunks:
        return int(not dataset.id.get_storage_size())
    grid = [-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
    return int(np.prod(grid)) - dataset.id.get_num_chunks()


def find_sources(dataset: h5py.Dataset, label: str) -> Iterator[VirtualSource]:
    """Yield the files behind a virtual data set. HDF5 would silently read a missing one as fill values."""
    if not dataset.is_virtual:
        return
    for name, key in dict.fromkeys(_source_names(dataset)):
        with _open_source(dataset, name, key) as inner:
            if inner is None:
                raise InputError(
                    f"{label} is a virtual data set whose source {name} ({key}) is missing. Restore it."
                )
            yield VirtualSource(Path(inner.file.filename).absolute(), inner.chunks, count_absent(inner))
            yield from find_sources(inner, label)


def _mappings(dataset: h5py.Dataset) -> Iterator[tuple[Any, str, str]]:
    """Yield each mapping's selection in the data set, and its source's file and key."""
    settings = dataset.id.get_create_plist()
    for at in range(settings.get_virtual_count()):
        yield (
            settings.get_virtual_vspace(at),
            settings.get_virtual_filename(at),
            settings.get_virtual_dsetname(at),
        )


def _source_names(dataset: h5py.Dataset) -> Iterator[tuple[str, str]]:
    for _, name, key in _mappings(dataset):
        yield from _numbered_names(dataset, name, key)


def _numbered_names(dataset: h5py.Dataset, name: str, key: str) -> Iterator[tuple[str, str]]:
    """A name with %b stands for the sources 0, 1, 2 and so on, up to the first that is absent."""

    def spell(text: str, number: int) -> str:
        return "%".join(part.replace("%b", str(number)) for part in text.split("%%"))

    for number in itertools.count():
        names = spell(name, number), spell(key, number)
        if number:
            if names == (spell(name, 0), spell(key, 0)):
                return
            with _open_source(dataset, *names) as inner:
                if inner is None:
                    return
        yield names


def _count_mapped(dataset: h5py.Dataset) -> int:
    """Count the values that have a source. A mapping without a limit is taken to hold all of its sources."""
    count = 0
    for selection, name, key in _mappings(dataset):
        if not _is_unlimited(selection):
            count += selection.get_select_npoints()
            continue
        for names in _numbered_names(dataset, name, key):
            with _open_source(dataset, *names) as inner:
                count += 0 if inner is None else inner.size
    return count


def _is_unlimited(selection: Any) -> bool:
    if selection.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not selection.is_regular_hyperslab():
        return False
    _, _, counts, blocks = selection.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED in (*counts, *blocks)


@contextmanager
def _open_source(dataset: h5py.Dataset, name: str, key: str) -> Iterator[h5py.Dataset | None]:
    own = Path(dataset.file.filename).absolute()
    prefix = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(own.parent))
    folders = [*(Path(folder) for folder in prefix.split(os.pathsep) if folder), own.parent, Path.cwd()]
    # HDF5's order of search; an absolute name that is gone is tried again as a bare file name.
    bare = Path(name).name if os.path.isabs(name) else name
    places = [own] if name == "." else [folders[0] / name, *(folder / bare for folder in folders)]
    path = next((place for place in places if place.is_file()), None)
    if path is None:
        yield None
        return
    with h5py.File(path, "r") as file:
        inner = file.get(key)
        yield inner if isinstance(inner, h5py.Dataset) else None
