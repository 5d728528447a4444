"""What a Zarr array's metadata says. Importing zarr takes longer than a small job."""

import base64
import re
import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.regions import Shape
from streampca.dataset.coordinates import plain_attributes
from streampca.dataset.packing import Packing
from streampca.readers.storage.chunks import ChunkIndex

if TYPE_CHECKING:
    import zarr

NUMBER_TYPE = re.compile(r"u?int(8|16|32|64)|float(16|32|64)|[<>|][uif][1248]")
COMMON_KEYS = {"zarr_format", "shape", "fill_value", "attributes"}
VERSION_2_KEYS = {"dtype", "chunks", "compressor", "filters", "order", "dimension_separator"}
VERSION_3_KEYS = {"node_type", "data_type", "chunk_grid", "chunk_key_encoding", "codecs", "dimension_names"}
KNOWN_KEYS = COMMON_KEYS | VERSION_2_KEYS | VERSION_3_KEYS


@dataclass(frozen=True, eq=False)
class Metadata:
    """A Zarr array's metadata document, with the values that reading its chunks needs."""

    document: dict[str, Any]
    dtype: np.dtype[Any]
    fill_value: Any
    chunks: Shape
    file_shape: Shape  # a Zarr shard's, or else a chunk's

    @classmethod
    def of_array(cls, array: "zarr.Array[Any]") -> "Metadata":
        """Return the metadata of an array that zarr has opened."""
        if array.size and 0 in (*array.chunks, *(array.shards or ())):
            raise ValueError("its metadata gives a chunk length of 0")
        return cls(
            document=array.metadata.to_dict() | {"attributes": dict(array.attrs)},
            dtype=array.dtype,
            fill_value=array.metadata.fill_value,
            chunks=array.chunks,
            file_shape=array.shards or array.chunks,
        )

    @classmethod
    def of_document(cls, document: dict[str, Any]) -> "Metadata | None":
        """Return the metadata of a plain array of numbers, or None for what is left to zarr."""
        match document:
            case {"zarr_format": 2, "dtype": str(kind), "chunks": list(chunks), "order": "C" | "F"}:
                is_usual = {"compressor", "filters"} <= document.keys()
            case {
                "zarr_format": 3,
                "data_type": str(kind),
                "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
                "chunk_key_encoding": {"name": "default" | "v2"} as keys,
                "codecs": [{"name": "bytes"}, *_] as codecs,
            }:
                is_usual = all(
                    isinstance(each, dict) and isinstance(each.get("configuration", {}), dict)
                    for each in (keys, *codecs)
                )
            case _:
                return None

        shape = document["shape"]
        fill = document.get("fill_value", "")
        is_plain = (
            is_usual
            and NUMBER_TYPE.fullmatch(kind)
            and not any(document[key] for key in document.keys() - KNOWN_KEYS)
            and isinstance(shape, list)
            and len(shape) == len(chunks)
            and all(type(size) is int and size > 0 for size in (*shape, *chunks))
            and (fill == 0 or (fill == "NaN" and np.dtype(kind).kind == "f"))
        )
        if not is_plain:
            return None

        dtype = np.dtype(kind)
        return cls(
            document=document,
            dtype=dtype,
            fill_value=dtype.type(fill),
            chunks=tuple(chunks),
            file_shape=tuple(chunks),
        )

    def file_name(self, index: ChunkIndex) -> str:
        """Return the name of the chunk or Zarr shard at this position in the grid of files."""
        encoding = self.document.get("chunk_key_encoding", {"name": "v2"})
        parts = list(map(str, index))
        if encoding["name"] == "default":
            parts.insert(0, "c")
            usual_separator = "/"
        else:
            usual_separator = "."

        settings = encoding.get("configuration", {})
        separator = settings.get("separator") or self.document.get("dimension_separator") or usual_separator
        return separator.join(parts) or "0"  # version 2 names a scalar's chunk 0

    def describe(self, label: str) -> dict[str, Any]:
        """Return the fields of a StoredArray that don't depend on where the array is kept."""
        attributes = dict(self.document["attributes"])
        names = self.document.get("dimension_names") or attributes.get("_ARRAY_DIMENSIONS")
        # xarray keeps its _FillValue as the fill value in version 2, and floats as base64 in version 3.
        if self.document["zarr_format"] == 2 and "_ARRAY_DIMENSIONS" in attributes:
            attributes.setdefault("_FillValue", () if self.fill_value is None else self.fill_value)
        marker = attributes.get("_FillValue")
        if isinstance(marker, str) and self.dtype.kind == "f":
            if marker.endswith("="):
                attributes["_FillValue"] = struct.unpack("<d", base64.b64decode(marker))
            else:
                attributes["_FillValue"] = float(marker)

        return {
            "label": label,
            "shape": tuple(self.document["shape"]),
            "dtype": self.dtype,
            "chunks": self.chunks,
            "dimensions": tuple(names) if names and all(names) else None,
            "packing": Packing.of(attributes, self.dtype),
            "attributes": plain_attributes(attributes),
        }
