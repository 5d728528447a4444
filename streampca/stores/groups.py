"""The Zarr groups at the top of streampca's stores."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streampca import __version__
from streampca.errors import InputError, PathNotFoundError, reading
from streampca.readers import KIND_ATTRIBUTE, MARK_FILE, local_path

FORMAT_ATTRIBUTE = "streampca_format"
FORMAT_VERSION = 2  # each version so far only adds to the one before
KINDS = {"model": "a model", "codes": "codes", "decoded": "decoded data", "example": "example data"}
FILE_MANAGERS_FILES = (".DS_Store", "Thumbs.db")


def write_group(path: Path, kind: str, **attributes: Any) -> None:
    marks = {FORMAT_ATTRIBUTE: FORMAT_VERSION, KIND_ATTRIBUTE: kind, "streampca_version": __version__}
    write_document(path, {"node_type": "group", "attributes": marks | attributes})


def write_document(path: Path, document: dict[str, Any]) -> None:
    (path / "zarr.json").write_text(json.dumps({"zarr_format": 3, **document}, indent=2, allow_nan=False))


def read_group(location: str | os.PathLike[str], *kinds: str) -> tuple[Path, dict[str, Any]]:
    """The path and attributes of a finished store of one of these kinds."""
    path = local_path(location)
    if not path.exists():
        raise PathNotFoundError(f"{path} does not exist. Check the path.")
    with reading(str(path / "zarr.json")):
        attributes = _attributes(path) if (path / "zarr.json").is_file() else {}
    wanted = " or ".join(KINDS[kind] for kind in kinds)
    if KIND_ATTRIBUTE not in attributes:
        raise InputError(f"{path} is not a finished store that streampca wrote. Pass {wanted}.")
    if (version := attributes.get(FORMAT_ATTRIBUTE)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, but this streampca reads up to version {FORMAT_VERSION}. "
            "Upgrade streampca."
        )
    if (kind := attributes[KIND_ATTRIBUTE]) not in kinds:
        raise InputError(f"{path} holds {KINDS.get(kind, kind)}. Pass {wanted}.")
    return path, attributes


def is_ours(path: Path) -> bool:
    try:
        return KIND_ATTRIBUTE in _attributes(path)
    except (OSError, ValueError, AttributeError):
        return False


def foreign_entries(node: Path) -> Iterator[Path]:
    """What others have put in one of streampca's groups or arrays."""
    own = ("zarr.json", *FILE_MANAGERS_FILES, *(("c", MARK_FILE) if (node / MARK_FILE).exists() else ()))
    for entry in node.iterdir():
        if is_ours(entry) or (entry / MARK_FILE).exists():
            yield from foreign_entries(entry)
        elif entry.name not in own:
            yield entry


def _attributes(path: Path) -> dict[str, Any]:
    return json.loads((path / "zarr.json").read_bytes()).get("attributes", {})
