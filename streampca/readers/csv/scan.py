"""One quick look at all of a CSV file's bytes. It takes a tenth of the time of DuckDB's count of rows."""

from dataclasses import dataclass, field
from typing import IO

import numpy as np

from streampca.core.tiles import Array
from streampca.core.units import KIB
from streampca.readers.csv.text import LONGEST_LINE, MINUS

SCAN_BYTES = 512 * KIB
LAST_LINES = 6


@dataclass
class Scan:
    size: int = 0  # in bytes
    lines: int = 0  # without the empty ones
    is_plain: bool = True  # each line is a row, so it takes no parser to count them
    stubs: set[str] = field(default_factory=set)  # the cells of short lines that hold nothing
    has_joined_digits: bool = False  # as in 1_2
    has_lone_quotes: bool = False  # with a delimiter or a line end on both sides
    n_hashed: int = 0  # lines that start with #
    has_minus: bool = False  # Unicode's
    line_ends: set[str] = field(default_factory=set)  # the kinds that occur
    last_lines: list[bytes] = field(default_factory=list)


def scan(stream: IO[bytes], width: int, delimiter: str) -> Scan:
    """`stream` stands at the first row of data."""
    blank = f" \t\r{delimiter}".encode()
    is_blank, is_digit, is_edge = (
        np.isin(np.arange(256), list(each))
        for each in (blank + b"\n", b"0123456789", f"\r\n{delimiter}".encode())
    )
    found = Scan(is_plain=width > 1)
    block = bytearray(SCAN_BYTES + LONGEST_LINE + 1)
    while size := stream.readinto(memoryview(block)[:SCAN_BYTES]):  # type: ignore[attr-defined]
        rest = b"" if block[size - 1] == ord("\n") else stream.readline(LONGEST_LINE)
        block[size : size + len(rest)] = rest
        size += len(rest)
        found.size += size
        is_open = block[size - 1] != ord("\n")  # the last line may have no end
        block[size] = ord("\n")
        values = np.frombuffer(block, np.uint8, size + is_open)
        ends = np.flatnonzero(values == ord("\n"))
        starts = np.concatenate([[0], ends[:-1] + 1])
        has_quotes, has_underscores, has_returns, has_symbols = (
            block.find(mark, 0, size) >= 0 for mark in (b'"', b"_", b"\r", MINUS.encode()[:1])
        )
        found.lines += len(ends)
        found.n_hashed += int(np.count_nonzero(values[starts] == ord("#")))
        found.is_plain &= not has_quotes
        found.line_ends |= _line_ends(values[:size], ends[: len(ends) - is_open], has_returns)
        found.has_lone_quotes |= has_quotes and _stands_between(values, '"', is_edge)
        found.has_joined_digits |= has_underscores and _stands_between(values, "_", is_digit)
        found.has_minus |= has_symbols and block.find(MINUS.encode(), 0, size) >= 0
        suspects = is_blank[values[starts]] & is_blank[values[np.maximum(starts, ends - 1)]]
        for start, end in zip(starts[suspects].tolist(), ends[suspects].tolist(), strict=True):
            line = bytes(block[start:end]).removesuffix(b"\r")
            found.lines -= not line
            if line and not line.strip(blank) and len(cells := line.decode().split(delimiter)) < width:
                found.stubs.update(cells)
        tail = bytes(block[starts[-min(len(starts), LAST_LINES)] : size])
        found.last_lines = [*found.last_lines, *tail.splitlines()][-LAST_LINES:]
    return found


def _line_ends(values: Array, feeds: Array, has_returns: bool) -> set[str]:
    """Return the kinds that occur. `feeds` are the positions of the line feeds."""
    pairs = returns = 0
    if has_returns:
        pairs = int(np.count_nonzero(values[feeds[feeds > 0] - 1] == ord("\r")))
        returns = int(np.count_nonzero(values == ord("\r")))
    counts = {"\r\n": pairs, "\r": returns - pairs, "\n": len(feeds) - pairs}
    return {kind for kind, count in counts.items() if count}


def _stands_between(values: Array, mark: str, is_neighbour: Array) -> bool:
    """`values` end with a line end, which also stands in for what comes before the first."""
    places = np.flatnonzero(values == ord(mark))
    return bool((is_neighbour[values[places - 1]] & is_neighbour[values[places + 1]]).any())
