"""What lies behind an HDF5 virtual data set."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from streampca.errors import InputError


@dataclass(frozen=True)
class VirtualSource:
    path: Path
    chunks: tuple[int, ...] | None
    absent: int


def count_absent(dataset: h5py.Dataset) -> int:
    """Unwritten chunks. An unwritten contiguous data set counts as one, as do a virtual one's holes."""
    if dataset.is_virtual:
        return int(sum(each.vspace.get_select_npoints() for each in dataset.virtual_sources()) < dataset.size)
    if not dataset.chunks:
        return int(not dataset.id.get_storage_size())
    grid = [-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
    return int(np.prod(grid)) - dataset.id.get_num_chunks()


def find_sources(dataset: h5py.Dataset, label: str) -> Iterator[VirtualSource]:
    """The files behind a virtual data set. HDF5 would silently read a missing one as fill values."""
    if not dataset.is_virtual:
        return
    own = Path(dataset.file.filename).absolute()
    prefix = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(own.parent))
    folders = [*(Path(folder) for folder in prefix.split(os.pathsep) if folder), own.parent, Path.cwd()]
    for name, key in {(source.file_name, source.dset_name) for source in dataset.virtual_sources()}:
        # HDF5's order of search; an absolute name that is gone is tried again as a bare file name.
        bare = Path(name).name if os.path.isabs(name) else name
        places = [own] if name == "." else [folders[0] / name, *(folder / bare for folder in folders)]
        if path := next((place for place in places if place.is_file()), None):
            with h5py.File(path, "r") as file:
                if isinstance(inner := file.get(key), h5py.Dataset):
                    yield VirtualSource(path, inner.chunks, count_absent(inner))
                    yield from find_sources(inner, label)
                    continue
        raise InputError(f"{label} is a virtual data set whose source {name} ({key}) is missing. Restore it.")
