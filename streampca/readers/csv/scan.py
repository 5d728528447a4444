"""One quick look at all of a CSV file's bytes. It takes a tenth of the time of DuckDB's count of rows."""

from dataclasses import dataclass, field
from typing import IO

import numpy as np

from streampca.core.tiles import Array
from streampca.core.units import KIB
from streampca.readers.csv.text import LONGEST_LINE, MINUS

SCAN_BYTES = 512 * KIB
LAST_LINES = 6  # to keep, since they may be totals
LINE_FEED = ord("\n")
CARRIAGE_RETURN = ord("\r")


@dataclass
class Scan:
    """What the bytes of a file's data show."""

    size: int = 0  # in bytes
    n_lines: int = 0  # without the empty ones
    is_plain: bool = True  # whether each line is a row, so that it takes no parser to count them
    stubs: set[str] = field(default_factory=set)  # the cells of short lines that hold nothing
    has_joined_digits: bool = False  # as in 1_2
    has_lone_quotes: bool = False  # with a delimiter or a line end on both sides
    n_hashed: int = 0  # the number of lines that start with #
    has_minus: bool = False  # whether Unicode's minus sign occurs
    line_ends: set[str] = field(default_factory=set)  # the kinds that occur
    last_lines: list[bytes] = field(default_factory=list)


def scan(stream: IO[bytes], width: int, delimiter: str) -> Scan:
    """Scan `stream` to its end. It must stand at the first row of data, which has `width` cells."""
    scanner = _Scanner(width, delimiter)
    # There is room to finish the last line, and to add a line end.
    block = bytearray(SCAN_BYTES + LONGEST_LINE + 1)
    while size := stream.readinto(memoryview(block)[:SCAN_BYTES]):  # type: ignore[attr-defined]
        rest_of_line = b"" if block[size - 1] == LINE_FEED else stream.readline(LONGEST_LINE)
        block[size : size + len(rest_of_line)] = rest_of_line
        scanner.add(block, size + len(rest_of_line))
    return scanner.found


class _Scanner:
    """Collects a Scan from blocks of whole lines."""

    def __init__(self, width: int, delimiter: str) -> None:
        self.found = Scan(is_plain=width > 1)
        self._width = width
        self._delimiter = delimiter
        self._blanks = f" \t\r{delimiter}".encode()
        self._is_blank = _byte_table(self._blanks + b"\n")
        self._is_digit = _byte_table(b"0123456789")
        self._is_cell_edge = _byte_table(f"\r\n{delimiter}".encode())

    def add(self, block: bytearray, size: int) -> None:
        """Scan the first `size` bytes of `block`. The byte after them is overwritten."""
        # The file's last line may have no end, and then gets one.
        n_added = 0 if block[size - 1] == LINE_FEED else 1
        block[size] = LINE_FEED
        values = np.frombuffer(block, np.uint8, size + n_added)
        ends = np.flatnonzero(values == LINE_FEED)
        starts = np.concatenate([[0], ends[:-1] + 1])

        def contains(text: bytes) -> bool:
            return block.find(text, 0, size) >= 0

        found = self.found
        found.size += size
        found.n_lines += len(ends)
        found.n_hashed += int(np.count_nonzero(values[starts] == ord("#")))
        found.line_ends |= _line_ends(values[:size], ends[: len(ends) - n_added], contains(b"\r"))

        # The search for a single byte is fast, so it goes before each slower test.
        if contains(b'"'):
            found.is_plain = False
            found.has_lone_quotes |= _stands_between(values, '"', self._is_cell_edge)
        if contains(b"_"):
            found.has_joined_digits |= _stands_between(values, "_", self._is_digit)
        if contains(MINUS.encode()[:1]):
            found.has_minus |= contains(MINUS.encode())

        # Only a line that starts and ends with a blank can be all blank.
        may_be_blank = self._is_blank[values[starts]] & self._is_blank[values[np.maximum(starts, ends - 1)]]
        for start, end in zip(starts[may_be_blank].tolist(), ends[may_be_blank].tolist(), strict=True):
            self._note_if_blank(bytes(block[start:end]).removesuffix(b"\r"))

        tail_start = starts[-min(len(starts), LAST_LINES)]
        tail = bytes(block[tail_start:size])
        found.last_lines = [*found.last_lines, *tail.splitlines()][-LAST_LINES:]

    def _note_if_blank(self, line: bytes) -> None:
        """Take an empty line out of the count, and keep the cells of a blank line that has too few."""
        if not line:
            self.found.n_lines -= 1
        elif not line.strip(self._blanks):
            cells = line.decode().split(self._delimiter)
            if len(cells) < self._width:
                self.found.stubs.update(cells)


def _byte_table(members: bytes) -> Array:
    """Return, for each of the 256 values of a byte, whether it is among `members`."""
    return np.isin(np.arange(256), list(members))


def _line_ends(values: Array, feeds: Array, has_returns: bool) -> set[str]:
    """Return the kinds of line end that occur. `feeds` are the positions of the line feeds."""
    n_pairs = 0
    n_returns = 0
    if has_returns:
        n_pairs = int(np.count_nonzero(values[feeds[feeds > 0] - 1] == CARRIAGE_RETURN))
        n_returns = int(np.count_nonzero(values == CARRIAGE_RETURN))
    counts = {"\r\n": n_pairs, "\r": n_returns - n_pairs, "\n": len(feeds) - n_pairs}
    return {kind for kind, count in counts.items() if count}


def _stands_between(values: Array, mark: str, is_neighbour: Array) -> bool:
    """Tell whether `mark` occurs between two bytes for which the table `is_neighbour` is true.

    `values` end with a line end, which also stands in for what comes before the first.
    """
    positions = np.flatnonzero(values == ord(mark))
    return bool((is_neighbour[values[positions - 1]] & is_neighbour[values[positions + 1]]).any())
