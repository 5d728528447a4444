"""The pieces of a state or of codes: summaries and runs of the row index, which ledgers refer to by name.

A piece never changes, and its name is a digest of its content, so a state's versions can share it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from streampca.core import files
from streampca.core.files import AnyPath
from streampca.core.remote import RemotePath
from streampca.stores.groups import METADATA, is_ours, write_group

PIECES = "pieces"


@dataclass
class PieceFolders:
    """The pieces of one store, and those that a run has made for it in a folder of its own."""

    store: AnyPath
    draft: AnyPath

    def __post_init__(self) -> None:
        self._new: set[str] = set()

    def create(self, name: str) -> AnyPath:
        """Return the empty folder in which to write a new piece."""
        self._new.add(name)
        files.make_folder(self.draft / name, parents=True)
        return self.draft / name

    def path(self, name: str) -> AnyPath:
        """Return where a piece is: in the draft if this run made it, and otherwise in the store."""
        return self.draft / name if name in self._new else self.store / PIECES / name

    def install(self, names: Collection[str], store: AnyPath) -> None:
        """Put those of the named pieces that this run made in `store`, before any ledger refers to them."""
        new = sorted(self._new.intersection(names))
        folder = store / PIECES
        if new and not is_ours(folder):
            files.make_folder(folder)
            files.flush([store])
            write_group(folder, PIECES, durable=True)
        for name in new:
            if not (folder / name / METADATA).exists():
                _transfer(self.draft / name, folder / name)


def remove_other_pieces(store: AnyPath, needed: Collection[str]) -> None:
    """Remove a store's pieces that are not `needed`. The metadata, which marks one as whole, goes first."""
    for name in files.names_in(store / PIECES):
        if name != METADATA and name not in needed:
            files.remove(store / PIECES / name / METADATA)
            files.remove(store / PIECES / name)


def _transfer(source: AnyPath, target: AnyPath) -> None:
    """Move or copy a piece, such that it is whole once its metadata is there."""
    if isinstance(source, Path) and isinstance(target, Path):
        files.remove(target)  # what a killed removal has left
        files.flush_tree(source)
        files.move(source, target)
    elif isinstance(source, RemotePath) and isinstance(target, RemotePath):
        names = [name for name, *_ in files.survey(source) if name != METADATA]
        list(files.overlapped(lambda name: files.copy(source / name, target / name), names))
        files.copy(source / METADATA, target / METADATA)
