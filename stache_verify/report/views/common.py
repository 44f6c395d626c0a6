"""The phrases and blocks that several views share."""

from collections.abc import Mapping, Sequence

from stache_verify.kernel.reading import counted
from stache_verify.kernel.space import State
from stache_verify.report.text import Inline, Styled, marked, warning
from stache_verify.results.readable import large, reading

CROSS_CHECK = {
    "agreed": "both engines agree",
    "partial": "both engines agree as far as compared",
    "skipped": "no second engine",
}
BOX_HEADING = "where (a factor that is not named takes any value)"
_STEPS_AT_EACH_END = 20


def tally(statuses: Sequence[str], order: Sequence[str]) -> str:
    """How often each status occurs, in the given order: "2 violated, 1 proved"."""
    return ", ".join(f"{count:,} {word}" for word in order if (count := statuses.count(word)))


def size_text(size: int, exact: bool) -> str:
    """A count, with "≥" before it if it is only a lower bound."""
    return large(size) if exact else f"≥ {large(size)}"


def undecided(reason: str | None) -> Styled | None:
    return None if reason is None else warning(f"Undecided: {reason.rstrip('.')}. Below is only what is known so far.")


def moves(old: State, new: State, units: Mapping[str, str] | None = None) -> Inline:
    """The factors that differ between two states: "col 1 → 2, row 0 → 1". `units` has text to append, by factor."""
    parts: list[Inline] = []
    for name in (name for name in old if old[name] != new[name]):
        parts += [", ", f"{name} ", marked(f"{reading(old[name])} → {reading(new[name])}"), (units or {}).get(name, "")]
    return tuple(parts[1:])


def effort(queries: int, bounded_cells: int, near_ties: int) -> str:
    cells = f" and {counted(bounded_cells, 'bounded cell')}" if bounded_cells else ""
    ties = f" ({counted(near_ties, 'near tie')})" if near_ties else ""
    return f"{counted(queries, 'query', 'queries')}{ties}{cells}"


def without_bounds(why: str | None, many_queries: bool) -> list[str]:
    """A note on why the policy could not be bounded. It is left out unless that made the search use many queries."""
    return [f"No bounds were used, only queries: {why}."] if why and many_queries else []


def shown_steps(count: int, kept: int | None = None) -> list[int | None]:
    """The steps to show of a long run: both ends and the `kept` step, with None for each gap."""
    ends = {*range(min(count, _STEPS_AT_EACH_END)), *range(max(0, count - _STEPS_AT_EACH_END), count), kept or 0}
    shown: list[int | None] = []
    for number in sorted(ends):
        shown += [number] if number == 0 or number - 1 in ends else [None, number]
    return shown
