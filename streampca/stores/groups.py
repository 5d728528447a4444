"""The Zarr groups at the top of streampca's stores."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streampca.core import files
from streampca.core.errors import InputError, PathNotFoundError, reading
from streampca.core.files import NEW_SUFFIX, AnyPath, Location, locate
from streampca.core.marks import FORMAT_ATTRIBUTE, FORMAT_VERSION, KIND_ATTRIBUTE, MARK_FILE, check_format
from streampca.core.version import __version__

KINDS = {
    "model": "a model",
    "autoencoder": "an autoencoder",
    "codes": "codes",
    "archive": "an archive",
    "decoded": "decoded data",
    "example": "example data",
    "summary": "a summary",
    "state": "a state",
}
METADATA = "zarr.json"
LEDGER_PREFIX = "ledger-"  # of a file among the scores
LEDGER = "ledger.json"  # in a version of a state
FILE_MANAGERS_FILES = (".DS_Store", "Thumbs.db")
NAME_BYTES_LIMIT = 200  # safely below what file systems allow


def write_group(path: AnyPath, kind: str, durable: bool = False, **attributes: Any) -> None:
    """Write the metadata of a group of this kind. `durable` is for a store that is in use."""
    write = files.commit if durable else files.put
    write(path / METADATA, group_text(kind, **attributes))


def group_text(kind: str, **attributes: Any) -> bytes:
    """Return the metadata of a group of this kind, with the attributes that mark it as streampca's."""
    marks = {FORMAT_ATTRIBUTE: FORMAT_VERSION, KIND_ATTRIBUTE: kind, "streampca_version": __version__}
    return _as_text({"node_type": "group", "attributes": marks | attributes})


def write_document(path: AnyPath, document: dict[str, Any], durable: bool = False) -> None:
    """Write the metadata of an array or group. `durable` is for a store that is in use."""
    write = files.commit if durable else files.put
    write(path / METADATA, _as_text(document))


def _as_text(document: dict[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, **document}, allow_nan=False, separators=(",", ":")).encode()


def read_document(path: AnyPath) -> dict[str, Any]:
    """Return the metadata of an array or group."""
    return json.loads((path / METADATA).read_bytes())


def read_group(location: Location, *kinds: str) -> tuple[AnyPath, dict[str, Any]]:
    """Return the path and the attributes of a finished store, which must be of one of these kinds."""
    path = locate(location)
    with reading(str(path / METADATA)):
        attributes = _attributes(path)
        if not attributes and not path.exists():
            raise PathNotFoundError(f"{path} does not exist. Check the path.")

    wanted = " or ".join(KINDS[kind] for kind in kinds if kind != "autoencoder")  # which counts as a model
    if KIND_ATTRIBUTE not in attributes:
        raise InputError(
            f"{path} is not a finished store that streampca wrote. Pass {wanted}.{_suggest_glob(path)}"
        )
    check_format(path, attributes)
    kind = attributes[KIND_ATTRIBUTE]
    if kind not in kinds:
        raise InputError(f"{path} holds {KINDS.get(kind, kind)}. Pass {wanted}.")
    return path, attributes


def _suggest_glob(folder: AnyPath) -> str:
    """Return a hint to pass the summaries in `folder`, or an empty string if it has none."""
    holds_parts = isinstance(folder, Path) and any(kind_of(each) == "summary" for each in folder.glob("*"))
    return f" For the summaries in it, pass '{folder / '*'}'." if holds_parts else ""


def is_node_name(name: str) -> bool:
    """Tell whether `name` can be the name of a Zarr array or group."""
    is_reserved = name == METADATA or name.startswith("__") or not name.strip(".")
    has_forbidden_character = any(character in name for character in "/\\\0")
    return not is_reserved and not has_forbidden_character and len(name.encode()) < NAME_BYTES_LIMIT


def is_ours(path: AnyPath) -> bool:
    """Tell whether `path` is a group that streampca wrote."""
    try:
        return KIND_ATTRIBUTE in _attributes(path)
    except (PermissionError, IsADirectoryError, ValueError, AttributeError):
        return False


def foreign_entries(node: AnyPath) -> Iterator[AnyPath]:
    """Yield the files and folders that others have put anywhere in one of streampca's groups or arrays."""
    is_array = (node / MARK_FILE).exists()
    own_names = [METADATA, LEDGER, *FILE_MANAGERS_FILES]
    if is_array:
        own_names += ["c", MARK_FILE]

    for entry in node.iterdir():
        is_ledger = is_array and entry.name.startswith(LEDGER_PREFIX)
        if entry.name in own_names or is_ledger or entry.name.endswith(NEW_SUFFIX):
            continue
        if is_ours(entry) or (entry / MARK_FILE).exists():
            yield from foreign_entries(entry)
        else:
            yield entry


def _attributes(path: AnyPath) -> dict[str, Any]:
    """Return the attributes of an array or group, which are empty if it has no metadata."""
    text = files.fetch(path / METADATA)
    return {} if text is None else json.loads(text.tobytes()).get("attributes", {})


def kind_of(path: AnyPath) -> str | None:
    """Return the kind of the store at `path`, or None if streampca did not write it."""
    return _attributes(path)[KIND_ATTRIBUTE] if is_ours(path) else None
