"""An audit under a tolerance in the terminal: how many rows flip, by which sensors, when, and the costliest."""

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from stache_verify.report.terminal.audit import mismatch_lines, plain_table
from stache_verify.report.terminal.simulation import fault_parts
from stache_verify.report.terminal.steps import plain
from stache_verify.report.wording import sensor_phrases as phrases
from stache_verify.report.wording.audit_phrases import log_text
from stache_verify.results.readable import number
from stache_verify.results.sensor_audit import SensorAudit

_ROWS, _BAR, _FAULTS = 10, 20, 8


def render(result: SensorAudit) -> list[RenderableType]:
    parts = mismatch_lines(result)
    if result.reason is not None:
        parts.append(plain(f"Unknown: {result.reason}.", "bold yellow"))
    parts += [plain(phrases.headline(result), "bold"), plain(phrases.counts_text(result))]
    if not result.log_mismatches and (compared := log_text(result)):
        parts.append(plain(compared))
    parts += fault_parts(result.faults, _FAULTS)
    if result.findings:
        parts += [Text(), _sensors(result)]
        parts += [plain(phrases.undecided_note(result), "dim")] if result.tolerance.undecided else []
        parts += [Text(), _periods(result), Text()]
        parts += [plain("The costliest flips:", "bold"), _runs(result), plain(phrases.ranking_text(result), "dim")]
    return [*parts, Text(), *(plain(f"Assumed: {assumption}", "dim") for assumption in result.assumptions)]


def _bar(part: int, whole: int) -> Text:
    return Text("█" * round(_BAR * part / max(whole, 1)) or ("▏" if part else ""), "cyan")


def _sensors(result: SensorAudit) -> Table:
    numbers = ("off by", "return lost", "flips alone", "with others")
    table, most = plain_table("sensor", *numbers, "", right=numbers), max(sensor.alone for sensor in result.sensors)
    for sensor in result.sensors:
        counts = f"{sensor.alone:,}", f"{sensor.with_others:,}"
        table.add_row(
            plain(sensor.sensor), number(sensor.tolerance), phrases.drop_text(sensor), *counts, _bar(sensor.alone, most)
        )
    return table


def _periods(result: SensorAudit) -> Table:
    table = plain_table(f"{result.periods_by}s", "rows", "flippable", "", "mostly by", right=("rows", "flippable"))
    for period in result.periods:
        share = phrases.share_range(period.flippable, period.undecided, period.rows)
        bar = _bar(period.flippable, period.rows)
        table.add_row(
            phrases.period_text(period), f"{period.rows:,}", share, bar, plain(phrases.leading_sensor(period))
        )
    return table


def _runs(result: SensorAudit) -> Table:
    costed = ["cost"] if result.cost_from else []
    table = plain_table("where", "rows", "misreading", "action", *costed, right=("rows", "cost"))
    for run in result.findings[:_ROWS]:
        cells = [run.place, f"{run.rows:,}", phrases.misreading_text(run), f"{run.action} → {run.flips_to}"]
        table.add_row(*map(plain, [*cells, phrases.cost_text(run)] if costed else cells))
    return table
