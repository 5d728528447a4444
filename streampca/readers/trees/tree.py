"""What a format with groups and attributes must offer, to get variables and coordinates found in it."""

from collections.abc import Mapping
from typing import Any, Protocol

from streampca.dataset.coordinates import Pieces
from streampca.dataset.stored_array import StoredArray


class Tree(Protocol):
    """An HDF5 or NetCDF file, or a Zarr group. A node's *key* is its path, and the root's is empty."""

    @property
    def label(self) -> str:
        """The name of the file or store in messages."""

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        """Return a node's attributes, or None if there is no such node."""

    def is_array(self, key: str) -> bool:
        """Tell whether there is an array at `key`."""

    def names_in(self, key: str) -> list[str]:
        """Return the names of a group's own members."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of every array and sparse group, by its key."""

    def array(self, key: str) -> StoredArray:
        """Return the array at `key`, without its coordinates."""

    def pieces(self, key: str) -> Pieces:
        """Return an array's values as they are stored."""
