"""What a Zarr array's metadata says. Importing zarr takes longer than a small job."""

import base64
import re
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.regions import Shape
from streampca.dataset.coordinates import plain_attributes
from streampca.dataset.packing import Packing
from streampca.readers.storage.chunks import ChunkIndex

NUMBER_TYPE = re.compile(r"u?int(8|16|32|64)|float(16|32|64)|[<>|][uif][1248]")
KNOWN_KEYS = {
    *("zarr_format", "shape", "fill_value", "attributes"),
    *("node_type", "data_type", "chunk_grid", "chunk_key_encoding", "codecs", "dimension_names"),
    *("dtype", "chunks", "compressor", "filters", "order", "dimension_separator"),
}


@dataclass(frozen=True, eq=False)
class Metadata:
    document: dict[str, Any]
    dtype: np.dtype[Any]
    fill_value: Any
    chunks: Shape
    file_shape: Shape  # a shard's, or else a chunk's

    @classmethod
    def of_array(cls, array: Any) -> "Metadata":
        if array.size and 0 in (*array.chunks, *(array.shards or ())):
            raise ValueError("its metadata gives a chunk length of 0")
        document = array.metadata.to_dict() | {"attributes": dict(array.attrs)}
        return cls(
            document, array.dtype, array.metadata.fill_value, array.chunks, array.shards or array.chunks
        )

    @classmethod
    def of_document(cls, document: dict[str, Any]) -> "Metadata | None":
        """None for all but plain arrays of numbers. zarr reads the rest, or names its fault."""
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
        shape, fill = document["shape"], document.get("fill_value", "")
        if not (
            is_usual
            and NUMBER_TYPE.fullmatch(kind)
            and not any(document[key] for key in document.keys() - KNOWN_KEYS)
            and isinstance(shape, list)
            and len(shape) == len(chunks)
            and all(type(size) is int and size > 0 for size in (*shape, *chunks))
            and (fill == 0 or (fill == "NaN" and np.dtype(kind).kind == "f"))
        ):
            return None
        return cls(document, dtype := np.dtype(kind), dtype.type(fill), tuple(chunks), tuple(chunks))

    def file_name(self, index: ChunkIndex) -> str:
        """Of the chunk or shard at this position in the grid of files."""
        encoding = self.document.get("chunk_key_encoding", {"name": "v2"})
        is_prefixed, given = encoding["name"] == "default", encoding.get("configuration", {})
        separator = given.get("separator") or self.document.get("dimension_separator") or "./"[is_prefixed]
        return separator.join(["c"] * is_prefixed + list(map(str, index))) or "0"

    def describe(self, label: str) -> dict[str, Any]:
        """The fields of a StoredArray that don't depend on where the array is kept."""
        attributes = dict(self.document["attributes"])
        names = self.document.get("dimension_names") or attributes.get("_ARRAY_DIMENSIONS")
        # xarray keeps its _FillValue as the fill value in version 2, and floats as base64 in version 3.
        if self.document["zarr_format"] == 2 and "_ARRAY_DIMENSIONS" in attributes:
            attributes.setdefault("_FillValue", () if self.fill_value is None else self.fill_value)
        if isinstance(marker := attributes.get("_FillValue"), str) and self.dtype.kind == "f":
            is_base64 = marker.endswith("=")
            attributes["_FillValue"] = (
                struct.unpack("<d", base64.b64decode(marker)) if is_base64 else float(marker)
            )
        return {
            "label": label,
            "shape": tuple(self.document["shape"]),
            "dtype": self.dtype,
            "chunks": self.chunks,
            "dimensions": tuple(names) if names and all(names) else None,
            "packing": Packing.of(attributes, self.dtype),
            "attributes": plain_attributes(attributes),
        }
