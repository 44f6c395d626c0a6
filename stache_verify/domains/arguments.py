"""Arguments for `gymnasium.make`: as typed on the command line, and as a built-in checks them."""

import ast
import math
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_env_args(texts: Iterable[str] | None) -> dict[str, Any]:
    """Parse `key=value` texts. A value is a number, true, false, none, text, or a comma-separated list of those."""
    arguments: dict[str, Any] = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(f"--env-arg {text[:80]!r} is not key=value. Write it as is_slippery=false.")
        if key in arguments:
            raise InputError(f"--env-arg gives {key} twice. Give it once.")
        arguments[key] = _value(value)
    return arguments


def _value(text: str) -> Any:
    listed = text[0] + text[-1] in ("[]", "()")
    if listed and re.search(r"[\[(]", text[1:]):  # lists in a list, as Python writes them
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise InputError(f"--env-arg cannot read {text[:80]!r}. Write a list as a,b,c.") from None
    if listed or "," in text:
        return [_scalar(part.strip()) for part in (text[1:-1] if listed else text).split(",") if part.strip()]
    return _scalar(text)


def _scalar(text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    if re.fullmatch(r"[-+]?\d{1,30}", text):
        return int(text)
    if re.fullmatch(r"[-+]?\d{1,30}/[1-9]\d{0,30}", text):
        return float(Fraction(text))
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        return float(text)
    return _WORDS.get(text.lower(), text)


class Arguments:
    """A built-in domain's untrusted arguments. The domain's builder reads each that it knows, then calls `finish`."""

    def __init__(self, env_id: str, given: Mapping[str, Any] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise InputError("The environment's arguments are not a dict. Give them as {'is_slippery': False}.")
        self.env_id = env_id
        self._given = dict(given or {})
        self._known: list[str] = []
        self.changed: dict[str, Any] = {}  # the arguments that differ from their defaults, as JSON

    def read(self, key: str, default: Any, convert: Callable[[Any], Any], wanted: str) -> Any:
        """One argument's value. `convert` gives it as JSON, or raises; the error message then asks for `wanted`."""
        self._known.append(key)
        if key not in self._given:
            return default
        try:
            value = convert(self._given[key])
        except (ValueError, TypeError, OverflowError):
            shown = str(self._given[key])[:80]
            raise InputError(f"The argument {key} of {self.env_id} is {shown!r}. Give {wanted}.") from None
        if value != default:
            self.changed[key] = value
        return value

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.read(key, default, _flag, "true or false"))

    def probability(self, key: str, default: float) -> float:
        return float(self.read(key, default, lambda value: number(value, 0, 1), "a number from 0 to 1"))

    def whole(self, key: str, default: int | None, low: int, high: int) -> Any:
        def convert(value: Any) -> int | None:
            return None if value is None and default is None else whole(value, low, high)

        return self.read(key, default, convert, f"a whole number from {low:,} to {high:,}")

    def seed(self) -> int | None:
        """The seed that pins a random layout. It is our own argument, which `gymnasium.make` does not get."""
        seed: int | None = self.whole("seed", None, 0, 2**63 - 1)
        return seed

    def time_limit(self) -> None:
        """Accept `max_episode_steps`. It affects rollouts only, and not the dynamics."""
        self.whole("max_episode_steps", None, 1, limits.EPISODE_STEPS)

    def finish(self) -> dict[str, Any]:
        """Refuse any argument that was not read, and return those for `gymnasium.make`."""
        for key in self._given:
            if key not in self._known:
                remedy = choices(str(key), self._known) if self._known else "It takes none."
                raise InputError(f"{self.env_id} has no argument {str(key)[:80]!r}. {remedy}")
        return {key: value for key, value in self.changed.items() if key != "seed"}


def _flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_ | Integral) or value not in (0, 1):
        raise ValueError(value)
    return bool(value)


def number(value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not (math.isfinite(value) and low <= float(value) <= high)
    ):
        raise ValueError(value)
    return float(value)


def whole(value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(value)
    return int(value)
