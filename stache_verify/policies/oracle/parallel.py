"""An oracle's batches, answered by workers. Each worker has its own oracle, which settles near ties as ours does."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

from stache_verify.kernel.arrays import Array, States
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.workers.job import Job
from stache_verify.runtime.workers.team import WORTH_SENDING, Team


class Answerer(Protocol):
    """What is needed of an Oracle here."""

    budget: Budget
    guard: Any
    pinned: bool

    @property
    def blank(self) -> Callable[[Budget], "Answerer"]: ...
    def fresh(self, kind: bytes, states: States) -> Array: ...


class ParallelAnswers:
    def __init__(self, oracle: Answerer, team: Team) -> None:
        plain = oracle.pinned and oracle.guard.forward is not None
        self.team, self._job = team, Job(partial(oracle.blank, Budget()), _answer, plain)
        self._pace = 0.0  # seconds per row, in the last batch that this process answered

    def worked(self, rows: int, seconds: float, total: int) -> None:
        """Record that this process took `seconds` for `rows` states, out of a request for `total`."""
        self._pace = seconds / rows
        if self._pace * total >= WORTH_SENDING:
            self.team.worked(seconds, self._job)

    def wanted(self, rows: int) -> bool:
        return rows > 1 and self._pace * rows >= WORTH_SENDING and self.team.wanted(self._pace * rows, self._job)

    def answers(
        self, oracle: Answerer, kind: bytes, states: States, first: int, batch: int
    ) -> Iterator[tuple[slice, Array]]:
        """Yield (rows, answers) for `states[first:]`, in batches of at most `batch`."""
        rows = min(batch, -(-(len(states) - first) // self.team.shares))
        items = [(kind, states[start : start + rows]) for start in range(first, len(states), rows)]
        answers = self.team.map(self._job, items, lambda item: (oracle.fresh(*item), 0))
        for start, (found, ties) in zip(range(first, len(states), rows), answers, strict=True):
            oracle.budget.spend(len(found))
            oracle.guard.near_ties += ties
            yield slice(start, start + len(found)), found


def _answer(oracle: Answerer, item: tuple[bytes, States]) -> tuple[Array, int]:
    before = oracle.guard.near_ties
    return oracle.fresh(*item), oracle.guard.near_ties - before
