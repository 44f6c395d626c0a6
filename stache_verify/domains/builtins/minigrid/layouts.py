"""Empty, DoorKey, DistShift and LavaGap as domains. What a reset draws at random is a factor, or pinned by a seed."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from stache_verify.domains import environment
from stache_verify.domains.arguments import Arguments, whole
from stache_verify.domains.builtins.minigrid.observations import ENCODINGS, MiniGridEncoder, real_views
from stache_verify.domains.builtins.minigrid.stepping import SteppedDynamics
from stache_verify.domains.builtins.minigrid.world import (
    CARRIED_KEY,
    DIRECTIONS,
    DOOR_STATES,
    STEPS,
    Fields,
    GridWorld,
    Tile,
    read_fields,
)
from stache_verify.domains.domain import Domain
from stache_verify.domains.grid_map import GridMap, Terrain
from stache_verify.kernel.arrays import Array
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space

_ACTIONS = ("left", "right", "forward", "pickup", "drop", "toggle", "done")
_FORWARD = _ACTIONS.index("forward")
_LONGEST_SIDE, _WIDEST_VIEW = 64, 31
_TERRAIN: dict[int, Terrain] = {Tile.WALL: "wall", Tile.GOAL: "goal", Tile.LAVA: "lava", Tile.KEY: "key"}
_TERRAIN |= dict.fromkeys((Tile.OPEN_DOOR, Tile.CLOSED_DOOR, Tile.LOCKED_DOOR), "door")


def empty(arguments: Arguments) -> Domain:
    size = _size(arguments, 4)
    start = _start(arguments, size, size, None if "Random" in arguments.env_id else [1, 1])

    def contents(f: Fields, x: Array, y: Array) -> list[tuple[Any, Any]]:
        return [((x == f["goal_x"]) & (y == f["goal_y"]), Tile.GOAL)]

    return _domain(
        *(arguments, size, size, contents),
        goal="x == goal_x and y == goal_y",
        start=f"{start} and goal_x == {size - 2} and goal_y == {size - 2}",
        others=[_coordinate("goal_x", 1, size - 2), _coordinate("goal_y", 1, size - 2)],
        assumptions=[f"The goal's square is a factor, though every episode has it at ({size - 2}, {size - 2})."],
    )


def dist_shift(arguments: Arguments) -> Domain:
    width, height = arguments.whole("width", 9, 5, _LONGEST_SIDE), arguments.whole("height", 7, 4, _LONGEST_SIDE)
    strip = arguments.whole("strip2_row", 2 if "DistShift1" in arguments.env_id else 5, 1, height - 2)
    if strip > height - 2:
        raise InputError(f"The second strip of lava, in row {strip}, is outside the map. Give a smaller strip2_row.")

    def contents(f: Fields, x: Array, y: Array) -> list[tuple[Any, Any]]:
        lava = (x >= 3) & (x <= width - 4) & ((y == 1) | (y == strip))
        return [((x == width - 2) & (y == 1), Tile.GOAL), (lava, Tile.LAVA)]

    return _domain(
        *(arguments, width, height, contents),
        goal=f"x == {width - 2} and y == 1",
        lava=f"3 <= x <= {width - 4} and y in [1, {strip}]",
        start=_start(arguments, width, height, [1, 1]),
    )


def lava_gap(arguments: Arguments) -> Domain:
    size = _size(arguments, 5)

    def contents(f: Fields, x: Array, y: Array) -> list[tuple[Any, Any]]:
        return [((x == size - 2) & (y == size - 2), Tile.GOAL), ((x == f["gap_x"]) & (y != f["gap_y"]), Tile.LAVA)]

    return _domain(
        *(arguments, size, size, contents),
        goal=f"x == {size - 2} and y == {size - 2}",
        lava="x == gap_x and y != gap_y",
        start="x == 1 and y == 1 and dir == 'right'",
        drawn=[_coordinate("gap_x", 2, size - 3), _coordinate("gap_y", 1, size - 2)],
    )


def door_key(arguments: Arguments) -> Domain:
    size = _size(arguments, 5)
    last = size - 2

    def contents(f: Fields, x: Array, y: Array) -> list[tuple[Any, Any]]:
        return [
            ((x == last) & (y == last), Tile.GOAL),
            (x == f["wall_x"], Tile.WALL),
            ((x == f["wall_x"]) & (y == f["door_y"]), Tile.OPEN_DOOR + f["door"]),
            ((x == f["key_x"]) & (y == f["key_y"]) & (f["carrying"] == 0), Tile.KEY),
        ]

    def weight(f: Fields) -> Any:
        """An initial state's relative probability: the wall is placed uniformly, then agent and key left of it."""
        squares = (f["wall_x"] - np.float64(1)) * last
        return 1 / (squares * (squares - 1))

    carried = f"key_x == {CARRIED_KEY[0]} and key_y == {CARRIED_KEY[1]}"
    lying = f"key_x != wall_x and (key_x != x or key_y != y) and (key_x != {last} or key_y != {last})"
    return _domain(
        *(arguments, size, size, contents),
        goal=f"x == {last} and y == {last}",
        rules=["(x != wall_x or (y == door_y and door == 'open'))", f"(({carried}) if carrying else ({lying}))"],
        start="x < wall_x and key_x < wall_x and door == 'locked' and not carrying",
        drawn=[_coordinate("wall_x", 2, size - 3), _coordinate("door_y", 1, size - 3)],
        others=[
            Factor.categorical("door", DOOR_STATES),
            _coordinate("key_x", 1, last),
            _coordinate("key_y", 1, last),
            Factor.categorical("carrying", [False, True]),
        ],
        weight=weight,
        assumptions=[f"While the key is carried, key_x and key_y rest at {CARRIED_KEY}."],
    )


def _size(arguments: Arguments, least: int) -> int:
    """The side of a square map; the id ends in its default, as in 8x8-v0 or S5-v0."""
    default = int(arguments.env_id.removesuffix("-v0").replace("x", "S").rpartition("S")[2])
    return int(arguments.whole("size", default, least, _LONGEST_SIDE))


def _start(arguments: Arguments, width: int, height: int, default: list[int] | None) -> str:
    def square(given: Any) -> list[int] | None:
        if given is None:
            return None
        x, y = given
        return [whole(x, 1, width - 2), whole(y, 1, height - 2)]

    place = arguments.read("agent_start_pos", default, square, "x,y inside the walls, or none for a random start")
    facing = DIRECTIONS[arguments.whole("agent_start_dir", 0, 0, 3)]
    return "True" if place is None else f"x == {place[0]} and y == {place[1]} and dir == '{facing}'"


def _coordinate(name: str, low: int, high: int) -> Factor:
    return Factor.numerical(name, low, high, real=False)


def _domain(
    arguments: Arguments,
    width: int,
    height: int,
    contents: Callable[[Fields, Array, Array], list[tuple[Any, Any]]],  # as in `GridWorld`
    *,
    goal: str,
    start: str,  # the condition that the initial states meet
    lava: str = "False",
    rules: Sequence[str] = (),  # conditions that a valid state meets, besides being on neither goal nor lava
    drawn: Sequence[Factor] = (),  # factors that a reset draws for the whole episode, so a seed can pin them
    others: Sequence[Factor] = (),
    weight: Callable[[Fields], Any] = lambda fields: 1.0,  # the relative probability of an initial state
    assumptions: Sequence[str] = (),
) -> Domain:
    view = arguments.read("agent_view_size", 7, _view, f"an odd number from 3 to {_WIDEST_VIEW}")
    arguments.whole("max_steps", None, 1, limits.EPISODE_STEPS)
    arguments.time_limit()
    seed = arguments.seed()
    make_env = partial(_make, arguments.env_id, arguments.finish(), seed)
    env = make_env().unwrapped
    env.reset(seed=seed or 0)
    first = read_fields(env)

    pinned = {} if seed is None else {factor.name: first[factor.name] for factor in drawn}
    agent = _coordinate("x", 1, width - 2), _coordinate("y", 1, height - 2), Factor.categorical("dir", DIRECTIONS)
    factors = tuple(factor for factor in (*agent, *drawn, *others) if factor.name not in pinned)
    shorthands = {"goal": goal, "lava": lava} | {name: str(value) for name, value in pinned.items()}
    running = "not goal" if lava == "False" else "not goal and not lava"
    valid = " and ".join([running, *rules])
    space = Space(factors, valid, shorthands)
    world = GridWorld(width, height, factors, pinned, contents, view, env.see_through_walls, env.mission)

    codes = np.array([first[factor.name] - int(factor.low) for factor in factors])
    if not space.is_valid(codes[None])[0]:
        raise InputError("The agent would start on the goal or on lava. Give another agent_start_pos.")
    only_first = " and ".join(f"{name} == {value!r}" for name, value in space.state(codes).items())
    start = start if seed is None else only_first
    domain = Domain(
        factors,
        [MiniGridEncoder(world, name) for name in ENCODINGS],
        actions=_ACTIONS,
        valid=valid,
        shorthands=shorthands,
        dynamics=SteppedDynamics(arguments.env_id, world, space, make_env, start, weight),
        env=make_env,
        read_state=partial(_read_state, space.names),
        assumptions=[*_randomness(drawn, seed, pinned, space.text(codes)), *assumptions],
    )
    domain.map = lambda state: _map(world, *map(int, state[2:]))  # the agent's own square is no part of the map
    domain.views = real_views()
    return domain


def _view(side: Any) -> int:
    if whole(side, 3, _WIDEST_VIEW) % 2 == 0:
        raise ValueError(side)
    return int(side)


def _randomness(drawn: Sequence[Factor], seed: int | None, pinned: dict[str, int], first: str) -> list[str]:
    if seed is None:
        names = " and ".join(factor.name for factor in drawn)
        return [f"The random layout is in the factors {names}, so every layout is covered."] if names else []
    start = f"every episode starts at {first}"
    if not pinned:
        return [f"The reset is pinned by seed {seed}: {start}."]
    values = ", ".join(f"{name}={value}" for name, value in pinned.items())
    return [f"The random layout is pinned by seed {seed} ({values}), and {start}. No other layout is covered."]


def _make(env_id: str, env_args: dict[str, Any], seed: int | None) -> Any:
    """Make the environment. With a seed, every reset uses that seed, whatever the caller asks for."""
    env = environment.make(env_id, {k: tuple(v) if isinstance(v, list) else v for k, v in env_args.items()})
    if seed is None:
        return env
    import gymnasium

    pinned = seed

    class Pinned(gymnasium.Wrapper[Any, Any, Any, Any]):
        def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
            return self.env.reset(seed=pinned, options=options)

    return Pinned(env)


def _read_state(names: Sequence[str], env: Any, observation: Any) -> list[int]:
    fields = read_fields(env.unwrapped)
    return [fields[name] for name in names]


@lru_cache(maxsize=4096)
def _map(world: GridWorld, facing: int, *others: int) -> GridMap:
    tiles = world.tiles(world.fields(np.array([[0, 0, facing, *others]])))[:, :, 0].tolist()
    squares = (((x, y), tile) for x, column in enumerate(tiles) for y, tile in enumerate(column))
    terrain = {square: _TERRAIN[tile] for square, tile in squares if tile in _TERRAIN}
    return GridMap(world.width, world.height, "x", "y", terrain, moves={_FORWARD: STEPS[facing]}, facing=STEPS[facing])
