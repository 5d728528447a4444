"""Hive's partition keys: folders such as `date=2027-01-04`, which label all the rows under them."""

import math
import os
from pathlib import Path
from urllib.parse import unquote

from streampca.core.files import AnyPath

NULL_MARKER = "__HIVE_DEFAULT_PARTITION__"


def partition_keys(file: AnyPath) -> dict[str, str]:
    """Return the keys in the names of the folders above a file, with empty text for a null.

    All of its path counts, so that a file has the same keys whether a folder, a glob or its own name led
    to it. They are decoded as `pyarrow.dataset` does, which is not used because it loads pandas.
    """
    if isinstance(file, Path):
        folders = list(Path(os.path.abspath(file)).parent.parts)
    else:
        address, _, _query = str(file).partition("?")
        folders = address.split("/")[:-1]

    keys = {}
    for folder in folders:
        name, equals, escaped = folder.partition("=")
        if name and equals:
            value = _unescape(escaped)
            keys[_unescape(name)] = "" if value == NULL_MARKER else value
    return keys


def as_number(value: str) -> float | None:
    """Return a key's value as a feature, which is NaN for a null, or None if it is no number."""
    if not value:
        return math.nan
    if "_" in value:  # Python would read 2027_01 as 202701
        return None
    try:
        return float(value)
    except ValueError:
        return None


def _unescape(text: str) -> str:
    """Decode the percent escapes. Bytes that are not UTF-8 stay apart, as backslash escapes."""
    return unquote(os.fsencode(text), errors="backslashreplace")
