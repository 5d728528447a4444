"""Limiting BLAS's threads, which is process-wide, from calls that may nest or overlap."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[int] = []
_first_limiter: Any = None
_libraries: Any = None


@contextmanager
def blas_threads(threads: int) -> Iterator[None]:
    """The lowest limit of the current users holds, and the last to leave restores what was before."""
    global _first_limiter, _libraries
    with _lock:
        if not _limits:
            _libraries = ThreadpoolController().select(user_api="blas")
            _first_limiter = _libraries.limit(limits=threads)
        elif threads < min(_limits):
            _libraries.limit(limits=threads)
        _limits.append(threads)
    try:
        yield
    finally:
        with _lock:
            _limits.remove(threads)
            if not _limits:
                _first_limiter.restore_original_limits()
            elif threads < min(_limits):
                _libraries.limit(limits=min(_limits))
