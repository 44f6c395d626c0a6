"""An audit in the terminal: the radii, the factors that flip decisions, and the riskiest state of each region."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from stache_verify.report.terminal.steps import plain
from stache_verify.report.wording import audit_phrases as phrases
from stache_verify.results.audit import Audit, BrittleState
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.results.sentences import state_text

_ROWS, _MISMATCHES, _BAR = 10, 5, 30


def render(result: Audit) -> list[RenderableType]:
    parts = mismatch_lines(result)
    if result.reason is not None:
        parts.append(plain(phrases.undecided_text(result), "bold yellow"))
    parts.append(plain(phrases.scope_text(result), "bold green" if result.status == "proved" else "bold"))
    lines = (phrases.rows_text(result), "" if result.log_mismatches else phrases.log_text(result))
    parts += [plain(line) for line in lines if line]
    if notice := phrases.grid_notice(result):
        parts.append(plain(notice, "yellow"))
    if result.radius_histogram:
        parts += [Text(), _bars("radius", phrases.radius_bins(result, _ROWS))]
    if flipping := [(factor.factor, factor.states) for factor in result.factors[:_ROWS] if factor.states]:
        parts += [Text(), _bars("flipped by", flipping)]
        parts += [plain(phrases.decided_text(result), "dim")] if result.undecided else []
    if result.brittle:
        ranked = "regions, each with its riskiest state" if result.action_tolerance is None else "states"
        parts += [Text(), plain(f"The most brittle {ranked}:", "bold"), _brittle(result)]
        parts.append(plain(phrases.ranking_text(result), "dim"))
    return [*parts, Text(), *(plain(f"Assumed: {assumption}", "dim") for assumption in result.assumptions)]


def mismatch_lines(result: Audit | SensorAudit) -> list[RenderableType]:
    if not result.log_mismatches:
        return []
    parts: list[RenderableType] = [plain(phrases.log_text(result), "bold red")]
    parts += [plain(f"  {phrases.mismatch_text(mismatch)}") for mismatch in result.mismatches[:_MISMATCHES]]
    return [*parts, plain("  …")] if result.log_mismatches > _MISMATCHES else parts


def plain_table(*headings: str, right: Sequence[str] = ()) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        table.add_column(heading, overflow="fold", justify="right" if heading in right else "left")
    return table


def _bars(heading: str, counts: list[tuple[str, int]]) -> Table:
    table, most = plain_table(heading, "states", "", right=["states"]), max(count for _, count in counts)
    for label, count in counts:
        table.add_row(plain(label), f"{count:,}", Text("█" * round(_BAR * count / most) or "▏", "cyan"))
    return table


def _brittle(result: Audit) -> Table:
    numbers = ("region risk", "states", "radius", "visits", "cost")
    table = plain_table(
        "region risk", "states", "riskiest state", "action", "radius", "nearest flip", "visits", "cost", right=numbers
    )
    for region in result.brittle[:_ROWS]:
        worst = region.worst[0]
        table.add_row(
            _number(region.risk),
            f"{region.states:,}",
            _state(worst),
            plain(worst.action),
            f"{worst.radius:,}",
            plain(phrases.flip_text(worst, result.action_tolerance)),
            _number(worst.visits),
            "" if worst.cost is None else _number(worst.cost),
        )
    if result.action_tolerance is not None:  # a controller has no regions and no costs
        table.columns[0].header, table.columns[2].header = "risk", "state"
        del table.columns[-1], table.columns[1]
    return table


def _state(worst: BrittleState) -> Text:
    text = plain(state_text(worst.state, ", "))  # with spaces, so that a line never breaks inside a number
    return text if worst.place is None else Text.assemble(text, "\n", plain(f"first at {worst.place}", "dim"))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
