"""Amounts of memory, as people write them."""

import math

from streampca.core.errors import InputError

KIB = 2**10
MIB = 2**20


def parse_memory(amount: int | str) -> int:
    """Return the number of bytes in `amount`, such as 512MB or 2GiB."""
    from dask.utils import parse_bytes

    try:
        size = parse_bytes(amount)
    except (ValueError, TypeError, OverflowError, StopIteration):
        size = 0
    if size < MIB:
        raise InputError(f"--memory {amount!r} is not an amount of memory. Write it like 512MB or 4GB.")
    return size


def format_bytes(size: float) -> str:
    """Return `size` as text, rounded up so that a quoted requirement can be passed to --memory."""
    if size < 1e6:
        return f"{math.ceil(size / 1e3)}kB"
    if size < 1e10:
        return f"{math.ceil(size / 1e6)}MB"
    return f"{math.ceil(size / 1e9)}GB"


def format_size(size: float) -> str:
    """Return the size of a store, to three digits."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g}{unit}"
        size /= 1000
    return f"{size:.3g}TB"
