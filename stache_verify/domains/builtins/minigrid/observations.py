"""MiniGrid's observations for a batch of states, under its usual wrappers. Arrays are [x, y, channel]."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from stache_verify.domains.builtins.minigrid.world import AGENT, CHANNELS, STEPS, Fields, GridWorld, Tile
from stache_verify.domains.environment import View
from stache_verify.kernel.arrays import Array, States
from stache_verify.space.observation import Encoder, Observations, ObservationSpec

Form = Literal["dict", "image", "vector", "flat"]

# By encoding: (whether FullyObsWrapper is applied, the form that the next wrapper gives the observation).
ENCODINGS: dict[str, tuple[bool, Form]] = {
    "dict": (False, "dict"),
    "image": (False, "image"),
    "image_vector": (False, "vector"),
    "flat": (False, "flat"),
    "full_dict": (True, "dict"),
    "full": (True, "image"),
    "full_vector": (True, "vector"),
    "full_flat": (True, "flat"),
}

_LETTERS, _MISSION_LENGTH = "abcdefghijklmnopqrstuvwxyz ,", 96  # as in FlatObsWrapper


class MiniGridEncoder(Encoder):
    pinned = True

    def __init__(self, world: GridWorld, name: str) -> None:
        full, self._form = ENCODINGS[name]
        self.name, self._world = name, world
        self._image: Callable[[GridWorld, Fields], Array] = _full_image if full else _partial_image
        shape = (world.width, world.height, 3) if full else (world.view, world.view, 3)
        self._mission = _letters(world.mission) if self._form == "flat" else np.zeros(0, np.uint8)
        if self._form in ("vector", "flat"):
            self.spec = ObservationSpec("array", (3 * shape[0] * shape[1] + len(self._mission),), "uint8")
        else:
            self.spec = ObservationSpec("array", shape, "uint8")
        if self._form == "dict":
            direction = ObservationSpec("index", dtype="int64", count=4)
            self.spec = ObservationSpec("dict", parts=(("direction", direction), ("image", self.spec)))

    def encode(self, states: States) -> Observations:
        fields = self._world.fields(states)
        image = self._image(self._world, fields)
        if self._form == "dict":
            return {"direction": fields["dir"].astype(np.int64), "image": image}
        if self._form == "image":
            return image
        vector = image.reshape(len(states), self.spec.shape[0] - len(self._mission))
        return np.concatenate([vector, np.broadcast_to(self._mission, (len(states), len(self._mission)))], axis=1)


def _letters(mission: str) -> Array:
    letters = np.zeros((_MISSION_LENGTH, len(_LETTERS)), np.uint8)
    letters[np.arange(len(mission)), [_LETTERS.index(letter) for letter in mission]] = 1
    return letters.ravel()


def _channels(tiles: Array) -> Array:
    return CHANNELS.take(np.ascontiguousarray(np.moveaxis(tiles, -1, 0)), axis=0)


def _full_image(world: GridWorld, fields: Fields) -> Array:
    """The whole map. The agent is drawn over its square, and what it carries is not shown."""
    image = _channels(world.tiles(fields))
    agent = np.stack(np.broadcast_arrays(AGENT, 0, fields["dir"]), axis=1)
    image[np.arange(len(image)), fields["x"], fields["y"]] = agent
    return image


def _partial_image(world: GridWorld, fields: Fields) -> Array:
    """The agent's view. The agent stands in the middle of the last row, and that square shows what it carries."""
    middle, last = world.view // 2, world.view - 1
    right = np.arange(world.view, dtype=np.int16)[:, None, None] - middle
    ahead = last - np.arange(world.view, dtype=np.int16)[None, :, None]
    dx, dy = np.array(STEPS, np.int16).T[:, fields["dir"]]
    tiles = world.tiles_at(fields, fields["x"] + ahead * dx - right * dy, fields["y"] + ahead * dy + right * dx)
    if not world.see_through:
        tiles[~_visible((tiles != Tile.WALL) & (tiles < Tile.CLOSED_DOOR))] = Tile.UNSEEN
    tiles[middle, last] = np.where(fields.get("carrying", 0), Tile.KEY, Tile.EMPTY)
    return _channels(tiles)


def _visible(clear: Array) -> Array:
    """The squares that the agent sees. Sight passes sideways through clear squares, and on to the three ahead."""
    side = len(clear)
    lit = np.zeros_like(clear)
    lit[side // 2, side - 1] = True
    for y in reversed(range(side)):
        for x in range(side - 1):
            lit[x + 1, y] |= lit[x, y] & clear[x, y]
        for x in reversed(range(1, side)):
            lit[x - 1, y] |= lit[x, y] & clear[x, y]
        if y:
            passing = lit[:, y] & clear[:, y]
            lit[:, y - 1] = passing
            lit[1:, y - 1] |= passing[:-1]
            lit[:-1, y - 1] |= passing[1:]
    return lit


def real_views() -> dict[str, View]:
    """For each encoding, a function that computes it with MiniGrid's own wrappers, to test ours against."""
    return {name: partial(_wrapped, *wrappers) for name, wrappers in ENCODINGS.items()}


def _wrapped(full: bool, form: Form, env: Any, observation: Any) -> Any:
    from minigrid.wrappers import FlatObsWrapper, FullyObsWrapper

    if full:
        env = FullyObsWrapper(env)
        observation = env.observation(observation)
    if form == "flat":
        return FlatObsWrapper(env).observation(observation)
    if form == "dict":
        return {"direction": np.int64(observation["direction"]), "image": observation["image"]}
    return observation["image"] if form == "image" else observation["image"].flatten()
