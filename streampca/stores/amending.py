"""Changing the metadata of a store that is in use, without losing what its user has added."""

import json
from typing import Any

from streampca.core import files
from streampca.core.files import AnyPath
from streampca.core.marks import FORMAT_ATTRIBUTE, FORMAT_VERSION
from streampca.core.version import __version__
from streampca.stores.groups import METADATA, read_document

CONSOLIDATED = "consolidated_metadata"


def amend_group(path: AnyPath, **attributes: object) -> None:
    """Set these attributes and keep the others. Metadata that a user consolidated are brought up to date."""
    document = read_document(path)
    amended = document | {"attributes": document["attributes"] | attributes}
    if attributes:
        amended["attributes"] |= {"streampca_version": __version__}
    if document.get(CONSOLIDATED):
        amended[CONSOLIDATED] = _inline(_members(path))
    if amended != document:
        # Not through write_document, since a user's attribute may be NaN.
        files.commit(path / METADATA, json.dumps(amended).encode())


def _members(group: AnyPath) -> dict[str, Any]:
    """Return the metadata of every array and group under `group`, by relative path."""
    members = {}
    for name in files.names_in(group):
        if name == METADATA or not (group / name / METADATA).exists():
            continue
        members[name] = read_document(group / name)
        if members[name]["node_type"] == "group":
            members[name][CONSOLIDATED] = _inline({})  # which tells zarr that its members are listed too
            for inner_name, document in _members(group / name).items():
                members[f"{name}/{inner_name}"] = document
    return members


def _inline(members: dict[str, Any]) -> dict[str, Any]:
    """Return the consolidated metadata that list these members."""
    # zarr expects the members of one group to follow each other.
    names = sorted(members, key=lambda name: (name.count("/"), name))
    return {"kind": "inline", "must_understand": False, "metadata": {name: members[name] for name in names}}


def mark_as_current(store: AnyPath) -> None:
    """Keep older releases from adding to a store whose ledger they would not see."""
    if read_document(store)["attributes"][FORMAT_ATTRIBUTE] < FORMAT_VERSION:
        amend_group(store, **{FORMAT_ATTRIBUTE: FORMAT_VERSION})


def copy_other_attributes(source: AnyPath, target: AnyPath) -> None:
    """Give the group `target` the attributes that only `source` has."""
    own = read_document(target)["attributes"]
    attributes = read_document(source)["attributes"]
    others = {name: value for name, value in attributes.items() if name not in own and name != "coordinates"}
    amend_group(target, **others)
