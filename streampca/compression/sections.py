"""Arrays of numbers as bytes, by pcodec or zstd, and sequences of those."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numcodecs import zstd

from streampca.core.errors import import_extra
from streampca.core.tiles import Array

pcodec = import_extra("pcodec", "compress", "Archives")

# pcodec spends fractions of a bit on a likely value, and zstd finds repeats. Its higher level finds more.
CODERS = ("pcodec", "zstd 1", "zstd 7")
PCODEC, SPARSE = 0, 255  # a section's first byte; for zstd it is the number of byte planes
# With fewer values than this share other than 0, coding only those is as small, and faster.
SPARSE_SHARE, SPARSE_LEAST = 1 / 8, 2**13


def join(sections: Iterable[bytes]) -> bytes:
    return b"".join(piece for each in sections for piece in (len(each).to_bytes(4, "little"), each))


def split(data: Any) -> Iterator[bytes]:
    data, at = memoryview(data), 0
    while at < len(data):
        length = int.from_bytes(data[at : at + 4], "little")
        yield data[at + 4 : (at := at + 4 + length)].tobytes()


def pack_integers(values: Array, coder: str = "pcodec") -> bytes:
    """Of int32. All zeros take no bytes."""
    values = values.reshape(-1)
    if not (count := np.count_nonzero(is_stored := values != 0)):
        return b""
    if coder == "pcodec" and count < SPARSE_SHARE * len(values) and len(values) >= SPARSE_LEAST:
        places = np.flatnonzero(is_stored)
        steps = np.diff(places, prepend=-1).astype(np.int32)
        return bytes([SPARSE]) + join([pack_integers(steps), pack_integers(values[places])])
    largest = max(int(values.max()), -int(values.min()))
    if coder == "pcodec":
        plain = {"mode_spec": pcodec.ModeSpec.classic(), "delta_spec": pcodec.DeltaSpec.no_op()}
        return _by_pcodec(values.astype(np.int16) if largest < 2**15 else values, **plain)
    folded = ((values << 1) ^ (values >> 31)).view(np.uint32)  # 0, −1, 1, −2, … count up
    return _by_zstd(folded.astype("<u1" if largest < 2**7 else "<u2" if largest < 2**15 else "<u4"), coder)


def unpack_integers(section: bytes, count: int) -> Array:
    """In any integer dtype."""
    if not section:
        return np.zeros(count, np.int16)
    if section[0] == SPARSE:
        steps, stored = (_unpack(each, None) for each in split(section[1:]))
        values = np.zeros(count, stored.dtype)
        values[np.cumsum(steps, dtype=np.int64) - 1] = stored
        return values
    values = _unpack(section, count)
    if section[0] == PCODEC:
        return values
    return ((values >> 1) ^ -(values & 1)).view(f"i{values.itemsize}")


def pack_exact(values: Array, coder: str = "pcodec") -> bytes:
    """Of any real dtype, bit for bit."""
    values = np.ascontiguousarray(values.reshape(-1))
    if not len(values):
        return b""
    if coder == "pcodec":
        return _by_pcodec(values.view(np.uint8).astype(np.uint16) if values.itemsize == 1 else values)
    return _by_zstd(values.view(f"u{values.itemsize}").astype(f"<u{values.itemsize}", copy=False), coder)


def unpack_exact(section: bytes, count: int | None, dtype: np.dtype[Any]) -> Array:
    if not section:
        return np.empty(0, dtype)
    values = _unpack(section, count)
    return (values.astype(np.uint8) if dtype.itemsize == 1 else values).view(dtype)


def _by_pcodec(values: Array, **settings: Any) -> bytes:
    config = pcodec.ChunkConfig(**settings)
    return bytes([PCODEC]) + pcodec.standalone.simple_compress(np.ascontiguousarray(values), config)


def _by_zstd(values: Array, coder: str) -> bytes:
    planes = np.ascontiguousarray(values.view(np.uint8).reshape(-1, values.itemsize).T)
    return bytes([values.itemsize]) + zstd.compress(planes, int(coder.split()[1]))


def _unpack(section: bytes, count: int | None) -> Array:
    if (width := section[0]) == PCODEC:
        values = pcodec.standalone.simple_decompress(section[1:])
    else:
        planes = np.frombuffer(zstd.decompress(section[1:]), np.uint8).reshape(width, -1)
        values = (planes if width == 1 else np.stack(list(planes), axis=1)).view(f"<u{width}").reshape(-1)
    if count is not None and len(values) != count:
        raise ValueError(f"it holds {len(values)} values instead of {count}")
    return values
