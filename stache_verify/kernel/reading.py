"""How the kernel rejects a certificate, and how it reads values from a file that it does not trust."""

import json
import re
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array

Json = dict[str, Any]


class Rejected(Exception):
    """The certificate's claim is false, or its proof does not establish it. The message names the fault."""


class RuntimeMismatch(Rejected):
    """The policy, as it runs, does not do what its graph says."""


class Confirmed(NamedTuple):
    scope: list[str]  # what was confirmed, a sentence each
    proved: bool  # nothing in the claim is violated or unknown
    claim: Json  # as it was confirmed


class About(float):
    """A control's value as computed here. The value in a certificate need only be close, as machines differ."""

    def matches(self, stated: Any) -> bool:
        return type(stated) in (int, float) and abs(stated - self) <= 1e-4 * max(1, abs(self))


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Rejected(fault)


def fields(value: Any, what: str, *keys: str) -> list[Any]:
    """The values of an object that has these keys and no other."""
    exact = isinstance(value, dict) and value.keys() == set(keys)
    require(exact, f"{what} does not have just {', '.join(keys)}")
    return [value[key] for key in keys]


def list_of(value: object, *types: type) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= set(types)


def whole_number(value: object, what: str, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise Rejected(f"{what} is not a whole number from {least} to {most}")
    return value


def vector(value: Any, what: str, length: int, least: int, most: int) -> Array:
    """A list of `length` whole numbers from `least` to `most`, as an array."""
    fits = list_of(value, int) and len(value) == length > 0
    limit = most if most < 2**63 else "its denominator"
    fault = f"{what} is not {length} whole numbers from {least} to {limit}"
    require(fits and least <= min(value) and max(value) <= most, fault)
    return np.array(value, np.int64 if most < 2**62 else object)


def require_same(claimed: object, found: object, what: str) -> None:
    """Require equality as JSON: true is not 1, and no key may be missing or extra."""
    if isinstance(claimed, dict) and isinstance(found, dict):
        if odd := sorted(claimed.keys() ^ found.keys()):
            raise Rejected(f"{what} has unknown or missing keys: {', '.join(odd)[:200]}")
        for key in found:
            require_same(claimed[key], found[key], f"{what}.{key}")
    elif isinstance(claimed, list) and isinstance(found, list):
        if len(claimed) != len(found):
            raise Rejected(f"{what} lists {len(claimed)} entries, but there are {len(found)}")
        for index, (ours, theirs) in enumerate(zip(claimed, found, strict=True)):
            require_same(ours, theirs, f"{what}[{index}]")
    elif not _same_value(claimed, found):
        stated, due = json.dumps(claimed)[:200], json.dumps(found)[:200]
        raise Rejected(f"{what} is {stated}, but the checker finds {due}")


def _same_value(claimed: object, found: object) -> bool:
    if isinstance(found, About):
        return found.matches(claimed)
    return bool(claimed == found) and isinstance(claimed, bool) == isinstance(found, bool)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def on_one_line(text: str) -> str:
    """An expression on one line. It is quoted as JSON if joining its lines could change a comment or a label in it."""
    joined = " ".join(text.split())
    return joined if joined == text or not re.search("[#'\"]", text) else json.dumps(text)


def quoted_if_odd(name: str) -> str:
    """Quote a name that has separators or unprintable characters, so that it cannot pass for a list or a verdict."""
    plain = name.isprintable() and name == name.strip() and not re.search(r'^$|[,:;"\[\\]', name)
    return name if plain else json.dumps(name, ensure_ascii=False)
