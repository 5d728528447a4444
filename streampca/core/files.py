"""Reading and changing files, on local disks and object stores alike. Every change goes through here."""

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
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

OVERLAP = 8  # requests or flushes at once
NEW_SUFFIX = ".streampca-new"  # of a file that is about to replace another
VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "updated", "created")


def locate(location: Location) -> AnyPath:
    if isinstance(location, RemotePath):
        return location
    text = os.fspath(location).removeprefix("file://")
    if not text:
        raise InputError("A path is empty.")
    return RemotePath.of(text) if is_url(text) else Path(os.path.expanduser(text))


def overlapped(
    function: Callable[[Any], Item], items: Iterable[Any], threads: int = OVERLAP
) -> Iterator[Item]:
    """`map`, for calls that mostly wait."""
    items = iter(items)
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(items, 32 * threads)):
            yield from pool.map(function, batch)


def fetch(place: AnyPath | str, part: slice | None = None) -> Array | None:
    """A file's bytes, or a slice of them, or None where it is absent."""
    try:
        if isinstance(place, RemotePath):
            if part and part.stop == 0:
                return np.empty(0, np.uint8) if place.is_file() else None
            bounds = {"start": part.start or 0, "end": part.stop} if part else {}
            return np.frombuffer(place.call("cat_file", **bounds), np.uint8)
        descriptor = os.open(place, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        start, stop, _ = (part or slice(None)).indices(os.fstat(descriptor).st_size)
        data = np.empty(max(0, stop - start), np.uint8)
        _read_exactly(descriptor, data, start)
    finally:
        os.close(descriptor)
    return data


@contextmanager
def open_runs(place: AnyPath) -> Iterator[ReadRuns]:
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
    return place.call("size") if isinstance(place, RemotePath) else place.stat().st_size


def modified(place: AnyPath) -> float:
    return place.call("modified").timestamp() if isinstance(place, RemotePath) else place.stat().st_mtime


def names_in(folder: AnyPath) -> list[str]:
    try:
        return sorted(entry.name for entry in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def survey(place: AnyPath) -> Iterator[tuple[str, int, str]]:
    """Each file at or under `place`, in order: its relative name, its size, and what a write would change."""
    if isinstance(place, RemotePath):
        facts = place.call("info")
        found = place.call("find", detail=True) if facts["type"] == "directory" else {place.path: facts}
        for path, facts in sorted(found.items()):
            version = next((str(facts[key]) for key in VERSION_KEYS if facts.get(key)), "")
            yield path[len(place.path) + 1 :], facts["size"], version
    else:
        yield from _survey_disk(str(place), "")


def stamp(places: Iterable[AnyPath], keep: Callable[[str], bool] = lambda name: True) -> str | None:
    """A digest that any change to these files alters, or None where their store tells nothing of changes."""
    digest = hashlib.sha256()
    for place in dict.fromkeys(places):
        for name, length, version in survey(place):
            if not version:
                return None
            if keep(name):
                digest.update(repr((name, length, version)).encode())
    return digest.hexdigest()[:20]


def marks_of_writing(place: AnyPath) -> tuple[str, ...] | None:
    """What tells one writing of a file from another, even of the same bytes. None where it is absent."""
    try:
        if isinstance(place, RemotePath):
            facts = place.call("info")
            return tuple(str(facts.get(key)) for key in VERSION_KEYS)
        status = place.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return str(status.st_mtime_ns), str(status.st_ctime_ns)


def put(place: AnyPath, *pieces: Any) -> None:
    """Write a file that nobody reads yet. A task may run twice, so it is never emptied first."""
    if isinstance(place, RemotePath):
        place.call("pipe_file", b"".join(pieces))
        return
    with open(os.open(place, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.writelines(pieces)
        if os.fstat(file.fileno()).st_size > file.tell():
            file.truncate()


def commit(place: AnyPath, *pieces: Any) -> None:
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
        return (found := fetch(place)) is not None and found.tobytes() == data
    return True


def move(source: Path, target: Path) -> None:
    source.rename(target)
    flush([target.parent])


def copy(source: RemotePath, target: RemotePath) -> None:
    """Within one store, which moves the bytes itself."""
    make_folder(target.parent, parents=True)
    source.call("cp_file", target.path)


def make_folder(place: AnyPath, parents: bool = False) -> None:
    if isinstance(place, Path):
        place.mkdir(parents=parents, exist_ok=True)
    elif not place.system.async_impl:  # object stores have no folders
        place.call("makedirs", exist_ok=True)


def remove(place: AnyPath) -> None:
    """A file, or a folder with all that it holds."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(place, Path):
            shutil.rmtree(place, ignore_errors=True) if place.is_dir() else place.unlink()
        elif place.system.async_impl:  # `rm` would take the name for a glob
            remove_files([place / name for name, *_ in survey(place)])
        else:
            place.call("rm", recursive=True)


def remove_file(place: AnyPath) -> None:
    with suppress(FileNotFoundError):
        place.unlink() if isinstance(place, Path) else place.call("rm_file")


def remove_files(places: Iterable[AnyPath]) -> None:
    list(overlapped(remove_file, places))


def flush(places: Iterable[AnyPath]) -> None:
    """To disk. Flushes that overlap share the file system's journal commits."""
    for _ in overlapped(_flush, (place for place in places if isinstance(place, Path))):
        pass


def flush_tree(root: AnyPath) -> None:
    if isinstance(root, Path):
        flush(Path(folder, name) for folder, _, names in os.walk(root) for name in (*names, "."))


def drop_from_cache(place: AnyPath) -> None:
    if isinstance(place, Path) and hasattr(os, "posix_fadvise"):
        with suppress(FileNotFoundError), place.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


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
    done = 0
    while done < len(out):
        count = os.preadv(descriptor, [out[done:].data], offset + done)
        if not count:
            raise EOFError(f"the file ends at byte {offset + done}")
        done += count


def _survey_disk(path: str, name: str) -> Iterator[tuple[str, int, str]]:
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        # A copy can keep its source's mtime, but never its ctime.
        yield name, status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}"
        return
    for entry in sorted(os.listdir(path)):
        with suppress(FileNotFoundError):  # a dangling link, or a writer's temporary file
            yield from _survey_disk(f"{path}/{entry}", f"{name}/{entry}" if name else entry)
