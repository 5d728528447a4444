"""One stream of bytes as a file system, so that DuckDB reads what streampca opens and sees no name."""

import io
from collections.abc import Callable, Generator
from datetime import UTC, datetime
from typing import IO, Any

from fsspec import AbstractFileSystem

Blocks = Callable[[], Generator[bytes, None, None]]  # gives all the bytes, from the start


class OneFile(AbstractFileSystem):  # type: ignore[misc]
    """A file system in which every path names the same stream of `size` bytes."""

    protocol = "streampca"
    cachable = False

    def __init__(self, open_stream: Callable[[], IO[bytes]], size: int) -> None:
        super().__init__()
        self._open_stream = open_stream
        self._size = size

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": self._strip_protocol(path), "type": "file", "size": self._size}

    def modified(self, path: str) -> datetime:
        return datetime.now(UTC)

    def _open(self, path: str, mode: str = "rb", *arguments: Any, **options: Any) -> IO[bytes]:
        return self._open_stream()


class Generated(io.RawIOBase):
    """A stream whose bytes are made as they are read. To seek backward, it starts again."""

    def __init__(self, blocks: Blocks) -> None:
        self._make_blocks = blocks
        self._blocks = blocks()
        self._rest = memoryview(b"")  # the unread part of the current block
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._take(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("its end is not known")
        target = self._position + offset if whence == io.SEEK_CUR else offset
        if target < self._position:
            self._blocks.close()
            self._blocks = self._make_blocks()
            self._rest = memoryview(b"")
            self._position = 0
        while self._position < target:
            skipped = self._take(target - self._position)
            if not skipped:
                break
        return self._position

    def close(self) -> None:
        self._blocks.close()
        super().close()

    def _take(self, most: int) -> memoryview:
        """Consume and return up to `most` bytes. The result is empty at the end of the stream."""
        if not self._rest:
            self._rest = memoryview(next(filter(None, self._blocks), b""))
        piece = self._rest[:most]
        self._rest = self._rest[most:]
        self._position += len(piece)
        return piece
