"""Zarr stores, versions 2 and 3, as folders or zip files."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from streampca.core import files
from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath
from streampca.core.marks import KIND_ATTRIBUTE, MARK_FILE, check_format
from streampca.core.regions import Region, within
from streampca.core.serialization import digest
from streampca.core.tiles import Array
from streampca.dataset.coordinates import Pieces, stored_runs
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.storage.chunks import (
    LARGE_CHUNK_BYTES,
    ChunkIndex,
    chunk_reader,
    chunk_region,
    regular_edges,
)
from streampca.readers.storage.raw import open_zip
from streampca.readers.trees.finding import open_in_tree, sparse_form, sparse_shape, with_labels
from streampca.readers.trees.single_cell import axis_tables
from streampca.readers.zarr.chunks import ChunkFiles, Encoding, Fetch, open_files
from streampca.readers.zarr.metadata import Metadata

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")


@dataclass(frozen=True, kw_only=True, eq=False)
class ZarrArray(StoredArray):
    store: AnyPath
    is_folder: bool
    key: str
    metadata: Metadata
    is_complete: bool  # streampca writes every chunk, so in its stores an absent one is lost data

    def settled(self, axis: int, rows: int) -> tuple[int, str | None]:
        step = self.metadata.file_shape[axis]
        if not self.is_folder or not (count := rows // step):
            return 0, None

        def is_settled(name: str) -> bool:
            position = re.findall(r"\d+", name)
            return len(position) == len(self.shape) and int(position[axis]) < count

        stamp = files.stamp([self.store / self.key], is_settled)
        return count * step, stamp and digest(stamp, self.metadata.fill_value, self.packing or ())

    @contextmanager
    def open(self) -> Iterator[Read]:
        encoding = Encoding.of(self.metadata.document, self.dtype)
        with open_files(self.store, self.key, self.is_folder) as fetch, ExitStack() as cleanup:
            chunks = ChunkFiles(fetch, self.metadata, encoding)
            library = (
                None if encoding else cleanup.enter_context(_open_array(self.store, self.key, self.is_folder))
            )

            edges = regular_edges(self.shape, self.metadata.chunks)

            def load(index: ChunkIndex, region: Region) -> Array | None:
                if library is not None:
                    region = within(chunk_region(self.shape, edges, index), region)
                    chunk = np.asarray(library[region]) if chunks.has(index) else None
                elif self.chunks is None:
                    chunk = chunks.read_piece(self.store / self.key, index, region)
                elif (chunk := chunks.decode(index)) is not None:
                    chunk = chunk[region]
                if chunk is None and self.is_complete:
                    raise InputError(
                        f"{self.label}: chunk {chunks.name(index)} is missing. "
                        "Restore the store or write it again."
                    )
                return chunk

            yield chunk_reader(self, load, self.metadata.fill_value or 0, chunks.name, edges)


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    root = "" if (is_folder := path.is_dir()) else min(_zipped_nodes(path), key=len)
    with open_files(path, root, is_folder) as fetch:
        tree = ZarrTree(path, is_folder, root, fetch)
        kind = (tree.attributes("") or {}).get(KIND_ATTRIBUTE)
        if kind:
            check_format(path, tree.attributes("") or {})
        if kind == "archive" and is_folder and read_options.var not in ("chunks", "recipe"):
            from streampca.readers.zarr.archive import open_archive

            return open_archive(tree, path)
        # A glob easily catches these, and their matrices look like data.
        if kind in ("model", "autoencoder", "summary", "state") and read_options.var is None:
            raise InputError(
                f"{path} is a{'n' * (kind[0] == 'a')} {kind}, not data. "
                "Leave it out of the inputs, or name an array with --var."
            )
        if kind == "codes" and read_options.var is None:
            read_options = replace(read_options, var="scores")
        if is_folder and (tree.is_array("") or sparse_form(tree.attributes("") or {})):
            return with_group_labels(open_in_tree(tree, ReadOptions()), path, read_options)
        if not (read_options.var or tree.is_array("") or tree.attributes("X") or tree.names_in("")):
            raise InputError(f"{path} is empty, or its server lists no members. Name an array with --var.")
        return open_in_tree(tree, read_options)


def with_group_labels(array: StoredArray, folder: AnyPath, read_options: ReadOptions) -> StoredArray:
    """Give an array that was named by its own folder the labels that it has in the groups around it."""
    root = folder = Path(os.path.abspath(folder)) if isinstance(folder, Path) else folder
    in_anndata = axis_tables(folder.name) or axis_tables(f"{folder.parent.name}/{folder.name}")
    key = ""
    if array.dimensions or in_anndata or read_options.id_column or read_options.weights_name:
        # Above the host of a web address there is only its scheme.
        while root.parents and not root.parent.name.endswith(":") and _is_data_group(root.parent):
            key = f"{root.name}/{key}".rstrip("/")
            root = root.parent
    if key and array.dimensions:
        array = replace(array, name=folder.name)
    with open_files(root, "", is_folder=True) as fetch:
        return with_labels(ZarrTree(root, True, "", fetch), key, array, read_options)


def _is_data_group(folder: AnyPath) -> bool:
    with open_files(folder, "", is_folder=True) as fetch:
        try:
            attributes = ZarrTree(folder, True, "", fetch).attributes("")
        except PermissionError:  # access may be granted to one prefix alone
            return False
    return attributes is not None and attributes.get(KIND_ATTRIBUTE) in (None, "decoded")


@dataclass(frozen=True)
class ZarrTree:
    """Reads metadata itself, since zarr's listing fails on the first member whose dtype it doesn't know."""

    store: AnyPath
    is_folder: bool
    root: str  # `zip -r data.zip data.zarr` puts the store one folder down
    fetch: Fetch
    documents: dict[str, dict[str, Any] | None] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return str(self.store)

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        return None if (document := self._document(key)) is None else document["attributes"]

    def is_array(self, key: str) -> bool:
        return "shape" in (self._document(key) or {})

    def names_in(self, key: str) -> list[str]:
        if self.is_folder and self.label.startswith(("http://", "https://")):
            names = self._consolidated_names(key)
            with suppress(OSError):  # many servers refuse to list a folder
                names = names or set(files.names_in(self.store / key))
        elif self.is_folder:
            names = set(files.names_in(self.store / key))
        else:
            group = PurePosixPath(self.root, key)
            nodes = map(PurePosixPath, _zipped_nodes(self.store))
            names = {node.name for node in nodes if node.parent == group and node != group}
        return sorted(names - set(METADATA_FILES))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        if self.is_folder:
            keys = list(self._keys_under(""))
        else:
            nodes = (
                node
                for node in map(PurePosixPath, _zipped_nodes(self.store))
                if node.is_relative_to(self.root)
            )
            keys = ["/".join(node.relative_to(self.root).parts) for node in nodes]
        return {
            key: tuple(node["shape"]) if "shape" in node else sparse_shape(node["attributes"])
            for key in keys
            if (node := self._document(key)) and ("shape" in node or sparse_form(node["attributes"]))
        }

    def array(self, key: str) -> StoredArray:
        path, label = f"{self.root}/{key}".strip("/"), f"{self.store} ({key})" if key else self.label
        if not (metadata := Metadata.of_document(self._document(key) or {})):
            with _open_array(self.store, path, self.is_folder) as array:
                metadata = Metadata.of_array(array)
        return describe_array(metadata, label, self.store, path, key.rpartition("/")[2], self.is_folder)

    def pieces(self, key: str) -> Pieces:
        return partial(_read_labels, self.store.absolute(), f"{self.root}/{key}".strip("/"), self.is_folder)

    def _consolidated_names(self, group: str) -> set[str]:
        nodes = ((self._document("") or {}).get("consolidated_metadata") or {}).get("metadata", ())
        if not nodes and (text := self.fetch(".zmetadata", None)) is not None:
            nodes = [key.rpartition("/")[0] for key in json.loads(bytes(text))["metadata"]]
        return {
            name for parent, _, name in (node.rpartition("/") for node in nodes) if name and parent == group
        }

    def _keys_under(self, key: str) -> Iterator[str]:
        yield key
        if self._document(key) and not self.is_array(key):
            for name in self.names_in(key):
                yield from self._keys_under(f"{key}/{name}".lstrip("/"))

    def _document(self, key: str) -> dict[str, Any] | None:
        def load(name: str) -> dict[str, Any] | None:
            return (
                None
                if (text := self.fetch(f"{key}/{name}".lstrip("/"), None)) is None
                else json.loads(bytes(text))
            )

        if key not in self.documents:
            if not (document := load("zarr.json")) and (document := load(".zarray") or load(".zgroup")):
                document["attributes"] = load(".zattrs") or {}
            self.documents[key] = document and document | {"attributes": document.get("attributes") or {}}
        return self.documents[key]


def _read_labels(path: AnyPath, key: str, is_folder: bool, start: int, stop: int) -> Iterator[Array]:
    with reading(f"{path} ({key})"), _open_array(path, key, is_folder) as array:
        if is_folder and (path / key / MARK_FILE).exists():  # zarr would read a lost chunk as blank
            step, rest = (array.chunks or (1,))[0], (0,) * (array.ndim - 1)
            for at in range(start // step, -(-stop // step)):
                if not (
                    path / key / (name := array.metadata.encode_chunk_key((at, *rest)[: array.ndim]))
                ).exists():
                    raise InputError(f"{path} ({key}): chunk {name} is missing. Restore the store.")
        yield from stored_runs(array, start, stop, least=(array.chunks or (1,))[0])


def describe_array(
    metadata: Metadata, label: str, store: AnyPath, key: str, name: str, is_folder: bool = True
) -> ZarrArray:
    store, fields = store.absolute(), metadata.describe(label)
    with open_files(store, key, is_folder) as fetch:
        is_complete = fetch(MARK_FILE, None) is not None
    is_large = math.prod(metadata.chunks) * metadata.dtype.itemsize > LARGE_CHUNK_BYTES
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


@contextmanager
def _open_array(path: AnyPath, key: str, is_folder: bool) -> Iterator[Any]:
    """Through zarr itself."""
    import zarr
    from zarr.storage import LocalStore, ZipStore

    if not isinstance(path, Path):
        with open_files(path, "", is_folder) as fetch:
            yield _open_fetched(fetch, key)
        return
    store = LocalStore(path, read_only=True) if is_folder else ZipStore(path, mode="r")
    try:
        yield zarr.open_array(store, path=key, mode="r")
    finally:
        if store._is_open:  # a zip store that was never read can't be closed
            store.close()


def _open_fetched(fetch: Fetch, key: str) -> Any:
    """zarr's own store for URLs would start one more client in every thread."""
    import zarr
    from zarr.buffer import cpu
    from zarr.storage import MemoryStore

    class Files(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            if (data := fetch(name, None)) is None:
                raise KeyError(name)
            return cpu.Buffer.from_bytes(data.tobytes())

    contents, metadata = Files(), f"{key}/zarr.json".lstrip("/")
    with suppress(KeyError):  # here, since zarr would ask from the one thread that all its arrays share
        contents[metadata] = contents[metadata]
    store = MemoryStore(contents, read_only=True)
    return zarr.open_array(store, path=key, mode="r", zarr_format=3 if contents else 2)


def _zipped_nodes(path: AnyPath) -> list[str]:
    with open_zip(path) as archive:
        names = [name.rpartition("/") for name in archive.namelist()]
    return [folder for folder, _, name in names if name in ("zarr.json", ".zarray", ".zgroup")]
