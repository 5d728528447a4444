"""Zarr stores, versions 2 and 3, as folders or zip files."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.marks import KIND_ATTRIBUTE, MARK_FILE, check_format
from streampca.core.regions import Shape
from streampca.core.tuning import tuning
from streampca.dataset.coordinates import Pieces
from streampca.dataset.stored_array import StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.storage.raw import open_zip
from streampca.readers.trees.finding import open_in_tree, sparse_form, sparse_shape, with_labels
from streampca.readers.trees.single_cell import axis_tables
from streampca.readers.zarr.array import ZarrArray
from streampca.readers.zarr.chunks import Encoding, Fetch, open_files
from streampca.readers.zarr.library import open_with_zarr, read_stored_rows
from streampca.readers.zarr.metadata import Metadata

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    """Return the chosen array of a Zarr store, with its labels."""
    is_folder = path.is_dir()
    root = "" if is_folder else min(_zipped_nodes(path), key=len)
    with open_files(path, root, is_folder) as fetch:
        tree = ZarrTree(store=path, is_folder=is_folder, root=root, fetch=fetch)
        attributes = tree.attributes("") or {}

        kind = attributes.get(KIND_ATTRIBUTE)  # only streampca's own stores have one
        if kind:
            check_format(path, attributes)
        if kind == "archive" and is_folder and read_options.var not in ("chunks", "recipe"):
            from streampca.readers.zarr.archive import open_archive

            return open_archive(tree, path)
        # A glob easily catches these, and their matrices look like data.
        if kind in ("model", "autoencoder", "summary", "state") and read_options.var is None:
            article = "an" if kind == "autoencoder" else "a"
            raise InputError(
                f"{path} is {article} {kind}, not data. "
                "Leave it out of the inputs, or name an array with --var."
            )
        if kind == "codes" and read_options.var is None:
            read_options = replace(read_options, var="scores")

        if is_folder and (tree.is_array("") or sparse_form(attributes)):
            return with_group_labels(open_in_tree(tree, ReadOptions()), path, read_options)
        if not (read_options.var or tree.is_array("") or tree.attributes("X") or tree.names_in("")):
            raise InputError(f"{path} is empty, or its server lists no members. Name an array with --var.")
        return open_in_tree(tree, read_options)


def with_group_labels(array: StoredArray, folder: AnyPath, read_options: ReadOptions) -> StoredArray:
    """Give an array that was named by its own folder the labels that it has in the groups around it."""
    if isinstance(folder, Path):
        folder = Path(os.path.abspath(folder))
    in_anndata = axis_tables(folder.name) or axis_tables(f"{folder.parent.name}/{folder.name}")

    root = folder
    key = ""
    if array.dimensions or in_anndata or read_options.id_column or read_options.weights_name:
        # Above the host of a web address there is only its scheme.
        while root.parents and not root.parent.name.endswith(":") and _is_data_group(root.parent):
            key = f"{root.name}/{key}".rstrip("/")
            root = root.parent

    if key and array.dimensions:
        array = replace(array, name=folder.name)
    with _open_folder(root) as tree:
        return with_labels(tree, key, array, read_options)


@contextmanager
def _open_folder(folder: AnyPath) -> Iterator["ZarrTree"]:
    with open_files(folder, "", is_folder=True) as fetch:
        yield ZarrTree(store=folder, is_folder=True, root="", fetch=fetch)


def _is_data_group(folder: AnyPath) -> bool:
    """Tell whether a folder is a Zarr group of data, as opposed to a model or another result."""
    with _open_folder(folder) as tree:
        try:
            attributes = tree.attributes("")
        except PermissionError:  # access may be granted to one prefix alone
            return False
    return attributes is not None and attributes.get(KIND_ATTRIBUTE) in (None, "decoded")


@dataclass(frozen=True)
class ZarrTree:
    """A Zarr store as a `Tree`.

    It reads the metadata itself, since zarr's listing fails on the first member whose dtype it doesn't know.
    """

    store: AnyPath
    is_folder: bool
    root: str  # `zip -r data.zip data.zarr` puts the store one folder down
    fetch: Fetch
    documents: dict[str, dict[str, Any] | None] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return str(self.store)

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        document = self._document(key)
        return None if document is None else document["attributes"]

    def is_array(self, key: str) -> bool:
        return "shape" in (self._document(key) or {})

    def names_in(self, key: str) -> list[str]:
        if self.is_folder and self.label.startswith(("http://", "https://")):
            names = self._consolidated_names(key)
            if not names:
                with suppress(OSError):  # many servers refuse to list a folder
                    names = set(files.names_in(self.store / key))
        elif self.is_folder:
            names = set(files.names_in(self.store / key))
        else:
            group = PurePosixPath(self.root, key)
            nodes = map(PurePosixPath, _zipped_nodes(self.store))
            names = {node.name for node in nodes if node.parent == group and node != group}
        return sorted(names - set(METADATA_FILES))

    def shapes(self) -> dict[str, Shape]:
        keys = list(self._keys_under("")) if self.is_folder else self._zipped_keys()
        shapes = {}
        for key in keys:
            document = self._document(key)
            if not document:
                continue
            if "shape" in document:
                shapes[key] = tuple(document["shape"])
            elif sparse_form(document["attributes"]):
                shapes[key] = sparse_shape(document["attributes"])
        return shapes

    def array(self, key: str) -> StoredArray:
        full_key = self._full_key(key)
        metadata = Metadata.of_document(self._document(key) or {})
        if metadata is None:
            with open_with_zarr(self.store, full_key, self.is_folder) as array:
                metadata = Metadata.of_array(array)
        return describe_array(
            metadata,
            label=f"{self.store} ({key})" if key else self.label,
            store=self.store,
            key=full_key,
            name=key.rpartition("/")[2],
            is_folder=self.is_folder,
        )

    def pieces(self, key: str) -> Pieces:
        return partial(read_stored_rows, self.store.absolute(), self._full_key(key), self.is_folder)

    def _full_key(self, key: str) -> str:
        """Return a node's key as counted from the top of the folder or zip file."""
        return f"{self.root}/{key}".strip("/")

    def _zipped_keys(self) -> list[str]:
        """Return the keys of all the nodes of a zipped store."""
        keys = []
        for node in map(PurePosixPath, _zipped_nodes(self.store)):
            if node.is_relative_to(self.root):
                keys.append("/".join(node.relative_to(self.root).parts))
        return keys

    def _consolidated_names(self, group: str) -> set[str]:
        """Return the names of a group's members that the store's consolidated metadata lists."""
        root_document = self._document("") or {}
        consolidated = root_document.get("consolidated_metadata") or {}
        nodes = consolidated.get("metadata", ())
        if not nodes:  # version 2 keeps it in a file of its own
            text = self.fetch(".zmetadata", None)
            if text is not None:
                nodes = [key.rpartition("/")[0] for key in json.loads(bytes(text))["metadata"]]

        names = set()
        for node in nodes:
            parent, _, name = node.rpartition("/")
            if name and parent == group:
                names.add(name)
        return names

    def _keys_under(self, key: str) -> Iterator[str]:
        """Yield `key` and, if it is a group, the keys of everything in it."""
        yield key
        if self._document(key) and not self.is_array(key):
            for name in self.names_in(key):
                yield from self._keys_under(f"{key}/{name}".lstrip("/"))

    def _document(self, key: str) -> dict[str, Any] | None:
        """Return a node's metadata, or None if there is no such node. Each is read only once."""
        if key not in self.documents:
            self.documents[key] = self._read_document(key)
        return self.documents[key]

    def _read_document(self, key: str) -> dict[str, Any] | None:
        """Read a node's metadata in either version, with its attributes under the key "attributes"."""
        document = self._read_json(key, "zarr.json")
        if document:
            return document | {"attributes": document.get("attributes") or {}}

        document = self._read_json(key, ".zarray") or self._read_json(key, ".zgroup")
        if document:
            document["attributes"] = self._read_json(key, ".zattrs") or {}
        return document

    def _read_json(self, key: str, name: str) -> dict[str, Any] | None:
        text = self.fetch(f"{key}/{name}".lstrip("/"), None)
        return None if text is None else json.loads(bytes(text))


def describe_array(
    metadata: Metadata, label: str, store: AnyPath, key: str, name: str, is_folder: bool = True
) -> ZarrArray:
    """Return the array `key` of a store, given its metadata."""
    store = store.absolute()
    fields = metadata.describe(label)
    with open_files(store, key, is_folder) as fetch:
        is_complete = fetch(MARK_FILE, None) is not None

    # Any region of a large uncompressed chunk on disk can be read at its own cost.
    is_large = math.prod(metadata.chunks) * metadata.dtype.itemsize > tuning().large_chunk_bytes
    if is_large and is_folder and isinstance(store, Path):
        encoding = Encoding.of(metadata.document, metadata.dtype)
        if encoding and not encoding.steps:
            fields["chunks"] = None

    return ZarrArray(
        **fields,
        name=name or None,
        paths=(store,),
        store=store,
        is_folder=is_folder,
        key=key,
        metadata=metadata,
        is_complete=is_complete,
    )


def _zipped_nodes(path: AnyPath) -> list[str]:
    """Return the folders in a zip file that are Zarr arrays or groups."""
    with open_zip(path) as archive:
        names = [name.rpartition("/") for name in archive.namelist()]
    return [folder for folder, _, name in names if name in ("zarr.json", ".zarray", ".zgroup")]
