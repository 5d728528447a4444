"""Sections, which are arrays of numbers as bytes by pcodec or zstd, and sequences of sections."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numcodecs import zstd

from streampca.core.errors import import_extra
from streampca.core.tiles import Array

pcodec = import_extra("pcodec", "compress", "Archives")

# pcodec spends fractions of a bit on a likely value, and zstd finds repeats. Its higher level finds more.
FAST_ZSTD = "zstd 1"
THOROUGH_ZSTD = "zstd 7"
CODERS = ("pcodec", FAST_ZSTD, THOROUGH_ZSTD)

# A section's first byte tells its coder. For zstd it is the number of byte planes.
PCODEC = 0
SPARSE = 255
LENGTH_BYTES = 4  # before each section of a sequence

# With fewer values than this share other than 0, coding only those is as small, and faster.
SPARSE_SHARE = 1 / 8
SPARSE_LEAST = 2**13  # values in all


def join(sections: Iterable[bytes]) -> bytes:
    """Return the sections as one sequence, in which each follows its length."""
    pieces = []
    for section in sections:
        pieces += [len(section).to_bytes(LENGTH_BYTES, "little"), section]
    return b"".join(pieces)


def split(data: bytes | Array) -> Iterator[bytes]:
    """Yield the sections of a sequence that `join` made."""
    view = data.data if isinstance(data, np.ndarray) else memoryview(data)
    position = 0
    while position < len(view):
        start = position + LENGTH_BYTES
        length = int.from_bytes(view[position:start], "little")
        position = start + length
        yield view[start:position].tobytes()


def pack_integers(values: Array, coder: str = "pcodec") -> bytes:
    """Return a section of int32 values. It is empty if all of them are 0."""
    values = values.reshape(-1)
    is_nonzero = values != 0
    n_nonzero = np.count_nonzero(is_nonzero)
    if not n_nonzero:
        return b""

    is_sparse = n_nonzero < SPARSE_SHARE * len(values) and len(values) >= SPARSE_LEAST
    if coder == "pcodec" and is_sparse:
        positions = np.flatnonzero(is_nonzero)
        steps = np.diff(positions, prepend=-1).astype(np.int32)
        return bytes([SPARSE]) + join([pack_integers(steps), pack_integers(values[positions])])

    largest = max(int(values.max()), -int(values.min()))
    if coder == "pcodec":
        return _by_pcodec(
            values.astype(np.int16) if largest < 2**15 else values,
            mode_spec=pcodec.ModeSpec.classic(),
            delta_spec=pcodec.DeltaSpec.no_op(),
        )
    folded = ((values << 1) ^ (values >> 31)).view(np.uint32)  # 0, −1, 1, −2, … count up
    return _by_zstd(folded.astype(_folded_dtype(largest)), coder)


def unpack_integers(section: bytes, count: int) -> Array:
    """Return the `count` values that `pack_integers` stored, in any signed integer dtype."""
    if not section:
        return np.zeros(count, np.int16)
    if section[0] == SPARSE:
        steps, nonzero = (_decompress(inner, None) for inner in split(section[1:]))
        values = np.zeros(count, nonzero.dtype)
        values[np.cumsum(steps, dtype=np.int64) - 1] = nonzero
        return values

    values = _decompress(section, count)
    if section[0] == PCODEC:
        return values
    unfolded = (values >> 1) ^ -(values & 1)
    return unfolded.view(f"i{values.itemsize}")


def pack_exact(values: Array, coder: str = "pcodec") -> bytes:
    """Return a section that holds values of any real dtype, bit for bit."""
    values = np.ascontiguousarray(values.reshape(-1))
    if not len(values):
        return b""
    if coder == "pcodec":
        return _by_pcodec(values.view(np.uint8).astype(np.uint16) if values.itemsize == 1 else values)
    bits = values.view(f"u{values.itemsize}")
    return _by_zstd(bits.astype(f"<u{values.itemsize}", copy=False), coder)


def unpack_exact(section: bytes, count: int | None, dtype: np.dtype[Any]) -> Array:
    """Return the values that `pack_exact` stored. Their number is checked unless `count` is None."""
    if not section:
        return np.empty(0, dtype)
    values = _decompress(section, count)
    if dtype.itemsize == 1:
        values = values.astype(np.uint8)
    return values.view(dtype)


def _folded_dtype(largest: int) -> str:
    """Return the narrowest dtype that holds integers up to this magnitude once their sign is folded in."""
    if largest < 2**7:
        return "<u1"
    if largest < 2**15:
        return "<u2"
    return "<u4"


def _by_pcodec(values: Array, **settings: object) -> bytes:
    config = pcodec.ChunkConfig(**settings)
    return bytes([PCODEC]) + pcodec.standalone.simple_compress(np.ascontiguousarray(values), config)


def _by_zstd(values: Array, coder: str) -> bytes:
    """Return a section of byte planes: all first bytes of `values`, then all second bytes, and so on."""
    level = int(coder.split()[1])
    planes = np.ascontiguousarray(values.view(np.uint8).reshape(-1, values.itemsize).T)
    return bytes([values.itemsize]) + zstd.compress(planes, level)


def _decompress(section: bytes, count: int | None) -> Array:
    """Undo `_by_pcodec` or `_by_zstd`. Raise ValueError if `count` is given and the values don't match it."""
    if section[0] == PCODEC:
        values = pcodec.standalone.simple_decompress(section[1:])
    else:
        itemsize = section[0]
        planes = np.frombuffer(zstd.decompress(section[1:]), np.uint8).reshape(itemsize, -1)
        interleaved = planes if itemsize == 1 else np.stack(list(planes), axis=1)
        values = interleaved.view(f"<u{itemsize}").reshape(-1)
    if count is not None and len(values) != count:
        raise ValueError(f"it holds {len(values)} values instead of {count}")
    return values
