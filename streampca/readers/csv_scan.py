"""One quick look at all of a CSV file's bytes. It takes a tenth of the time of DuckDB's count of rows."""

import re
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from streampca.blocks import Array
from streampca.errors import InputError
from streampca.readers.csv_head import Head
from streampca.units import KIB, MIB

LONGEST_LINE = 2 * MIB
SCAN_BYTES = 512 * KIB
LAST_LINES = 6
SUMMARY_ROW = re.compile(rb'"?((?:grand )?totals?|sum|summe|gesamt|mean|average):?"?[,;\t|]', re.IGNORECASE)


@dataclass
class Scan:
    lines: int = 0  # of data, without the empty ones
    is_plain: bool = True  # each line is a row, so it takes no parser to count them
    stubs: set[str] = field(default_factory=set)  # the cells of short lines that hold nothing
    has_joined_digits: bool = False  # as in 1_2
    has_lone_quotes: bool = False  # with a delimiter or a line end on both sides


def scan(label: str, stream: IO[bytes], head: Head, delimiter: str) -> Scan:
    blank, width = f" \t\r{delimiter}".encode(), len(head.kinds)
    is_blank, is_digit, is_edge = (
        np.isin(np.arange(256), list(each))
        for each in (blank + b"\n", b"0123456789", f"\r\n{delimiter}".encode())
    )
    found, last = Scan(is_plain=width > 1), list[bytes]()
    for _ in range(head.skipped):
        line = stream.readline(LONGEST_LINE)
        found.is_plain &= not line.count(b'"') % 2 and b"\r" not in line.removesuffix(b"\r\n")
    block = bytearray(SCAN_BYTES + LONGEST_LINE + 1)
    while size := stream.readinto(memoryview(block)[:SCAN_BYTES]):  # type: ignore[attr-defined]
        if block[size - 1] != ord("\n"):
            rest = stream.readline(LONGEST_LINE).removesuffix(b"\n") + b"\n"
            block[size : (size := size + len(rest))] = rest
        values = np.frombuffer(block, np.uint8, size)
        ends = np.flatnonzero(values == ord("\n"))
        starts = np.concatenate([[0], ends[:-1] + 1])
        has_quotes, has_underscores = (block.find(mark, 0, size) >= 0 for mark in (b'"', b"_"))
        found.lines += len(ends)
        found.is_plain &= not has_quotes and block.find(b"\r", 0, max(0, ends[0] - 1)) < 0
        found.has_lone_quotes |= has_quotes and _stands_between(values, '"', is_edge)
        found.has_joined_digits |= has_underscores and _stands_between(values, "_", is_digit)
        suspects = is_blank[values[starts]] & is_blank[values[np.maximum(starts, ends - 1)]]
        for start, end in zip(starts[suspects].tolist(), ends[suspects].tolist(), strict=True):
            line = bytes(block[start:end]).removesuffix(b"\r")
            found.lines -= not line
            if line and not line.strip(blank) and len(cells := line.decode().split(delimiter)) < width:
                found.stubs.update(cells)
        last = [*last, *bytes(block[starts[-min(len(starts), LAST_LINES)] : size]).splitlines()][-LAST_LINES:]
    if total := next(filter(None, map(SUMMARY_ROW.match, last)), None):
        raise InputError(f"{label} ends with a row named {total[1].decode()}, which is no sample. Remove it.")
    return found


def _stands_between(values: Array, mark: str, is_neighbour: Array) -> bool:
    """`values` end with a line end, which also stands in for what comes before the first."""
    places = np.flatnonzero(values == ord(mark))
    return bool((is_neighbour[values[places - 1]] & is_neighbour[values[places + 1]]).any())
