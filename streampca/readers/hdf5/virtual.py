"""What lies behind an HDF5 virtual data set."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from streampca.core.errors import InputError


@dataclass(frozen=True)
class VirtualSource:
    """One of the data sets that a virtual data set takes its values from."""

    path: Path
    chunks: tuple[int, ...] | None
    absent: int  # the number of unwritten chunks


def count_absent(dataset: h5py.Dataset) -> int:
    """Count unwritten chunks. An unwritten contiguous data set counts as one, as do a virtual one's holes."""
    if dataset.is_virtual:
        return 1 if _count_mapped(dataset) < dataset.size else 0
    if not dataset.chunks:
        return 0 if dataset.id.get_storage_size() else 1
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
            path = Path(inner.file.filename).absolute()
            yield VirtualSource(path, inner.chunks, count_absent(inner))
            yield from find_sources(inner, label)


def _mappings(dataset: h5py.Dataset) -> Iterator[tuple[h5py.h5s.SpaceID, str, str]]:
    """Yield each mapping's selection in the data set, and its source's file and key."""
    settings = dataset.id.get_create_plist()
    for number in range(settings.get_virtual_count()):
        yield (
            settings.get_virtual_vspace(number),
            settings.get_virtual_filename(number),
            settings.get_virtual_dsetname(number),
        )


def _source_names(dataset: h5py.Dataset) -> Iterator[tuple[str, str]]:
    """Yield the file and the key of every source of a virtual data set."""
    for _, name, key in _mappings(dataset):
        yield from _numbered_names(dataset, name, key)


def _numbered_names(dataset: h5py.Dataset, name: str, key: str) -> Iterator[tuple[str, str]]:
    """Yield the file and the key of each source of one mapping.

    A name with %b stands for the sources 0, 1, 2 and so on, up to the first that is absent.
    """
    first = (_spell(name, 0), _spell(key, 0))
    yield first
    for number in itertools.count(1):
        names = (_spell(name, number), _spell(key, number))
        if names == first:  # there is no %b
            return
        with _open_source(dataset, *names) as inner:
            if inner is None:
                return
        yield names


def _spell(pattern: str, number: int) -> str:
    """Return `pattern` with `number` in place of %b, and % in place of %%."""
    return "%".join(part.replace("%b", str(number)) for part in pattern.split("%%"))


def _count_mapped(dataset: h5py.Dataset) -> int:
    """Count the values that have a source. A mapping without a limit is taken to hold all of its sources."""
    count = 0
    for selection, name, key in _mappings(dataset):
        if not _is_unlimited(selection):
            count += selection.get_select_npoints()
            continue
        for names in _numbered_names(dataset, name, key):
            with _open_source(dataset, *names) as inner:
                if inner is not None:
                    count += inner.size
    return count


def _is_unlimited(selection: h5py.h5s.SpaceID) -> bool:
    """Tell whether a selection grows with its sources."""
    if selection.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not selection.is_regular_hyperslab():
        return False
    _, _, counts, blocks = selection.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED in (*counts, *blocks)


@contextmanager
def _open_source(dataset: h5py.Dataset, name: str, key: str) -> Iterator[h5py.Dataset | None]:
    """Open the data set `key` in the source file `name`. Give None if either is missing."""
    path = _find_file(dataset, name)
    if path is None:
        yield None
        return
    with h5py.File(path, "r") as file:
        inner = file.get(key)
        yield inner if isinstance(inner, h5py.Dataset) else None


def _find_file(dataset: h5py.Dataset, name: str) -> Path | None:
    """Return the source file `name` of a virtual data set, searching in the order that HDF5 does."""
    own_file = Path(dataset.file.filename).absolute()
    prefix = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(own_file.parent))
    folders = [Path(folder) for folder in prefix.split(os.pathsep) if folder]
    folders += [own_file.parent, Path.cwd()]

    if name == ".":
        candidates = [own_file]
    else:
        # An absolute name that is gone is tried again as a bare file name.
        bare_name = Path(name).name if os.path.isabs(name) else name
        candidates = [folders[0] / name, *(folder / bare_name for folder in folders)]
    return next((path for path in candidates if path.is_file()), None)
