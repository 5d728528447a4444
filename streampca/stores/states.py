"""A state: numbered versions of a model, each with the summary that it came from.

A version exists from the moment its own metadata does, so one step publishes it. That step fails where the
version exists, so even a run whose lock did not hold replaces none.
"""

import errno
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from streampca.core import files
from streampca.core.errors import BusyError, InputError, reading
from streampca.core.files import AnyPath
from streampca.core.marks import FORMAT_ATTRIBUTE
from streampca.stores.amending import amend_group, mark_as_current
from streampca.stores.groups import (
    LEDGER,
    METADATA,
    foreign_entries,
    group_text,
    is_ours,
    read_document,
    write_group,
)
from streampca.stores.ledger import Group, Ledger, seal, unseal
from streampca.stores.pieces import remove_other_pieces

VERSIONS = "versions"


def version_path(state: AnyPath, number: int) -> AnyPath:
    return state / VERSIONS / str(number)


def newest_versions(state: AnyPath) -> Iterator[int]:
    """Return the numbers of the published versions, newest first."""
    return (number for number in _numbers(state) if (version_path(state, number) / METADATA).exists())


def newest_path(state: AnyPath) -> AnyPath:
    """Return the path of the newest published version."""
    number = next(newest_versions(state), None)
    if number is None:
        raise InputError(f"{state} has no version yet. Run update until it succeeds.")
    return version_path(state, number)


def prepare_version(state: AnyPath, number: int, draft: AnyPath) -> AnyPath:
    """Return an empty folder to write a version in, and create the state if need be.

    That is `draft` on a disk. An object store can't rename, so there it is the version's own place.
    """
    for folder, kind in ((state, "state"), (state / VERSIONS, "versions")):
        if not is_ours(folder):
            files.make_folder(folder)
            files.flush([folder.parent])
            write_group(folder, kind, durable=True)
    if next(newest_versions(state), 0) >= number:
        raise _overtaken(state)
    mark_as_current(state)

    path = version_path(state, number)
    folder = draft if isinstance(draft, Path) else path
    for leftover in {path, folder}:  # of a killed run
        files.remove(leftover)
    files.make_folder(folder)
    return folder


def publish_version(state: AnyPath, number: int, folder: AnyPath, attributes: dict[str, Any]) -> AnyPath:
    """Publish what was written in the `folder` that `prepare_version` gave, and return the version's path."""
    path = version_path(state, number)
    if isinstance(folder, Path) and isinstance(path, Path):
        write_group(folder, "model", **attributes)
        files.flush_tree(folder)
        try:
            files.move(folder, path)
        except OSError as error:
            if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
                raise _overtaken(state) from None
            raise
    elif not files.create(path / METADATA, group_text("model", **attributes)):
        raise _overtaken(state)
    amend_group(state)
    return path


def _overtaken(state: AnyPath) -> BusyError:
    return BusyError(f"Another run has added a version to {state} since this one began. Run it again.")


def read_ledger(state: AnyPath, number: int) -> Ledger:
    """Return the ledger of a version. One of format 2 has only unindexed segments, in one group."""
    path = version_path(state, number)
    with reading(str(path / LEDGER)):
        text = files.fetch(path / LEDGER)
        if text is not None:
            return Ledger.from_json(unseal(text.tobytes()))
        if read_document(path)["attributes"][FORMAT_ATTRIBUTE] > 2:
            raise InputError(f"{path} has lost its ledger. Restore it.")

        summary = read_document(path / "summary")["attributes"]
        # Format 2 keeps the segments that were touched or moved later in the state's own attributes.
        seen = read_document(state)["attributes"].get("seen", {})
        ledger = Ledger.from_json(seen if seen.get("version") == number else summary["settings"])
        return replace(ledger, groups=(Group("", summary["n_samples"], ()),))


def replace_ledger(state: AnyPath, number: int, ledger: Ledger) -> None:
    """Record what changes no model, such as inputs that were moved or rejected."""
    mark_as_current(state)
    files.commit(version_path(state, number) / LEDGER, seal(ledger.to_json()))


def remove_versions(state: AnyPath, keep: int) -> list[int]:
    """Remove all but the newest `keep` versions, and return the numbers of the published ones removed."""
    published = list(newest_versions(state))
    kept = published[:keep]
    removed = published[keep:]
    for number in removed:
        if stranger := next(foreign_entries(version_path(state, number)), None):
            raise InputError(f"streampca did not write {stranger}. Move it away, and prune again.")

    oldest_kept = kept[-1] if published else 0
    older = [number for number in _numbers(state) if number < oldest_kept]
    for number in reversed(older):
        # The metadata goes first, so that a half-removed version is no longer published.
        files.remove(version_path(state, number) / METADATA)
        files.remove(version_path(state, number))

    used_pieces: set[str] = set()
    for number in kept:
        used_pieces.update(read_ledger(state, number).pieces)
    remove_other_pieces(state, used_pieces)
    amend_group(state)
    return sorted(removed)


def _numbers(state: AnyPath) -> list[int]:
    """Return the numbers of all versions, published or not, newest first."""
    numbers = [int(name) for name in files.names_in(state / VERSIONS) if name.isdecimal()]
    return sorted(numbers, reverse=True)
