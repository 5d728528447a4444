"""One remote file as a file system, so that DuckDB reads it with streampca's client and sees no URL."""

from typing import Any

from fsspec import AbstractFileSystem

from streampca import files
from streampca.remote import RemotePath
from streampca.stored import REQUEST_BYTES


class OneFile(AbstractFileSystem):  # type: ignore[misc]
    protocol = "streampca"
    cachable = False

    def __init__(self, place: RemotePath) -> None:
        super().__init__()
        self._place = place

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": self._strip_protocol(path), "type": "file", "size": files.size(self._place)}

    def modified(self, path: str) -> Any:
        return self._place.call("modified")

    def _open(self, path: str, mode: str = "rb", *arguments: Any, **options: Any) -> Any:
        return self._place.call("open", "rb", block_size=REQUEST_BYTES, cache_type="readahead")
