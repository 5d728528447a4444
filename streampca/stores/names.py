"""The names along one dimension, as an array of text that xarray takes for its coordinate."""

import json
from pathlib import Path

import numpy as np

from streampca.errors import InputError, reading
from streampca.layout import Layout
from streampca.stored import Names
from streampca.stores.arrays import checksum, write_metadata

CHUNK_NAMES = 2**16


def write_names(path: Path, count: int, read: Names) -> None:
    """The array is named after its dimension."""
    from numcodecs import VLenUTF8

    step = min(count, CHUNK_NAMES)
    (path / "c").mkdir(parents=True)
    for chunk, start in enumerate(range(0, count, step)):
        names = read(start, min(count, start + step))
        data = bytes(VLenUTF8().encode(np.array(names + [""] * (step - len(names)), object)))
        (path / "c" / str(chunk)).write_bytes(data + checksum(data))
    write_metadata(path, (count,), (step,), "string", (path.name,))


def open_names(path: Path) -> Names:
    from numcodecs import VLenUTF8

    with reading(str(path)):
        (step,) = json.loads((path / "zarr.json").read_bytes())["chunk_grid"]["configuration"]["chunk_shape"]

    def read(start: int, stop: int) -> list[str]:
        names = []
        for chunk in range(start // step, -(-stop // step)):
            with reading(f"{path}: chunk c/{chunk}"):
                data = (path / "c" / str(chunk)).read_bytes()
            if checksum(data[:-4]) != data[-4:]:
                raise InputError(f"{path}: chunk c/{chunk} is damaged. Restore the store or write it again.")
            names += VLenUTF8().decode(data[:-4]).tolist()
        return names[start % step :][: stop - start]

    return read


def feature_dimension(layout: Layout) -> str:
    return layout.dimension_names()[1 - layout.sample_axis]


def write_feature_names(group: Path, layout: Layout, names: tuple[str, ...] | None) -> None:
    if names is not None and len(layout.feature_shape) == 1:
        write_names(
            group / feature_dimension(layout), len(names), lambda start, stop: list(names[start:stop])
        )
