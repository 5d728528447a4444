"""How streampca's own stores are told from others, and their format's version."""

from collections.abc import Mapping
from typing import Any

from streampca.core.errors import InputError
from streampca.core.files import AnyPath

# Each group that streampca writes has these two attributes.
KIND_ATTRIBUTE = "streampca_kind"
FORMAT_ATTRIBUTE = "streampca_format"
FORMAT_VERSION = 3  # each version so far only adds to the one before
# Each array that it writes holds this file.
# Unlike an attribute, a file doesn't follow the values into a user's own copy.
MARK_FILE = "written-by-streampca"

# A store is built in a hidden folder with this suffix.
WORKSPACE_SUFFIX = ".streampca-partial"


def check_format(path: AnyPath, attributes: Mapping[str, Any]) -> None:
    """Raise InputError unless this streampca can read the format of one of its own groups."""
    version = attributes.get(FORMAT_ATTRIBUTE)
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, but this streampca reads up to version {FORMAT_VERSION}. "
            "Upgrade streampca."
        )
