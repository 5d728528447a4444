"""What a format with groups and attributes must offer, to get variables and coordinates found in it."""

from collections.abc import Mapping
from typing import Any, Protocol

from streampca.dataset.coordinates import Pieces
from streampca.dataset.stored_array import StoredArray


class Tree(Protocol):
    """An HDF5 or NetCDF file, or a Zarr group."""

    @property
    def label(self) -> str: ...

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        """Return None where there is no such node."""

    def is_array(self, key: str) -> bool: ...

    def names_in(self, key: str) -> list[str]:
        """Return the names of a group's own members."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return those of every array and sparse group."""

    def array(self, key: str) -> StoredArray: ...

    def pieces(self, key: str) -> Pieces:
        """Return an array's values as they are stored."""
