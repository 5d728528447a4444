"""Paths on object stores and other fsspec file systems."""

import logging
import os
import posixpath
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import IO, TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from streampca.core.credentials import access_error
from streampca.core.errors import InputError, redact
from streampca.core.tuning import tuning

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

log = logging.getLogger("streampca")

Answer = TypeVar("Answer")
# The relative name, the size and the version of each file at or under a path. A file's own name is empty.
Survey = tuple[tuple[str, int, str], ...]

READ_AHEAD_BYTES = 2**18  # the least that an open file asks for at a time
# Trying again would not change these.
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
    """A URL with the methods of `pathlib.Path` that streampca needs. Its text shows no credentials."""

    url: str = field(repr=False, compare=False)  # as the user gave it; it chooses the file system
    prefix: str = field(repr=False)  # what stands before `path` in a URL
    path: str = field(repr=False)
    container: str = field(default="", repr=False)  # what follows it, such as ::day.zip
    # What the listing that found this path said of it. It may be out of date, so no method here uses it.
    listed: Survey | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, url: str) -> "RemotePath":
        """Return the path that `url` names."""
        system, path = _connect(url, os.getpid())
        prefix = system.unstrip_protocol(path).removesuffix(path)

        # fsspec's path leaves out the archive that holds a file, and for some protocols the host.
        scheme, _, address = url.partition("://")
        container = ""
        if not scheme.startswith("http"):
            address, separator, archive = address.partition("::")
            container = separator + archive
        if path.startswith("/") and "host" in system.storage_options:
            user_and_host = urlsplit(f"//{address}").netloc
            prefix += user_and_host.rpartition("@")[2]
        return cls(url, prefix, path.rstrip("/"), container)

    def __str__(self) -> str:
        return redact(self.prefix + self.path + self.container)

    def __truediv__(self, name: str) -> "RemotePath":
        return self.at(f"{self.path}/{name}") if name else self

    def at(self, path: str, listed: Survey | None = None) -> "RemotePath":
        """Return another path on the same file system."""
        return replace(self, path=path, listed=listed)

    @property
    def is_s3(self) -> bool:
        return self.url.startswith(("s3://", "s3a://"))

    @property
    def system(self) -> "AbstractFileSystem":
        return _connect(self.url, os.getpid())[0]

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "RemotePath":
        return self.at(posixpath.dirname(self.path))

    @property
    def parents(self) -> list["RemotePath"]:
        return [self.parent, *self.parent.parents] if self.parent.path.strip("/") else []

    def absolute(self) -> "RemotePath":
        return self

    resolve = absolute

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Call the file system's `method` on this path, and try again if it fails."""

        def request() -> Any:
            try:
                return getattr(self.system, method)(self.path, *arguments, **options)
            except Exception as error:
                if self.is_s3 and (refusal := access_error(str(self), error)):
                    raise refusal from None
                raise

        return retried(request)

    def exists(self) -> bool:
        return self._kind() is not None

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def is_file(self) -> bool:
        return self._kind() == "file"

    def iterdir(self) -> Iterator["RemotePath"]:
        paths = (path.rstrip("/") for path in self.call("ls", detail=False))
        return (self.at(path) for path in paths if path != self.path)

    def glob(self) -> list["RemotePath"]:
        """Return the paths that match this one as a pattern."""
        paths = (path.rstrip("/") for path in self.call("glob"))
        return [self.at(path) for path in paths if not self.hides(path)]

    def hides(self, path: str) -> bool:
        """Tell whether this pattern passes over `path`. As on disk, only a dot matches a leading dot."""
        dotted = [piece for piece in self.path.split("/") if piece.startswith(".")]

        def is_hidden(name: str) -> bool:
            return name.startswith(".") and not any(fnmatchcase(name, piece) for piece in dotted)

        return any(map(is_hidden, path.split("/")))

    def open(self, mode: str = "rb") -> IO[bytes]:
        return self.call("open", mode, block_size=READ_AHEAD_BYTES, cache_type="readahead")

    def read_bytes(self) -> bytes:
        return self.call("cat_file")

    def _kind(self) -> str | None:
        """Return "file" or "directory", or None if nothing is here.

        fsspec's own `exists` would take a failed request for an absent file.
        """
        try:
            return self.call("info")["type"]
        except (FileNotFoundError, NotADirectoryError):
            return None


def is_url(text: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.:-]*://", text))


def retried(request: Callable[[], Answer]) -> Answer:
    """Return the answer to `request`, trying again after a failure that may pass.

    Whatever the client raises on the last try becomes an OSError, without credentials.
    """
    for seconds in (*tuning().retry_seconds, None):
        try:
            return request()
        except FINAL_ERRORS:
            raise
        except Exception as error:
            if seconds is None:
                raise OSError(redact(f"{type(error).__name__}: {error}")) from None
            log.debug("A request failed with %s; trying again in %g s", type(error).__name__, seconds)
            time.sleep(seconds)
    raise AssertionError  # the last try returns or raises


@cache
def _connect(url: str, process: int) -> tuple["AbstractFileSystem", str]:
    """Return the file system and the path in it. Each process has its own: clients don't survive a fork."""
    from fsspec.core import url_to_fs

    scheme, _, address = url.partition("://")
    if scheme in ("s3", "s3a") and re.match(r"[^/]*:.*@|[^/]*@", address):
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
