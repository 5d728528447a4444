"""The hidden folder beside an output: its lock, a job's draft and checkpoints, and the move into place.

KEY/store is the draft and KEY/checkpoints what a rerun may use, where KEY is a digest of the job.
"""

import json
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from streampca.core import files
from streampca.core.errors import BusyError, writing
from streampca.core.files import AnyPath
from streampca.core.marks import WORKSPACE_SUFFIX
from streampca.core.remote import RemotePath
from streampca.core.resources import WorkDirs
from streampca.stores.groups import METADATA, foreign_entries, is_ours
from streampca.stores.locks import LOCK, Check, lock

log = logging.getLogger("streampca")

# PUBLISHING.KEY says that the draft is whole and must be moved, and PUBLISHED.KEY that it was.
PUBLISHING = "publishing"
PUBLISHED = "published"
SCRATCH = "streampca-intake"


@dataclass
class Workspace:
    """The locked folder in which a run prepares the output at `final`."""

    folder: AnyPath
    final: AnyPath
    check_lock: Check
    key: str | None = None
    published: set[str] = field(default_factory=set)  # the keys of jobs whose last run died at its very end

    @property
    def draft(self) -> AnyPath:
        assert self.key is not None
        return self.folder / self.key / "store"

    def work_dirs(self) -> WorkDirs:
        """Return the scratch location, with checkpointing off."""
        return WorkDirs(self.folder) if isinstance(self.folder, Path) else WorkDirs(is_remote=True)

    def open_scratch(self) -> AnyPath:
        """Return an empty folder for this run's own use, which `begin` leaves alone."""
        files.remove(self.folder / SCRATCH)
        files.make_folder(self.folder / SCRATCH)
        return self.folder / SCRATCH

    def begin(self, key: str | None) -> WorkDirs:
        """Clear away all but this job's own progress, and return where it may work.

        A job without a key can't be recognised again, so it gets no checkpoints.
        """
        self.key = key or uuid.uuid4().hex
        checkpoints = self.folder / self.key / "checkpoints"
        is_resumed = bool(key and files.names_in(checkpoints))
        self._clear(SCRATCH, key if is_resumed else None)
        files.make_folder(checkpoints, parents=True)
        files.make_folder(self.draft)
        return replace(self.work_dirs(), checkpoints=checkpoints if key else None, is_resumed=is_resumed)

    def publish(self) -> None:
        """Move the draft into place. Once the PUBLISHING note is written, the next run can complete that."""
        assert self.key is not None
        files.flush_tree(self.draft)
        self.check_lock()

        is_replaced = isinstance(self.final, RemotePath) and self.final.exists()
        old_files = [name for name, *_ in files.survey(self.final)] if is_replaced else []
        files.flush([self.draft.parent])
        files.commit(self.folder / f"{PUBLISHING}.{self.key}", json.dumps(old_files).encode())
        self._move(self.key)

    def recover(self) -> None:
        """Complete any move into place that an earlier run did not finish."""
        names = files.names_in(self.folder)
        self.published = set(_noted_keys(names, PUBLISHED))
        previous = self.folder / "previous"
        if "previous" in names and isinstance(previous, Path) and not self.final.exists():
            files.move(previous, Path(str(self.final)))
        for key in _noted_keys(names, PUBLISHING):
            # What has come to the output's path since is not this run's to replace.
            if key not in self.published and not self._is_taken():
                self._move(key)
                self.published.add(key)

    def end(self, has_failed: bool) -> None:
        """Clear the folder, but keep whatever lets a failed job carry on."""
        names = files.names_in(self.folder)
        if not has_failed:
            self._clear(f"{PUBLISHED}.{self.key}")
            return

        is_moving = f"{PUBLISHING}.{self.key}" in names
        if self.key is None or is_moving or files.names_in(self.folder / self.key / "checkpoints"):
            for name in names:
                if name.startswith("streampca-"):  # scratch space
                    files.remove(self.folder / name)
            if self.key:
                log.warning("The same command will carry on from the checkpoints in %s", self.folder)
        else:
            self._clear()

    def _is_taken(self) -> bool:
        """Tell whether the output's path holds anything that streampca did not write."""
        if isinstance(self.final, RemotePath):  # a move that was cut short leaves no metadata
            return (self.final / METADATA).exists() and not is_ours(self.final)
        if not self.final.exists() or (self.final.is_dir() and not files.names_in(self.final)):
            return False
        return not is_ours(self.final) or any(foreign_entries(self.final))

    def _move(self, key: str) -> None:
        """Move the draft of the job `key` into place, and note that it is published."""
        draft = self.folder / key / "store"
        final = self.final
        if isinstance(draft, RemotePath) and isinstance(final, RemotePath):
            note = self.folder / f"{PUBLISHING}.{key}"
            _copy_over(draft, final, old_files=json.loads(note.read_bytes()))
        elif isinstance(draft, Path) and isinstance(final, Path) and draft.exists():
            if final.exists():
                files.move(final, draft.with_name("replaced"))
            files.move(draft, final)
        files.put(self.folder / f"{PUBLISHED}.{key}", b"")

    def _clear(self, *kept: str | None) -> None:
        """Remove everything in the folder but the locks and the `kept` names."""
        names = [
            name for name in files.names_in(self.folder) if name not in kept and not name.startswith(LOCK)
        ]
        for name in sorted(names, key=_removal_order):
            if "." not in name:  # checkpoints go before the files that they vouch for
                files.remove(self.folder / name / "checkpoints")
            files.remove(self.folder / name)


def _noted_keys(names: list[str], note: str) -> list[str]:
    """Return the keys of the jobs that have a file NOTE.KEY among `names`."""
    prefix = f"{note}."
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _removal_order(name: str) -> int:
    """Return a sort key that puts PUBLISHING notes before the drafts they speak of, and PUBLISHED last."""
    if name.startswith(PUBLISHING):
        return 0
    if name.startswith(PUBLISHED):
        return 2
    return 1


def workspace_of(final: AnyPath) -> AnyPath:
    """Return the hidden folder beside the output `final`."""
    return final.parent / f".{final.name}{WORKSPACE_SUFFIX}"


@contextmanager
def open_workspace(label: AnyPath, final: AnyPath) -> Iterator[Workspace]:
    """Yield the output's workspace, locked for this run. After a failure it stays if it holds progress."""
    folder = workspace_of(final)
    busy = BusyError(f"Another run is writing {label}. Wait until it ends, or choose another path.")
    with writing(str(label)):
        try:
            with lock(folder, busy) as check:
                workspace = Workspace(folder, final, check)
                workspace.recover()
                try:
                    yield workspace
                except BaseException:
                    with suppress(OSError, BusyError):
                        check()
                        workspace.end(has_failed=True)
                    raise
                workspace.end(has_failed=False)
            files.remove_file(folder / f"{PUBLISHED}.{workspace.key}")
        finally:
            if isinstance(folder, Path):
                with suppress(OSError):
                    folder.rmdir()


def _copy_over(draft: RemotePath, final: RemotePath, old_files: list[str]) -> None:
    """Replace the `old_files` of a remote store by copies of the draft's.

    An object store can't rename. So the metadata are removed first and written last, and no reader meets a
    mix of two stores.
    """
    new_files = [name for name, *_ in files.survey(draft)]

    def by_step(names: list[str]) -> list[list[str]]:
        """Split `names` into the store's own metadata, its members' metadata, and all the rest."""
        inner = [name for name in names if name.endswith(f"/{METADATA}")]
        return [[METADATA], inner, sorted(set(names) - {METADATA, *inner})]

    for names in by_step(old_files):
        files.remove_files(final / name for name in names)
    for names in reversed(by_step(new_files)):
        list(files.overlapped(lambda name: files.copy(draft / name, final / name), names))
