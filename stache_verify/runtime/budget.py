"""How much time and how many queries a run may spend, and what it is doing now."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real

from stache_verify.runtime.errors import InputError

Progress = Callable[[str], None]


class Undecided(Exception):
    """The search must stop short. Engines catch this and report what they know; it never reaches the user."""


# Ctrl-C ends a search as a spent budget does: `except STOPS as stop: reason = budget.stopped_by(stop)`.
STOPS = (Undecided, KeyboardInterrupt)


class Budget:
    def __init__(
        self, seconds: float | None = None, max_queries: int | None = None, progress: Progress | None = None
    ) -> None:
        if seconds is not None and not (isinstance(seconds, Real) and seconds > 0):
            raise InputError(f"The time limit is {seconds!r}. Give --time a positive number of seconds.")
        if max_queries is not None and not (isinstance(max_queries, Integral) and max_queries >= 1):
            raise InputError(f"The query limit is {max_queries!r}. Give --max-queries a whole number from 1.")
        self._seconds = seconds
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds
        self._share_ends = math.inf  # of the work in hand
        self._progress = progress
        self._stage = "working"
        self.max_queries = max_queries
        self.queries = 0
        self.interrupted = False

    @property
    def seconds_left(self) -> float:
        return min(self._deadline, self._share_ends) - time.monotonic()

    @property
    def queries_left(self) -> float:
        return math.inf if self.max_queries is None else self.max_queries - self.queries

    def stage(self, text: str) -> None:
        """Name the work in hand, for the progress line."""
        self._stage = text
        self._report()

    def tick(self) -> None:
        """Call between batches of work. Raises Undecided once the time is up."""
        if self.interrupted:
            raise Undecided("interrupted")
        if self.seconds_left <= 0:
            whose = "its share of the" if self._deadline > time.monotonic() else "the"
            raise Undecided(f"{whose} time limit of {self._seconds:g} s was reached")
        self._report()

    def spend(self, queries: int) -> None:
        if queries > self.queries_left:
            raise Undecided(f"the limit of {self.max_queries:,} queries was reached")
        self.queries += queries

    @contextmanager
    def sharing(self, share: float) -> Iterator[None]:
        """Work that may take only this share of the time that is left, so that what follows it gets some too."""
        before, self._share_ends = self._share_ends, time.monotonic() + share * self.seconds_left
        try:
            yield
        finally:
            self._share_ends = before

    @contextmanager
    def overtime(self, seconds: float = math.inf) -> Iterator[None]:
        """At least so long, whatever the clock says. Checking what a search found gets all it needs, Ctrl-C apart."""
        before = self._deadline, self._share_ends, self.interrupted
        self._share_ends = max(self._share_ends, time.monotonic() + seconds)
        self._deadline, self.interrupted = max(self._deadline, time.monotonic() + seconds), False
        try:
            yield
        finally:
            self._deadline, self._share_ends, self.interrupted = before

    @contextmanager
    def unmetered(self) -> Iterator[None]:
        """For work that an earlier run paid for: the clock stands still and no query counts. Ctrl-C still stops it."""
        started, ends, spent = time.monotonic(), (self._deadline, self._share_ends), (self.max_queries, self.queries)
        self._deadline, self._share_ends, self.max_queries = math.inf, math.inf, None
        try:
            yield
        finally:
            self._deadline, self._share_ends = (end + time.monotonic() - started for end in ends)
            self.max_queries, self.queries = spent

    def stopped_by(self, stop: BaseException) -> str:
        """Why the search stopped, in words. After Ctrl-C every later stage stops too."""
        if isinstance(stop, KeyboardInterrupt):
            self.interrupted = True
            return "interrupted"
        return str(stop)

    def _report(self) -> None:
        if self._progress is not None:
            self._progress(f"{self._stage}, {self.queries:,} queries")
