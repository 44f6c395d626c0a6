"""An audit: how the radii are spread, which factors flip decisions, and where a flip costs most."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from stache_verify.kernel.reading import counted
from stache_verify.report.document import Block, Cell, Document, Fact, Figure, PageOnly, Section, SideBySide, Table
from stache_verify.report.figures.charts import Bar, bars
from stache_verify.report.text import marked, note, strong, warning
from stache_verify.report.views import actions
from stache_verify.report.views.common import moves, undecided
from stache_verify.report.views.policy_maps import policy_section
from stache_verify.results.audit import Audit, BrittleRegion, BrittleState, LogMismatch
from stache_verify.results.readable import number, state_text
from stache_verify.results.sensor_audit import SensorAudit

_RADIUS_BINS, _FACTORS = 12, 12
_MISLEADING = 0.05  # warn of a coarse grid if rounding to it changes the action in more than this share of the rows
_SCOPES = {"valid": "valid state", "reachable": "reachable state", "rollouts": "visited state", "log": "logged state"}
_VISITS = {
    "log": "rows of the log",
    "rollouts": "steps of the rollouts",
    "dynamics": "expected in an episode",
    "uniform": "1 for every state",
}


def view(result: Audit) -> Document:
    sections = [SideBySide([_radii(result), _factors(result)]), _ranking(result), PageOnly(lambda: _map(result))]
    notice = grid_notice(result)
    return audit_document(result, radius_text(result), [notice and warning(notice), *facts(result)], sections)


def audit_document(
    result: Audit | SensorAudit, found: str, overview: Iterable[Block], sections: Iterable[Block]
) -> Document:
    """The document of either kind of audit. `found` is the headline, unless a logged action is not the policy's."""
    # An audit proves no property, so a finished one is not called "proved".
    verdict = {"violated": "mismatch", "unknown": "unknown"}.get(result.status, "audited")
    headline, second = (log_text(result), found) if result.log_mismatches else (found, log_text(result))
    mismatches = Table(
        ("where", "state", "logged", "the policy's"),
        result.mismatches,
        lambda row: (str(row.place), row.state, marked(str(row.logged)), str(row.action)),
        summary_rows=5,
        rest=lambda shown: f"and {more:,} more" if (more := (result.log_mismatches or 0) - shown) else "",
        line=mismatch_text,
    )
    sections = [Section("Logged actions that are not the policy's", mismatches), *sections]
    overview = [undecided(result.reason), second, *overview]
    return Document("Audit", verdict, headline, result.assumptions, overview, sections)


def radius_text(result: Audit) -> str:
    scope, radii = counted(result.states, _SCOPES[result.over]), [r for r in result.radius_histogram if r is not None]
    if result.reason is not None:
        return f"The audit of {scope} is incomplete." if result.states else "The audit is incomplete."
    if not radii:
        return f"None of {scope} has a counterfactual."
    count = result.radius_histogram[min(radii)]
    away = f"{counted(min(radii), 'step')} from {actions.another(result.action_tolerance)}"
    return f"{count:,} of {scope} {'is' if count == 1 else 'are'} {away}."


def log_text(result: Audit | SensorAudit) -> str:
    """How the logged actions compare with the policy's, in a sentence. Empty if the scope is not a log."""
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


def mismatch_text(mismatch: LogMismatch) -> str:
    both, place = f"logged {mismatch.logged}, but the policy takes {mismatch.action}", str(mismatch.place)
    return f"{place[0].upper()}{place[1:]}: {state_text(mismatch.state)}: {both}"


def grid_notice(result: Audit) -> str:
    """A warning that the grid is too coarse. Empty unless rounding changes the action of many rows."""
    flips, tried = result.rounding_flips or 0, result.rounded_rows or 0
    if flips <= _MISLEADING * tried:
        return ""
    return (
        f"The grid misleads: rounding to it changes the action of {flips / tried:.0%} of the {tried:,} rows that were "
        "tried, so these radii describe states that the policy did not meet. Audit the rows as they are with "
        "--tolerance SENSOR=ERROR, or draft a finer grid with `init --states`."
    )


def facts(result: Audit) -> Iterator[Fact]:
    at_least = "at least " * (result.reason is not None and result.over in ("reachable", "rollouts"))
    left = f"; {counted(result.undecided, 'state')} without a radius" if result.undecided else ""
    yield Fact("States", f"{at_least}{result.states:,}" if result.states else "not counted", left)
    change = actions.another(result.action_tolerance)
    if result.action_tolerance is None:
        yield Fact("Regions", "not counted" if result.regions is None else f"{result.regions:,}")
    else:
        yield Fact("A flip", change)
    if result.rows is not None:
        label = "Rows" if result.returns is None else "Steps"
        yield Fact(label, f"{result.rows:,}", f", with {result.outside:,} outside the domain")
        remark = f" of {result.rounded_rows:,} tried have {change} once rounded to the grid"
        if untried := result.rows - (result.outside or 0) - (result.rounded_rows or 0):
            remark += f"; {untried:,} were not tried"
        yield Fact("Rounding flips", f"{result.rounding_flips:,}", remark)
    if result.returns:
        mean = sum(result.returns) / len(result.returns)
        yield Fact("Mean return", number(mean, 6), f" in {counted(len(result.returns), 'episode')}")


def radius_bars(result: Audit) -> list[Bar]:
    """A histogram of the radii, followed by a bar for the states with no counterfactual and one for undecided ones."""
    radii = {radius: count for radius, count in result.radius_histogram.items() if radius is not None}
    width, counts = -(-max(radii, default=1) // _RADIUS_BINS), Counter[int]()
    for radius, count in radii.items():
        counts[(radius - 1) // width] += count
    rows = [
        Bar(f"{i + 1:,}" if width == 1 else f"{i * width + 1:,}..{(i + 1) * width:,}", counts[i], f"{counts[i]:,}")
        for i in range(max(counts, default=-1) + 1)
    ]
    rest = (("none", result.radius_histogram.get(None, 0)), ("undecided", result.undecided))
    return rows + [Bar(label, count, f"{count:,}", "wall", hollow=True) for label, count in rest if count]


def _radii(result: Audit) -> Block:
    rows, caption = radius_bars(result), "How many states have each radius."
    return Section("Radius", Figure("histogram", caption, bars(rows), rows)) if rows else None


def _factors(result: Audit) -> Block:
    shown = [each for each in result.factors[:_FACTORS] if each.share is not None]
    rows = [Bar(each.factor, each.states, f"{each.states:,} ({each.share:.0%})") for each in shown]
    caption = "The states in which some minimal counterfactual changes the factor."
    if result.undecided:
        decided = result.states - result.undecided
        caption += f" Only the {decided:,} of {result.states:,} states that have a radius are counted."
    if len(result.factors) > _FACTORS:
        caption += f" The first {_FACTORS} of {len(result.factors):,} factors."
    return Section("Which factors flip decisions", Figure("factors", caption, bars(rows), rows)) if rows else None


def _ranking(result: Audit) -> Block:
    def cells(region: BrittleRegion, worst: BrittleState) -> list[Cell]:
        size = f"{region.states:,}" + (f" of {region.size:,}" if region.size not in (None, region.states) else "")
        flip = actions.instead(worst.action, worst.counterfactual.action, result.action_tolerance)
        return [
            None if region.region is None else [f"#{region.region}", note(size)],
            strong(number(region.risk if worst is region.worst[0] else worst.risk, 3)),
            [state_text(worst.state, ", "), *([note(f"first at {worst.place}")] if worst.place else [])],
            str(worst.action),
            f"{worst.radius:,}",
            (moves(worst.state, worst.counterfactual.state), f": {flip}"),
            number(worst.visits, 3),
            None if worst.cost is None else number(worst.cost, 3),
        ]

    headings = ("region, states", "risk", "state", "action", "radius", "nearest flip", "visits", "cost")
    per_region = 3 if len(result.brittle) > 3 else 50
    others = [(region, worst) for region in result.brittle[:50] for worst in region.worst[1:per_region]]
    lead = "Regions by their summed risk, each with its riskiest state. " * (result.action_tolerance is None)
    content: list[Block] = [
        Table(headings, result.brittle, lambda region: cells(region, region.worst[0]), page_rows=50),
        Table(headings, others, lambda pair: cells(*pair), folded_under="The next riskiest states of each region"),
        note(lead + _ranking_text(result)),
    ]
    return Section("Where it is brittle", content) if result.brittle else None


def _ranking_text(result: Audit) -> str:
    costs = {None: "not known, so 1", "dynamics": "the discounted return lost by one flip"}
    cost = costs.get(result.cost_from, f"the gap in the policy's {result.cost_from}")
    text = f"Risk is visits × cost / radius². Visits: {_VISITS[result.visits_from]}. Cost: {cost}."
    if result.ranked < sum(count for radius, count in result.radius_histogram.items() if radius is not None):
        text += f" The {result.ranked:,} states with the most visits and least radii are ranked."
    if result.undecided:
        text += f" The {counted(result.undecided, 'undecided state')} may be riskier."
    return text


def _map(result: Audit) -> Block:
    from stache_verify.report.figures.grid_world import off_map_text, radius_map

    domain, plane = result.context.domain, result.context.action_map
    if plane is None or (layout := domain.grid_map(plane.seed)) is None:
        through = "the riskiest state" if result.brittle else "this state"
        return policy_section("map", domain, result.context.slices, {0: ""}, through)
    caption = f"The policy{off_map_text(domain, layout, plane.seed)}. The number in a corner is the radius."
    if result.brittle:
        caption += " The ring is the riskiest state."
    return Section("Policy map", Figure("map", caption, partial(radius_map, domain, layout, plane)))
