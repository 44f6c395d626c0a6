"""The reasons for a decision in plain words, for every form of report."""

from collections.abc import Sequence

from stache_verify.report.wording import actions
from stache_verify.results.explanation import Counterfactual
from stache_verify.results.readable import reading
from stache_verify.results.reasons import Names, Reasons
from stache_verify.results.sentences import counted

_NAMED = 12  # factors in one sentence


def listing(parts: Sequence[str]) -> str:
    if len(parts) > _NAMED:
        parts = [*parts[: _NAMED - 1], f"{len(parts) - _NAMED + 1:,} more"]
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def values(result: Reasons, names: Names) -> str:
    """Such as "row = 0 and passenger = Y"."""
    return listing([f"{name} = {reading(result.state[name])}" for name in names])


def headline(result: Reasons, action: str) -> str:
    """Such as "south, because row = 0 and passenger = Y, whatever the rest", from the smallest sufficient set."""
    held = result.sufficient[0] if result.sufficient else result.best_sufficient
    if held is None:
        return f"{action}, for no reason that is proved yet"
    if result.action_tolerance is not None:
        action += " to within the tolerance"
    near = "" if result.reach is None else f" within {counted(result.reach, 'step')} each"
    if not held:
        return f"{action}, whatever the factors{near}"
    rest = "" if len(held) == len(result.state) else f", whatever the rest{near}"
    return f"{action}, because {values(result, held)}{rest}"


def reach_text(reach: int) -> str:
    return f"only states with each factor within {counted(reach, 'step')} of this one count"


def tally(result: Reasons, family: Sequence[Names]) -> str:
    return counted(len(family), "minimal set") + ("" if result.complete else " so far")


def no_contrast(result: Reasons) -> str:
    return actions.nowhere(result.action_tolerance, "valid state" if result.reach is None else "state within reach")


def moves(result: Reasons, names: Names, witness: Counterfactual) -> str:
    """Such as "col 1 → 2 and row 0 → 1"."""
    return listing([f"{name} {reading(result.state[name])} → {reading(witness.state[name])}" for name in names])


def outcome(result: Reasons, witness: Counterfactual) -> str:
    return actions.instead(result.action, witness.action, result.action_tolerance)


def effort_text(result: Reasons) -> str:
    factors, bounded = len(result.state), result.context.cells_bounded
    subsets = f"{2**factors:,}" if factors <= 30 else f"2^{factors}"
    cells = f" and {counted(bounded, 'bounded cell')}" if bounded else ""
    ties = f", {counted(result.near_ties, 'near tie')}" if result.near_ties else ""
    queries = counted(result.queries, "query", "queries")
    return f"{result.sets_tried:,} of the {subsets} sets of factors tried, with {queries}{cells}{ties}"
