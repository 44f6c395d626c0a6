"""MiniGrid's dynamics: put the real environment into a state, take one step, and read the state back."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from stache_verify.domains.builtins.minigrid.world import CHANNELS, GridWorld, Tile, read_fields
from stache_verify.domains.dynamics import outcomes
from stache_verify.domains.dynamics.transitions import Dynamics, Transitions
from stache_verify.kernel.arrays import Array, Floats, Ints, States
from stache_verify.space.listing import valid_states
from stache_verify.space.space import Space

_ACTIONS = 7
_CACHED_PAIRS = 1 << 19
_MAPS_AT_ONCE = 1024


class SteppedDynamics(Dynamics):
    """The initial states are those that meet `start`; `weight` gives their relative probabilities."""

    def __init__(
        self,
        env_id: str,
        world: GridWorld,
        space: Space,
        make_env: Callable[[], Any],
        start: str,
        weight: Callable[[Any], Any],
    ) -> None:
        self.origin = (
            f"The dynamics come from stepping the real {env_id}, without its time limit; the goal pays 1 at any time."
        )
        self._world, self.space, self._make_env, self._start, self._weight = world, space, make_env, start, weight
        self._known: dict[int, tuple[float, ...]] = {}  # cache by (state, action): (*successor, reward, terminated)

    def initial(self) -> tuple[States, Floats]:
        space = self.space
        batches = valid_states(space, space.expression(self._start, "the start"))
        states = space.unrank(np.sort(np.concatenate([space.rank(batch) for batch in batches])))
        weights = np.broadcast_to(self._weight(self._world.fields(states)), len(states))
        return states, weights / weights.sum()

    def step(self, states: States, actions: Ints) -> Transitions:
        pairs = (self.space.rank(states) * _ACTIONS + actions).tolist()
        if len(self._known) > _CACHED_PAIRS:
            self._known.clear()
        new = np.array(sorted(set(pairs).difference(self._known)), np.int64)
        for begin in range(0, len(new), _MAPS_AT_ONCE):
            self._learn(new[begin : begin + _MAPS_AT_ONCE])
        rows = np.array([self._known[pair] for pair in pairs], float).reshape(len(pairs), len(self.space) + 2)
        successors = (rows[:, :-2] - [int(factor.low) for factor in self.space.factors]).astype(np.int64)
        found = Transitions(np.arange(len(pairs)), successors, np.ones(len(pairs)), rows[:, -2], rows[:, -1] == 1)
        return outcomes.tidy(self.space, found, lambda row: f"{self.space.text(states[row])} under {actions[row]}")

    @cached_property
    def _env(self) -> Any:
        env = self._make_env().unwrapped
        env.reset(seed=0)
        env.gen_obs = dict  # skip the observations: they go unused, and are nine tenths of a step's cost
        return env

    @cached_property
    def _things(self) -> Array:
        """MiniGrid's object for each kind of tile. Squares can share them, except doors, which a step may change."""
        return np.array([_thing(tile) for tile in Tile], object)

    def _learn(self, pairs: Ints) -> None:
        env, things = self._env, self._things
        fields = self._world.fields(self.space.unrank(pairs // _ACTIONS))
        maps = self._world.tiles(fields).T.reshape(len(pairs), -1)  # row by row, as the real grid lists them
        agents = np.broadcast_arrays(fields["x"], fields["y"], fields["dir"], fields.get("carrying", 0))
        for pair, tiles, (x, y, facing, carrying) in zip(
            pairs.tolist(), maps, np.transpose(agents).tolist(), strict=True
        ):
            env.grid.grid = things[tiles].tolist()
            for door in np.flatnonzero(tiles >= Tile.OPEN_DOOR):
                env.grid.grid[door] = _thing(tiles[door])
            env.agent_pos, env.agent_dir, env.carrying = (x, y), facing, things[Tile.KEY] if carrying else None
            env.step_count = -1  # the goal's reward shrinks with the steps taken, which are no part of the state
            _, reward, terminated, _, _ = env.step(pair % _ACTIONS)
            after = read_fields(env)
            self._known[pair] = (*(after[name] for name in self.space.names), reward, terminated)


def _thing(tile: int) -> Any:
    from minigrid.core.world_object import WorldObj

    return WorldObj.decode(*CHANNELS[tile].tolist())
