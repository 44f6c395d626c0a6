"""An audit under a tolerance in plain words, for every form of report."""

import math
from collections.abc import Iterator

from stache_verify.report.wording.audit_phrases import log_checks
from stache_verify.results.readable import number
from stache_verify.results.sensor_audit import Period, Run, Sensor, SensorAudit
from stache_verify.results.sentences import counted


def headline(result: SensorAudit) -> str:
    counts, rows = result.tolerance, counted(result.rows, "row" if result.returns is None else "step")
    if not result.rows:
        return "No row was judged."
    if counts.flippable:
        part = share_range(counts.flippable, counts.undecided, result.rows)
        if counts.undecided:
            found = f"at least {counts.flippable:,} of {rows}"
            return f"A sensor error can change the action in {found} ({part}, with {counts.undecided:,} undecided)."
        return f"A sensor error can change the action in {counts.flippable:,} of {rows} ({part})."
    if counts.undecided:
        return f"Whether a sensor error can change the action is undecided in {counts.undecided:,} of {rows}."
    return f"No sensor error within the tolerance changes the action in any of {rows}."


def counts_text(result: SensorAudit) -> str:
    counts = result.tolerance
    return (
        f"{counts.stable:,} stable (proved), {counts.flippable:,} flippable (replayed), {counts.undecided:,} undecided."
    )


def share(part: int, whole: int) -> str:
    """Never 0% or 100% unless it is just that."""
    percent = round(100 * part / max(whole, 1))
    return "<1%" if part and not percent else ">99%" if part < whole and percent == 100 else f"{percent}%"


def share_range(found: int, undecided: int, whole: int) -> str:
    """From what was found to what it would be with every undecided row, such as "3% to 40%"."""
    if undecided == whole:
        return "undecided"
    least, most = share(found, whole), share(min(found + undecided, whole), whole)
    return least if least == most else f"{least} to {most}"


def undecided_note(result: SensorAudit) -> str:
    """For the sensors' counts. Empty if every row is decided."""
    undecided = result.tolerance.undecided
    return f"The counts leave out {counted(undecided, 'undecided row')}, so they may be higher." if undecided else ""


def drop_text(sensor: Sensor) -> str:
    return "" if sensor.drop is None else f"{number(sensor.drop, 3)} ({sensor.fault})"


def period_text(period: Period) -> str:
    return str(period.first) if period.first == period.last else f"{period.first}..{period.last}"


def leading_sensor(period: Period) -> str:
    """The one that flips most rows of the period alone."""
    name = max(period.alone, key=period.alone.__getitem__)
    count = period.alone[name]
    return f"{name} ({share_range(count, period.undecided, period.rows)})" if count else ""


def misreading_text(run: Run) -> str:
    return ", ".join(misreadings(run))


def misreadings(run: Run) -> list[str]:
    """For each sensor that is off, such as "vy -0.21 → -0.16"."""
    changed = ((name, was, run.seen[name]) for name, was in run.state.items() if was != run.seen[name])
    return [f"{name} {_moved(was, seen)}" for name, was, seen in changed]


def _moved(was: object, seen: object) -> str:
    """With three digits, or as many as it takes to show the size of the error."""
    if not (isinstance(was, float) and isinstance(seen, float)):
        return f"{was} → {seen}"
    digits = 3 + int(math.log10(max(abs(was), abs(seen), abs(seen - was)) / abs(seen - was)))
    return f"{number(was, digits)} → {number(seen, digits)}"


def cost_text(run: Run) -> str:
    return "" if run.cost is None else number(run.cost, 3)


def ranking_text(result: SensorAudit) -> str:
    merged = f"Near-equal rows that follow each other are merged, which leaves {counted(result.runs, 'run')}."
    if result.tolerance.undecided:
        merged += " An undecided row may have a costlier flip."
    if result.cost_from is None:
        return f"{merged} The policy gives no scores, so the longest come first."
    cost = f"the gap between the two actions in the policy's {result.cost_from}"
    if result.cost_from == "controls":
        cost = "the largest change of a control"
    hint = "" if result.faults else " Add --env to measure what each sensor's error costs in return."
    return f"{merged} Cost is {cost}.{hint}"


def checks(result: SensorAudit) -> Iterator[tuple[str, str, str, list[str]]]:
    """For a CI system: (name, status, message, details). A flippable row is a finding, and no failure."""
    status = "proved" if result.reason is None else "unknown"
    message = headline(result) if result.reason is None else f"Unknown: {result.reason}."
    runs = [f"{run.place}: {misreading_text(run)}: {run.action} → {run.flips_to}" for run in result.findings]
    yield "every row is stable or has a witness", status, message, [counts_text(result), *runs]
    yield from log_checks(result, status)
