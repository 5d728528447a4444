"""Finding the files that a Python object still reads from, so that no output harms them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core.tiles import is_instance


def files_behind(item: Any) -> Iterator[Path]:
    """Yield the files and folders that `item` reads its values from, as far as they can be traced."""
    if is_instance(item, "zarr", "Array"):
        # A folder has a root; a zip file and an fsspec store have a path.
        store_path = getattr(item.store, "root", None) or getattr(item.store, "path", None)
        if store_path and os.path.exists(store_path):
            member = item.path if os.path.isdir(store_path) else ""
            yield Path(store_path, member).absolute()
    elif is_instance(item, "h5py", "Dataset"):
        yield Path(item.file.filename).absolute()
    elif isinstance(item, np.memmap) and item.filename:
        yield Path(item.filename)
    elif is_instance(item, "dask.array", "Array"):
        for name, layer in item.dask.layers.items():
            if str(name).startswith("original-"):  # where from_array keeps its argument
                for value in layer.values():
                    yield from files_behind(value)
    elif is_instance(item, "xarray", "DataArray"):
        yield from files_behind(item.variable._data)
    elif type(item).__module__.startswith(("xarray.", "dask.")):
        yield from files_behind(_unwrap(item))


def _unwrap(wrapper: object) -> object:
    """Return the lazy array inside one of xarray's or Dask's wrappers, or None if it shows none."""
    for name in ("value", "array", "_array"):
        if hasattr(wrapper, name):
            return getattr(wrapper, name)
    return None
