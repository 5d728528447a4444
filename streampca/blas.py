"""Limiting BLAS's threads, which is process-wide, from calls that may overlap."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

_lock = threading.Lock()
_users = 0
_first_limiter: Any = None


@contextmanager
def blas_threads(threads: int) -> Iterator[None]:
    """The first user sets the limit, and the last to leave restores what was before."""
    global _users, _first_limiter
    with _lock:
        if not _users:
            _first_limiter = threadpool_limits(threads, "blas")
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _first_limiter.restore_original_limits()
