"""Publishing a store: all of it or none of it, and never over anything precious."""

import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from streampca.errors import BusyError, InputError, OutputExistsError, writing
from streampca.readers import local_path
from streampca.stores.groups import foreign_entries, is_ours

FLUSH_THREADS = 8


@dataclass(frozen=True)
class Draft:
    """A store in the making, in a hidden folder beside its final place."""

    store: Path
    scratch: Path
    final: Path


@contextmanager
def publish(output: str | os.PathLike[str], overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Draft]:
    """Move the draft into place when the block ends without an error."""
    label = local_path(output)
    with writing(str(label)):
        final = label.resolve()
        _check_apart(label, final, inputs)
        _check_replaceable(label, final, overwrite)
        final.parent.mkdir(parents=True, exist_ok=True)
        with _workshop(label, final) as workshop:
            _check_replaceable(label, final, overwrite)
            draft = Draft(workshop / uuid.uuid4().hex, workshop, final)
            draft.store.mkdir()
            yield draft
            _flush_tree(draft.store)
            _check_replaceable(label, final, overwrite)
            if final.exists():
                final.rename(workshop / "previous")
            draft.store.rename(final)
            _flush(final.parent)
            if (workshop / "previous").exists():  # from here on it must never be restored
                (workshop / "previous").rename(workshop / "replaced")


def _check_apart(label: Path, final: Path, inputs: Iterable[Path]) -> None:
    """By device and inode, which sees through links, bind mounts and letter case."""

    def identity(path: Path) -> tuple[int, int] | None:
        with suppress(OSError):
            status = path.stat()
            return status.st_dev, status.st_ino
        return None

    own, around = identity(final), set(map(identity, final.parents)) - {None}
    for path in inputs:
        if identity(path) in around:
            raise InputError(f"The output {label} is inside the input {path}. Choose a path outside it.")
        if own and own in map(
            identity, (path, *path.resolve().parents, *Path(os.path.abspath(path)).parents)
        ):
            raise InputError(f"The output {label} is or contains the input {path}. Choose another path.")
    if outer := next(filter(is_ours, final.parents), None):
        raise InputError(f"The output {label} is inside the store {outer}. Choose a path outside it.")


def _check_replaceable(label: Path, final: Path, overwrite: bool) -> None:
    if os.path.ismount(final):
        raise InputError(f"{label} is a mount point, which can't be replaced. Choose a path inside it.")
    if not final.exists() or (final.is_dir() and not any(final.iterdir())):
        return
    if not is_ours(final):
        raise OutputExistsError(
            f"{label} exists and is not a store that streampca wrote, so not even --overwrite replaces it. "
            "Choose another path."
        )
    if not overwrite:
        raise OutputExistsError(f"{label} exists. Pass --overwrite to replace it, or choose another path.")
    if stranger := next(foreign_entries(final), None):
        raise OutputExistsError(
            f"{label} holds {stranger.relative_to(final)}, which streampca did not write. "
            "Move that away, or choose another path."
        )


@contextmanager
def _workshop(label: Path, final: Path) -> Iterator[Path]:
    """The hidden folder, locked for this run and free of what a killed one left."""
    workshop = final.with_name(f".{final.name}.streampca-partial")
    lock = workshop / "lock"
    busy = BusyError(f"Another run is writing {label}. Wait until it ends, or choose another path.")
    workshop.mkdir(exist_ok=True)
    with lock.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                raise busy
        except (BlockingIOError, FileNotFoundError):
            raise busy from None
        except OSError as error:
            # Some cluster file systems have no locks. Drafts have unique names, so two runs still can't mix.
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        _tidy(workshop, final)
        try:
            yield workshop
        finally:
            _tidy(workshop, final)
            lock.unlink(missing_ok=True)
            file.close()  # NFS keeps an open file under another name
            with suppress(OSError):
                workshop.rmdir()


def _tidy(workshop: Path, final: Path) -> None:
    if (workshop / "previous").exists() and not final.exists():  # stopped between the two renames
        (workshop / "previous").rename(final)
    for entry in workshop.iterdir():
        if entry.is_dir():
            shutil.rmtree(entry, ignore_errors=True)


def _flush_tree(root: Path) -> None:
    # Flushes that overlap share the file system's journal commits.
    with ThreadPoolExecutor(FLUSH_THREADS) as pool:
        paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in (*names, "."))
        while batch := list(islice(paths, 256)):
            list(pool.map(_flush, batch))


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems can't flush a folder
            raise
    finally:
        os.close(descriptor)
