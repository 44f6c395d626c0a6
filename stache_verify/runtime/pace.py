"""How far a piece of work is, and how long the rest will take at its measured rate."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

_UNITS = (("years", 365 * 86_400), ("days", 86_400), ("h", 3_600), ("min", 60))


@dataclass
class Pace:
    """The code that does the work calls `advance`, and may correct `total` as it learns more."""

    total: float  # infinite while it is not known
    unit: str | None  # None to show a percentage
    steady: bool = True  # whether each unit costs about the same, so that an estimate can be acted on
    per_query: float = 0.0  # units of work per query, so that a slow policy shows progress within a batch
    done: float = 0.0
    ahead: float = 0.0  # progress estimated from queries since the last `advance`
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self._marks = [(self.started, self.done)] * 2  # two recent (time, progress) samples; the older gives the rate

    def advance(self, units: float = 1) -> None:
        self.done, self.ahead = self.done + units, 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def seconds_left(self) -> float | None:
        """Estimated from the recent rate, since workers and caches change it. None if there is no rate or total yet."""
        now, reached = time.monotonic(), self.done + self.ahead
        if now - self.started > 2 * (self._marks[1][0] - self.started):
            self._marks = [self._marks[1], (now, reached)]
        since, before = self._marks[0]
        if self.total == math.inf or reached <= before:
            return None
        return (now - since) * max(min(self.total, 1e300) - reached, 0) / (reached - before)

    def phrases(self, limit: float) -> Iterator[str]:
        """The parts of a progress line. `limit` is the seconds until the work is stopped."""
        if self.total < math.inf:
            yield self.extent
        if (left := self.seconds_left) is not None:
            yield f"about {duration(left)} left" + (f" but {duration(max(limit, 0))} allowed" if limit < left else "")

    @property
    def extent(self) -> str:
        reached = min(self.done + self.ahead, self.total)
        if self.unit is None:
            return f"about {math.floor(1000 * min(reached / (self.total or 1), 0.999)) / 10}% proved"
        return f"{_count(reached)} of {_count(self.total)} {self.unit}"


def duration(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{_count(seconds / length)} {unit}"
    return f"{math.ceil(seconds)} s"


def _count(number: float) -> str:
    return f"{int(number):,}" if number < 1e12 else f"{min(number, 1e300):.1e}".replace("e+", "e")
