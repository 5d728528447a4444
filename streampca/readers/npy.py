"""NumPy's .npy files."""

from typing import IO, Any

from numpy.lib import format as npy_format

from streampca.core.files import AnyPath
from streampca.readers.options import ReadOptions
from streampca.readers.storage.raw import RawArray


def open_array(path: AnyPath, read_options: ReadOptions) -> RawArray:
    """Return the array in a .npy file."""
    file = path.absolute()
    with file.open("rb") as stream:
        return RawArray(label=str(path), paths=(file,), file=file, **read_header(stream))


def read_header(stream: IO[bytes]) -> dict[str, Any]:
    """Read a .npy header, and return the fields of a RawArray that it gives."""
    is_first_version = npy_format.read_magic(stream) == (1, 0)
    read = npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
    shape, is_fortran, dtype = read(stream)
    return {"shape": shape, "is_fortran": is_fortran, "dtype": dtype, "offset": stream.tell()}
