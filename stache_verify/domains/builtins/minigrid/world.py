"""What stands on each square in each state, and how a state is read from the real environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, States
from stache_verify.space.factor import Factor

DIRECTIONS = ("right", "down", "left", "up")
STEPS = ((1, 0), (0, 1), (-1, 0), (0, -1))  # (dx, dy) for each direction; y grows downward
DOOR_STATES = ("open", "closed", "locked")
CARRIED_KEY = (1, 1)  # a carried key has no square, so its factors take this one value and states stay unique

Fields = Mapping[str, Any]  # each factor's values for a batch, and the constants that a seed has pinned


class Tile(IntEnum):
    UNSEEN, EMPTY, WALL, GOAL, LAVA, KEY, OPEN_DOOR, CLOSED_DOOR, LOCKED_DOOR = range(9)


# MiniGrid's (object, colour, state) for each tile.
CHANNELS = np.array(
    [(0, 0, 0), (1, 0, 0), (2, 5, 0), (8, 1, 0), (9, 0, 0), (5, 4, 0), (4, 4, 0), (4, 4, 1), (4, 4, 2)], np.uint8
)
AGENT = 10


@dataclass(frozen=True, eq=False)
class GridWorld:
    width: int
    height: int
    factors: tuple[Factor, ...]
    pinned: Mapping[str, int]
    # Given the fields and squares x, y, lists (mask of squares, tile on them). A later entry covers an earlier one.
    contents: Callable[[Fields, Array, Array], list[tuple[Any, Any]]]
    view: int  # the side of the agent's view
    see_through: bool
    mission: str

    def fields(self, states: States) -> Fields:
        columns = (states[:, i].astype(np.int16) + int(factor.low) for i, factor in enumerate(self.factors))
        return {**self.pinned, **dict(zip((factor.name for factor in self.factors), columns, strict=True))}

    def tiles_at(self, fields: Fields, x: Array, y: Array) -> Array:
        """The tiles at squares (x, y), whose last axis runs over the states. Beyond the map there is wall."""
        tiles = np.full(np.broadcast_shapes(x.shape, y.shape, fields["x"].shape), Tile.EMPTY, np.uint8)
        outside = (x <= 0) | (y <= 0) | (x >= self.width - 1) | (y >= self.height - 1)
        for where, tile in (*self.contents(fields, x, y), (outside, Tile.WALL)):
            np.copyto(tiles, np.asarray(tile, np.uint8), where=where)
        return tiles

    def tiles(self, fields: Fields) -> Array:
        """The whole map, (width, height, n)."""
        x, y = np.arange(self.width, dtype=np.int16), np.arange(self.height, dtype=np.int16)
        return self.tiles_at(fields, x[:, None, None], y[None, :, None])


def read_fields(env: Any) -> dict[str, int]:
    """Read the value of every factor that any layout may have from an unwrapped environment."""
    x, y = env.agent_pos
    fields = {"x": int(x), "y": int(y), "dir": int(env.agent_dir), "carrying": int(env.carrying is not None)}
    fields["key_x"], fields["key_y"] = CARRIED_KEY
    lava = []
    for index, thing in enumerate(env.grid.grid):
        if thing is None or thing.type == "wall":
            continue
        y, x = divmod(index, env.width)
        if thing.type == "lava":
            lava.append((x, y))
        elif thing.type == "door":
            fields |= {"wall_x": x, "door_y": y, "door": thing.encode()[2]}
        else:
            fields |= {f"{thing.type}_x": x, f"{thing.type}_y": y}
    if lava:
        column = lava[0][0]
        gaps = (y for y in range(1, env.height - 1) if (column, y) not in lava)
        fields |= {"gap_x": column, "gap_y": next(gaps, 0)}
    return fields
