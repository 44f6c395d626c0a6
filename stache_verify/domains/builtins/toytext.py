"""Gymnasium's Taxi, FrozenLake and CliffWalking. Each observes one number, which is our rank of the state."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stache_verify.domains import environment
from stache_verify.domains.arguments import Arguments, number
from stache_verify.domains.builtins.table import TableDynamics
from stache_verify.domains.domain import Domain
from stache_verify.domains.grid_map import GridMap, Square, Terrain
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space

_LEFT, _RIGHT, _UP, _DOWN = (-1, 0), (1, 0), (0, -1), (0, 1)
_LAKE_TERRAIN: dict[str, Terrain] = {"S": "start", "H": "hole", "G": "goal"}


def taxi(arguments: Arguments) -> Domain:
    from gymnasium.envs.toy_text.taxi import MAP

    arguments.flag("is_rainy", False)
    arguments.probability("rainy_probability", 0.8)
    fickle = arguments.flag("fickle_passenger", False)
    arguments.probability("fickle_probability", 0.3)
    arguments.time_limit()
    squares = [(x, y) for y in range(5) for x in range(5)]
    domain = _toy_text(
        arguments.env_id,
        arguments.finish(),
        GridMap(
            *(5, 5, "col", "row"),
            landmarks={(x, y): letter for x, y in squares if (letter := MAP[y + 1][2 * x + 1]) != " "},
            fences=tuple(((x, y), (x + 1, y)) for x, y in squares if x < 4 and MAP[y + 1][2 * x + 2] == "|"),
            moves={0: _DOWN, 1: _UP, 2: _RIGHT, 3: _LEFT},
        ),
        ["south", "north", "east", "west", "pickup", "dropoff"],
        [Factor.categorical("passenger", [*"RGYB", "taxi"]), Factor.categorical("destination", [*"RGYB"])],
        decode=lambda env, index: tuple(env.decode(index)),
        has_table=not fickle,
        discount=0.99,
    )
    domain.no_dynamics = (
        "a fickle passenger changes the destination by a hidden flag, which the transition table leaves out. "
        "Leave out fickle_passenger, or keep to claims over valid states"
    )
    return domain


def frozen_lake(arguments: Arguments) -> Domain:
    arguments.flag("is_slippery", True)
    arguments.probability("success_rate", 1 / 3)
    rewards = arguments.read("reward_schedule", [1, 0, 0], _rewards, "three numbers (goal, hole, ice), such as 1,0,0")
    arguments.time_limit()
    rows, assumptions = _lake(arguments)
    terrain = {(x, y): _LAKE_TERRAIN[c] for y, row in enumerate(rows) for x, c in enumerate(row) if c != "F"}
    # A terminal square's value is the reward for entering it, less the reward of an ordinary move onto ice.
    worth = np.array(
        [[{"G": rewards[0], "H": rewards[1]}.get(c, rewards[2]) - rewards[2] for c in row] for row in rows]
    )
    return _toy_text(
        arguments.env_id,
        arguments.finish() | {"desc": [list(row) for row in rows]},
        GridMap(len(rows[0]), len(rows), "col", "row", terrain, moves={0: _LEFT, 1: _DOWN, 2: _RIGHT, 3: _UP}),
        ["left", "down", "right", "up"],
        decode=lambda env, index: divmod(index, env.ncol),
        shorthands={name: _squares(terrain, name) for name in ("hole", "goal")},
        terminal_value=lambda state: worth[state["row"], state["col"]],
        assumptions=assumptions,
    )


def cliff_walking(arguments: Arguments) -> Domain:
    arguments.flag("is_slippery", "Slippery" in arguments.env_id)
    arguments.time_limit()
    terrain: dict[Square, Terrain] = {(x, 3): "cliff" for x in range(1, 11)}
    terrain |= {(0, 3): "start", (11, 3): "goal"}
    return _toy_text(
        arguments.env_id,
        arguments.finish(),
        GridMap(12, 4, "col", "row", terrain, moves={0: _UP, 1: _RIGHT, 2: _DOWN, 3: _LEFT}),
        ["up", "right", "down", "left"],
        decode=lambda env, index: np.unravel_index(index, env.shape),
        shorthands={"goal": _squares(terrain, "goal")},  # no `cliff`: a fall leads straight back to the start
    )


def _toy_text(
    env_id: str,
    env_args: dict[str, Any],
    grid_map: GridMap,
    actions: list[str],
    more_factors: Sequence[Factor] = (),
    *,
    decode: Callable[[Any, int], Sequence[Any]],
    has_table: bool = True,
    **declared: Any,
) -> Domain:
    """A toy-text domain. `decode` is the environment's own reading of its state number, to test our ranks against."""
    factors = [
        Factor.numerical("row", 0, grid_map.height - 1, real=False),
        Factor.numerical("col", 0, grid_map.width - 1, real=False),
        *more_factors,
    ]
    make_env = partial(environment.make, env_id, env_args)

    def read_state(env: Any, observation: Any) -> Sequence[Any]:
        return decode(env.unwrapped, int(observation))

    def one_hot(env: Any, observation: Any) -> Any:
        codes = zip(factors, read_state(env, observation), strict=True)
        return np.concatenate([np.arange(factor.size) == code for factor, code in codes]).astype(np.float32)

    domain = Domain(
        factors,
        ["index", "one_hot_index", "vector", "one_hot"],
        actions=actions,
        dynamics=TableDynamics(env_id, Space(factors), len(actions), make_env) if has_table else None,
        env=make_env,
        read_state=read_state,
        **declared,
    )
    domain.map = grid_map
    domain.views = {"vector": lambda env, seen: np.array(read_state(env, seen), np.float32), "one_hot": one_hot}
    return domain


def _lake(arguments: Arguments) -> tuple[list[str], list[str]]:
    """The map's rows, and the assumptions to list in results: for a random map, that a seed has pinned it."""
    from gymnasium.envs.toy_text.frozen_lake import MAPS, generate_random_map

    def known_map(name: Any) -> Any:
        return list(MAPS)[list(MAPS).index(name)] if name is not None else None

    wanted = f"rows of equal length of S, F, H and G, with an S, in at most {limits.MAP_SQUARES:,} squares: SFF,FHG"
    rows = arguments.read("desc", None, _rows, wanted)
    name = arguments.read("map_name", "8x8" if "8x8" in arguments.env_id else "4x4", known_map, "4x4, 8x8 or none")
    seed = arguments.seed()
    if (rows is None and name is None) != (seed is not None):
        raise InputError(
            "FrozenLake draws a random map for map_name=none, and only then needs a seed to pin it. "
            "Give both (--env-arg map_name=none --env-arg seed=0), or the map itself (--env-arg desc=SFF,FHG)."
        )
    if seed is None:
        return rows or MAPS[name], []
    rows = generate_random_map(seed=seed)
    return rows, [f"The random map is pinned by seed {seed}: {', '.join(rows)}. Nothing is claimed for other maps."]


def _rows(desc: Any) -> list[str] | None:
    if desc is None:
        return None
    given = re.split(r"[\s,/;]+", desc.strip()) if isinstance(desc, str) else list(desc)
    rows = [row if isinstance(row, str) else "".join(map(_letter, row)) for row in given]
    rows = [_letter(row).upper() for row in rows]
    squares = "".join(rows)
    if (
        len({len(row) for row in rows}) != 1
        or len(squares) > limits.MAP_SQUARES
        or not {"S"} <= set(squares) <= {*"SFHG"}
    ):
        raise ValueError(desc)
    return rows


def _letter(letter: Any) -> str:
    if not isinstance(letter, str | bytes):
        raise TypeError(letter)
    return letter.decode() if isinstance(letter, bytes) else str(letter)


def _rewards(schedule: Any) -> list[float]:
    goal, hole, ice = map(number, schedule)
    return [goal, hole, ice]


def _squares(terrain: dict[Square, Terrain], kind: str) -> str:
    """The condition that the agent is on this kind of square."""
    columns: dict[int, list[int]] = {}
    for x, y in sorted(square for square in terrain if terrain[square] == kind):
        columns.setdefault(y, []).append(x)
    return " or ".join(f"(row == {y} and col in {xs})" for y, xs in sorted(columns.items())) or "False"
