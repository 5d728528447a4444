"""How streampca's own stores are told from others, and their format's version."""

from collections.abc import Mapping
from typing import Any

from streampca.core.errors import InputError
from streampca.core.files import AnyPath

# On each group that streampca writes.
KIND_ATTRIBUTE = "streampca_kind"
FORMAT_ATTRIBUTE = "streampca_format"
FORMAT_VERSION = 2  # each version so far only adds to the one before
# In each array that it writes. Unlike an attribute, a file doesn't follow the values into a user's own copy.
MARK_FILE = "written-by-streampca"

# Of the hidden folder in which a store is built.
WORKSPACE_SUFFIX = ".streampca-partial"


def check_format(path: AnyPath, attributes: Mapping[str, Any]) -> None:
    """Of one of streampca's groups."""
    if (version := attributes.get(FORMAT_ATTRIBUTE)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, but this streampca reads up to version {FORMAT_VERSION}. "
            "Upgrade streampca."
        )
