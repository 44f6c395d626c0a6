"""An audit in plain words, for every form of report."""

from collections.abc import Iterator

from stache_verify.report.wording import actions
from stache_verify.results.audit import Audit, BrittleState, Mismatch
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.results.sentences import counted, state_text

_SCOPES = {"valid": "valid state", "reachable": "reachable state", "rollouts": "visited state", "log": "logged state"}
_MISLEADING = 0.05  # the share of rows that may flip by rounding before the grid is said to mislead
_VISITS = {
    "log": "rows of the log",
    "rollouts": "steps of the rollouts",
    "dynamics": "expected in an episode",
    "uniform": "1 for every state",
}


def scope_text(result: Audit) -> str:
    if not result.states:  # the budget ended first
        return f"The {_SCOPES[result.over]}s were not counted."
    states = counted(result.states, _SCOPES[result.over])
    if result.reason is not None and result.over in ("reachable", "rollouts"):
        states = f"At least {states}"
    if result.action_tolerance is not None:
        return f"{states}. A flip is {actions.another(result.action_tolerance)}."
    if result.regions is None:
        return f"{states}; their regions were not counted."
    return f"{states} in {counted(result.regions, 'region')}."


def undecided_text(result: Audit) -> str:
    left = f"; {counted(result.undecided, 'state')} without a radius" if result.undecided else ""
    return f"Unknown: {result.reason}{left}."


def rows_text(result: Audit) -> str:
    """Empty where the scope has no rows."""
    if result.rows is None:
        return ""
    rows = counted(result.rows, "row" if result.returns is None else "step")
    if result.returns:
        mean = sum(result.returns) / len(result.returns)
        rows += f" in {counted(len(result.returns), 'episode')} with a mean return of {mean:.6g}"
    flips = f"{result.rounding_flips:,} with {actions.another(result.action_tolerance)} once rounded to the grid"
    if untried := result.rows - (result.outside or 0) - (result.rounded_rows or 0):
        flips += f", out of {result.rounded_rows:,} that were tried; {untried:,} were not"
    return f"{rows}: {result.outside:,} outside the domain, {flips}."


def grid_notice(result: Audit) -> str:
    """Empty unless rounding changes the action of many rows."""
    flips, tried = result.rounding_flips or 0, result.rounded_rows or 0
    if flips <= _MISLEADING * tried:
        return ""
    return (
        f"The grid misleads: rounding to it changes the action of {flips / tried:.0%} of the {tried:,} rows that were "
        "tried, so these radii describe states that the policy did not meet. Audit the rows as they are with "
        "--tolerance SENSOR=ERROR, or draft a finer grid with `init --states`."
    )


def log_text(result: Audit | SensorAudit) -> str:
    """Empty where the scope is no log."""
    if result.log_mismatches is None:
        return "No action was compared: the log has none." if result.over == "log" else ""
    compared = (result.rows or 0) - (result.uncompared or 0)
    if not compared:
        return "No logged action was compared."
    among = ""
    if result.uncompared:
        among = f" of the {compared:,} compared. {counted(result.uncompared, 'row')} could not be compared"
    if result.log_mismatches:
        return f"The logged action is not the policy's in {counted(result.log_mismatches, 'row')}{among}."
    return f"No logged action differs from the policy's{among and ' in any row'}{among}."


def decided_text(result: Audit) -> str:
    """Empty if every state has its radius."""
    if not result.undecided:
        return ""
    return f"Only the {result.states - result.undecided:,} of {result.states:,} states that have a radius are counted."


def mismatch_text(mismatch: Mismatch) -> str:
    both = f"logged {mismatch.logged}, but the policy takes {mismatch.action}"
    place = str(mismatch.place)
    return f"{place[0].upper()}{place[1:]}: {state_text(mismatch.state)}: {both}"


def flip_text(brittle: BrittleState, tolerance: actions.Amounts) -> str:
    """Such as "col 1 → 2: north"."""
    other = brittle.counterfactual
    changes = (f"{name} {was} → {other.state[name]}" for name, was in brittle.state.items() if was != other.state[name])
    return f"{', '.join(changes)}: {actions.instead(brittle.action, other.action, tolerance)}"


def ranking_text(result: Audit) -> str:
    cost = {None: "not known, so 1", "dynamics": "the discounted return lost by one flip"}.get(
        result.cost_from, f"the gap in the policy's {result.cost_from}"
    )
    total = sum(count for radius, count in result.radius_histogram.items() if radius is not None)
    part = ""
    if result.ranked < total:
        part = f" The {result.ranked:,} states with the most visits and least radii are ranked."
    if result.undecided:
        part += f" The {counted(result.undecided, 'undecided state')} may be riskier."
    return f"Risk is visits × cost / radius². Visits: {_VISITS[result.visits_from]}. Cost: {cost}.{part}"


def checks(result: Audit) -> Iterator[tuple[str, str, str, list[str]]]:
    """For a CI system: (name, status, message, details)."""
    status = "proved" if result.reason is None else "unknown"
    radii = [f"Radius {label}: {counted(count, 'state')}" for label, count in radius_bins(result, 20)]
    message = scope_text(result) if result.reason is None else undecided_text(result)
    yield "every state has its radius", status, message, [rows_text(result), *radii]
    yield from log_checks(result, status)


def log_checks(result: Audit | SensorAudit, status: str) -> Iterator[tuple[str, str, str, list[str]]]:
    """`status` is that of the audit's own work."""
    if result.log_mismatches is not None:
        status = "violated" if result.log_mismatches else status if result.uncompared else "proved"
        yield "the logged actions are the policy's", status, log_text(result), [*map(mismatch_text, result.mismatches)]


def radius_bins(result: Audit, most: int) -> list[tuple[str, int]]:
    """At most so many bins of equal width, then the states without a counterfactual and the undecided."""
    counts = {radius: count for radius, count in result.radius_histogram.items() if radius is not None}
    width = 1 if len(counts) <= most else -(-max(counts) // most)
    bins: dict[str, int] = {}
    for radius, count in counts.items():
        first = (radius - 1) // width * width + 1
        label = f"{first:,}" if width == 1 else f"{first:,}..{first + width - 1:,}"
        bins[label] = bins.get(label, 0) + count
    rest = (("none", result.radius_histogram.get(None, 0)), ("undecided", result.undecided))
    return [*bins.items(), *((label, count) for label, count in rest if count)]
