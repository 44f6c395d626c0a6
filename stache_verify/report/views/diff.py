"""A diff: the gates, what changed and what it costs, the policies side by side, and the regions over training."""

from collections.abc import Iterator
from functools import partial
from typing import cast

from stache_verify.kernel.reading import counted
from stache_verify.report.document import (
    ALL,
    Block,
    Cell,
    Document,
    Fact,
    Figure,
    PageOnly,
    Section,
    SideBySide,
    Table,
    VerdictEntry,
    VerdictList,
)
from stache_verify.report.figures.charts import Bar, bars, shares, titled_bars
from stache_verify.report.text import Inline, badge, code, marked, note, strong
from stache_verify.report.views import actions
from stache_verify.report.views.common import BOX_HEADING, size_text
from stache_verify.report.views.deviation import bracket_text, deviation_table, found_text, proved_text
from stache_verify.report.views.policy_maps import policy_section
from stache_verify.report.views.proof import evidence
from stache_verify.results.diff import Change, ChangedState, Costs, Diff, Radii, Returns, Stage, outcome_of
from stache_verify.results.readable import percent_at_most, precise, state_text
from stache_verify.results.sentences import statement

_DECISIONS = {"passed": "every gate is passed.", "failed": "a gate failed.", "unknown": "a gate is undecided."}
_NAME_COLUMN = 9
_BOXES, _MAPS, _DRAWN_STAGES, _DRAWN_CONTROLS = 2, 6, 24, 32


def view(result: Diff) -> Document:
    old, new, gates = result.policies[0], result.policies[-1], _gates(result)
    witness = None if result.over == "reals" else result.witness
    example = f"For example at {change_text(witness, result.action_tolerance)}" if witness else None
    sections: list[Block] = [
        PageOnly(lambda: [Section("Gates", gates), _maps(result)]),
        Section("Deviation", _deviation(result), certified=result.over == "reals"),
        Section("What changed", _changes(result)),
        SideBySide([_costs(result.costs), _radii(result.radii)]),
        _returns(result.returns),
        Section("Over training", _evolution(result) if result.evolution else None, certified=False),
        Section(f"Each policy against {old}", _verdicts(result), certified=False),
        Section("Left out", map(note, result.notes)),
    ]
    decision, status = _decision(result) if result.gates else "", result.status.value
    return Document(
        "Diff",
        result.outcome if result.gates else status,
        f"{decision} {count_text(result)}".strip(),
        result.assumptions,
        [
            PageOnly(lambda: [("From ", code(old), " to ", code(new), f". {result.scope}"), *_tiles(result)]),
            Section("", [estimate_text(result), example]),
        ],
        sections,
        opening=[
            (badge(status), " " * (_NAME_COLUMN - len(status)), strong(f"{old} → {new}")),
            Section("", f"{result.scope} {count_text(result)}"),
        ],
        closing=gates and [gates, strong(decision)],
        main_figures=("maps", "training", "changes", "deviation"),
    )


def _decision(result: Diff) -> str:
    """The gates' outcome, as a sentence. Only the last policy decides it, so a failure of an earlier one is noted."""
    decision = _DECISIONS[result.outcome]
    if not (others := sum(outcome_of(stage.gates) != "passed" for stage in result.evolution[1:-1])):
        return decision.capitalize()
    earlier = counted(others, "earlier policy", "earlier policies")
    return f"For {result.policies[-1]}, {decision} Not passed by {earlier}, but only the last decides the outcome."


def count_text(result: Diff) -> str:
    """How much changed, in a sentence."""
    if result.over == "reals":
        empty = "" if result.deviation_witness else " No state of the scope was found, so it may be empty."
        return deviation_text(result) + empty + (f" The search stopped: {result.reason}." if result.reason else "")
    if result.status == "same":
        same = "take the same action" if result.action_tolerance is None else "agree within the action tolerance"
        fractional = any(factor.fractional for factor in result.context.domain.space.factors)
        on_grid = fractional and result.over in ("valid", "reachable")
        return f"The policies {same} {'at every grid point of the scope' if on_grid else 'throughout'}."
    tolerance = result.action_tolerance
    changed = "The action changed" if tolerance is None else f"There is {actions.another(tolerance)}"
    if result.changed is not None:
        share = f" of {result.states:,} ({100 * result.changed / result.states:.3g}%)" if result.states else ""
        return f"{changed} in {result.changed:,}{share}."
    most = "" if result.changed_at_most in (None, result.states) else f"at most {result.changed_at_most:,}"
    if result.status == "changed":
        return f"{changed} in at least {result.changed_at_least:,}{most and ' and '}{most}: {result.reason}."
    return f"No change was found{most and ', and there are '}{most}, but the comparison is unfinished: {result.reason}."


def deviation_text(result: Diff) -> str:
    """How far the outputs can differ, in a sentence. Empty if that was not asked."""
    if (deviation := result.deviation) is None:
        return ""
    what = "a control" if deviation.by_control else "the difference of two scores"
    proved = "no limit" if deviation.at_most is None else f"at most {proved_text(deviation.at_most)}"
    return f"The largest change found in {what} is {found_text(deviation.at_least)}, and {proved} is proved."


def estimate_text(result: Diff) -> str:
    if (estimate := result.estimate) is None:
        return ""
    sample = f"{100 * estimate.share:.3g}% of {counted(estimate.samples, 'random state')}"
    interval = f"{100 * estimate.low:.3g}% to {percent_at_most(estimate.high)}"
    return f"Sampled: {sample} had {actions.another(result.action_tolerance)} (95% interval: {interval})."


def change_text(change: ChangedState, tolerance: actions.Amounts = None) -> str:
    return f"{state_text(precise(change.state))}: {actions.change(change.old, change.new, tolerance)}"


def _tiles(result: Diff) -> Iterator[Fact]:
    if result.over != "reals":
        yield Fact("States", "unknown" if result.states is None else f"{result.states:,}", f" {result.over}")
        yield Fact("Changed", f"{'≥ ' * (result.changed is None)}{result.changed_at_least:,}")
    if result.estimate is not None:
        yield Fact("Changed in a sample", f"{100 * result.estimate.share:.3g}%")
    if result.deviation is not None:
        yield Fact("Deviation", bracket_text(result.deviation))
    if result.outside:
        yield Fact("Not compared", f"{result.outside:,}", " rows of the log")
    if result.gates:
        passed = sum(gate.status == "passed" for gate in result.gates)
        yield Fact("Gates passed", f"{passed:,} of {len(result.gates):,}")


def _gates(result: Diff) -> VerdictList | None:
    properties, entries = {f"property: {change.name}": change for change in result.properties}, []
    for number, gate in enumerate(result.gates, 1):
        if (change := properties.get(gate.name)) is None:
            entries.append(VerdictEntry(gate.status, gate.name, [gate.detail]))
            continue
        lines: Block = [PageOnly(partial(code, statement(change.prop))), gate.detail]
        witness = evidence(result.context.domain, change.new_verdict, change.witness, number) if change.witness else ()
        entries.append(
            VerdictEntry(gate.status, f"{gate.name} ({change.trend})", lines, evidence=list(witness) or None)
        )
    return VerdictList(entries, _NAME_COLUMN) if entries else None


def _deviation(result: Diff) -> Iterator[Block]:
    if (deviation := result.deviation) is None:
        return
    yield None if result.over == "reals" else deviation_text(result)
    if not deviation.by_control and deviation.at_most is not None:
        yield f"So a score that leads by more than {proved_text(deviation.at_most)} stays the best."
    yield largest_text(result)
    moves = deviation.by_control or {"scores": deviation}
    rows = []
    for name, move in list(moves.items())[:_DRAWN_CONTROLS]:
        rows.append(Bar(f"{name}, found", move.at_least, found_text(move.at_least)))
        rows.append(Bar("proved at most", move.at_most or 0, proved_text(move.at_most), "orange", hollow=True))
    yield Figure("deviation", "The largest change that was found, and the limit that is proved.", bars(rows, 320))
    yield deviation_table(moves, "control", {}) if len(moves) > 1 else None


def largest_text(result: Diff) -> str:
    """Where the deviation was largest, with the control that moved most, or the scores that fell and rose most."""
    witness, deviation = result.deviation_witness, result.deviation
    if witness is None or deviation is None or not deviation.at_least:
        return ""
    old, new = cast(dict[str, float], witness.old), cast(dict[str, float], witness.new)
    moves = sorted(old, key=lambda name: new[name] - old[name])
    ends = dict.fromkeys((moves[0], moves[-1]))
    names = [max(ends, key=lambda name: abs(new[name] - old[name]))] if deviation.by_control else ends
    changes = ", ".join(f"{name} {old[name]:z.7g} → {new[name]:z.7g}" for name in names)
    return f"The largest is at {state_text(precise(witness.state), ', ')}: {changes}"


def _verdicts(result: Diff) -> Block:
    """For more than two policies: a table with a row for each, and columns for its properties, gates and deviation."""
    stages = result.evolution if len(result.policies) > 2 else ()
    if not any(stage.gates or stage.deviation for stage in stages):
        return None
    limits = [gate.name for gate in stages[-1].gates[len(result.properties) :]]

    def cells(stage: Stage) -> list[Cell]:
        decided: list[Cell] = [badge(gate.status) for gate in stage.gates[len(result.properties) :]]
        verdicts = [*map(badge, stage.properties.values()), *(decided or [""] * len(limits))]
        outcome = badge(outcome_of(stage.gates)) if stage.gates else ""
        return [stage.policy, outcome, *verdicts, bracket_text(stage.deviation) if stage.deviation else ""]

    headings = ("policy", "gates", *stages[0].properties, *limits, "deviation")
    return Table(headings, stages, cells, summary_rows=ALL)


def _changes(result: Diff) -> Block:
    def move(change: Change) -> str:
        return actions.change(change.old, change.new, result.action_tolerance)

    def cells(change: Change) -> list[Cell]:
        where: list[Inline] = list(change.boxes[:_BOXES])
        if where and change.box_count != len(where):
            more = "" if change.box_count is None else f"{change.box_count - len(where):,} "
            where[-1] = (where[-1], note(f"  and {more}more"))
        return [strong(move(change)), f"{change.count:,}", where]

    def rest(shown: int) -> str:
        states, kinds = sum(change.count for change in result.changes[shown:]), len(result.changes) - shown
        return f"and {states:,} in {counted(kinds, 'other kind')} of change" if kinds else ""

    rows = [Bar(move(change), change.count, f"{change.count:,}") for change in result.changes[:8]]
    caption = f"The most frequent changes{' found so far' if result.changed is None else ''}, in states."
    headings = ("change", "states", BOX_HEADING)
    table = Table(headings, result.changes, cells, summary_rows=6, rest=rest, summary_headings=False)
    return [Figure("changes", caption, bars(rows, 320)), table] if rows else None


def _costs(costs: Costs | None) -> Block:
    if costs is None:
        return None
    parts = [
        Bar("cost return", costs.costly, f"{costs.costly:,}", "orange"),
        Bar("are harmless ties", costs.harmless, f"{costs.harmless:,}", "wall", hollow=True),
        Bar("gain", costs.better, f"{costs.better:,}"),
    ]
    worst = Table(
        ("state", "action", "loss"),
        costs.worst,
        lambda change: (change.state, f"{change.old} → {change.new}", f"{change.cost:.4g}"),
        summary_rows=3,
        line=lambda change: f"{change_text(change)} costs {change.cost:.4g}",
    )
    counts = ", ".join(f"{part.note} {part.label}" for part in parts) + "."
    figure = Figure("costs", "The changed states, by what the new action does to the return.", shares(parts))
    return Section("What it costs", [counts, figure, worst, note(costs.basis)], certified=False)


def _radii(radii: Radii | None) -> Block:
    if radii is None:
        return None
    counts = f"Of {counted(radii.compared, 'state')}, it shrank in {radii.shrank:,} and grew in {radii.grew:,}."
    boxes = Table(["it shrank at"], radii.boxes, lambda box: [box], summary_rows=_BOXES, line="It shrank at {}".format)
    drops = [(shrunk.state, marked(f"{shrunk.old or 'unbounded'} → {shrunk.new}")) for shrunk in radii.worst]
    worst = Table(
        ("state", "radius"), drops, summary_rows=1, line=lambda row: (f"Most at {state_text(row[0])}: ", row[1])
    )
    return Section("Radius, where the action is unchanged", [counts, boxes, worst], certified=False)


def _returns(returns: Returns | None) -> Block:
    if returns is None:
        return None
    error = "" if returns.standard_error is None else f" (standard error of the change: {returns.standard_error:.3g})"
    sample = f" on average over {counted(returns.episodes, 'episode')} of {returns.env}{error}."
    return Section("Return", (strong(f"{returns.old:.6g} → {returns.new:.6g}"), sample), certified=False)


def _evolution(result: Diff) -> Iterator[Block]:
    if result.over == "reals":
        return
    drawn = [result.evolution[i] for i in _spaced(len(result.evolution), _DRAWN_STAGES)]
    measures = {
        "Regions": [_stage_bar(stage, stage.regions, True) for stage in drawn],
        "Region at this state": [_stage_bar(stage, stage.region_size, stage.region_complete) for stage in drawn],
    }
    if charts := {title: rows for title, rows in measures.items() if any(row.value for row in rows)}:
        some = f" {len(drawn)} of the {len(result.evolution):,} policies." * (len(drawn) < len(result.evolution))
        yield Figure("training", f"Each policy in order, oldest first.{some}", titled_bars(charts, 160))
    headings = ("policy", "changed", "regions", "largest", "mean radius", "action", "radius", "region")
    yield Table(headings, result.evolution, _stage_cells, summary_rows=ALL)
    if result.state is not None and any(stage.action is not None for stage in result.evolution):
        yield note(f"The action, the radius and the region are at {state_text(result.state, ', ')}.")


def _stage_bar(stage: Stage, value: int | None, exact: bool) -> Bar:
    text = "not known" if value is None else size_text(value, exact)
    return Bar(_tail(stage.policy, 24), min(value or 0, 10**300), text, hollow=value is None or not exact)


def _stage_cells(stage: Stage) -> list[str]:
    def text(value: object, form: str = ",") -> str:
        return "" if value is None else format(value, form)

    region = "" if stage.region_size is None else size_text(stage.region_size, stage.region_complete)
    counts = map(text, (stage.changed, stage.regions, stage.largest_region))
    return [stage.policy, *counts, text(stage.mean_radius, ".2f"), text(stage.action, ""), text(stage.radius), region]


def _maps(result: Diff) -> Block:
    from stache_verify.report.figures.grid_world import changed_maps, off_map_text

    context, domain, count = result.context, result.context.domain, len(result.policies)
    names = ["old", "new"] if count == 2 else [str(i + 1) for i in range(count)]
    titles = {i: ": ".join(dict.fromkeys((names[i], _tail(result.policies[i], 26)))) for i in _spaced(count, _MAPS)}
    if not context.action_maps or (seed := context.seed) is None or (layout := domain.grid_map(seed)) is None:
        return policy_section("maps", domain, context.slices, titles, "this state (--state chooses another)")
    caption = f"Each policy{off_map_text(domain, layout, seed)}. "
    caption += "A corner marks each action that differs from the map before, in the scope or not."
    draw = partial(changed_maps, domain, layout, {title: context.action_maps[i] for i, title in titles.items()})
    return Section("Policy maps", Figure("maps", caption, draw), certified=False)


def _spaced(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced indices below `count`, including the first and the last."""
    return sorted({round(i * (count - 1) / (most - 1)) for i in range(most)})


def _tail(name: str, most: int) -> str:
    """Shorten a name from the front, since the names of checkpoints differ at the end."""
    return name if len(name) <= most else f"…{name[1 - most :]}"
