"""The sentences that the terminal and the HTML report share."""

from stache_verify.report.wording import actions
from stache_verify.results.explanation import Counterfactual, Explanation, Region
from stache_verify.results.readable import large, reading
from stache_verify.results.sentences import counted, shares_text
from stache_verify.space.numbers import exact_text
from stache_verify.space.space import State

CROSS_CHECK = {
    "agreed": "both engines agree",
    "partial": "both engines agree as far as compared",
    "skipped": "one engine",
}
TUBE_ENDINGS = {
    "terminated": "until the episode ends",
    "repeat": "until a state repeats",
    "steps": "as far as --steps allows",
    "budget": "until the search stopped",
}


def state_in_words(state: State) -> str:
    return ", ".join(f"{name} {reading(value)}" for name, value in state.items())


def counterfactual_text(result: Explanation, counterfactual: Counterfactual) -> str:
    """Such as "col 1 → 2", with the change in the factor's own units where a step is not 1."""
    parts = []
    for factor, old, new in zip(
        result.context.domain.space.factors, result.context.seed, counterfactual.codes, strict=True
    ):
        if old != new:
            change = factor.number(new) - factor.number(old)
            units = f" ({'+' if change > 0 else ''}{exact_text(change)})" if factor.fractional else ""
            parts.append(f"{factor.name} {factor.value(old)} → {factor.value(new)}{units}")
    return ", ".join(parts)


def radius_text(result: Explanation) -> str:
    tolerance = result.action_tolerance
    change = actions.another(tolerance) if result.target is None else f"the action {result.target}"
    if result.counterfactual_count is None:
        most = f", at most {result.radius_at_most:,}" if result.radius_at_most else ""
        return f"at least {result.radius_at_least:,}{most}"
    if result.radius is None:
        states = "valid state with those factors" if result.freeze else "valid state"
        return f"none: {actions.nowhere(tolerance, states, change)}"
    return f"{result.radius:,}: the nearest state with {change} is {counted(result.radius, 'step')} away"


def region_text(region: Region) -> str:
    if region.complete:
        return f"{counted(region.size, 'state')}, with {region.boundary:,} on its boundary"
    if region.members.bracket is not None:
        frame = region.members.frame
        whole = frame.ball(frame.diameter)
        sizes = f"from {large(region.size)} to {large(region.size_at_most, up=True)} states"
        if region.size == region.size_at_most:
            sizes = counted(region.size, "state")
        grid = "the grid with those factors frozen" if frame.frozen else "the grid"
        return f"{sizes}, which is {shares_text(region.size / whole, region.size_at_most / whole)} of {grid}"
    ball = "" if region.members.ball is None else f": all within distance {region.members.ball:,}"
    return f"at least {counted(region.size, 'state')}{ball} (not mapped in full)"


def extents(region: Region) -> list[tuple[str, str, str]]:
    """For each free factor of a bracketed region: its name, the range that it is shown to reach, and its limits."""
    bracket, frame = region.members.bracket, region.members.frame
    if bracket is None:
        return []
    found = []
    for i, factor in enumerate(frame.space.factors):
        reached, limits = (
            f"{factor.value(lo[i])}..{factor.value(hi[i])}" for lo, hi in (bracket.reached, bracket.limits)
        )
        if i not in frame.frozen:
            found.append((factor.name, reached, limits))
    return found


def effort_text(result: Explanation) -> str:
    ties = f", {counted(result.near_ties, 'near tie')}" if result.near_ties else ""
    bounded = result.context.cells.get("bounded", 0)
    cells = f" and {counted(bounded, 'bounded cell')}" if bounded else ""
    queries = counted(result.queries, "query", "queries")
    return f"{queries}{cells} for a ball of {counted(result.ball, 'state')}{ties}; {CROSS_CHECK[result.cross_check]}"
