"""Keeping the tiles of one pass in memory, for the next pass with the same plan."""

from dataclasses import replace

from streampca.dataset.source import Source
from streampca.passes.graph import Work
from streampca.passes.parts import KeptTiles, cut_parts
from streampca.passes.planner import Cost, Sizes


class TileCache:
    """The parts of the last pass, and the tiles that each has read, if the plan has room for them."""

    def __init__(self) -> None:
        self.tiles: KeptTiles | None = None
        self._plan: tuple[Cost, Sizes] | None = None
        self._parts: list[Work] = []

    def parts(self, source: Source, cost: Cost, sizes: Sizes) -> list[Work]:
        """Return the parts of a pass. Those whose tiles are kept have no spans to read."""
        if self._plan != (cost, sizes):
            self.clear()
            parts = cut_parts(source, cost, sizes)
            if not sizes.kept:
                return parts
            self._plan = (cost, sizes)
            self._parts = parts
            self.tiles = [[] for _ in parts]
        assert self.tiles is not None
        pairs = zip(self._parts, self.tiles, strict=True)
        return [replace(part, spans=[]) if tiles else part for part, tiles in pairs]

    def clear(self) -> None:
        self.tiles = None
        self._plan = None
        self._parts = []
