"""How the checker says no, and how it reads values from a file that it does not trust."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.runtime.errors import InputError
from stache_verify.space.arrays import BATCH, Ints, Mask, Ranks, States
from stache_verify.space.space import Space
from stache_verify.space.typed import parse_state

MOST_LISTED_STATES = 200_000_000


class Rejected(Exception):
    """The certificate does not tell the truth, or does not show it. The message names the fault."""


@dataclass(frozen=True)
class Confirmed:
    scope: list[str]  # what was confirmed, a sentence each
    proved: bool  # nothing in the claim is violated or unknown
    assumptions: list[str]


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise Rejected(fault)


def whole_number(value: Any, what: str, least: int, most: int) -> int:
    require(type(value) is int and least <= value <= most, f"{what} is not a whole number from {least} to {most}")
    return int(value)


def require_same(claimed: Any, found: Any, what: str) -> None:
    """JSON equality, in which true is not 1, and no key is missing or extra."""
    if isinstance(claimed, dict) and isinstance(found, dict):
        odd = sorted(claimed.keys() ^ found.keys())
        require(not odd, f"{what} has unknown or missing keys: {', '.join(odd)[:200]}")
        for key in found:
            require_same(claimed[key], found[key], f"{what}.{key}")
    elif isinstance(claimed, list) and isinstance(found, list):
        require(len(claimed) == len(found), f"{what} lists {len(claimed)} entries, but there are {len(found)}")
        for index, pair in enumerate(zip(claimed, found, strict=True)):
            require_same(*pair, f"{what}[{index}]")
    elif claimed != found or isinstance(claimed, bool) != isinstance(found, bool):
        raise Rejected(f"{what} is {json.dumps(claimed)[:200]}, but the checker finds {json.dumps(found)[:200]}")


def grid_state(space: Space, value: Any, what: str) -> States:
    """A valid state, written exactly as results write it."""
    require(isinstance(value, dict), f"{what} is not a state")
    try:
        codes = parse_state(space, value)
    except InputError as error:
        raise Rejected(f"{what} is not a state of the domain: {error}") from None
    require_same(value, space.state(codes), what)
    return codes


def action_index(subject: Subject, value: Any, what: str) -> int:
    try:
        action = subject.action_index(value)
    except InputError:
        raise Rejected(f"{what} is not an action of the domain") from None
    require_same(value, subject.action_name(action), what)
    return action


class StateSet:
    """A set of states in the file's form: skip so many ranks, take so many, skip, ... Its states count from 0."""

    def __init__(self, space: Space, packed: Any, what: str) -> None:
        numbers = isinstance(packed, list) and len(packed) % 2 == 0 and set(map(type, packed)) <= {int}
        require(numbers and min(packed, default=0) >= 0 and sum(packed) <= space.size, f"{what} is not a set of states")
        self.size: int = sum(packed[1::2])
        require(self.size <= MOST_LISTED_STATES, f"{what} passes the limit of {MOST_LISTED_STATES:,} states")
        # For each run: the ranks skipped before it, and the states before and up to its end. An empty run is last.
        self._skipped: Ranks = np.cumsum(np.array([*packed[::2], space.size - sum(packed)], space.rank_type))
        self._after = np.cumsum(np.array([*packed[1::2], 0], np.int64))
        self._before = np.append(0, self._after[:-1])
        self._ends = self._skipped + self._after

    def batches(self) -> Iterator[tuple[Ints, Ranks]]:
        """(positions, ranks), in order."""
        for start in range(0, self.size, BATCH):
            positions = np.arange(start, min(start + BATCH, self.size))
            yield positions, self._skipped[np.searchsorted(self._after, positions, "right")] + positions

    def find(self, ranks: Ranks) -> tuple[Mask, Ints]:
        """Which of these states of the space are in the set, and the positions of those."""
        run = np.minimum(np.searchsorted(self._ends, ranks, "right"), len(self._ends) - 1)
        positions = ranks - self._skipped[run]
        inside = (self._before[run] <= positions) & (positions < self._after[run])
        return inside, positions[inside].astype(np.int64)


def unpack_states(space: Space, packed: Any, what: str) -> Ranks:
    """The sorted, distinct ranks of a StateSet."""
    return np.concatenate([np.zeros(0, space.rank_type), *(r for _, r in StateSet(space, packed, what).batches())])
