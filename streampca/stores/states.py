"""A state: numbered versions of a model, each with the summary that it came from.

A version exists from the moment its own metadata does, so one write publishes it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from streampca import files
from streampca.errors import InputError, reading
from streampca.files import Place
from streampca.ledger import Shard
from streampca.stores.groups import METADATA, foreign_entries, is_ours, read_document, write_group

VERSIONS = "versions"


def version_path(state: Place, number: int) -> Place:
    return state / VERSIONS / str(number)


def newest_versions(state: Place) -> Iterator[int]:
    """The published ones, newest first."""
    return (number for number in _numbers(state) if (version_path(state, number) / METADATA).exists())


def newest_path(state: Place) -> Place:
    if (number := next(newest_versions(state), None)) is None:
        raise InputError(f"{state} has no version yet. Run update until it succeeds.")
    return version_path(state, number)


def prepare_version(state: Place, number: int) -> Place:
    """An empty folder for it, in a state that is created if need be."""
    for folder, kind in ((state, "state"), (state / VERSIONS, "versions")):
        if not is_ours(folder):
            files.make_folder(folder)
            files.flush([folder.parent])
            write_group(folder, kind, durable=True)
    files.remove(path := version_path(state, number))  # what a killed run left
    files.make_folder(path)
    return path


def publish_version(path: Place, attributes: dict[str, Any]) -> None:
    files.flush_tree(path)
    files.flush([path.parent])
    write_group(path, "model", durable=True, **attributes)


def write_seen(state: Place, number: int, shards: Sequence[Shard]) -> None:
    """Record that shards of version `number` were touched or moved, which makes no new version."""
    write_group(
        state, "state", durable=True, seen={"version": number, "shards": [each.to_json() for each in shards]}
    )


def read_seen(state: Place, number: int) -> tuple[Shard, ...] | None:
    with reading(str(state / METADATA)):
        seen = read_document(state)["attributes"].get("seen", {})
        return tuple(map(Shard.from_json, seen["shards"])) if seen.get("version") == number else None


def remove_versions(state: Place, keep: int) -> list[int]:
    """Gives the numbers of the published ones that it removed."""
    published = list(newest_versions(state))
    for number in published[keep:]:
        if stranger := next(foreign_entries(version_path(state, number)), None):
            raise InputError(f"streampca did not write {stranger}. Move it away, and prune again.")
    oldest_kept = published[:keep][-1] if published else 0
    for number in reversed([number for number in _numbers(state) if number < oldest_kept]):
        files.remove(version_path(state, number) / METADATA)
        files.remove(version_path(state, number))
    return sorted(published[keep:])


def _numbers(state: Place) -> list[int]:
    return sorted((int(name) for name in files.names_in(state / VERSIONS) if name.isdecimal()), reverse=True)
