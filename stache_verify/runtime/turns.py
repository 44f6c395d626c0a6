"""Several jobs under one time limit. Each gets an even share, and what one leaves goes to those that need more.

A job that runs out of time starts again at its next turn. So the first turns are short: they finish the easy jobs, and
show how far the others get. Those nearest to finishing go next, so the hardest job gets all the time that remains.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from stache_verify.runtime.budget import Budget

T = TypeVar("T")

_FIRST_TURN = 0.15  # the length of a job's first turn, as a fraction of an even share of the time
_SHORTEST_TURN = 1.0  # seconds: the shortest first turn, unless an even share is shorter still


def in_turns(
    budget: Budget, jobs: Sequence[Callable[[], T]], worth: Callable[[T], Any], last: Callable[[], T] | None = None
) -> list[T]:
    """Each job's best result, ranked by `worth`. A job must return when its time is up. `last` gets only one turn."""
    results: dict[int, T] = {}
    every = [*jobs, *([last] if last else [])]
    reached = dict.fromkeys(range(len(every)), -1.0)  # unfinished job -> the fraction it got done in its latest turn

    def take_turn(number: int, share: float) -> None:
        budget.share_done = 0.0
        with budget.sharing(share):
            found, cut_short = every[number](), budget.seconds_left <= 0
        results[number] = max(found, results.get(number, found), key=worth)
        reached[number] = budget.share_done
        if not cut_short or every[number] is last:
            del reached[number]

    if len(every) > 1 and 0 < budget.seconds_left < math.inf:
        for number in range(len(jobs)):
            short = max(_FIRST_TURN / len(every), _SHORTEST_TURN / max(budget.seconds_left, _SHORTEST_TURN))
            take_turn(number, min(short, 1 / (len(every) - number)))
    while reached:
        order = sorted(reached, key=lambda number: -reached[number])
        for place, number in enumerate(order):
            if number in results and (budget.seconds_left <= 0 or budget.interrupted):
                del reached[number]
            else:
                take_turn(number, 1 / (len(order) - place))
    return [results[number] for number in range(len(every))]
