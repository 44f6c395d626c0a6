"""A domain that has a map."""

from collections.abc import Callable
from typing import Any

from stache_verify.domains.domain import Domain
from stache_verify.domains.grid_map import GridMap
from stache_verify.kernel.arrays import States


class GridDomain(Domain):
    """`grid_map` is the map, or a function from a state's codes to it. The rest goes to `Domain`."""

    def __init__(self, *arguments: Any, grid_map: GridMap | Callable[[States], GridMap], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._map = grid_map

    def grid_map(self, state: States) -> GridMap:
        return self._map if isinstance(self._map, GridMap) else self._map(state)
