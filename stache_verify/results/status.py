"""The verdict of a task."""

from enum import StrEnum
from typing import NoReturn


class Status(StrEnum):
    """Compare it with a word (`result.status == "proved"`). It has no truth value, so "unknown" cannot pass an `if`."""

    PROVED = "proved"
    VIOLATED = "violated"
    UNKNOWN = "unknown"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    SAME = "same"
    CHANGED = "changed"
    TESTED = "tested"

    def __bool__(self) -> NoReturn:
        raise TypeError(f'A status has no truth value. Compare it with a word, as in status == "{self.value}".')
