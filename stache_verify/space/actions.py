"""What a domain says that its policies return: one action, an action for each of several heads, or real controls."""

import itertools
import keyword
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.tolerance import move_names
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.factor import Factor, action_factor


class NamedAction(dict[str, Any]):
    """The action of each head, or the value of each control. In JSON it is an object; it prints as `steer=left`."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __str__(self) -> str:
        return ", ".join(f"{name}={v:.6g}" if isinstance(v, float) else f"{name}={v}" for name, v in self.items())


@dataclass(frozen=True)
class Heads(Factor):
    """Several actions taken at once, one for each head, as one factor whose code is their row-major index."""

    heads: tuple[Factor, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(head.name for head in self.heads)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(head.size for head in self.heads)

    def named(self, code: int) -> NamedAction:
        parts = np.unravel_index(code, self.sizes)
        return NamedAction({head.name: head.value(int(part)) for head, part in zip(self.heads, parts, strict=True)})

    def reading(self, value: object) -> Fraction:
        """The code of one action for each head, given as a mapping, a list, or text such as `gear=low,steer=left`."""
        if isinstance(value, str) and value in self._positions:
            return Fraction(self._positions[value])
        parts = zip(self.heads, _in_order(value, self.names), strict=True)
        return Fraction(int(np.ravel_multi_index([head.nearest(head.reading(v)) for head, v in parts], self.sizes)))


@dataclass(frozen=True)
class Controls:
    names: tuple[str, ...]

    def named(self, values: Iterable[Any]) -> NamedAction:
        return NamedAction(zip(self.names, map(float, values), strict=True))

    def move_name(self, move: int) -> str:
        """A change of a control, in words. The move 2j + 1 means that control j falls, and 2j + 2 that it rises."""
        return move_names(self.names, move)[1]


class Answer(NamedTuple):
    """What the user's runtime returns for one observation that is run by itself, not in a batch."""

    action: int
    outputs: tuple[float, ...] = ()  # the controls, or the scores if they were asked for


Actions = Factor | Controls | None  # a Factor may be `Heads`; None if the domain does not say


def heads_of(action: Actions) -> tuple[Factor, ...]:
    """The factor of each head. A plain action counts as one head, and controls as none."""
    if isinstance(action, Heads):
        return action.heads
    return (action,) if isinstance(action, Factor) else ()


def head_sizes(action: Actions) -> tuple[int, ...]:
    return action.sizes if isinstance(action, Heads) else ()


def read_action(actions: Any) -> Factor | None:
    """Read a domain's `actions`: a list of names, a count, or a table that gives each head one of these."""
    if not isinstance(actions, Mapping):
        return None if actions is None else _one_head(actions, "actions")
    _require_names(list(actions), "head")
    heads = tuple(replace(_one_head(given, f"actions.{name}"), name=name) for name, given in actions.items())
    if (count := math.prod(head.size for head in heads)) > limits.ACTIONS:
        raise InputError(
            f"The heads have {count:,} combinations of actions; the limit is {limits.ACTIONS:,}. "
            "Give a function that returns only the heads in question."
        )
    texts = [[f"{head.name}={head.value(code)}" for code in range(head.size)] for head in heads]
    return Heads("action", "categorical", count, labels=tuple(map(", ".join, itertools.product(*texts))), heads=heads)


def read_controls(controls: Any) -> Controls | None:
    if controls is None:
        return None
    if not isinstance(controls, list | tuple):
        raise InputError(f'The domain\'s `controls` is {controls!r:.80}. Give a list of names, such as ["torque"].')
    _require_names(controls, "control")
    return Controls(tuple(controls))


def range_text(low: Floats, high: Floats) -> str:
    """The controls' ranges as --rescale-actions takes them: one range if all are the same, else one for each."""
    ends = [
        [np.format_float_positional(np.float32(end), trim="-") for end in pair] for pair in zip(low, high, strict=True)
    ]
    ranges = ["..".join(pair) for pair in ends]
    return ",".join(ranges if len(set(ranges)) > 1 else ranges[:1])


def describe_action(action: Factor | None) -> Any:
    """The actions as JSON. Heads are a list, since their order matters and an object's keys may be sorted."""
    if isinstance(action, Heads):
        return [{"head": head.name, "actions": describe_action(head)} for head in action.heads]
    return action and (list(action.labels) if action.labels else action.size)


def _one_head(given: Any, key: str) -> Factor:
    if isinstance(given, Integral) and not isinstance(given, bool):
        return action_factor(int(given))
    if not isinstance(given, list | tuple):
        raise InputError(f'The domain\'s `{key}` is {given!r:.80}. Give names, such as ["left", "right"], or a count.')
    return action_factor(given)


def _require_names(names: Sequence[Any], what: str) -> None:
    if not 1 <= len(names) <= limits.OUTPUT_NAMES:
        raise InputError(f"There are {len(names):,} {what}s. Give from 1 to the limit of {limits.OUTPUT_NAMES:,}.")
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
            raise InputError(f"A {what} is named {name!r:.80}. Give it a plain name, such as left_motor.")
    if len(set(names)) < len(names):
        raise InputError(f"Two {what}s have the same name. Give each its own.")


def _in_order(value: Any, names: Sequence[str]) -> Sequence[Any]:
    given = value
    if isinstance(value, str):
        parts = value.strip().strip("()[]{}").split(",") if "," in value else value.strip("()[]{} ").split()
        pairs = [part.split("=", 1) for part in parts]
        given = {name.strip(): part for name, part in pairs} if all(len(pair) == 2 for pair in pairs) else parts
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            raise InputError(f"There is no head {unknown[0]!r:.80}. {choices(str(unknown[0]), names)}")
        given = [given[name] for name in names if name in given]
    if not isinstance(given, Sequence | np.ndarray) or len(given) != len(names):
        example = ",".join(f"{name}=..." for name in names[:8])
        raise InputError(f"The action {value!r:.80} is not one for every head. Write it as {example}.")
    return list(given)
