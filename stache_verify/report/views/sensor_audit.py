"""An audit under a tolerance: how many rows flip, by which sensors, when in an episode, and the costliest flips."""

import math
from collections.abc import Iterator

from stache_verify.kernel.reading import counted
from stache_verify.report.document import (
    Block,
    Cell,
    Document,
    Fact,
    Figure,
    Inline,
    PageOnly,
    Section,
    SideBySide,
    Table,
    marked,
    note,
)
from stache_verify.report.figures.charts import Bar, bars
from stache_verify.report.views.audit import audit_document
from stache_verify.report.views.simulation import fault_section, worst_fault
from stache_verify.results.readable import number
from stache_verify.results.sensor_audit import FlipRun, Period, SensorAudit, SensorFlips

_SENSORS = 12


def view(result: SensorAudit) -> Document:
    counts = SideBySide([_sensors(result), _periods(result)])
    flips: Block = [counts, _costliest(result)] if result.findings else PageOnly(lambda: counts)
    sections = [fault_section(result.faults), flips]
    return audit_document(result, flips_text(result), [worst_fault(result.faults), *facts(result)], sections)


def flips_text(result: SensorAudit) -> str:
    counts, rows = result.tolerance, counted(result.rows, "row" if result.returns is None else "step")
    if not result.rows:
        return "No row was judged."
    if counts.flippable:
        part = _share_range(counts.flippable, counts.undecided, result.rows)
        if counts.undecided:
            found = f"at least {counts.flippable:,} of {rows}"
            return f"A sensor error can change the action in {found} ({part}, with {counts.undecided:,} undecided)."
        return f"A sensor error can change the action in {counts.flippable:,} of {rows} ({part})."
    if counts.undecided:
        return f"Whether a sensor error can change the action is undecided in {counts.undecided:,} of {rows}."
    return f"No sensor error within the tolerance changes the action in any of {rows}."


def facts(result: SensorAudit) -> Iterator[Fact]:
    yield Fact("Stable", f"{result.tolerance.stable:,}", ", proved")
    yield Fact("Flippable", f"{result.tolerance.flippable:,}", ", each replayed")
    yield Fact("Undecided", f"{result.tolerance.undecided:,}")


def _share(part: int, whole: int) -> str:
    """A percentage that is never rounded to 0% or 100%."""
    percent = round(100 * part / max(whole, 1))
    return "<1%" if part and not percent else ">99%" if part < whole and percent == 100 else f"{percent}%"


def _share_range(found: int, undecided: int, whole: int) -> str:
    """The share of rows that flip, from none to all of the undecided rows flipping, such as "3% to 40%"."""
    if undecided == whole:
        return "undecided"
    least, most = _share(found, whole), _share(min(found + undecided, whole), whole)
    return least if least == most else f"{least} to {most}"


def _count(found: int, undecided: int, whole: int) -> str:
    return f"{found:,} ({_share_range(found, undecided, whole)})"


def _sensors(result: SensorAudit) -> Section:
    undecided = result.tolerance.undecided

    def cells(each: SensorFlips) -> list[Cell]:
        lost = None if each.drop is None else f"{number(each.drop, 3)} ({each.fault})"
        return [each.sensor, number(each.tolerance), lost, f"{each.alone:,}", f"{each.with_others:,}"]

    rows = [
        Bar(each.sensor, each.alone, _count(each.alone, undecided, result.rows), hollow=bool(undecided))
        for each in result.sensors[:_SENSORS]
    ]
    caption = "The rows that a sensor's error flips while the others read true."
    if result.faults:
        caption += " The sensor that costs most return is first."
    headings, count = ("sensor", "off by", "return lost", "flips alone", "with others"), len(result.sensors)
    content: list[Block] = [
        Figure("sensors", caption, bars(rows)),
        Table(headings, result.sensors, cells, summary_rows=count, page_rows=count),
    ]
    if undecided:
        content.append(note(f"The counts leave out {counted(undecided, 'undecided row')}, so they may be higher."))
    return Section("Which sensors flip decisions", content)


def _periods(result: SensorAudit) -> Section:
    names = [sensor.sensor for sensor in result.sensors[:_SENSORS]]

    def span(period: Period) -> str:
        return str(period.first) if period.first == period.last else f"{period.first}..{period.last}"

    def bar(period: Period) -> Bar:
        text = f"{_share_range(period.flippable, period.undecided, period.rows)} of {period.rows:,}"
        if period.alone[leading := max(period.alone, key=period.alone.__getitem__)]:
            text += f", mostly by {leading}"
        return Bar(span(period), period.flippable / period.rows, text, hollow=bool(period.undecided))

    def cells(period: Period) -> list[str]:
        return [span(period), *(_count(period.alone[name], period.undecided, period.rows) for name in names)]

    rows, caption = list(map(bar, result.periods)), f"The share of the rows that are flippable, by {result.periods_by}."
    if result.tolerance.undecided:
        caption += " Where rows are undecided, the bar is hollow and shows the least that the share can be."
    table = Table([f"{result.periods_by}s", *names], result.periods, cells, folded_under="By each sensor alone")
    title = "When in an episode" if result.periods_by == "step" else "Where in the log"
    return Section(title, [Figure("periods", caption, bars(rows, 160), rows) if rows else None, table])


def _costliest(result: SensorAudit) -> Section:
    def cells(run: FlipRun) -> list[Cell]:
        wrong, cost = misreadings(run), None if run.cost is None else number(run.cost, 3)
        shown: list[Inline] = [
            *map(marked, wrong[:_SENSORS]),
            *([f"and {len(wrong) - _SENSORS:,} more"] if wrong[_SENSORS:] else []),
        ]
        return [str(run.place), f"{run.rows:,}", shown, f"{run.action} → {run.flips_to}", cost]

    text = f"Near-equal rows that follow each other are merged, which leaves {counted(result.runs, 'run')}."
    if result.tolerance.undecided:
        text += " An undecided row may have a costlier flip."
    if result.cost_from is None:
        text += " The policy gives no scores, so the longest come first."
    else:
        gap = f"the gap between the two actions in the policy's {result.cost_from}"
        text += f" Cost is {'the largest change of a control' if result.cost_from == 'controls' else gap}."
        text += "" if result.faults else " Add --env to measure what each sensor's error costs in return."
    return Section(
        "The costliest flips",
        [Table(("where", "rows", "misreading", "action", "cost"), result.findings, cells), note(text)],
    )


def misreadings(run: FlipRun) -> list[str]:
    """For each sensor that is off, such as "vy -0.21 → -0.16"."""
    return [f"{name} {_moved(was, run.seen[name])}" for name, was in run.state.items() if was != run.seen[name]]


def _moved(was: object, seen: object) -> str:
    """The true and the seen value, with three digits or as many as it takes to show the size of the error."""
    if not (isinstance(was, float) and isinstance(seen, float)):
        return f"{was} → {seen}"
    digits = 3 + int(math.log10(max(abs(was), abs(seen), abs(seen - was)) / abs(seen - was)))
    return f"{number(was, digits)} → {number(seen, digits)}"
