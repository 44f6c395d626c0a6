"""An explanation: the verdict, the map, the counterfactuals, the region, and what is attached to them."""

from stache_verify.claims.subject import Action
from stache_verify.report.figures.charts import Bar, bars
from stache_verify.report.figures.maps import elsewhere
from stache_verify.report.figures.region_map import region_map
from stache_verify.report.html.sheet import (
    Sheet,
    beside,
    facts,
    heading,
    long_table,
    more,
    note,
    sentence,
    state_cells,
    state_chips,
    state_headings,
    table,
    undecided,
    warning,
)
from stache_verify.report.html.views import attribution
from stache_verify.report.html.views.policy_slices import slice_figures
from stache_verify.report.html.views.region_section import add_region
from stache_verify.report.markup import Content, clip, tag
from stache_verify.report.wording import actions, phrases
from stache_verify.results.explanation import Counterfactual, Explanation, Flip
from stache_verify.results.readable import large
from stache_verify.space.numbers import exact_text

_COUNTERFACTUALS = 100
_FLIPS = 14


def sheet(result: Explanation) -> Sheet:
    attached = () if result.attribution is None else result.attribution.assumptions
    made = Sheet("Explanation", result.context, result.status.value, _headline(result), result.assumptions)
    made.summary.append(undecided(result.reason))
    made.summary += [state_chips(result.state, result.freeze), _facts(result)]
    listed = heading("Minimal counterfactuals"), counterfactuals(result)
    made.sections.append(tag("section", beside(_map(made, result), listed)))
    if result.region is not None:
        add_region(made, result, result.region)
    if result.context.slices:
        figures = slice_figures(made, "policy", result.context.domain, result.context.slices, {0: ""})
        made.section("Policy map", note("Through this state:"), figures, certified=False)
    parts = [_flips(made, result)]
    if result.attribution is not None:
        title = heading(result.attribution.question, certified=False)
        assumed = (note(f"Assumed: {text}") for text in attached if text not in result.assumptions)
        parts.append([title, attribution.content(made, result.attribution, 220), assumed])
    if any(parts):
        made.sections.append(tag("section", beside(*parts)))
    made.section("How it was found", _work(result))
    return made


def _headline(result: Explanation) -> str:
    takes = f"The policy takes {action_text(result.action)}."
    change = actions.another(result.action_tolerance) if result.target is None else action_text(result.target)
    frozen = f"With {', '.join(result.freeze) if len(result.freeze) < 5 else f'{len(result.freeze)} factors'} frozen, "
    if result.counterfactual_count is None:
        claim = f"the distance to {change} is not settled: it is {phrases.radius_text(result)}"
    elif result.radius is None:
        claim = actions.nowhere(result.action_tolerance, change=change)
    else:
        claim = f"the nearest state with {change} is {phrases.counted(result.radius, 'step')} away"
    return f"{takes} {sentence(frozen * bool(result.freeze) + claim)}"


def action_text(action: Action) -> str:
    if isinstance(action, dict):
        return clip(action, 120)
    return f"“{clip(action, 60)}”" if isinstance(action, str) else f"action {action}"


def radius_figure(result: Explanation) -> str:
    if result.counterfactual_count is None:
        return f"≥ {result.radius_at_least:,}"
    return "none" if result.radius is None else f"{result.radius:,}"


def region_figure(result: Explanation) -> str:
    if (region := result.region) is None:
        return "not mapped"
    if not region.complete:
        return f"≥ {large(region.size)}"
    return f"{region.size:,}" if region.size < 10**12 else f"≈ {large(region.size)}"


def _facts(result: Explanation) -> Content:
    count, region = result.counterfactual_count, result.region
    extent = None
    if region is not None:
        most = "incomplete" if region.members.bracket is None else f"at most {large(region.size_at_most, up=True)}"
        extent = f"states; {f'{region.boundary:,} on its boundary' if region.complete else most}"
    return facts(
        ("Action", clip(result.action, 60), None if result.target is None else f"target: {result.target}"),
        ("Radius", radius_figure(result), "not settled" if count is None else "steps to a counterfactual"),
        ("Counterfactuals", "unknown" if count is None else f"{count:,}", "at that distance" if count else None),
        ("Region", region_figure(result), extent),
    )


def _map(made: Sheet, result: Explanation) -> Content:
    if (layout := result.context.domain.grid_map(result.context.seed)) is None:
        return None
    rest = elsewhere(result.context.domain, layout, result.context.seed)
    caption = f"The map{f' with {rest}' if rest else ''}."
    if result.context.action_map is not None:
        caption += " The actions drawn outside the region are not certified."
    if result.region is not None and not result.region.complete:
        caption += " The region is incomplete."
    return [heading("On the map"), made.figure("map", region_map(result, layout), caption)]


def counterfactuals(result: Explanation) -> Content:
    count, best = result.counterfactual_count, result.best_counterfactual
    listed = result.counterfactuals[:_COUNTERFACTUALS] if best is None else (best,)
    if count is None:
        lead = warning("The nearest one found so far. It may not be minimal." if best else "None was found in time.")
    elif count:
        which = "All the" if count == len(listed) else f"The first {len(listed):,} of the {count:,}"
        lead = note(f"{which} nearest states in which the decision flips, with what changed marked.")
    else:
        lead = tag("p", "There are none.")
    units = any(factor.fractional for factor in result.context.domain.space.factors)
    headings = [*state_headings(result.state, "what changes"), *(["in its own units"] if units else []), "action"]
    rows = [
        [
            *state_cells(found.state, result.state),
            *([_moves(result, found)] if units else []),
            tag("b", clip(actions.outcome(result, found), 120)),
        ]
        for found in listed
    ]
    return [lead, long_table(headings, rows) if rows else None]


def _moves(result: Explanation, found: Counterfactual) -> str:
    """Such as "angle +0.02"."""
    codes = zip(result.context.domain.space.factors, result.context.seed.tolist(), found.codes.tolist(), strict=True)
    moves = ((f.name, f.number(new) - f.number(old)) for f, old, new in codes if old != new and f.fractional)
    return clip(", ".join(f"{name} {'+' if by > 0 else ''}{exact_text(by)}" for name, by in moves), 200)


def _flips(made: Sheet, result: Explanation) -> Content:
    if not result.context.flips:
        return None
    flips = sorted(result.context.flips, key=lambda flip: (flip.distance is None, flip.exhausted, flip.distance or 0))
    rows = [_flip_bar(result, flip) for flip in flips]
    caption = "Steps until the decision flips when one factor alone moves. Not certified."
    listed = None
    if len(rows) > _FLIPS:
        caption += f" These are the nearest {_FLIPS} of {len(rows):,}."
        listed = more("All factors", table(["factor", "steps"], ([row.label, clip(row.note, 120)] for row in rows)))
    return [heading("Flip distances", certified=False), made.figure("flips", bars(rows[:_FLIPS], 130), caption), listed]


def _flip_bar(result: Explanation, flip: Flip) -> Bar:
    if flip.counterfactual is None or flip.distance is None:
        text = "never, on its own" if flip.exhausted else f"none within {flip.searched:,}"
        return Bar(flip.factor, 0, text, hollow=True)
    change = f"{result.state[flip.factor]} → {flip.counterfactual.state[flip.factor]}"
    taken = flip.counterfactual.action
    outcome = clip(actions.outcome(result, flip.counterfactual), 60) if isinstance(taken, dict) else action_text(taken)
    return Bar(flip.factor, flip.distance, f"{flip.distance:,} ({change}: {outcome})")


def _work(result: Explanation) -> Content:
    return note(f"Engine {result.engine}: {phrases.effort_text(result)}.")
