"""LAPACK's update of an R factor, without the GIL, which SciPy's Python wrapper would hold."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import cython_lapack

from streampca.core.tiles import Array


def append_rows(upper: Array, rows: Array, triangular_rows: int = 0) -> None:
    """Make `upper` the R factor of itself stacked on `rows`, which are destroyed.

    The last `triangular_rows` of `rows` are known to be upper triangular.
    """
    height, width = rows.shape
    assert upper.shape == (width, width)
    assert all(each.dtype == np.float64 and each.flags.f_contiguous for each in (upper, rows))

    panel = min(width, _panel_width(width))
    reflectors, work = np.empty((2, panel * width))
    status = ctypes.c_int(0)

    def by_reference(value: int | Array) -> object:
        return ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value.ctypes.data

    # In LAPACK's names: M, N, L, NB, A, LDA, B, LDB, T, LDT and WORK.
    arguments = (height, width, triangular_rows, panel, upper, width, rows, height, reflectors, panel, work)
    _dtpqrt()(*map(by_reference, arguments), ctypes.byref(status))
    assert status.value == 0, f"dtpqrt rejected argument {-status.value}"


def _panel_width(width: int) -> int:
    """Return how many columns to reflect at a time. Wider matrices gain from wider panels."""
    if width <= 64:
        return 8
    if width <= 256:
        return 16
    if width <= 1024:
        return 32
    return 64


@cache
def _dtpqrt() -> Callable[..., None]:
    """Return LAPACK's dtpqrt, from the table of C functions that SciPy publishes for Cython."""
    get_name_type = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_name = get_name_type(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer_type = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = get_pointer_type(("PyCapsule_GetPointer", ctypes.pythonapi))

    capsule = cython_lapack.__pyx_capi__["dtpqrt"]
    signature = get_name(capsule)
    if not signature.startswith(b"void (int *, int *"):
        raise ImportError(f"This SciPy's dtpqrt does not take 32-bit integers: {signature.decode()}")

    argument_types = [ctypes.c_void_p] * 12  # Fortran takes every argument by reference
    dtpqrt_type = ctypes.CFUNCTYPE(None, *argument_types)
    return dtpqrt_type(get_pointer(capsule, signature))
