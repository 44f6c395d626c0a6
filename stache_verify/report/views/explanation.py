"""An explanation: the radius, the counterfactuals, the region, and what is attached to them."""

from collections.abc import Iterator
from functools import partial

from stache_verify.kernel.reading import counted
from stache_verify.report.document import ALL, Block, Document, Fact, Figure, PageOnly, Section, SideBySide, Table
from stache_verify.report.figures.charts import Bar, bars
from stache_verify.report.text import Inline, badge, note, strong
from stache_verify.report.views import actions, attribution, region
from stache_verify.report.views.common import CROSS_CHECK, effort, moves, undecided, without_bounds
from stache_verify.report.views.policy_maps import policy_section
from stache_verify.results.explanation import Counterfactual, Explanation, Flip
from stache_verify.results.readable import sentence
from stache_verify.space.numbers import exact_text

_FLIPS = 14


def view(result: Explanation) -> Document:
    context, attached = result.context, attribution.attached_section(result.attribution, result.assumptions)
    listed = Section("Minimal counterfactuals", counterfactual_table(result), under="Counterfactuals")
    sections: list[Block] = [
        SideBySide([PageOnly(lambda: _map(result)), listed]),
        region.section(result),
        PageOnly(lambda: policy_section("policy", context.domain, context.slices, {0: ""}, "this state")),
        SideBySide([PageOnly(lambda: _flips(result)), attached]),
    ]
    spent = effort(result.queries, context.cells.get("bounded", 0), result.near_ties)
    engines = f"engine {result.engine}, {CROSS_CHECK[result.cross_check]}"
    work = f"{spent} for a ball of {counted(result.ball, 'state')}; {engines}"
    return Document(
        "Explanation",
        result.status,
        _headline(result),
        result.assumptions,
        [undecided(result.reason), *_facts(result)],
        sections,
        work=[work, *without_bounds(context.only_queries, result.queries > 1_000)],
        opening=badge(result.status),
        extra_figure=lambda name: region.pair_figure(result, name),
    )


def _headline(result: Explanation) -> str:
    frozen = ", ".join(result.freeze) if len(result.freeze) < 5 else f"{len(result.freeze)} factors"
    nearest = f"With {frozen} frozen, {_nearest(result)}" if frozen else _nearest(result)
    return f"The policy takes {actions.quoted(result.action)}. {sentence(nearest)}"


def _nearest(result: Explanation) -> str:
    tolerance = result.action_tolerance
    change = actions.another(tolerance) if result.target is None else f"the action {result.target}"
    if result.counterfactual_count is None:
        most = f" and at most {result.radius_at_most:,}" if result.radius_at_most else ""
        return f"the distance to {change} is not settled: it is at least {result.radius_at_least:,}{most}"
    if result.radius is None:
        return actions.nowhere(tolerance, "valid state with those factors" if result.freeze else "valid state", change)
    return f"the nearest state with {change} is {counted(result.radius, 'step')} away"


def radius_value(result: Explanation) -> str:
    if result.counterfactual_count is None:
        return f"≥ {result.radius_at_least:,}"
    return "none" if result.radius is None else f"{result.radius:,}"


def _facts(result: Explanation) -> Iterator[Fact]:
    yield Fact("State", result.state)
    if result.freeze:
        yield Fact("Frozen", ", ".join(result.freeze))
    yield Fact("Action", str(result.action))
    yield Fact("Radius", radius_value(result), f": {_nearest(result)}")
    if result.counterfactual_count:
        yield Fact("Counterfactuals", f"{result.counterfactual_count:,}", " minimal")
    elif result.best_counterfactual is not None:
        yield Fact("Counterfactuals", "unknown", "; the nearest one found may not be minimal")
    if result.region is not None:
        yield region.fact(result.region)


def counterfactual_table(result: Explanation) -> Block:
    best, count = result.best_counterfactual, result.counterfactual_count
    if count is None:
        lead = "The nearest one found so far. It may not be minimal." if best else "None was found in time."
    else:
        lead = "The nearest states in which the decision flips." if count else "There are none."

    def rest(shown: int) -> str:
        return f"and {count - shown:,} more (--json lists them)" if count and count > shown else ""

    def cells(found: Counterfactual) -> list[Inline]:
        return [_moves(result, found), strong(_outcome(result, found))]

    def line(found: Counterfactual) -> Inline:
        return _moves(result, found), ": ", _outcome(result, found)

    listed = result.counterfactuals if best is None else [best]
    return [PageOnly(lambda: note(lead)), Table(("what changes", "action"), listed, cells, rest=rest, line=line)]


def _moves(result: Explanation, found: Counterfactual) -> Inline:
    """What the counterfactual changes. For a fractional factor, the amount in its own units is added."""
    codes = zip(result.context.domain.space.factors, result.context.seed.tolist(), found.codes.tolist(), strict=True)
    changes = ((f.name, f.number(new) - f.number(old)) for f, old, new in codes if old != new and f.fractional)
    return moves(result.state, found.state, {name: f" ({'+' * (by > 0)}{exact_text(by)})" for name, by in changes})


def _outcome(result: Explanation, found: Counterfactual) -> str:
    return actions.instead(result.action, found.action, result.action_tolerance)


def _flips(result: Explanation) -> Block:
    if not result.context.flips:
        return None
    flips = sorted(result.context.flips, key=lambda flip: (flip.distance is None, flip.exhausted, flip.distance or 0))
    rows = [_flip_bar(result, flip) for flip in flips]
    caption = "Steps until the decision flips when one factor alone moves. Not certified."
    others = [(row.label, row.note) for row in rows[_FLIPS:]]
    table = Table(("factor", "steps"), others, page_rows=ALL, folded_under=f"The {len(others):,} other factors")
    return Section("Flip distances", [Figure("flips", caption, bars(rows[:_FLIPS], 130)), table], certified=False)


def _flip_bar(result: Explanation, flip: Flip) -> Bar:
    if flip.counterfactual is None or flip.distance is None:
        never = "never, on its own" if flip.exhausted else f"none within {flip.searched:,}"
        return Bar(flip.factor, 0, never, hollow=True)
    change = f"{result.state[flip.factor]} → {flip.counterfactual.state[flip.factor]}"
    return Bar(flip.factor, flip.distance, f"{flip.distance:,} ({change}: {_outcome(result, flip.counterfactual)})")


def _map(result: Explanation) -> Block:
    from stache_verify.report.figures.grid_world import off_map_text
    from stache_verify.report.figures.region_map import region_map

    context = result.context
    if (layout := context.domain.grid_map(context.seed)) is None:
        return None
    caption = f"The map{off_map_text(context.domain, layout, context.seed)}."
    if context.action_map is not None:
        caption += " The actions drawn outside the region are not certified."
    if result.region is not None and not result.region.complete:
        caption += " The region is incomplete."
    return Section("On the map", Figure("map", caption, partial(region_map, result, layout)))
