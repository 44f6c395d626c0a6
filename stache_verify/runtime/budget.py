"""How much time and how many queries a run may spend, and what it is doing now."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from numbers import Integral, Real

from stache_verify.runtime import signals
from stache_verify.runtime.errors import InputError, StacheError
from stache_verify.runtime.pace import Pace, duration

log = logging.getLogger("stache_verify")

Progress = Callable[[str], None]

# Work under way, such as a call of the user's code, may overrun the time limit by the larger of this share and seconds.
_GRACE_SHARE, _GRACE_SECONDS = 0.1, 0.3
_LOADING_GRACE_SECONDS = 30.0  # for the user's Python file, which may import large libraries
_MOST_OWED = 1 / 3  # the largest share of the time limit that a search reserves for its check
_OPTIONAL_SECONDS = 60.0  # the limit for each piece of work that the user did not ask for

# If the user gave no budget, the remaining time is estimated: long work gets a notice, and hopeless work is given up.
TRIAL_SECONDS = 3.0  # how long to measure before an estimate is trusted
_LONG_SECONDS = 60.0
HOPELESS_SECONDS = 86_400.0
_PATIENCE_SECONDS = 30.0  # how long hopeless work still runs, since a counterexample may end it


class Undecided(StacheError):
    """The search must stop short. Engines catch this and report what they know, if anything (exit 3)."""


class Hopeless(Undecided):
    """At its pace the work would take more than a day, and the user gave no budget."""


# The exceptions that end a search early. Use: `except STOPS as stop: reason = budget.stopped_by(stop)`.
STOPS = (Undecided, KeyboardInterrupt, MemoryError)

_spare_memory = [bytes(64 << 20)]  # freed to write a partial result if memory runs out; untouched, so it costs no RAM


_watching: ContextVar["Budget | None"] = ContextVar("watching", default=None)


def running_budget() -> "Budget":
    """The running task's budget. Outside a task, one without limits."""
    return _watching.get() or Budget()


def users_code(what: str) -> AbstractContextManager[None]:
    """Wrap each call of the user's code in this. Under a task's time limit, a call that hangs raises Undecided."""
    budget = _watching.get()
    return nullcontext() if budget is None or signals.alarm_is_set() else budget.calling(what)


def reason_for(stop: BaseException) -> str:
    if isinstance(stop, MemoryError):
        _spare_memory.clear()
        return "memory ran out; narrow the question, or give --time or --max-queries"
    return "interrupted" if isinstance(stop, KeyboardInterrupt) else str(stop)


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
        self._aside = 0.0  # seconds taken off the deadline, and kept for work that follows the search
        self._share_ends = math.inf  # when the current `sharing` block must end
        self._optional_ends = math.inf
        self._progress = progress
        self._stage = "working"
        self.max_queries = max_queries
        self.queries = 0
        self._interrupted = False
        self._owed = 0.0  # seconds reserved for the checker to confirm what has been proved so far
        self._grace, self._slowest_call = max(_GRACE_SECONDS, _GRACE_SHARE * (seconds or 0)), 0.0
        self.policy_seconds = 0.0  # spent in calls of the policy; measured only under a time limit
        self.share_done = 0.0  # the fraction of its work that the latest `following` block finished
        self._paces: list[Pace] = []  # of the open `following` blocks, outermost first
        self._started, self._patience, self._noticed = time.monotonic(), _PATIENCE_SECONDS, False
        self._in_overtime = False

    @property
    def interrupted(self) -> bool:
        return signals.asked_to_stop() or self._interrupted

    @property
    def unlimited(self) -> bool:
        """Whether the user gave neither a time limit nor a limit on queries."""
        return self._seconds is None and self.max_queries is None

    @property
    def seconds_left(self) -> float:
        return min(self._deadline - self._owed, self._share_ends) - time.monotonic()

    @property
    def latest(self) -> float:
        """The `time.monotonic` deadline for extra work after the search. It still leaves the checker its time."""
        return self._deadline - self._owed + max(self._aside, self._grace)

    @property
    def queries_left(self) -> float:
        return math.inf if self.max_queries is None else self.max_queries - self.queries

    def stage(self, text: str) -> None:
        """Name the work in hand, for the progress line."""
        self._stage = text
        self._report()

    def tick(self, needed: float = 0) -> None:
        """Call between batches of work. Raises Undecided once the time is up, or no more than `needed` is left."""
        if self.interrupted:
            raise Undecided("interrupted")
        if self.seconds_left <= needed:
            whose = "its share of the" if self._deadline - self._owed > time.monotonic() else "the"
            raise Undecided(f"{whose} time limit of {self._seconds:g} s was reached")
        if time.monotonic() > self._optional_ends:
            raise Undecided(f"the default effort of {_OPTIONAL_SECONDS:g} s is spent")
        if self.unlimited and not self._in_overtime and self._optional_ends == math.inf:
            self._look_ahead()
        self._report()

    def spend(self, queries: int) -> None:
        if queries > self.queries_left:
            raise Undecided(f"the limit of {self.max_queries:,} queries was reached")
        self.queries += queries
        for pace in self._paces:
            pace.ahead += queries * pace.per_query

    @contextmanager
    def following(self, pace: Pace) -> Iterator[Pace]:
        """Show this work's progress. Without a budget, announce work that looks long, and stop it if it is hopeless."""
        self._paces.append(pace)
        try:
            yield pace
        finally:
            self._paces.pop()
            self.share_done = pace.done / (min(pace.total, 1e300) or 1)

    @contextmanager
    def optional(self) -> Iterator[None]:
        """Limit work that the user did not ask for. The limit is on time, since a state's cost varies hugely."""
        before = self._optional_ends
        self._optional_ends = min(before, time.monotonic() + _OPTIONAL_SECONDS)
        try:
            yield
        finally:
            self._optional_ends = before

    def loaded_in(self, seconds: float, parsing: float = 0) -> None:
        """Charge the `seconds` of loading: at most half the limit, as imports are slow, but at least `parsing`."""
        self._deadline -= max(min(seconds, (self._seconds or 0) / 2), parsing)

    def set_aside(self, seconds: float) -> None:
        """End the search sooner, by up to half of what is left, for work that follows it, such as writing a report."""
        seconds = min(seconds, max(self._deadline - time.monotonic(), 0) / 2)
        self._deadline, self._aside = self._deadline - seconds, self._aside + seconds

    def owe(self, seconds: float) -> None:
        """Reserve time for checking what was just proved, so that the search ends that much sooner."""
        self._owed = min(self._owed + seconds, _MOST_OWED * (self._seconds or 0))

    def settle(self) -> None:
        """Release the reserved time: all that was proved so far has been checked."""
        self._owed = 0.0

    @contextmanager
    def calling(self, what: str, late: str = "gave no answer") -> Iterator[None]:
        """Under a time limit, interrupt a block that overruns it without calling `tick`, such as the user's code.

        The block may overrun by the usual grace, or by four times the slowest earlier call if that is longer.
        """
        if self._seconds is None or signals.alarm_is_set():
            yield
            return
        started, left = time.monotonic(), self._deadline - time.monotonic()
        allowed = (self._seconds if left == math.inf else max(left, 0)) + max(self._grace, 4 * self._slowest_call)
        try:
            with signals.alarm(allowed):
                yield
        except signals.Overdue:
            raise Undecided(f"the {what} {late} within the time limit of {self._seconds:g} s") from None
        self._slowest_call = max(self._slowest_call, time.monotonic() - started)

    @contextmanager
    def calling_policy(self) -> Iterator[None]:
        started = time.monotonic()
        with self.calling("policy"):
            yield
        if self._seconds is not None:
            self.policy_seconds += time.monotonic() - started

    @contextmanager
    def watching(self, loading: bool = False) -> Iterator[None]:
        """Make `users_code` keep to this budget. With `loading`, calls get extra time to import large libraries."""
        token, before = _watching.set(self), (self._grace, self._slowest_call)
        if loading:
            self._grace = _LOADING_GRACE_SECONDS
        try:
            yield
        finally:
            self._grace, self._slowest_call = before
            _watching.reset(token)

    @contextmanager
    def sharing(self, share: float) -> Iterator[None]:
        """Limit a block to this share of the time that is left, so that later work gets some too."""
        before, self._share_ends = self._share_ends, time.monotonic() + share * self.seconds_left
        try:
            yield
        finally:
            self._share_ends = before

    @contextmanager
    def overtime(self, seconds: float = math.inf) -> Iterator[None]:
        """Allow `seconds` more after the search has ended, out of the time set aside or the grace past the limit.

        Without `seconds` the block is for work that must not be lost: it has no limit, and ignores a first Ctrl-C.
        """
        if seconds < math.inf:
            seconds = min(seconds, self.latest - time.monotonic())
        before = self._deadline, self._share_ends, self._optional_ends, self._interrupted, self._in_overtime
        self._optional_ends, self._in_overtime = max(self._optional_ends, time.monotonic() + seconds), True
        self._share_ends = max(self._share_ends, time.monotonic() + seconds)
        self._deadline, self._interrupted = max(self._deadline, time.monotonic() + seconds + self._owed), False
        try:
            with signals.held() if seconds == math.inf else nullcontext():
                yield
        finally:
            self._deadline, self._share_ends, self._optional_ends, self._interrupted, self._in_overtime = before

    @contextmanager
    def unmetered(self) -> Iterator[None]:
        """Charge neither time nor queries for a block, such as work redone from a checkpoint. Ctrl-C still stops it."""
        started, ends = time.monotonic(), (self._deadline, self._share_ends)
        self._deadline, self._share_ends = math.inf, math.inf
        try:
            with self.uncounted():
                yield
        finally:
            self._deadline, self._share_ends = (end + time.monotonic() - started for end in ends)

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Neither count nor limit the queries of a block. Its time still counts."""
        before, self.max_queries = (self.max_queries, self.queries), None
        try:
            yield
        finally:
            self.max_queries, self.queries = before

    def stopped_by(self, stop: BaseException) -> str:
        """Why the search stopped, in words. After Ctrl-C every later stage stops too."""
        self._interrupted |= isinstance(stop, KeyboardInterrupt)
        return reason_for(stop)

    def _look_ahead(self) -> None:
        for pace in self._paces:
            if pace.steady and pace.seconds >= TRIAL_SECONDS and (left := pace.seconds_left or 0) > _LONG_SECONDS:
                outlook = f"at this pace the rest would take about {duration(left)} ({pace.extent} so far)"
                self._notice(f"This is a long run: {outlook}.")
                if left > HOPELESS_SECONDS and pace.seconds >= self._patience:
                    self._patience = TRIAL_SECONDS  # so that many hopeless properties end soon too
                    raise Hopeless(f"{outlook}; ask about fewer states, or give --time to go on for so long")
        if time.monotonic() - self._started > _LONG_SECONDS:
            self._notice("This is a long run.")

    def _notice(self, text: str) -> None:
        if not self._noticed:
            self._noticed = True
            log.info(f"{text} --time SECONDS sets a limit, and Ctrl-C keeps what is done.")

    def _report(self) -> None:
        if self._progress is not None:
            limit = self._deadline - time.monotonic() if not self._in_overtime else math.inf
            extent = [*self._paces[0].phrases(limit)] if self._paces else []
            queries = [f"{self.queries:,} queries"] if self.queries else []
            self._progress(", ".join([self._stage, *extent, *queries]))
