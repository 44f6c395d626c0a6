"""What a retraining changed, in the terminal: the count, where, what it costs, and last the gates' decision."""

from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stache_verify.report.terminal.steps import plain
from stache_verify.report.wording import actions
from stache_verify.report.wording.changes import change_text, headline
from stache_verify.results.diff import Change, Costs, Diff, Radii, Returns, Stage
from stache_verify.results.sentences import counted, state_text, witness_lines

_STYLES = {"same": "green", "passed": "green", "changed": "yellow", "failed": "red", "unknown": "yellow"}
_DECISIONS = {"passed": "Every gate is passed.", "failed": "A gate failed.", "unknown": "A gate is undecided."}
_CHANGES, _BOXES, _WORST, _TRACE = 6, 2, 3, 8


def render(result: Diff) -> list[RenderableType]:
    parts = [_word(result.status.value) + plain(f"{result.policies[0]} → {result.policies[-1]}", "bold")]
    lines = [plain(f"{result.scope} {headline(result)}")]
    lines += [plain(f"For example at {change_text(result.witness, result.action_tolerance)}")] if result.witness else []
    found: list[RenderableType] = [*parts, *_indented(lines)]
    sections = {
        "What changed": _changes(result.changes, result.action_tolerance),
        "What it costs": _costs(result.costs),
        "Radius, where the action is unchanged": _radii(result.radii),
        "Return": _returns(result.returns),
        "Over training": _evolution(result),
    }
    for title, section in sections.items():
        if body := _indented(section):
            found += [Text(), plain(title, "bold"), *body]
    found += [Text(), *_gates(result)]
    remarks = [*result.notes, *(f"Assumed: {text}" for text in result.assumptions)]
    return found + [plain(text, "dim") for text in remarks]


def _word(status: str) -> Text:
    return plain(f"{status.upper():<9}", f"bold {_STYLES[status]}")


def _indented(parts: Iterable[RenderableType]) -> list[RenderableType]:
    return [Padding(part, (0, 0, 0, 2), expand=False) for part in parts]


def _changes(changes: tuple[Change, ...], tolerance: actions.Amounts) -> Iterator[RenderableType]:
    if not changes:
        return
    table = Table(box=None, pad_edge=False, show_header=False)
    for justify in ("left", "right", "left"):
        table.add_column(justify=justify, overflow="fold")
    for change in changes[:_CHANGES]:
        where = [plain(text) for text in change.boxes[:_BOXES]]
        if where and change.box_count != len(where):
            more = "more" if change.box_count is None else f"{change.box_count - len(where):,} more"
            where[-1] += plain(f"  and {more}", "dim")
        move = actions.change(change.old, change.new, tolerance)
        table.add_row(plain(move), f"{change.count:,}", Text("\n").join(where))
    yield table
    if rest := changes[_CHANGES:]:
        yield plain(f"and {sum(c.count for c in rest):,} in {counted(len(rest), 'other kind')} of change", "dim")


def _costs(costs: Costs | None) -> Iterator[Text]:
    if costs is not None:
        yield plain(f"{costs.costly:,} cost return, {costs.harmless:,} are harmless ties, {costs.better:,} gain.")
        yield from (plain(f"{change_text(change)} costs {change.cost:.4g}") for change in costs.worst[:_WORST])
        yield plain(costs.basis, "dim")


def _radii(radii: Radii | None) -> Iterator[Text]:
    if radii is not None:
        yield plain(f"Of {counted(radii.compared, 'state')}, it shrank in {radii.shrank:,} and grew in {radii.grew:,}.")
        yield from (plain(f"It shrank at {text}") for text in radii.boxes[:_BOXES])
        for shrunk in radii.worst[:1]:
            yield plain(f"Most at {state_text(shrunk.state)}: {shrunk.old or 'unbounded'} → {shrunk.new}")


def _returns(returns: Returns | None) -> Iterator[Text]:
    if returns is not None:
        error = (
            "" if returns.standard_error is None else f" (standard error of the change: {returns.standard_error:.3g})"
        )
        sample = f"{counted(returns.episodes, 'episode')} of {returns.env}"
        yield plain(f"{returns.old:.6g} → {returns.new:.6g} on average over {sample}{error}.")


def _evolution(result: Diff) -> Iterator[RenderableType]:
    if not result.evolution:
        return
    table = Table(box=None, pad_edge=False, header_style="dim")
    followed = any(stage.action is not None for stage in result.evolution)
    table.add_column("policy", overflow="fold")
    at_state = ("action", "radius", "region") if followed else ()
    for heading in ("changed", "regions", "largest", "mean radius", *at_state):
        table.add_column(heading, justify="right")
    for stage in result.evolution:
        table.add_row(*map(plain, _stage_cells(stage)[: len(table.columns)]))
    yield table
    if followed and result.state is not None:
        yield plain(f"The last three columns are at {state_text(result.state)}.", "dim")


def _stage_cells(stage: Stage) -> list[str]:
    def number(value: float | None, form: str = ",") -> str:
        return "" if value is None else format(value, form)

    counts = map(number, (stage.changed, stage.regions, stage.largest_region))
    region = ("" if stage.region_size is None or stage.region_complete else "≥ ") + number(stage.region_size)
    action = "" if stage.action is None else str(stage.action)
    return [stage.policy, *counts, number(stage.mean_radius, ".2f"), action, number(stage.radius), region]


def _gates(result: Diff) -> Iterator[RenderableType]:
    properties = {f"property: {change.name}": change for change in result.properties}
    for gate in result.gates:
        change = properties.get(gate.name)
        yield _word(gate.status) + plain(gate.name, "bold") + plain(f" ({change.trend})" if change else "")
        lines = []
        if change and change.witness:
            lines = list(witness_lines(change.witness))
        if len(lines) > _TRACE:
            lines[_TRACE // 2 : -_TRACE // 2] = ["…"]
        yield from _indented([plain(gate.detail), *(plain(line, "dim") for line in lines)])
    if result.gates:
        yield plain(_DECISIONS[result.outcome], f"bold {_STYLES[result.outcome]}")
