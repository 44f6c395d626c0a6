"""An audit: how the radii are spread, where a flip costs most, and which factors flip decisions."""

import math
from collections import Counter

from stache_verify.report.figures.charts import Bar, bars, columns
from stache_verify.report.figures.maps import elsewhere
from stache_verify.report.figures.policy import radius_map
from stache_verify.report.html.sheet import (
    NOT_KNOWN,
    Sheet,
    beside,
    facts,
    heading,
    long_table,
    more,
    note,
    state_cells,
    state_headings,
    table,
    warning,
)
from stache_verify.report.html.views.policy_slices import slice_figures
from stache_verify.report.markup import Content, clip, tag
from stache_verify.report.wording import actions
from stache_verify.report.wording.audit_phrases import decided_text, grid_notice, ranking_text
from stache_verify.results.audit import Audit, BrittleRegion, BrittleState
from stache_verify.results.readable import number
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.results.sentences import counted

_COLUMNS = 30
_FACTORS = 12
_ROWS = 50
_SCOPES = {"rollouts": "visited", "log": "logged"}


def sheet(result: Audit) -> Sheet:
    # An audit proves no property, so a finished one is not called "proved".
    verdict = {"violated": "mismatch", "unknown": "unknown"}.get(result.status, "audited")
    made = Sheet("Audit", result.context, verdict, _headline(result), result.assumptions)
    if result.reason is not None:
        left = f" {counted(result.undecided, 'state')} left undecided." if result.undecided else ""
        made.summary.append(warning(f"Incomplete: {result.reason}.{left}"))
    if notice := grid_notice(result):
        made.summary.append(warning(notice))
    made.summary.append(_facts(result))
    if result.mismatches:
        made.section("Logged actions that are not the policy's", mismatch_table(result))
    made.sections.append(tag("section", beside(_histogram(made, result), _factors(made, result))))
    if result.brittle:
        made.section("Where it is brittle", _ranking(result))
    domain, plane = result.context.domain, result.context.action_map
    if plane is not None and (layout := domain.grid_map(plane.seed)) is not None:
        rest = elsewhere(domain, layout, plane.seed)
        caption = f"The policy{f' with {rest}' if rest else ''}. The number in a corner is the radius."
        if result.brittle:
            caption += " The ring is the riskiest state."
        made.section("Policy map", made.figure("map", radius_map(domain, layout, plane), caption))
    if result.context.slices:
        figures = slice_figures(made, "map", domain, result.context.slices, {0: ""})
        through = note(f"Through {'the riskiest' if result.brittle else 'this'} state:")
        made.section("Policy map", through, figures)
    return made


def _headline(result: Audit) -> str:
    if result.log_mismatches:
        return f"In {counted(result.log_mismatches, 'row')} of the log, the action is not the policy's."
    scope, radii = (
        counted(result.states, f"{_SCOPES.get(result.over, result.over)} state"),
        [r for r in result.radius_histogram if r is not None],
    )
    if result.reason is not None:
        return f"The audit of {scope} is incomplete." if result.states else "The audit is incomplete."
    if not radii:
        return f"None of {scope} has a counterfactual."
    count = result.radius_histogram[min(radii)]
    away = f"{counted(min(radii), 'step')} from {actions.another(result.action_tolerance)}"
    return f"{count:,} of {scope} {'is' if count == 1 else 'are'} {away}."


def _facts(result: Audit) -> Content:
    tiles: list[tuple[str, Content, Content]] = [
        (
            "States",
            f"{result.states:,}" if result.states else NOT_KNOWN,
            None if result.rows is None else f"distinct, in {counted(result.rows, 'row')}",
        ),
    ]
    uncompared = result.uncompared and f"{counted(result.uncompared, 'row')} could not be compared"
    counts = (
        ("Regions", result.regions, "that they lie in"),
        ("Log mismatches", result.log_mismatches, uncompared or "rows with another action"),
        ("Rounding flips", result.rounding_flips, f"of {counted(result.rounded_rows or 0, 'row')} tried on the grid"),
        ("Outside", result.outside, "rows beyond the domain"),
    )
    tiles += [(name, f"{count:,}", remark) for name, count, remark in counts if count is not None]
    if result.returns:
        mean = sum(result.returns) / len(result.returns)
        tiles.append(("Mean return", number(mean), counted(len(result.returns), "episode")))
    return facts(*tiles)


def mismatch_table(result: Audit | SensorAudit) -> Content:
    shown = result.mismatches[:_ROWS]
    rows = [
        [clip(row.place, 80), *state_cells(row.state), tag("mark", clip(row.logged, 60)), clip(row.action, 60)]
        for row in shown
    ]
    listed = long_table(["where", *state_headings(shown[0].state), "logged", "the policy's"], rows)
    return [listed, note(f"The first {len(shown):,}.") if len(shown) < (result.log_mismatches or 0) else None]


def _histogram(made: Sheet, result: Audit) -> Content:
    radii = {radius: count for radius, count in result.radius_histogram.items() if radius is not None}
    largest = max(radii, default=0)
    width, counts = math.ceil(largest / _COLUMNS) or 1, Counter[int]()
    for radius, count in radii.items():
        counts[(radius - 1) // width] += count
    rows = [
        Bar(
            f"{i + 1}" if width == 1 else f"{i * width + 1}–{(i + 1) * width}",
            counts[i],
            f"{counts[i]:,}" if counts[i] > 0 else "",
        )
        for i in range(max(math.ceil(largest / width), 6 * bool(radii)))
    ]
    rest = (("none", result.radius_histogram.get(None, 0)), ("?", result.undecided))
    rows += [Bar(label, count, f"{count:,}", "wall", hollow=True) for label, count in rest if count]
    if not rows:
        return None
    caption = "How many states have each radius."
    if result.undecided:
        caption += " Those under “?” are undecided."
    listed = more("As a table", table(["radius", "states"], ([row.label, row.note] for row in rows if row.value)))
    return [heading("Radius"), made.figure("histogram", columns(rows, "radius", "states"), caption), listed]


def _factors(made: Sheet, result: Audit) -> Content:
    shown = [each for each in result.factors[:_FACTORS] if each.share is not None]
    rows = [Bar(each.factor, each.states, f"{each.states:,} ({each.share:.0%})") for each in shown]
    caption = f"The states in which some minimal counterfactual changes the factor. {decided_text(result)}".strip()
    if len(result.factors) > _FACTORS:
        caption += f" The first {_FACTORS} of {len(result.factors):,} factors."
    return [heading("Which factors flip decisions"), made.figure("factors", bars(rows), caption)] if rows else None


def _ranking(result: Audit) -> Content:
    ranked = "Regions by their summed risk, each with its riskiest states"
    if result.action_tolerance is not None:
        ranked = "The riskiest states,"
    lead = note(f"{ranked} and what flips them. {ranking_text(result)}")
    state = state_headings(result.brittle[0].worst[0].state)
    headings = ["region", "its states", "risk", *state, "action", "radius", "visits", "cost"]
    if result.brittle[0].worst[0].place:
        headings.append("first at")
    each = 3 if len(result.brittle) > 3 else _ROWS
    rows = [
        [*([None] * 3 if index else _region_cells(region)), *_state_cells(worst, result.action_tolerance)]
        for region in result.brittle[:_ROWS]
        for index, worst in enumerate(region.worst[:each])
    ]
    return [lead, long_table(headings, rows, 12)]


def _region_cells(region: BrittleRegion) -> list[Content]:
    risk = tag("b", number(region.risk, 3))
    if region.region is None:  # the state stands alone
        return [NOT_KNOWN, NOT_KNOWN, risk]
    size = f"{region.states:,}" + (f" of {region.size:,}" if region.size not in (None, region.states) else "")
    return [f"#{region.region}", size, risk]


def _state_cells(worst: BrittleState, tolerance: actions.Amounts) -> list[Content]:
    flip = f"{clip(worst.action, 30)} → {clip(worst.counterfactual.action, 30)}"
    if isinstance(worst.action, dict):
        flip = clip(actions.change(worst.action, worst.counterfactual.action, tolerance), 120)
    cost = NOT_KNOWN if worst.cost is None else number(worst.cost, 3)
    cells = state_cells(worst.counterfactual.state, worst.state, with_rest=True)
    return [
        *cells,
        flip,
        f"{worst.radius:,}",
        number(worst.visits, 3),
        cost,
        *([clip(worst.place, 80)] if worst.place else []),
    ]
