"""Publishing a store: all of it or none of it, and never over anything precious."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from streampca.core import files
from streampca.core.errors import InputError, OutputExistsError, reading, writing
from streampca.core.files import NEW_SUFFIX, AnyPath, Location, locate
from streampca.core.remote import RemotePath
from streampca.core.resources import WorkDirs
from streampca.stores.groups import KINDS, METADATA, foreign_entries, is_ours, kind_of
from streampca.stores.workspace import Workspace, open_workspace, workspace_of

# The suffixes of other formats, which the name of a new store may not have.
OTHERS_SUFFIXES = (
    *(".nc", ".nc4", ".h5", ".hdf5", ".h5ad", ".loom", ".mat", ".npy", ".npz", ".mtx", ".zip", ".gz"),
    *(".parquet", ".pq", ".feather", ".arrow", ".csv", ".tsv", ".txt", ".xlsx", ".json", ".pkl"),
)


@dataclass(frozen=True)
class Draft:
    """A store in the making, in a hidden folder beside its final place."""

    store: AnyPath
    work_dirs: WorkDirs
    final: AnyPath
    is_published: bool = False  # by a run of this very job, which died before it could say so


@dataclass(frozen=True)
class Edition:
    """One publication of a store, as told by a member that only publishing writes."""

    store: AnyPath
    member: str
    marks: tuple[str, ...] | None

    @classmethod
    def of(cls, store: AnyPath, member: str) -> "Edition":
        """Return the edition that `store` has now."""
        with reading(str(store)):
            return cls(store.absolute(), member, files.marks_of_writing(store / member / METADATA))

    def check(self) -> None:
        """Raise InputError if the store is no longer this one."""
        if Edition.of(self.store, self.member) != self:
            raise InputError(f"{self.store} was replaced or removed after it was opened. Open it again.")


@contextmanager
def publish(
    output: Location, overwrite: bool, inputs: Iterable[AnyPath] = (), key: str | None = None
) -> Iterator[Draft]:
    """Yield a draft, and move it into place if the block ends without an error.

    A run with the same `key` resumes the draft of one that was interrupted.
    """
    label, final = _resolve(output, inputs)
    with writing(str(label)):
        _check_name(label, final)
        if not workspace_of(final).exists():
            check_replaceable(label, final, overwrite)

    with open_workspace(label, final) as workspace:
        if key in workspace.published and is_ours(final):
            workspace.key = key
            yield Draft(workspace.draft, WorkDirs(), final, is_published=True)
            return
        check_replaceable(label, final, overwrite)
        work_dirs = workspace.begin(key)
        yield Draft(workspace.draft, work_dirs, final)
        check_replaceable(label, final, overwrite)
        workspace.publish()


@contextmanager
def amend(output: Location, kind: str, inputs: Iterable[object] = ()) -> Iterator[Workspace]:
    """Hold a store of this kind, or a free path, for a job that adds `inputs` to it."""
    input_paths = [item.absolute() for item in inputs if isinstance(item, AnyPath)]
    label, final = _resolve(output, input_paths)
    with writing(str(label)):
        _check_name(label, final)
    with open_workspace(label, final) as workspace:
        if not _is_free(final):
            found = kind_of(final)
            if found != kind:
                holds = KINDS.get(found or "", "something that streampca did not write")
                raise OutputExistsError(f"{label} holds {holds}, not {KINDS[kind]}. Choose another path.")
        yield workspace


def check_page(output: Location, overwrite: bool, inputs: Iterable[AnyPath], start: bytes) -> AnyPath:
    """Return the path at which to write a report. It may replace only a file that begins with `start`."""
    label, final = _resolve(output, inputs)
    with writing(str(label)):
        if final.exists() and not _is_file_starting_with(final, start):
            raise OutputExistsError(
                f"{label} exists and is not a report, so not even --overwrite replaces it. "
                "Choose another path."
            )
        if final.exists() and not overwrite:
            raise OutputExistsError(
                f"{label} exists. Pass --overwrite to replace it, or choose another path."
            )
    return final


def _is_file_starting_with(path: AnyPath, start: bytes) -> bool:
    if path.is_dir():
        return False
    head = files.fetch(path, slice(len(start)))
    return bytes(head) == start  # type: ignore[arg-type]


def _resolve(output: Location, inputs: Iterable[AnyPath]) -> tuple[AnyPath, AnyPath]:
    """Return the output's path as messages name it and as it resolves, once it is known to be safe."""
    label = locate(output)
    with writing(str(label)):
        final = label.resolve()
        if not final.parents or (isinstance(final, Path) and os.path.ismount(final)):
            raise InputError(
                f"{label} is a mount point or a bucket, which can't be replaced. Choose a path inside it."
            )
        _check_apart(label, final, inputs)
    return label, final


def _check_name(label: AnyPath, final: AnyPath) -> None:
    """Refuse a new store that is named like a file of another format. One that exists keeps its name."""
    if final.name.lower().endswith(OTHERS_SUFFIXES) and _is_free(final):
        stem, _, suffix = final.name.rpartition(".")
        raise InputError(
            f"{label} is named like a .{suffix} file, but streampca writes only Zarr folders. "
            f"Name it {stem.removesuffix('.zarr')}.zarr."
        )


def _is_free(path: AnyPath) -> bool:
    """Tell whether `path` is absent, or a folder that holds at most unfinished files."""
    if not path.exists():
        return True
    return path.is_dir() and all(name.endswith(NEW_SUFFIX) for name in files.names_in(path))


def _check_apart(label: AnyPath, final: AnyPath, inputs: Iterable[AnyPath]) -> None:
    """Refuse an output that overlaps an input, or that lies inside another store.

    Local paths are compared by device and inode, which sees through links, bind mounts and letter case.
    """

    @cache
    def identity(path: AnyPath) -> RemotePath | tuple[int, int] | None:
        if isinstance(path, RemotePath):
            return path
        with suppress(OSError):
            status = path.stat()
            return status.st_dev, status.st_ino
        return None

    @cache
    def enclosing(path: AnyPath) -> set[object]:
        """Return the identities of `path` and of the folders above it, with and without following links."""
        unresolved = Path(os.path.abspath(path)).parents if isinstance(path, Path) else ()
        return set(map(identity, (path, *path.resolve().parents, *unresolved)))

    own = identity(final)
    around = set(map(identity, final.parents)) - {None}
    for path in inputs:
        if identity(path) in around:
            raise InputError(f"The output {label} is inside the input {path}. Choose a path outside it.")
        # Thousands of inputs mostly share their folder. `resolve` is slow, and only a link needs its own.
        is_plain = isinstance(path, Path) and path.name != ".." and not path.is_symlink()
        innermost = path.parent if is_plain else path
        if own and (own == identity(path) or own in enclosing(innermost)):
            raise InputError(f"The output {label} is or contains the input {path}. Choose another path.")

    if outer := next(filter(is_ours, final.parents), None):
        raise InputError(f"The output {label} is inside the store {outer}. Choose a path outside it.")


def check_replaceable(label: AnyPath, final: AnyPath, overwrite: bool) -> None:
    """Raise OutputExistsError unless `final` is free, or is a store that `overwrite` may replace."""
    if _is_free(final):
        return
    if not is_ours(final):
        raise OutputExistsError(
            f"{label} exists and is not a store that streampca wrote, so not even --overwrite replaces it. "
            "Choose another path."
        )
    if kind_of(final) == "state":
        raise OutputExistsError(
            f"{label} is a state, whose history not even --overwrite replaces. Choose another path."
        )
    if not overwrite:
        raise OutputExistsError(f"{label} exists. Pass --overwrite to replace it, or choose another path.")
    if stranger := next(foreign_entries(final), None):
        name = str(stranger).removeprefix(f"{final}/")
        raise OutputExistsError(
            f"{label} holds {name}, which streampca did not write. Move that away, or choose another path."
        )
