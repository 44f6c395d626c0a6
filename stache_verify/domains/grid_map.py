"""The map of a grid world, as plain data for reports to draw."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Square = tuple[int, int]  # (x, y) from the top left of the map
Terrain = Literal["wall", "lava", "hole", "cliff", "goal", "start", "door", "key"]


@dataclass(frozen=True)
class GridMap:
    """What the map shows in one state. The agent is at (value of `x_factor`, value of `y_factor`)."""

    width: int
    height: int
    x_factor: str
    y_factor: str
    terrain: Mapping[Square, Terrain] = field(default_factory=dict)
    landmarks: Mapping[Square, str] = field(default_factory=dict)  # a letter or two, such as Taxi's R
    fences: tuple[tuple[Square, Square], ...] = ()  # a wall between two adjacent squares
    moves: Mapping[int, tuple[int, int]] = field(default_factory=dict)  # by action: the (dx, dy) it attempts
    facing: tuple[int, int] | None = None  # the (dx, dy) that the agent faces, in worlds where it can turn
