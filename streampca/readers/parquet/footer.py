"""Opening Parquet files, with one parsed copy of a large footer for all threads."""

import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

from streampca.core.errors import import_extra
from streampca.core.files import AnyPath
from streampca.core.units import MIB

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow import parquet
else:
    pa = import_extra("pyarrow", "parquet", "Parquet files")
    parquet = import_extra("pyarrow.parquet", "parquet", "Parquet files")

COLUMN_CHUNK_BYTES = 900  # what pyarrow keeps for each column of each row group
SMALL_FOOTER_BYTES = MIB  # when parsed; up to this size, each thread parses its own copy

_lock = threading.Lock()
_latest: dict[str, "parquet.FileMetaData"] = {}  # the large footer that was last parsed, under its token


@dataclass(frozen=True)
class Footer:
    """A small reference to a file's metadata, which may take far more memory than a row group."""

    file: AnyPath
    parsed_bytes: int
    token: str  # new each time that the file is described, so no job gets the footer of an older file

    def parsed(self) -> "parquet.FileMetaData":
        """Return the metadata. Of large footers, only the latest is kept, and all threads share it."""
        if self.parsed_bytes <= SMALL_FOOTER_BYTES:
            return _parse(self.file)
        with _lock:
            metadata = _latest.get(self.token)
            if metadata is None:
                _latest.clear()
                metadata = _parse(self.file)
                _latest[self.token] = metadata
            return metadata


def read_footer(file: AnyPath) -> tuple[Footer, "parquet.FileMetaData"]:
    """Parse a file's footer. Return a reference to it, and the metadata themselves."""
    _latest.clear()
    metadata = _parse(file)
    n_column_chunks = metadata.num_columns * metadata.num_row_groups
    parsed_bytes = COLUMN_CHUNK_BYTES * n_column_chunks + metadata.serialized_size
    footer = Footer(file, parsed_bytes, token=uuid.uuid4().hex)
    if footer.parsed_bytes > SMALL_FOOTER_BYTES:
        _latest[footer.token] = metadata
        weakref.finalize(footer, _latest.pop, footer.token, None)
    return footer, metadata


@contextmanager
def open_file(
    file: AnyPath, metadata: "parquet.FileMetaData", buffer_bytes: int
) -> Iterator["parquet.ParquetFile"]:
    """Open a file whose footer is already parsed, with a buffer of `buffer_bytes` for each column."""
    with _open_bytes(file) as source:
        yield parquet.ParquetFile(
            source,
            metadata=metadata,
            buffer_size=buffer_bytes,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def _parse(file: AnyPath) -> "parquet.FileMetaData":
    with _open_bytes(file) as source:
        return parquet.read_metadata(source)


def _open_bytes(file: AnyPath) -> AbstractContextManager[IO[bytes]]:
    if isinstance(file, Path):
        return pa.OSFile(str(file))
    return file.call("open", "rb", cache_type="none")
