"""A simulation: each property's failures, what each sensor fault costs, and how the returns are spread."""

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.report.figures.charts import Bar, bars, columns
from stache_verify.report.html.sheet import Sheet, badge, facts, long_table, note, table, warning
from stache_verify.report.markup import Content, clip, tag
from stache_verify.report.wording import simulation_phrases as phrases
from stache_verify.results.readable import number
from stache_verify.results.sentences import statement
from stache_verify.results.simulation import LABEL, Fault, PropertyTest, Simulation

_PROPERTIES, _FAULTS, _BARS, _BINS = 200, 200, 12, 12


def sheet(result: Simulation) -> Sheet:
    verdict = {"violated": "failed", "unknown": "unknown"}.get(result.status, LABEL)
    made = Sheet("Simulation", result.context, verdict, phrases.headline(result), result.assumptions)
    if result.reason is not None:
        made.summary.append(warning(phrases.unfinished_text(result)))
    made.summary.append(note(f"This is {LABEL}: another episode may do what none of these did."))
    if result.faults:
        made.summary.append(tag("p", tag("b", phrases.worst_fault_text(result.faults))))
    if result.mean_return is not None:
        made.summary.append(_facts(result, result.mean_return))
    if result.properties:
        pairs = list(zip(result.context.spec, result.properties, strict=True))
        if len(pairs) > _PROPERTIES:
            pairs.sort(key=lambda pair: pair[1].status != "failed")
        rest = note(f"The first {_PROPERTIES}, failed ones first; --json lists all.")
        rows = [_row(*pair) for pair in pairs[:_PROPERTIES]]
        made.section("Properties", table(["test", "property", "finding"], rows), rest if pairs[_PROPERTIES:] else None)
    if result.faults:
        made.section("What a faulty sensor costs", fault_section(made, result.faults))
    if result.mean_return is not None:
        made.section("Returns", _histogram(made, result))
    return made


def _facts(result: Simulation, mean: float) -> Content:
    interval = result.return_interval and f"95% interval {phrases.span(result.return_interval)}"
    return facts(
        ("Episodes", f"{result.episodes:,}", f"seeds {result.seed} to {result.played[-1].seed}"),
        ("Mean return", number(mean), interval),
        ("Least return", number(result.worst.total or 0), f"seed {result.worst.seed}"),
        ("Steps", f"{sum(each.steps for each in result.played):,}", "with sound sensors"),
    )


def _row(prop: Property, test: PropertyTest) -> list[Content]:
    failure = tag("div", phrases.failure_text(prop, test), class_="note") if test.failures else None
    return [
        badge(test.status),
        [tag("b", clip(test.name, 200)), tag("div", tag("code", clip(statement(prop), 600)))],
        [phrases.finding(prop, test), failure],
    ]


def fault_section(made: Sheet, faults: tuple[Fault, ...]) -> Content:
    rows = [
        Bar(
            f"{clip(fault.sensor, 14)} {phrases.fault_text(fault)}",
            fault.drop,
            number(fault.drop, 3),
            "orange" if fault.fault == "stuck" else "blue",
            hollow=not fault.costly,
            error=0 if fault.drop_interval is None else fault.drop_interval[1] - fault.drop,
        )
        for fault in faults[:_BARS]
    ]
    caption = "The drop in mean return, with its paired 95% interval. A hollow bar is no clear loss."
    if len(faults) > _BARS:
        caption += f" The worst {_BARS} of {len(faults):,} faults."
    return [
        made.figure("faults", bars(rows, 420), caption),
        long_table(phrases.FAULT_HEADINGS, [phrases.fault_cells(fault) for fault in faults[:_FAULTS]], _BARS),
        note(phrases.faults_note(faults)),
    ]


def _histogram(made: Sheet, result: Simulation) -> Content:
    returns = [each.total or 0 for each in result.played]
    values, counts = np.unique(returns, return_counts=True)
    if len(values) > _BINS:
        counts, edges = np.histogram(returns, _BINS)
        values = (edges[:-1] + edges[1:]) / 2
    rows = [
        Bar(number(value), count, f"{count:,}" if count else "") for value, count in zip(values, counts, strict=True)
    ]
    return made.figure("returns", columns(rows, "return", "episodes"), "The episodes by return, with sound sensors.")
