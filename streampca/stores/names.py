"""The names along one dimension, as an array of text that xarray takes for its coordinate."""

import numpy as np

from streampca import files
from streampca.errors import InputError, reading
from streampca.files import Place
from streampca.layout import Layout
from streampca.stored import Names
from streampca.stores.arrays import LEAST_GROWING_SHARE, checksum, write_metadata
from streampca.stores.groups import read_document

CHUNK_NAMES = 2**16


def write_names(path: Place, count: int, read: Names, may_grow: bool = False) -> None:
    """The array is named after its dimension."""
    step = max(min(count, CHUNK_NAMES), int(may_grow * LEAST_GROWING_SHARE * CHUNK_NAMES))
    files.make_folder(path / "c", parents=True)
    for start in range(0, count, step):
        files.put(path / "c" / str(start // step), *_encode(read(start, min(count, start + step)), step))
    write_metadata(path, (count,), (step,), "string", (path.name,))


def append_names(path: Place, old_count: int, count: int, read: Names) -> None:
    """They show once the array is resized."""
    step = _chunk_length(path)
    for start in range(old_count - old_count % step, old_count + count, step):
        names = open_names(path)(start, old_count) if start < old_count else []
        names += read(max(0, start - old_count), min(count, start + step - old_count))
        files.commit(path / "c" / str(start // step), *_encode(names, step))


def resize_names(path: Place, count: int) -> None:
    write_metadata(path, (count,), (_chunk_length(path),), "string", (path.name,), is_in_use=True)


def open_names(path: Place) -> Names:
    from numcodecs import VLenUTF8

    step = _chunk_length(path)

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


def write_feature_names(group: Place, layout: Layout, names: tuple[str, ...] | None) -> None:
    if names is not None:
        write_names(
            group / feature_dimension(layout), len(names), lambda start, stop: list(names[start:stop])
        )


def read_feature_names(group: Place, layout: Layout) -> tuple[str, ...]:
    return tuple(open_names(group / feature_dimension(layout))(0, layout.n_features))


def _chunk_length(path: Place) -> int:
    with reading(str(path)):
        return read_document(path)["chunk_grid"]["configuration"]["chunk_shape"][0]


def _encode(names: list[str], length: int) -> tuple[bytes, bytes]:
    from numcodecs import VLenUTF8

    data = bytes(VLenUTF8().encode(np.array(names + [""] * (length - len(names)), object)))
    return data, checksum(data)
