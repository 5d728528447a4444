"""Paths on object stores and other fsspec file systems."""

import os
import posixpath
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import IO, Any
from urllib.parse import urlsplit

from streampca.core.errors import InputError, redact

RETRY_SECONDS = (0.2, 1, 4)  # the waits between tries, on top of those of the file system's own client
FINAL_ERRORS = (
    FileNotFoundError,
    FileExistsError,
    PermissionError,
    IsADirectoryError,
    NotADirectoryError,
    NotImplementedError,
)


@dataclass(frozen=True)
class RemotePath:
    """The part of `pathlib.Path` that streampca reads with. As text it shows no credentials."""

    url: str = field(repr=False, compare=False)  # as the user gave it; it chooses the file system
    prefix: str = field(repr=False)  # what stands before `path` in a URL
    path: str = field(repr=False)
    container: str = field(default="", repr=False)  # what follows it, such as ::day.zip

    @classmethod
    def of(cls, url: str) -> "RemotePath":
        system, path = _connect(url, os.getpid())
        prefix = system.unstrip_protocol(path).removesuffix(path)
        # fsspec's path leaves out the archive that holds a file, and for some protocols the host.
        scheme, _, rest = url.partition("://")
        own, link, container = rest.partition("::") if not scheme.startswith("http") else (rest, "", "")
        if path.startswith("/") and "host" in system.storage_options:
            prefix += urlsplit(f"//{own}").netloc.rpartition("@")[2]
        return cls(url, prefix, path.rstrip("/"), link + container)

    def __str__(self) -> str:
        return redact(self.prefix + self.path + self.container)

    def __truediv__(self, name: str) -> "RemotePath":
        return replace(self, path=f"{self.path}/{name}") if name else self

    @property
    def system(self) -> Any:
        return _connect(self.url, os.getpid())[0]

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "RemotePath":
        return replace(self, path=posixpath.dirname(self.path))

    @property
    def parents(self) -> list["RemotePath"]:
        return [self.parent, *self.parent.parents] if self.parent.path.strip("/") else []

    def absolute(self) -> "RemotePath":
        return self

    resolve = absolute

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """The file system's `method` on this path."""
        return retried(lambda: getattr(self.system, method)(self.path, *arguments, **options))

    def exists(self) -> bool:
        return self._kind() is not None

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def is_file(self) -> bool:
        return self._kind() == "file"

    def iterdir(self) -> Iterator["RemotePath"]:
        paths = (path.rstrip("/") for path in self.call("ls", detail=False))
        return (replace(self, path=path) for path in paths if path != self.path)

    def glob(self) -> list["RemotePath"]:
        """Return the matches. As on disk, only a pattern that starts with a dot matches a hidden name."""
        dotted = [piece for piece in self.path.split("/") if piece.startswith(".")]

        def is_hidden(name: str) -> bool:
            return name.startswith(".") and not any(fnmatchcase(name, piece) for piece in dotted)

        paths = (path.rstrip("/") for path in self.call("glob"))
        return [replace(self, path=path) for path in paths if not any(map(is_hidden, path.split("/")))]

    def open(self, mode: str = "rb") -> IO[bytes]:
        return self.call("open", mode, block_size=2**18, cache_type="readahead")

    def read_bytes(self) -> bytes:
        return self.call("cat_file")

    def _kind(self) -> str | None:
        """fsspec's own `exists` would take a failed request for an absent file."""
        try:
            return self.call("info")["type"]
        except (FileNotFoundError, NotADirectoryError):
            return None


def is_url(text: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.:-]*://", text))


def retried(request: Callable[[], Any]) -> Any:
    """Whatever a client raises in the end becomes an OSError, without credentials."""
    for seconds in (*RETRY_SECONDS, None):
        try:
            return request()
        except FINAL_ERRORS:
            raise
        except Exception as error:
            if seconds is None:
                raise OSError(redact(f"{type(error).__name__}: {error}")) from None
            time.sleep(seconds)
    raise AssertionError


@cache
def _connect(url: str, process: int) -> tuple[Any, str]:
    """Return the file system and the path in it. Each process has its own: clients don't survive a fork."""
    from fsspec.core import url_to_fs

    scheme = url.partition("://")[0]
    if scheme in ("s3", "s3a") and re.match(r"[^/]*:.*@|[^/]*@", url.partition("://")[2]):
        raise InputError(
            "An s3:// URL can't hold credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    try:
        if scheme in ("http", "https"):
            from streampca.core.web import WebFileSystem

            return WebFileSystem(use_listings_cache=False), url
        # A cached listing would hide what other processes write.
        return url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        remedy = "Install streampca's s3 extra." if scheme.startswith("s3") else redact(f"{error}.")
        raise InputError(f"{scheme}:// URLs need another package. {remedy}") from None
    except Exception as error:
        raise InputError(redact(f"{url} can't be opened: {error}")) from None
