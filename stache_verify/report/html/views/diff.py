"""A diff: the gates, what changed, the policies side by side, and the regions over training."""

from collections.abc import Iterator
from dataclasses import replace

from stache_verify.report.figures.charts import Bar, bars, shares
from stache_verify.report.figures.drawing import side_by_side
from stache_verify.report.html.sheet import (
    NOT_KNOWN,
    Sheet,
    badge,
    beside,
    facts,
    heading,
    long_table,
    note,
    sentence,
    state_cells,
    state_chips,
    state_headings,
    table,
    warning,
)
from stache_verify.report.html.views.diff_maps import add_maps, spaced, tail
from stache_verify.report.html.views.proof import details
from stache_verify.report.markup import Content, clip, tag
from stache_verify.report.wording import actions
from stache_verify.results.diff import Change, Costs, Diff, PropertyChange, Radii, Stage
from stache_verify.results.sentences import counted, finding, statement

_ROWS = 50
_BOXES = 3
_STAGES = 24
_WITNESSES = 5


def sheet(result: Diff) -> Sheet:
    verdict = result.outcome if result.gates else result.status.value
    made = Sheet("Diff", result.context, verdict, _headline(result), result.assumptions)
    if result.reason is not None:
        made.summary.append(warning(f"The count is not exact: {result.reason}."))
    old, new = (tag("code", clip(result.policies[i], 120)) for i in (0, -1))
    made.summary += [tag("p", "From ", old, " to ", new, f". {result.scope}"), _facts(result)]
    if result.gates:
        urgent = sorted(result.gates, key=lambda gate: ("failed", "unknown", "passed").index(gate.status))
        rows = [[badge(gate.status), clip(gate.name, 200), gate.detail] for gate in urgent[:_ROWS]]
        made.section("Gates", long_table(["outcome", "gate", "why"], rows), _left_out(len(urgent), "gate"))
    add_maps(made, result)
    if result.evolution:
        made.section("Regions over training", _evolution(made, result), certified=False)
    if result.changes or result.witness:
        made.section("What changed", _changes(made, result))
    if result.properties:
        made.section("Properties", _properties(made, result))
    if result.costs or result.radii:
        costs = _costs(made, result.costs) if result.costs else None
        made.sections.append(tag("section", beside(costs, _radii(result.radii) if result.radii else None)))
    if result.notes:
        made.section("Left out", map(note, result.notes))
    return made


def _headline(result: Diff) -> str:
    scope = "the scope" if result.states is None else counted(result.states, "state")
    if result.status == "same":
        same = "act the same" if result.action_tolerance is None else "agree within the action tolerance"
        found = "The scope is empty" if result.states == 0 else f"The policies {same} in all of {scope}"
    elif result.status == "changed":
        at_least = "at least " if result.changed is None else ""
        changed = (
            "The action changed"
            if result.action_tolerance is None
            else f"There is {actions.another(result.action_tolerance)}"
        )
        found = f"{changed} in {at_least}{result.changed_at_least:,} of {scope}"
    else:
        found = "No change was found, but none is ruled out"
    if not result.gates:
        return f"{found}."
    count = sum(gate.status == result.outcome for gate in result.gates)
    word = "undecided" if result.outcome == "unknown" else result.outcome
    return f"{count:,} of {counted(len(result.gates), 'gate')} {word}. {found}."


def _facts(result: Diff) -> Content:
    if result.changed is not None:
        changed, share = f"{result.changed:,}", f"{result.changed / result.states:.2%} of them" if result.states else ""
    else:
        changed = f"≥ {result.changed_at_least:,}"
        share = "not exact" if result.changed_at_most is None else f"at most {result.changed_at_most:,}"
    tiles = [
        ("States", "unknown" if result.states is None else f"{result.states:,}", result.over),
        ("Changed", changed, share),
    ]
    if result.outside:
        tiles.append(("Not compared", f"{result.outside:,}", "rows of the log"))
    if (returns := result.returns) is not None:
        error = "" if returns.standard_error is None else f" ± {returns.standard_error:.2g}"
        remark = f"a change of {-returns.drop:+z.4g}{error} over {counted(returns.episodes, 'episode')}; not certified"
        tiles.append(("Mean return", f"{returns.old:.4g} → {returns.new:.4g}", remark))
    return facts(*tiles)


def _left_out(count: int, noun: str) -> Content:
    return note(f"And {counted(count - _ROWS, f'more {noun}')}; --json lists all.") if count > _ROWS else None


def _changes(made: Sheet, result: Diff) -> Iterator[Content]:
    if (witness := result.witness) is not None:
        moved = actions.change(witness.old, witness.new, result.action_tolerance)
        yield tag("p", "For example, ", tag("b", clip(moved, 160)), " in:")
        yield state_chips(witness.state)
    if result.changes:
        rows = [Bar(_move(result, change), change.count, f"{change.count:,}") for change in result.changes[:8]]
        caption = f"The most frequent changes{' found so far' if result.changed is None else ''}, in states."
        yield made.figure("changes", bars(rows, 320), caption)
        listed = [
            [tag("b", _move(result, change)), f"{change.count:,}", _boxes(change)] for change in result.changes[:_ROWS]
        ]
        yield long_table(["change", "states", "where (a factor that is not named takes any value)"], listed, 6)
        yield _left_out(len(result.changes), "change")


def _move(result: Diff, change: Change) -> str:
    if isinstance(change.old, dict) or result.action_tolerance is not None:
        return clip(actions.change(change.old, change.new, result.action_tolerance), 80)
    return f"{clip(change.old, 40)} → {clip(change.new, 40)}"


def _boxes(change: Change) -> Iterator[Content]:
    for text, box in zip(change.boxes[:_BOXES], change.code_boxes, strict=False):
        yield tag("div", clip(text, 400), tag("span", f" ({box.size:,})", class_="note"))
    if change.box_count is None:
        yield tag("div", "The states are too many to list in full.", class_="note")
    elif rest := change.box_count - len(change.boxes[:_BOXES]):
        yield tag("div", f"and {counted(rest, 'smaller box', 'smaller boxes')}", class_="note")


def _properties(made: Sheet, result: Diff) -> Iterator[Content]:
    numbered = sorted(enumerate(result.properties, 1), key=lambda item: item[1].trend not in ("broke", "worse"))
    rows = [_property(number, change) for number, change in numbered[:_ROWS]]
    yield long_table(["", "property", "old", "new", "trend"], rows)
    yield _left_out(len(numbered), "row")
    for number, change in numbered[:_WITNESSES]:
        if change.witness is not None:
            yield tag("h3", f"How the new policy breaks {number}. {clip(change.name, 200)}")
            yield details(made, result.context.domain, replace(change.new_verdict, witness=change.witness), number)


def _property(number: int, change: PropertyChange) -> list[Content]:
    prop = change.prop
    verdicts = (
        [badge(verdict.status.value), tag("div", finding(prop, verdict), class_="note")]
        for verdict in (change.old_verdict, change.new_verdict)
    )
    name = [tag("b", clip(change.name, 200)), tag("div", tag("code", clip(statement(prop), 600)))]
    return [number, name, *verdicts, tag("mark", change.trend) if change.trend in ("broke", "worse") else change.trend]


def _costs(made: Sheet, costs: Costs) -> Iterator[Content]:
    parts = [
        Bar("lose return", costs.costly, f"{costs.costly:,}", "orange"),
        Bar("are harmless ties", costs.harmless, f"{costs.harmless:,}", "wall", hollow=True),
        Bar("gain", costs.better, f"{costs.better:,}"),
    ]
    yield heading("What the changes cost", certified=False)
    yield made.figure("costs", shares(parts), sentence(costs.basis))
    rows = [
        [*state_cells(w.state), f"{clip(w.old, 30)} → {clip(w.new, 30)}", "" if w.cost is None else f"{w.cost:.3g}"]
        for w in costs.worst[:_ROWS]
    ]
    yield long_table([*state_headings(costs.worst[0].state), "action", "loss"], rows, 6) if rows else None


def _radii(radii: Radii) -> Iterator[Content]:
    yield heading("Where the radius shrank", certified=False)
    kept = f"Of {counted(radii.compared, 'state')} that kept their action"
    yield tag("p", f"{kept}, the radius shrank in {radii.shrank:,} and grew in {radii.grew:,}.")
    yield (note(clip(text, 400)) for text in radii.boxes)
    rows = [[*state_cells(w.state), tag("mark", f"{w.old or 'none'} → {w.new}")] for w in radii.worst[:_ROWS]]
    yield long_table([*state_headings(radii.worst[0].state), "radius"], rows, 6) if rows else None


def _evolution(made: Sheet, result: Diff) -> Iterator[Content]:
    stages = [result.evolution[i] for i in spaced(len(result.evolution), _STAGES)]
    measures = {
        "Regions": [(stage.regions, True) for stage in stages],
        "Region at this state": [(stage.region_size, stage.region_complete) for stage in stages],
    }
    charts = [
        (title, bars([_stage_bar(stage, *value) for stage, value in zip(stages, values, strict=True)], 160))
        for title, values in measures.items()
        if any(value is not None for value, _ in values)
    ]
    if charts:
        some = ""
        if len(stages) < len(result.evolution):
            some = f" {len(stages)} of the {len(result.evolution):,} policies."
        yield made.figure("training", side_by_side(charts), f"Each policy in order, oldest first.{some}")
    at_state = result.state is not None and any(stage.action is not None for stage in stages)
    if result.state is not None and at_state:
        yield [note("The last three columns are at this state:"), state_chips(result.state)]
    headings = ["policy", "changed", "regions", "largest", "mean radius"]
    if at_state:
        headings += ["action", "radius", "region"]
    yield table(headings, (_stage_cells(stage)[: len(headings)] for stage in stages))


def _stage_bar(stage: Stage, value: int | None, exact: bool) -> Bar:
    text = "not known" if value is None else f"{'' if exact else '≥ '}{value:,}"
    return Bar(tail(stage.policy, 24), min(value or 0, 10**300), text, hollow=value is None or not exact)


def _stage_cells(stage: Stage) -> list[Content]:
    def number(value: int | None) -> str:
        return NOT_KNOWN if value is None else f"{value:,}"

    return [
        tail(stage.policy, 60),
        *map(number, (stage.changed, stage.regions, stage.largest_region)),
        NOT_KNOWN if stage.mean_radius is None else f"{stage.mean_radius:.3g}",
        NOT_KNOWN if stage.action is None else clip(stage.action, 60),
        number(stage.radius),
        number(stage.region_size) if stage.region_size is None or stage.region_complete else f"≥ {stage.region_size:,}",
    ]
