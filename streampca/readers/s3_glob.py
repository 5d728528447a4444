"""Expanding a glob on S3 with a few listings, however many files and folders it matches.

fsspec lists each folder by itself, and a lake has a folder for each partition. S3 can list a whole tree
at a thousand files a request, with the size and the version of each.
"""

import os
import re
from collections import defaultdict
from glob import has_magic

from streampca.core import files
from streampca.core.remote import RemotePath
from streampca.readers.formats import ZARR_METADATA


def glob_s3(pattern: RemotePath) -> list[RemotePath]:
    """Return the paths that match `pattern`, with what the listing said of them."""
    pieces = pattern.path.split("/")
    level = next((position for position, piece in enumerate(pieces) if has_magic(piece)), 0)
    if level == 0 or "**" in pattern.path:  # fsspec lists a whole tree at once for **
        return _glob(pattern)

    heads = _glob(pattern.at("/".join(pieces[: level + 1])))
    folders = [head for head in heads if head.listed is None]
    is_last_level = level == len(pieces) - 1
    if not folders:
        return heads if is_last_level else []

    # The chunks of Zarr stores may be far too many to list at once.
    if _holds_zarr(folders[0]):
        return heads if is_last_level else _glob(pattern)
    shared_start = os.path.commonprefix([head.name for head in heads])  # noqa: RUF071 (of names, not paths)
    return _matches_in_tree(pattern, folders[0].parent, shared_start)


def _glob(pattern: RemotePath) -> list[RemotePath]:
    """Return fsspec's matches. Only the files among them have their details."""
    matches = []
    for name, info in pattern.call("glob", detail=True).items():
        is_file = info["type"] == "file" and not name.endswith("/")  # such a key marks a folder
        listed = (("", info["size"], files.version_in(info)),) if is_file else None
        matches.append(pattern.at(name.rstrip("/"), listed))
    return [match for match in matches if not pattern.hides(match.path)]


def _holds_zarr(folder: RemotePath) -> bool:
    """Tell whether a folder is a Zarr store, or has one somewhere in it."""
    if any((folder / name).is_file() for name in ZARR_METADATA):  # this spares a listing of its chunks
        return True
    return any(name.rpartition("/")[2] in ZARR_METADATA for name in folder.call("find"))


def _matches_in_tree(pattern: RemotePath, root: RemotePath, start: str) -> list[RemotePath]:
    """Return the matches of a pattern without **, among the names in `root` that begin with `start`."""
    from fsspec.utils import glob_translate

    expression = re.compile(glob_translate(pattern.path))
    depth = pattern.path.count("/") + 1
    single_files = {}
    folders = defaultdict(list)
    for key, info in sorted(root.call("find", prefix=start, detail=True).items()):
        match = "/".join(key.split("/")[:depth])
        if not expression.match(match) or pattern.hides(match):
            continue
        entry = (key[len(match) + 1 :], info["size"], files.version_in(info))
        if key == match:
            single_files[match] = [entry]
        else:
            folders[match].append(entry)

    # S3 lets a file and a folder share a name. As for any other path, the file wins.
    surveys = folders | single_files
    return [pattern.at(match, tuple(survey)) for match, survey in surveys.items()]
