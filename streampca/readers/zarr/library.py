"""Reading through the zarr library, for labels and rare codecs. It is imported only when it is needed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath
from streampca.core.marks import MARK_FILE
from streampca.core.tiles import Array
from streampca.dataset.coordinates import stored_runs
from streampca.readers.zarr.chunks import Fetch, open_files

if TYPE_CHECKING:
    import zarr


@contextmanager
def open_with_zarr(path: AnyPath, key: str, is_folder: bool) -> Iterator["zarr.Array[Any]"]:
    """Open the array `key` of a folder or a zip file with zarr itself."""
    import zarr
    from zarr.storage import LocalStore, ZipStore

    if not isinstance(path, Path):
        with open_files(path, "", is_folder) as fetch:
            yield _open_fetched(fetch, key)
        return

    store = LocalStore(path, read_only=True) if is_folder else ZipStore(path, mode="r")
    try:
        yield zarr.open_array(store, path=key, mode="r")
    finally:
        if store._is_open:  # a zip store that was never read can't be closed
            store.close()


def read_stored_rows(path: AnyPath, key: str, is_folder: bool, start: int, stop: int) -> Iterator[Array]:
    """Yield the rows `start:stop` of an array as they are stored, piece by piece."""
    with reading(f"{path} ({key})"), open_with_zarr(path, key, is_folder) as array:
        chunk_rows = array.chunks[0] if array.chunks else 1
        if is_folder and (path / key / MARK_FILE).exists():  # zarr would read a lost chunk as blank
            for number in range(start // chunk_rows, -(-stop // chunk_rows)):
                index = (number,) + (0,) * (array.ndim - 1) if array.ndim else ()
                name = array.metadata.encode_chunk_key(index)
                if not (path / key / name).exists():
                    raise InputError(f"{path} ({key}): chunk {name} is missing. Restore the store.")
        yield from stored_runs(array, start, stop, least=chunk_rows)


def _open_fetched(fetch: Fetch, key: str) -> "zarr.Array[Any]":
    """Open an array whose files come from `fetch`.

    zarr's own store for URLs would start one more client in every thread.
    """
    import zarr
    from zarr.buffer import cpu
    from zarr.storage import MemoryStore

    class Files(dict[str, Any]):
        """A mapping that fetches each file when zarr asks for it."""

        def __missing__(self, name: str) -> cpu.Buffer:
            data = fetch(name, None)
            if data is None:
                raise KeyError(name)
            return cpu.Buffer.from_bytes(data.tobytes())

    # The metadata is fetched here and kept, since zarr would ask from the one thread that all arrays share.
    contents = Files()
    metadata_name = f"{key}/zarr.json".lstrip("/")
    with suppress(KeyError):
        contents[metadata_name] = contents[metadata_name]
    store = MemoryStore(contents, read_only=True)
    return zarr.open_array(store, path=key, mode="r", zarr_format=3 if contents else 2)
