"""An audit under a tolerance: its gate, how far outputs move, which rows flip and when, and the worst rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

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
from stache_verify.report.figures.charts import Bar, bars
from stache_verify.report.text import Inline, marked, note
from stache_verify.report.views import deviation
from stache_verify.report.views.audit import audit_document
from stache_verify.report.views.sensor_moves import moves_sections, moves_text
from stache_verify.report.views.simulation import bias_section, fault_section, worst_fault
from stache_verify.results.readable import number
from stache_verify.results.sensor_audit import FlipRun, Period, RowCounts, SensorAudit, SensorFlips

_SENSORS, _MISREAD = 12, 6
_UNDECIDED = " The pale part of a bar is the undecided rows."


def view(result: SensorAudit) -> Document:
    within = tuple(fault for fault in result.faults if fault.fault != "stuck")  # a stuck sensor exceeds any tolerance
    sections: list[Block] = [bias_section(result.joint_bias), fault_section(within)]
    moves: Block = list(moves_sections(result, result.deviation)) if result.deviation and result.rows else None
    if result.tolerance is not None:
        counts = SideBySide([_sensors(result, result.tolerance), _periods(result, result.tolerance)])
        sections.append(counts if result.findings else PageOnly(lambda: counts))
    sections.insert(0 if result.context.domain.controls else len(sections), moves)
    sections.append(_costliest(result) if result.findings else None)
    gates = VerdictList([VerdictEntry(gate.status, gate.name, [gate.detail]) for gate in result.gates], 9)
    overview: list[Block] = [worst_fault(result.faults, result.joint_bias), *facts(result)]
    sections.insert(0, Section("Gates", gates) if result.gates else None)
    document = audit_document(result, found_text(result), overview, sections)
    verdict = result.outcome if result.gates and not result.log_mismatches else document.verdict
    return replace(document, verdict=verdict)


def found_text(result: SensorAudit) -> str:
    counts, rows = result.tolerance, counted(result.rows, "row" if result.returns is None else "step")
    if not result.rows:
        return "No row was judged."
    if counts is None:
        return moves_text(result.deviation, rows) if result.deviation else ""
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
    if result.deviation is not None:
        yield deviation.deviation_fact(result.deviation)
    if result.tolerance is not None:
        yield Fact("Stable", f"{result.tolerance.stable:,}", ", proved")
        yield Fact("Flippable", f"{result.tolerance.flippable:,}", ", each replayed")
        yield Fact("Undecided", f"{result.tolerance.undecided:,}")


def _share(part: int, whole: int) -> str:
    """A percentage that is never rounded to 0% or 100%."""
    percent = round(100 * part / max(whole, 1))
    return "<1%" if part and not percent else ">99%" if part < whole and percent == 100 else f"{percent}%"


def _share_range(found: int, undecided: int, whole: int) -> str:
    """The share of rows that flip, such as "3% to 40%". The low end counts no undecided row, and the high end all."""
    if undecided == whole:
        return "undecided"
    least, most = _share(found, whole), _share(min(found + undecided, whole), whole)
    return least if least == most else f"{least} to {most}"


def _count(found: int, undecided: int, whole: int) -> str:
    return f"{found:,} ({_share_range(found, undecided, whole)})"


def _sensors(result: SensorAudit, counts: RowCounts) -> Section:
    undecided = counts.undecided

    def cells(each: SensorFlips) -> list[Cell]:
        lost = None if each.drop is None else f"{number(each.drop, 3)} ({each.fault})"
        return [each.sensor, number(each.tolerance), lost, f"{each.alone:,}", f"{each.with_others:,}"]

    rows = [
        Bar(each.sensor, each.alone, _count(each.alone, undecided, result.rows), up_to=each.alone + undecided)
        for each in result.sensors[:_SENSORS]
    ]
    caption = "The rows that a sensor's error flips while the others read true."
    caption += _UNDECIDED * bool(undecided)
    if result.faults:
        caption += " The sensor that costs most return is first."
    headings = ("sensor", "off by", "return lost", "flips alone", "with others")
    table = Table(headings, result.sensors, cells, summary_rows=_SENSORS, page_rows=ALL)
    content: list[Block] = [Figure("sensors", caption, bars(rows)), table]
    if undecided:
        content.append(note(f"The counts leave out {counted(undecided, 'undecided row')}, so they may be higher."))
    return Section("Which sensors flip decisions", content)


def _periods(result: SensorAudit, counts: RowCounts) -> Section:
    names = [sensor.sensor for sensor in result.sensors[:_SENSORS]]

    def span(period: Period) -> str:
        return str(period.first) if period.first == period.last else f"{period.first}..{period.last}"

    def bar(period: Period) -> Bar:
        text = f"{_share_range(period.flippable, period.undecided, period.rows)} of {period.rows:,}"
        if period.alone[leading := max(period.alone, key=period.alone.__getitem__)]:
            text += f", mostly by {leading}"
        at_most = (period.flippable + period.undecided) / period.rows
        return Bar(span(period), period.flippable / period.rows, text, up_to=at_most)

    def cells(period: Period) -> list[str]:
        return [span(period), *(_count(period.alone[name], period.undecided, period.rows) for name in names)]

    rows, caption = list(map(bar, result.periods)), f"The share of the rows that are flippable, by {result.periods_by}."
    caption += _UNDECIDED * bool(counts.undecided)
    table = Table([f"{result.periods_by}s", *names], result.periods, cells, folded_under="By each sensor alone")
    title = "When in an episode" if result.periods_by == "step" else "Where in the log"
    return Section(title, [Figure("periods", caption, bars(rows, 160), rows) if rows else None, table])


def _costliest(result: SensorAudit) -> Section:
    controls = result.cost_from == "controls"

    def cells(run: FlipRun) -> list[Cell]:
        wrong = misreadings(run)
        cost = None if run.cost is None else deviation.found_text(run.cost) if controls else number(run.cost, 3)
        shown: list[Inline] = list(map(marked, wrong)) if len(wrong) <= _MISREAD else [f"{len(wrong):,} sensors"]
        limit = deviation.proved_text(run.deviation.at_most) if controls and run.deviation else None
        return [str(run.place), f"{run.rows:,}", shown, change_text(run), cost, limit]

    text = f"Near-equal rows that follow each other are merged, which leaves {counted(result.runs, 'run')}."
    if result.tolerance is not None and result.tolerance.undecided and not controls:
        text += " An undecided row may have a costlier flip."
    if result.cost_from is None:
        text += " The policy gives no scores, so the longest come first."
    elif not controls:
        text += f" Cost is the gap between the two actions in the policy's {result.cost_from}."
    text += " --csv gives the misreading of each row that has one."
    text += "" if result.faults else " Add --env to measure what the errors cost in return."
    change, cost = ("control", "moved by") if controls else ("action", "cost")
    headings = ("where", "rows", "misreading", change, cost, "at most")
    title = "The largest moves" if result.tolerance is None else "The costliest flips"
    return Section(title, [Table(headings, result.findings, cells, summary_rows=5 if controls else 10), note(text)])


def change_text(run: FlipRun) -> str:
    """The change of action: "left → right". For controls, only the one that moves most: "knee -0.12 → 0.39"."""
    old, new = run.action, run.flips_to
    if not (isinstance(old, dict) and isinstance(new, dict) and run.deviation and run.deviation.by_control):
        return f"{old} → {new}"
    name = max(old, key=lambda name: abs(new[name] - old[name]))
    return f"{name} {_moved(old[name], new[name])}"


def misreadings(run: FlipRun) -> list[str]:
    """The true and the seen value of each misread sensor, as text such as "vy -0.21 → -0.16"."""
    return [f"{name} {_moved(was, run.seen[name])}" for name, was in run.state.items() if was != run.seen[name]]


def _moved(was: object, seen: object) -> str:
    """The true and the seen value, with three digits or as many as it takes to show the size of the error."""
    if not (isinstance(was, float) and isinstance(seen, float)) or was == seen:
        return f"{was} → {seen}"
    digits = 3 + int(math.log10(max(abs(was), abs(seen), abs(seen - was)) / abs(seen - was)))
    return f"{number(was, digits)} → {number(seen, digits)}"
