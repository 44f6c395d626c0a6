"""Reading a share that a user typed as a fraction (0.05) or a percentage (5%)."""

from fractions import Fraction
from typing import Any

from stache_verify.runtime.errors import InputError
from stache_verify.space.numbers import exact


def read_share(given: Any, flag: str) -> Fraction | None:
    if given is None:
        return None
    percent = isinstance(given, str) and given.strip().endswith("%")
    share = exact(given.strip()[:-1].strip() if percent else given, flag) / (100 if percent else 1)
    if not 0 <= share <= 1:
        raise InputError(f"{flag} is {given}. Give a fraction from 0 to 1, such as 0.05, or a percentage: 5%.")
    return share
