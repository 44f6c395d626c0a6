"""The grid worlds of the Counterfactual Shapley Values paper. GridWorld-1 and -2 are inferred from its tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stache_verify.domains.arguments import Arguments
from stache_verify.domains.builtins import toytext
from stache_verify.domains.domain import Domain
from stache_verify.domains.grid_map import GridMap, Terrain
from stache_verify.space.factor import Factor

_MOVES = {"right": (1, 0), "up": (0, -1), "down": (0, 1), "left": (-1, 0)}
_TERRAIN: dict[str, Terrain] = {"#": "wall", "S": "start", "G": "goal"}
_MOVE_REWARD = -2


def grid_world_1(arguments: Arguments) -> Domain:
    return _grid_world(["...G", "...G", "...G"], goal_value=15, initial="not goal")


def grid_world_2(arguments: Arguments) -> Domain:
    return _grid_world(["##.G", "S...", "##.G"], goal_value=18, initial={"row": 1, "col": 0})


def frozen_lake(arguments: Arguments) -> Domain:
    """Not slippery. A move pays -1, and the goal or a hole adds 10 or -10."""
    domain = toytext.frozen_lake(Arguments("FrozenLake-v1", {"is_slippery": False, "reward_schedule": [9, -11, -1]}))
    domain.discount = 1.0
    return domain


def _grid_world(rows: Sequence[str], goal_value: float, initial: Any) -> Domain:
    squares = np.array([list(row) for row in rows])
    height, width = squares.shape

    def dynamics(state: Mapping[str, int], action: str) -> Any:
        row, col = state["row"], state["col"]
        if squares[row, col] == "G":
            return (row, col), 0, True
        x, y = col + _MOVES[action][0], row + _MOVES[action][1]
        if 0 <= y < height and 0 <= x < width and squares[y, x] != "#":
            row, col = y, x
        ended = squares[row, col] == "G"
        return (row, col), _MOVE_REWARD + goal_value * ended, ended

    def on(letter: str) -> str:
        return " or ".join(f"(row == {y} and col == {x})" for y, x in np.argwhere(squares == letter))

    terrain = {(x, y): _TERRAIN[c] for y, row in enumerate(rows) for x, c in enumerate(row) if c in _TERRAIN}
    domain = Domain(
        [Factor.numerical("row", 0, height - 1, real=False), Factor.numerical("col", 0, width - 1, real=False)],
        ["index", "one_hot_index", "vector", "one_hot"],
        actions=list(_MOVES),
        valid=f"not ({on('#')})" if "#" in squares else None,
        shorthands={"goal": on("G")},
        dynamics=dynamics,
        initial=initial,
        terminal_value=lambda state: goal_value * (squares[state["row"], state["col"]] == "G"),
        discount=1,
    )
    domain.map = GridMap(width, height, "col", "row", terrain, moves=dict(enumerate(_MOVES.values())))
    return domain
