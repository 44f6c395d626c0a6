"""An audit under a tolerance: how many rows flip, by which sensors, when in an episode, and the costliest flips."""

from stache_verify.report.figures.charts import Bar, bars
from stache_verify.report.html.sheet import Sheet, beside, facts, heading, long_table, more, note, table, warning
from stache_verify.report.html.views.audit import mismatch_table
from stache_verify.report.html.views.simulation import fault_section
from stache_verify.report.markup import Content, clip, tag
from stache_verify.report.wording import sensor_phrases as phrases
from stache_verify.report.wording.audit_phrases import log_text
from stache_verify.report.wording.simulation_phrases import worst_fault_text
from stache_verify.results.readable import number
from stache_verify.results.sensor_audit import SensorAudit

_SENSORS = 12


def sheet(result: SensorAudit) -> Sheet:
    # Flippable rows break no property, so a finished audit is neither "proved" nor "violated".
    verdict = {"violated": "mismatch", "unknown": "unknown"}.get(result.status, "audited")
    headline = log_text(result) if result.log_mismatches else phrases.headline(result)
    made = Sheet("Audit", result.context, verdict, headline, result.assumptions)
    if result.reason is not None:
        made.summary.append(warning(f"Incomplete: {result.reason}."))
    if result.faults:
        made.summary.append(tag("p", tag("b", worst_fault_text(result.faults))))
    made.summary.append(_facts(result))
    if result.mismatches:
        made.section("Logged actions that are not the policy's", mismatch_table(result))
    if result.faults:
        made.section("What a faulty sensor costs", fault_section(made, result.faults), certified=False)
    made.sections.append(tag("section", beside(_sensors(made, result), _periods(made, result))))
    if result.findings:
        made.section("The costliest flips", note(phrases.ranking_text(result).replace("`", "")), _runs(result))
    return made


def _facts(result: SensorAudit) -> Content:
    counts = result.tolerance
    tiles = (
        ("Stable", counts.stable, "rows, proved"),
        ("Flippable", counts.flippable, "rows, each replayed"),
        ("Undecided", counts.undecided, "rows"),
        ("Log mismatches", result.log_mismatches, "rows with another action"),
        ("Uncompared", result.uncompared or None, "rows"),
    )
    return facts(*((name, f"{count:,}", remark) for name, count, remark in tiles if count is not None))


def _sensors(made: Sheet, result: SensorAudit) -> Content:
    undecided = result.tolerance.undecided
    rows = [
        Bar(
            f"{each.sensor} ± {number(each.tolerance)}",
            each.alone,
            _share(each.alone, undecided, result.rows),
            hollow=bool(undecided),
        )
        for each in result.sensors[:_SENSORS]
    ]
    caption = (
        f"The rows that a sensor's error flips while the others read true. {phrases.undecided_note(result)}".strip()
    )
    if result.faults:
        caption += " The sensor that costs most return is first."
    figure = made.figure("sensors", bars(rows), caption)
    listed = (
        [clip(each.sensor, 60), phrases.drop_text(each) or None, f"{each.alone:,}", f"{each.with_others:,}"]
        for each in result.sensors
    )
    counts = more("As a table", table(["sensor", "return lost", "flips alone", "with others"], listed))
    return [heading("Which sensors flip decisions"), figure, counts]


def _periods(made: Sheet, result: SensorAudit) -> Content:
    rows = [
        Bar(
            phrases.period_text(each),
            each.flippable / each.rows,
            f"{phrases.share_range(each.flippable, each.undecided, each.rows)}, of {each.rows:,} rows",
            hollow=bool(each.undecided),
        )
        for each in result.periods
    ]
    if not rows:
        return None
    caption = f"The share of the rows that are flippable, by {result.periods_by}."
    if result.tolerance.undecided:
        caption += " Where rows are undecided, the bar is hollow and shows the least that the share can be."
    figure = made.figure("periods", bars(rows), caption)
    names = [sensor.sensor for sensor in result.sensors[:_SENSORS]]
    listed = (
        [phrases.period_text(p), *(_share(p.alone[name], p.undecided, p.rows) for name in names)]
        for p in result.periods
    )
    by_sensor = more("By each sensor alone", table([f"{result.periods_by}s", *(clip(n, 40) for n in names)], listed))
    return [heading("When in an episode" if result.periods_by == "step" else "Where in the log"), figure, by_sensor]


def _share(found: int, undecided: int, whole: int) -> str:
    return f"{found:,} ({phrases.share_range(found, undecided, whole)})"


def _runs(result: SensorAudit) -> Content:
    rows = [
        [
            clip(run.place, 80),
            f"{run.rows:,}",
            [tag("div", tag("mark", clip(text, 100))) for text in phrases.misreadings(run)[:_SENSORS]],
            f"{clip(run.action, 60)} → {clip(run.flips_to, 60)}",
            phrases.cost_text(run) or None,
        ]
        for run in result.findings
    ]
    return long_table(["where", "rows in the run", "misreading", "action", "cost"], rows)
