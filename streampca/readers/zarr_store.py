"""Zarr stores, versions 2 and 3, as folders or zip files."""

import base64
import json
import os
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from streampca.blocks import Array
from streampca.errors import InputError, reading
from streampca.readers import KIND_ATTRIBUTE, MARK_FILE
from streampca.readers.annotated import list_names, open_in_tree, sparse_form, sparse_shape
from streampca.readers.chunks import LARGE_CHUNK_BYTES, ChunkIndex, chunk_reader, chunk_region, regular_edges
from streampca.readers.containers import missing_markers
from streampca.readers.zarr_chunks import ChunkFiles, Encoding, open_files
from streampca.regions import Region, within
from streampca.stored import Names, Read, StoredArray


@dataclass(frozen=True, kw_only=True, eq=False)
class ZarrArray(StoredArray):
    store: Path
    key: str
    metadata: Any  # zarr's
    is_complete: bool  # streampca writes every chunk, so in its stores an absent one is lost data

    @contextmanager
    def open(self) -> Iterator[Read]:
        encoding = Encoding.of(self.metadata.to_dict(), self.dtype)
        with open_files(self.store, self.key) as fetch, _open_store(self.store) as store:
            files = ChunkFiles(fetch, self.metadata, encoding)
            library = None if encoding else _open_in(store, self.key)

            edges = regular_edges(self.shape, self.metadata.chunks)

            def load(index: ChunkIndex, region: Region) -> Array | None:
                if library is not None:
                    region = within(chunk_region(self.shape, edges, index), region)
                    chunk = np.asarray(library[region]) if files.has(index) else None
                elif self.chunks is None:
                    chunk = files.read_piece(self.store / self.key, index, region)
                elif (chunk := files.decode(index)) is not None:
                    chunk = chunk[region]
                if chunk is None and self.is_complete:
                    raise InputError(
                        f"{self.label}: chunk {files.name(index)} is missing. "
                        "Restore the store or write it again."
                    )
                return chunk

            yield chunk_reader(self, load, self.metadata.fill_value or 0, files.name, edges)


def open_array(path: Path, var: str | None) -> StoredArray:
    tree = ZarrTree(path, _root_key(path))
    kind = (tree.attributes("") or {}).get(KIND_ATTRIBUTE)
    if kind == "model" and var is None:  # easily caught by a glob, and its components look like data
        raise InputError(
            f"{path} is a model, not data. Leave it out of the inputs, or name an array with --var."
        )
    return open_in_tree(tree, "scores" if var is None and kind == "codes" else var)


@dataclass(frozen=True)
class ZarrTree:
    """Reads metadata itself, since zarr's listing fails on the first member whose dtype it doesn't know."""

    store: Path
    root: str

    @property
    def label(self) -> str:
        return str(self.store)

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        document = self._documents(key).get(key)
        return None if document is None else document["attributes"]

    def is_array(self, key: str) -> bool:
        return "shape" in self._documents(key).get(key, {})

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            key: tuple(node["shape"]) if "shape" in node else sparse_shape(node["attributes"])
            for key, node in _node_documents(self.store, self.root).items()
            if "shape" in node or sparse_form(node["attributes"])
        }

    def array(self, key: str) -> StoredArray:
        with _open_store(self.store) as store:
            array = _open_in(store, f"{self.root}/{key}".strip("/"))
        label = f"{self.store} ({key})" if key else self.label
        return describe_array(array, label, self.store, key.rpartition("/")[2])

    def names(self, key: str) -> Names:
        return partial(_read_names, self.store.absolute(), f"{self.root}/{key}".strip("/"))

    @cached_property
    def _documents(self) -> Callable[[str], dict[str, dict[str, Any]]]:
        return cache(partial(_node_documents, self.store, self.root))


def _read_names(path: Path, key: str, start: int, stop: int) -> list[str]:
    with reading(f"{path} ({key})"), _open_store(path) as store:
        return list_names(_open_in(store, key)[start:stop])


def describe_array(array: "zarr.Array[Any]", label: str, store: Path, name: str) -> ZarrArray:
    store = store.absolute()
    with open_files(store, array.path) as fetch:
        is_complete = fetch(MARK_FILE, None) is not None
    fields = describe_values(array, label)
    if store.is_dir() and np.prod(array.chunks) * array.dtype.itemsize > LARGE_CHUNK_BYTES:
        encoding = Encoding.of(array.metadata.to_dict(), array.dtype)
        if encoding and not encoding.steps:
            fields["chunks"] = None
    return ZarrArray(
        **fields,
        name=name or None,
        paths=(store,),
        store=store,
        key=array.path,
        metadata=array.metadata,
        is_complete=is_complete,
    )


def describe_values(array: "zarr.Array[Any]", label: str) -> dict[str, Any]:
    """The fields of a StoredArray that don't depend on where `array` is kept."""
    attributes: dict[str, Any] = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS")
    # xarray keeps its _FillValue as the array's fill value in version 2, and floats as base64 in version 3.
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:
        attributes.setdefault("_FillValue", array.fill_value)
    if isinstance(marker := attributes.get("_FillValue"), str) and array.dtype.kind == "f":
        is_base64 = marker.endswith("=")
        attributes["_FillValue"] = (
            struct.unpack("<d", base64.b64decode(marker)) if is_base64 else float(marker)
        )
    return {
        "label": label,
        "shape": array.shape,
        "dtype": array.dtype,
        "chunks": array.chunks,
        "dimensions": tuple(names) if names and all(names) else None,
        "markers": missing_markers(label, attributes, array.dtype),
    }


@contextmanager
def _open_store(path: Path) -> Iterator[LocalStore | ZipStore]:
    store = LocalStore(path, read_only=True) if path.is_dir() else ZipStore(path, mode="r")
    try:
        yield store
    finally:
        if store._is_open:  # a zip store that was never read can't be closed
            store.close()


def _open_in(store: LocalStore | ZipStore, key: str) -> "zarr.Array[Any]":
    return zarr.open_array(store, path=key, mode="r")


def _root_key(path: Path) -> str:
    """Where the store starts: `zip -r data.zip data.zarr` puts it one folder down."""
    return "" if path.is_dir() else min(_zipped_nodes(path), key=len)


def _zipped_nodes(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        names = [name.rpartition("/") for name in archive.namelist()]
    return [folder for folder, _, name in names if name in ("zarr.json", ".zarray", ".zgroup")]


def _node_documents(path: Path, root: str, only: str | None = None) -> dict[str, dict[str, Any]]:
    """The metadata of each group and array under `root`, or of the one named `only`."""
    documents = {}
    with open_files(path, root) as fetch:

        def visit(key: str) -> bool:
            """Note the node at `key`, and tell whether it is a group."""
            for name in ("zarr.json", ".zarray", ".zgroup"):
                if (text := fetch(f"{key}/{name}".lstrip("/"), None)) is not None:
                    documents[key] = {"attributes": {}} | json.loads(bytes(text))
                    if name == ".zgroup" and (text := fetch(f"{key}/.zattrs".lstrip("/"), None)) is not None:
                        documents[key]["attributes"] = json.loads(bytes(text))
                    return "shape" not in documents[key]
            return False

        if only is not None:
            visit(only)
        elif path.is_dir():
            for folder, children, _ in os.walk(path, followlinks=True):
                if not visit("/".join(Path(folder).relative_to(path).parts)):
                    children.clear()
        else:
            for node in map(PurePosixPath, _zipped_nodes(path)):
                if node.is_relative_to(root):
                    visit("/".join(node.relative_to(root).parts))
    return documents
