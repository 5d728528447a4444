"""Opening Parquet files, with one parsed copy of a large footer for all threads."""

import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streampca.core.errors import import_extra
from streampca.core.files import AnyPath
from streampca.core.units import MIB

pa, parquet = (import_extra(name, "parquet", "Parquet files") for name in ("pyarrow", "pyarrow.parquet"))

COLUMN_CHUNK_BYTES = 900  # what pyarrow keeps for each column of each row group
SMALL_FOOTER_BYTES = MIB  # when parsed; each thread may parse such a one by itself

_lock = threading.Lock()
_latest: dict[str, Any] = {}  # the large footer that was last parsed, under its token


@dataclass(frozen=True)
class Footer:
    """Names a file's metadata, which may take far more memory than a row group."""

    file: AnyPath
    parsed_bytes: int
    token: str  # new each time that the file is described, so no job gets the footer of an older file

    def parsed(self) -> Any:
        if self.parsed_bytes <= SMALL_FOOTER_BYTES:
            return _parse(self.file)
        with _lock:
            metadata = _latest.get(self.token)
            if metadata is None:
                _latest.clear()
                metadata = _parse(self.file)
                _latest[self.token] = metadata
            return metadata


def read_footer(file: AnyPath) -> tuple[Footer, Any]:
    """Return its name and its content."""
    _latest.clear()
    metadata = _parse(file)
    chunks = metadata.num_columns * metadata.num_row_groups
    footer = Footer(file, COLUMN_CHUNK_BYTES * chunks + metadata.serialized_size, uuid.uuid4().hex)
    if footer.parsed_bytes > SMALL_FOOTER_BYTES:
        _latest[footer.token] = metadata
        weakref.finalize(footer, _latest.pop, footer.token, None)
    return footer, metadata


@contextmanager
def open_file(file: AnyPath, metadata: Any, buffer_bytes: int) -> Iterator[Any]:
    with _open_bytes(file) as source:
        yield parquet.ParquetFile(
            source,
            metadata=metadata,
            buffer_size=buffer_bytes,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def _parse(file: AnyPath) -> Any:
    with _open_bytes(file) as source:
        return parquet.read_metadata(source)


def _open_bytes(file: AnyPath) -> AbstractContextManager[Any]:
    return pa.OSFile(str(file)) if isinstance(file, Path) else file.call("open", "rb", cache_type="none")
