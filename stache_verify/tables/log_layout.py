"""Which columns of a log hold the state, the action, the episode, the step and the end of an episode."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from stache_verify.runtime.errors import InputError
from stache_verify.tables.array_cells import entries
from stache_verify.tables.column import Column

OBSERVATION = ("observation", "observations", "obs")
STATE = ("state", "states")
ACTION = ("action", "actions", "act", "acts")
_EPISODE = ("episode", "episodes", "episode_id", "episode_index", "eps_id", "ep")
_STEP = ("step", "steps", "timestep", "time_step", "frame_index", "t")
_END = (
    *("done", "dones", "terminal", "terminals", "terminated", "terminations"),
    *("truncated", "truncations", "timeouts", "next.done"),
)
_LEROBOT_OBSERVATION = ("observation.state", "observation.environment_state")
HEADINGS = (*OBSERVATION, *STATE, *ACTION)

_NUMBERED = re.compile(r"([a-z]+)[_./\[]*(?:index_)?([0-9]{1,7})\]?")  # obs_3, obs[3], observations/_index_3
_WITHIN = re.compile(rf"\A(?:{'|'.join(HEADINGS)})[./]")  # state.x, observations/x

Header = tuple[Any, ...]
Places = tuple[int, ...]


class Wanted(NamedTuple):
    """What the domain says of a log: the names of the columns to look for, and the size of an observation."""

    factors: tuple[str, ...]
    outputs: tuple[str, ...] = ()  # the names of the policy's heads or controls
    keys: tuple[str, ...] = ()  # the keys of a Dict observation, in the order of its entries
    entries: int | None = None  # how many numbers an observation (or a Dict's first key) has; None: one per factor

    @property
    def action_width(self) -> int:
        return len(self.outputs) or 1


@dataclass(frozen=True)
class Block:
    """Some rows of a log, as raw columns."""

    state: list[Column]
    observed: bool  # whether `state` holds the entries of an observation, rather than the factors in their order
    actions: list[Column]  # none, one for the whole action, or one for each head or control
    episode: Column | None
    step: Column | None
    ends: list[Column]  # columns such as `done`, which are true in the last row of an episode
    ignored: tuple[str, ...]
    doubt: str | None = None  # why an episode may lack its first steps, with a remedy


@dataclass(frozen=True)
class Layout:
    """The indices of the columns that have each role."""

    state: Places
    actions: Places = ()
    vector: str | None = None  # "state" or "observation" if logged as one vector; None for a column per factor
    packed: bool = False  # each of the state's columns holds arrays
    episode: Places = ()
    step: Places = ()
    ends: Places = ()
    ignored: tuple[str, ...] = ()

    @property
    def roles(self) -> tuple[Places, ...]:
        return self.state, self.actions, self.episode, self.step, self.ends

    def block(self, columns: Mapping[int, Column] | Sequence[Column], wanted: Wanted) -> Block:
        """The block of a table's columns, which are looked up by their indices."""
        return self.block_of([[columns[i] for i in places] for places in self.roles], wanted)

    def block_of(self, by_role: list[list[Column]], wanted: Wanted) -> Block:
        state, actions, episode, step, ends = by_role
        if self.packed:
            state = [entry for arrays in state for entry in entries(arrays)]
        observed = self.vector == "observation" or len(state) != len(wanted.factors)
        return Block(state, observed, actions, next(iter(episode), None), next(iter(step), None), ends, self.ignored)


def loose(name: object) -> str:
    """A heading in lower case, without quotes, and with underscores for spaces and dashes."""
    return re.sub(r"[\s_-]+", "_", str(name).strip(" \t'\"\ufeff\u200b\u00a0").casefold())


def listed(names: Sequence[Any]) -> str:
    return ", ".join(str(name)[:40] for name in names[:12]) + (", ..." if len(names) > 12 else "") or "none"


def names_something(header: Header, wanted: Wanted) -> bool:
    """Whether any heading names a factor, a key of the observation, or a state, observation or action column."""
    stems = (found[1] if (found := _NUMBERED.fullmatch(name)) else name for name in map(loose, header))
    names = (*wanted.factors, *wanted.keys, *_LEROBOT_OBSERVATION)
    return any(_columns_for(header, names)) or any(stem in HEADINGS for stem in stems)


@lru_cache(maxsize=64)
def layout_of(header: Header, wanted: Wanted, where: str) -> Layout:
    """Give each column its role, or raise an InputError whose message starts with `where`."""
    named = [i for i, cell in enumerate(header) if cell != ""]
    found = _columns_for(header, wanted.factors)
    if named and not any(found) and [str(header[i]) for i in named] == list(map(str, range(len(named)))):
        return _by_position(named, wanted, where)  # a header of 0, 1, 2 ... counts as no header
    state, vector, packed = _state(header, found, wanted, where)
    free = {i: loose(header[i]) for i in named if i not in state}
    actions = _actions(header, free, wanted.outputs, where)
    free = {i: name for i, name in free.items() if i not in actions}
    episode, step, ends = (_called(free, names) for names in (_EPISODE, _STEP, _END))
    ignored = tuple(str(header[i]) for i in free if i not in (*episode[:1], *step[:1], *ends))
    return Layout(state, actions, vector, packed, episode[:1], step[:1], ends, ignored)


def _by_position(named: list[int], wanted: Wanted, where: str) -> Layout:
    count = len(wanted.factors)
    if len(named) not in (count, count + wanted.action_width):
        raise InputError(
            f"{where} has {len(named)} columns without names, but the domain has {count} factors. Name the columns, "
            f"or give just {listed(wanted.factors)} in that order, and then the action if you have it."
        )
    return Layout(tuple(named[:count]), tuple(named[count:]))


def _state(header: Header, found: list[Places], wanted: Wanted, where: str) -> tuple[Places, str | None, bool]:
    """The state's columns, with the values for `Layout.vector` and `Layout.packed`.

    Tried in order: a column per factor, a column per Dict key, numbered columns such as obs_0, one column of arrays.
    """
    if all(found):
        return _one_each(found, wanted.factors, where), None, False
    if wanted.keys and all(by_key := _columns_for(header, wanted.keys)):
        return _one_each(by_key, wanted.keys, where), "observation", True
    headings = dict(enumerate(map(loose, header)))
    for vector, stems in (("observation", OBSERVATION), ("state", STATE)):
        if numbered := _numbered(headings, stems, where):
            return numbered, vector, False
    for i, name in headings.items():
        if name in OBSERVATION + STATE:
            return (i,), "state" if name in STATE else "observation", True
    if len(lerobot := _called(headings, _LEROBOT_OBSERVATION)) == 1:
        return lerobot, "observation", True
    missing = [name for name, places in zip(wanted.factors, found, strict=True) if not places]
    remedy = "or give the observation as obs or as obs_0, obs_1, ..."
    if wanted.keys:
        remedy = f"or after each key of the observation: {listed(wanted.keys)}."
    elif any(_WITHIN.match(name) for name in headings.values()):
        remedy = "or, for a Dict observation, list its keys in the domain's `shape`."
    raise InputError(
        f"{where} has no column for {listed(missing)}; it has {listed(header)}. "
        f"Name a column after each factor, {remedy}"
    )


def _actions(header: Header, free: dict[int, str], outputs: Header, where: str) -> Places:
    if outputs and all(found := _columns_for(header, outputs)):
        return _one_each(found, outputs, where)
    for name, places in zip(ACTION, _columns_for(header, ACTION), strict=True):
        if places := tuple(i for i in places if i in free):
            return _one_each([places], (name,), where)
    numbered = _numbered(free, ACTION, where)
    return numbered if len(numbered) == (len(outputs) or 1) else ()


def _columns_for(header: Header, names: Header) -> list[Places]:
    """For each name, its columns: exact matches, else matches after `loose`, else prefixed ones such as `state.x`."""
    exact: dict[Any, Places] = {}
    alike: dict[str, Places] = {}
    within: dict[str, Places] = {}
    for i, cell in enumerate(header):
        exact[cell] = (*exact.get(cell, ()), i)
        if cell not in names:
            name, grouped = _WITHIN.subn("", loose(cell))
            table = within if grouped else alike
            table[name] = (*table.get(name, ()), i)
    return [exact.get(name) or alike.get(loose(name)) or within.get(loose(name), ()) for name in names]


def _one_each(found: list[Places], names: Header, where: str) -> Places:
    if twice := [name for name, places in zip(names, found, strict=True) if len(places) > 1]:
        raise InputError(f"{where} has two columns named {twice[0]}. Remove or rename one.")
    return tuple(places[0] for places in found)


def _called(headings: dict[int, str], names: Header) -> Places:
    """The columns that have any of the names, in the order of the names."""
    return tuple(i for name in names for i, heading in headings.items() if heading == name)


def _numbered(headings: dict[int, str], stems: Header, where: str) -> Places:
    """Columns such as obs_0, obs_1, ... in the order of their numbers, which count from 0 or from 1."""
    matches = [(found, i) for i, name in headings.items() if (found := _NUMBERED.fullmatch(name))]
    for stem in stems:
        if pairs := sorted((int(found[2]), i) for found, i in matches if found[1] == stem):
            numbers, places = zip(*pairs, strict=True)
            if numbers not in (tuple(range(len(pairs))), tuple(range(1, len(pairs) + 1))):
                raise InputError(
                    f"{where} has {stem} columns numbered {listed(numbers)}. Number them from 0, each once."
                )
            return places
    return ()
