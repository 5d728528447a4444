"""Reading and changing files, on local disks and object stores alike. Every change goes through here."""

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from streampca.core.errors import InputError
from streampca.core.remote import RemotePath, is_url
from streampca.core.tiles import Array

AnyPath = Path | RemotePath
Location = str | os.PathLike[str] | RemotePath  # as users give it
# Fills each row of a byte array from its offset in a file.
ReadRuns = Callable[[Array, list[int]], None]
Item = TypeVar("Item")
Result = TypeVar("Result")

OVERLAP = 8  # requests or flushes at once
NEW_SUFFIX = ".streampca-new"  # of a file that is about to replace another
# The names under which file systems tell a file's version, best first.
VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "updated", "created")


def locate(location: Location) -> AnyPath:
    """Return the local or remote path for a location that a user gave."""
    if isinstance(location, RemotePath):
        return location
    text = os.fspath(location).removeprefix("file://")
    if not text:
        raise InputError("A path is empty.")
    return RemotePath.of(text) if is_url(text) else Path(os.path.expanduser(text))


def overlapped(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = OVERLAP
) -> Iterator[Result]:
    """Yield what `map` would, but make several calls at once. It suits calls that mostly wait."""
    items = iter(items)
    batch_size = 32 * threads  # the pool would otherwise queue every item at the start
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(items, batch_size)):
            yield from pool.map(function, batch)


def fetch(place: AnyPath | str, part: slice | None = None) -> Array | None:
    """Return a file's bytes, or the slice `part` of them. Return None if the file is absent."""
    try:
        if isinstance(place, RemotePath):
            return _fetch_remote(place, part)
        descriptor = os.open(place, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None

    try:
        file_size = os.fstat(descriptor).st_size
        start, stop, _ = (part or slice(None)).indices(file_size)
        data = np.empty(max(0, stop - start), np.uint8)
        _read_exactly(descriptor, data, start)
    finally:
        os.close(descriptor)
    return data


@contextmanager
def open_runs(place: AnyPath) -> Iterator[ReadRuns]:
    """Open a file, and yield a function that reads runs of bytes of one length from it."""

    def from_store(runs: Array, starts: list[int]) -> None:
        for run, start in zip(runs, starts, strict=True):
            data = fetch(place, slice(start, start + len(run)))
            if data is None or len(data) < len(run):
                raise EOFError(f"the file ends before byte {start + len(run)}")
            run[:] = data

    def from_disk(runs: Array, starts: list[int]) -> None:
        for run, start in zip(runs, starts, strict=True):
            _read_exactly(descriptor, run, start)

    if isinstance(place, RemotePath):
        yield from_store
        return
    descriptor = os.open(place, os.O_RDONLY)
    try:
        yield from_disk
    finally:
        os.close(descriptor)


def size(place: AnyPath) -> int:
    """Return a file's size in bytes."""
    return place.call("size") if isinstance(place, RemotePath) else place.stat().st_size


def modified(place: AnyPath) -> float:
    """Return the time of a file's last change, in seconds since the epoch."""
    return place.call("modified").timestamp() if isinstance(place, RemotePath) else place.stat().st_mtime


def names_in(folder: AnyPath) -> list[str]:
    """Return the sorted names in a folder. An absent folder counts as empty."""
    try:
        return sorted(entry.name for entry in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def survey(place: AnyPath) -> Iterator[tuple[str, int, str]]:
    """Yield the relative name, the size and the version of each file at or under `place`, in order.

    A version is text that any write would change. It is empty if the store tells nothing of changes.
    """
    if isinstance(place, RemotePath):
        yield from _survey_remote(place)
    else:
        yield from _survey_disk(str(place), "")


def stamp(places: Iterable[AnyPath], keep: Callable[[str], bool] = lambda name: True) -> str | None:
    """Return a digest that any change to these files alters, or None if their store can't tell.

    Only the files whose relative names `keep` accepts enter the digest.
    """
    return stamp_of_survey(chain.from_iterable(map(survey, dict.fromkeys(places))), keep)


def stamp_of_survey(
    entries: Iterable[tuple[str, int, str]], keep: Callable[[str], bool] = lambda name: True
) -> str | None:
    """Return the stamp of the files that a survey has described."""
    digest = hashlib.sha256()
    for name, length, version in entries:
        if not version:
            return None
        if keep(name):
            digest.update(repr((name, length, version)).encode())
    return digest.hexdigest()[:20]


def version_in(info: Mapping[str, Any]) -> str:
    """Return the version in fsspec's description of a file, or empty text if it has none."""
    return next((str(info[key]) for key in VERSION_KEYS if info.get(key)), "")


def marks_of_writing(place: AnyPath) -> tuple[str, ...] | None:
    """Return what tells one write of a file from another, even of the same bytes.

    Return None if the file is absent.
    """
    try:
        if isinstance(place, RemotePath):
            info = place.call("info")
            return tuple(str(info.get(key)) for key in VERSION_KEYS)
        status = place.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return str(status.st_mtime_ns), str(status.st_ctime_ns)


def put(place: AnyPath, *pieces: bytes | memoryview) -> None:
    """Write a file that nobody reads yet. A task may run twice, so it is never emptied first."""
    if isinstance(place, RemotePath):
        place.call("pipe_file", b"".join(pieces))
        return
    descriptor = os.open(place, os.O_WRONLY | os.O_CREAT, 0o666)
    with open(descriptor, "wb") as file:
        file.writelines(pieces)
        if os.fstat(file.fileno()).st_size > file.tell():
            file.truncate()


def commit(place: AnyPath, *pieces: bytes | memoryview) -> None:
    """Write or replace a file in one step, and durably."""
    if isinstance(place, RemotePath):
        put(place, *pieces)
        return
    new = place.with_name(f".{place.name}{NEW_SUFFIX}")
    put(new, *pieces)
    flush([new])
    move(new, place)


def create(place: AnyPath, data: bytes) -> bool:
    """Write a file unless it exists, and tell whether it holds `data`."""
    try:
        if isinstance(place, RemotePath):
            place.call("pipe_file", data, mode="create")
        else:
            with place.open("xb") as file:
                file.write(data)
    except FileExistsError:  # perhaps from this very request, whose answer was lost
        found = fetch(place)
        return found is not None and found.tobytes() == data
    return True


def move(source: Path, target: Path) -> None:
    """Rename a file or a folder durably."""
    source.rename(target)
    flush([target.parent])


def copy(source: RemotePath, target: RemotePath) -> None:
    """Copy a file within one store, which moves the bytes itself."""
    make_folder(target.parent, parents=True)
    source.call("cp_file", target.path)


def make_folder(place: AnyPath, parents: bool = False) -> None:
    """Make a folder, unless it exists."""
    if isinstance(place, Path):
        place.mkdir(parents=parents, exist_ok=True)
    elif not place.system.async_impl:  # object stores have no folders
        place.call("makedirs", exist_ok=True)


def remove(place: AnyPath) -> None:
    """Remove a file, or a folder with all that it holds, if it exists."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(place, Path):
            if place.is_dir():
                shutil.rmtree(place, ignore_errors=True)
            else:
                place.unlink()
        elif place.system.async_impl:  # `rm` would take the name for a glob
            remove_files([place / name for name, *_ in survey(place)])
        else:
            place.call("rm", recursive=True)


def remove_file(place: AnyPath) -> None:
    """Remove a file, if it exists."""
    with suppress(FileNotFoundError):
        if isinstance(place, Path):
            place.unlink()
        else:
            place.call("rm_file")


def remove_files(places: Iterable[AnyPath]) -> None:
    list(overlapped(remove_file, places))


def flush(places: Iterable[AnyPath]) -> None:
    """Flush local files and folders to disk. Flushes that overlap share the file system's journal commits."""
    local_paths = (place for place in places if isinstance(place, Path))
    for _ in overlapped(_flush, local_paths):
        pass


def flush_tree(root: AnyPath) -> None:
    """Flush a local folder to disk, with every file and folder in it."""
    if isinstance(root, Path):
        flush(Path(folder, name) for folder, _, names in os.walk(root) for name in (*names, "."))


def drop_from_cache(place: AnyPath) -> None:
    """Ask the operating system to drop a local file from its page cache."""
    if isinstance(place, Path) and hasattr(os, "posix_fadvise"):
        with suppress(FileNotFoundError), place.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _fetch_remote(place: RemotePath, part: slice | None) -> Array | None:
    if part and part.stop == 0:
        return np.empty(0, np.uint8) if place.is_file() else None
    bounds = {"start": part.start or 0, "end": part.stop} if part else {}
    return np.frombuffer(place.call("cat_file", **bounds), np.uint8)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems can't flush a folder
            raise
    finally:
        os.close(descriptor)


def _read_exactly(descriptor: int, out: Array, offset: int) -> None:
    """Fill `out` with the bytes from `offset` on, or raise EOFError."""
    done = 0
    while done < len(out):
        count = os.preadv(descriptor, [out[done:].data], offset + done)
        if not count:
            raise EOFError(f"the file ends at byte {offset + done}")
        done += count


def _survey_remote(place: RemotePath) -> Iterator[tuple[str, int, str]]:
    info = place.call("info")
    found = place.call("find", detail=True) if info["type"] == "directory" else {place.path: info}
    for path, file_info in sorted(found.items()):
        name = path[len(place.path) + 1 :]
        yield name, file_info["size"], version_in(file_info)


def _survey_disk(path: str, name: str) -> Iterator[tuple[str, int, str]]:
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        # A copy can keep its source's mtime, but never its ctime.
        yield name, status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}"
        return
    for entry in sorted(os.listdir(path)):
        with suppress(FileNotFoundError):  # a dangling link, or a writer's temporary file
            yield from _survey_disk(f"{path}/{entry}", f"{name}/{entry}" if name else entry)
