"""Limiting BLAS's threads, which is process-wide, from calls that may nest or overlap."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[int] = []  # one for each current user
_first_limiter: Any = None  # remembers the limits from before the first user
_libraries: ThreadpoolController  # set by the first user


@lru_cache(1)
def _find_libraries(n_modules: int) -> ThreadpoolController:
    """Return the BLAS libraries that are loaded.

    The search takes milliseconds. Only an import can load another library, so `n_modules` keys the cache.
    """
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_threads(threads: int) -> Iterator[None]:
    """Limit BLAS to `threads` threads within the block.

    The lowest limit of the current users holds, and the last to leave restores the original limits.
    """
    global _first_limiter, _libraries
    with _lock:
        if not _limits:
            _libraries = _find_libraries(len(sys.modules))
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
