"""A CSV file's bytes: its first lines, and the form in which DuckDB gets the rest."""

import glob
import gzip
import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from streampca.core import files
from streampca.core.errors import InputError, import_extra
from streampca.core.files import AnyPath
from streampca.core.tuning import tuning
from streampca.core.units import KIB, MIB
from streampca.readers.csv.text import LONGEST_LINE, Dialect

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from streampca.readers.csv.one_file import OneFile

duckdb = import_extra("duckdb", "csv", "CSV files")
import_extra("pyarrow", "csv", "CSV files")  # DuckDB hands over its results as Arrow batches

# The number of first lines to look at: at least the former, and up to the latter while they are short.
HEAD_LINES = (64, 2000)
HEAD_CHARACTERS = 256 * KIB  # in all of those lines, beyond which they no longer count as short


@dataclass(frozen=True)
class Rewriting:
    """How to tidy a file that DuckDB would refuse or misread. DuckDB then gets only the rows of data."""

    dialect: Dialect
    offset: int  # of the first row of data in the file, in bytes
    size: int = 0  # of the tidied text, in bytes


@dataclass(frozen=True)
class CsvFile:
    """A CSV file, and where its data start."""

    place: AnyPath
    is_gzip: bool
    lines_above: int = 0  # the number of lines above the data
    rewriting: Rewriting | None = None

    @property
    def hidden_lines(self) -> int:
        """The number of first lines that DuckDB never sees."""
        return self.lines_above if self.rewriting else 0

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        """Open the file for reading, decompressed if it is gzipped."""
        file: IO[bytes] = self.place.open("rb")
        if not isinstance(self.place, Path):
            file = io.BufferedReader(cast(io.RawIOBase, file), MIB)
        with file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if self.is_gzip else file

    def open_rewritten(self, rewriting: Rewriting) -> IO[bytes]:
        """Open the rows of data for reading, tidied as `rewriting` says."""
        from streampca.readers.csv.one_file import Generated

        return io.BufferedReader(Generated(partial(_rewrite, self, rewriting)))

    def first_lines(self, n_ignored: int) -> list[str]:
        """Return the first `n_ignored` lines, followed by enough lines to tell the file's layout."""
        least_lines, most_lines = HEAD_LINES
        with (
            self.open_bytes() as stream,
            io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="") as text,
        ):
            each_line = iter(partial(text.readline, LONGEST_LINE), "")
            lines = list(islice(each_line, n_ignored))
            n_characters = 0
            for line in each_line:
                lines.append(line)
                n_characters += len(line)
                enough_lines = most_lines if n_characters < HEAD_CHARACTERS else least_lines
                if len(lines) - n_ignored >= enough_lines or len(line) == LONGEST_LINE:
                    break

        if any(len(line) == LONGEST_LINE for line in lines):
            raise InputError(f"{self.place} has a line of over 2 MiB. Store such wide data as Parquet.")
        return lines

    @contextmanager
    def connect(self, threads: int = 1) -> Iterator[tuple["DuckDBPyConnection", str]]:
        """Yield a DuckDB connection, and the SQL arguments that name this file in its functions."""
        settings = {"threads": threads, "temp_directory": "", "autoinstall_known_extensions": False}
        compression = "gzip" if self.is_gzip and not self.rewriting else "none"
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            name = str(self.place)
            # DuckDB takes a name for a glob, and no escape works beside a backslash.
            if self.rewriting or not isinstance(self.place, Path) or glob.has_magic(name):
                file_system = self._as_file_system()
                connection.register_filesystem(file_system)
                name = f"{file_system.protocol}://file"
            yield connection, f"{as_sql(name)}, compression = '{compression}'"

    def _as_file_system(self) -> "OneFile":
        """Return a file system whose only file holds the bytes that DuckDB is to parse."""
        from streampca.readers.csv.one_file import OneFile

        if self.rewriting:
            return OneFile(partial(self.open_rewritten, self.rewriting), self.rewriting.size)
        path = self.place
        if isinstance(path, Path):
            return OneFile(lambda: path.open("rb"), files.size(path))
        open_remote = partial(
            path.call, "open", "rb", block_size=tuning().request_bytes, cache_type="readahead"
        )
        return OneFile(open_remote, files.size(path))


def not_text(label: str) -> InputError:
    """Return the error for a file or a line that is not UTF-8."""
    return InputError(f"{label} is not UTF-8 text. Save it as CSV UTF-8.")


def as_sql(value: object) -> str:
    """Return `value` as an SQL literal. Strings are quoted, so text from a file or a user stays text."""
    if isinstance(value, dict):
        entries = ", ".join(f"{as_sql(key)}: {as_sql(item)}" for key, item in value.items())
        return "{" + entries + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_sql, value)) + "]"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value)


def _rewrite(file: CsvFile, rewriting: Rewriting) -> Generator[bytes, None, None]:
    """Yield the tidied rows of data, in blocks of whole lines."""
    with file.open_bytes() as stream:
        stream.seek(rewriting.offset)
        # This reads every kind of line end as a line feed.
        text = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
        while block := text.read(MIB) + text.readline(LONGEST_LINE):
            yield rewriting.dialect.tidy(block).encode(errors="surrogateescape")
