"""A simulation: each property's failures, what each sensor fault costs, and how the returns are spread."""

from collections.abc import Iterator

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.kernel.reading import counted
from stache_verify.report.document import (
    Block,
    Document,
    Fact,
    Figure,
    PageOnly,
    Section,
    Table,
    VerdictEntry,
    VerdictList,
)
from stache_verify.report.figures.charts import Bar, bars, columns
from stache_verify.report.text import clip, note, strong, warning
from stache_verify.results.readable import number, percent_at_most, state_text
from stache_verify.results.sentences import statement
from stache_verify.results.simulation import LABEL, Interval, JointBias, SensorFault, SimulatedProperty, Simulation

_FAULTS, _BINS = 12, 12


def view(result: Simulation) -> Document:
    entries = [_entry(*pair) for pair in zip(result.context.spec, result.properties, strict=True)]
    overview: list[Block] = [
        result.reason and warning(unfinished_text(result)),
        note(f"This is {LABEL}: another episode may do what none of these did.") if result.episodes else None,
        worst_fault(result.faults),
        *facts(result),
    ]
    sections = [
        Section("Properties", VerdictList(entries, name_column=9) if entries else None),
        fault_section(result.faults),
        Section("Returns", PageOnly(lambda: None if result.mean_return is None else _histogram(result))),
    ]
    verdict = {"violated": "failed", "unknown": "unknown"}.get(result.status, LABEL)
    return Document("Simulation", verdict, _headline(result), result.assumptions, overview, sections)


def _headline(result: Simulation) -> str:
    source = "the plant" if result.plant else result.env or "the environment"
    sample = f"{counted(result.episodes, 'episode')} of {source}"
    if not result.episodes:
        return f"No episode of {source} was finished."
    properties = counted(len(result.properties), "property", "properties")
    if failed := sum(test.status == "failed" for test in result.properties):
        return f"{failed:,} of {properties} failed in {sample}."
    if unknown := sum(test.status == "unknown" for test in result.properties):
        return f"{unknown:,} of {properties} stayed undecided in {sample}."
    if result.properties:
        return f"No property failed in {sample}."
    return f"The mean return is {number(result.mean_return or 0)} in {sample}."


def unfinished_text(result: Simulation) -> str:
    wanted = counted(result.context.episodes_wanted, "episode")
    return f"Stopped after {result.episodes:,} of {wanted}: {result.reason}."


def facts(result: Simulation) -> Iterator[Fact]:
    if not result.episodes:
        return
    steps = counted(sum(each.steps for each in result.played), "step")
    seeds = f"seeds {result.seed} to {result.played[-1].seed}"
    yield Fact("Episodes", f"{result.episodes:,}", f", {seeds}, with {steps} in all")
    if result.mean_return is None:
        yield Fact("Return", "none", ": the plant has no environment to give rewards")
    else:
        spread = "" if result.return_interval is None else f", 95% interval {_span(result.return_interval)}"
        yield Fact("Mean return", number(result.mean_return), spread)
        yield Fact("Least return", number(result.worst.total or 0), f", at seed {result.worst.seed}")


def _entry(prop: Property, test: SimulatedProperty) -> VerdictEntry:
    lines = [finding(prop, test), failure_text(prop, test) if test.failures else None]
    return VerdictEntry(test.status, test.name, lines, statement(prop))


def finding(prop: Property, test: SimulatedProperty) -> str:
    if not test.episodes:
        return "No episode was finished."
    count = f"{test.failures:,}" if test.failures else "None"
    text = f"{count} of {counted(test.episodes, 'episode')} failed. "
    if test.undecided:
        text += f"{test.undecided:,} left it undecided: {test.why_undecided}. "
    text += f"With 95% confidence, the failure rate is at most {percent_at_most(test.failure_rate_at_most)}."
    if prop.at_least is not None:
        text += f" The property allows {number(100 * float(1 - prop.at_least))}%"
        remedy = "No sample can show a probability of 1." if prop.at_least == 1 else "Run more --episodes."
        if test.status == "failed":
            text += ", and with 95% confidence the rate is higher."
        else:
            text += "." if test.status == "passed" else f", which these episodes leave open. {remedy}"
    if test.ended:
        within = counted(test.ended_within or 0, "step")
        text += f" {counted(test.ended, 'episode')} terminated within {within}, so nothing later is tested there."
    elif prop.eventually is None and test.status == "passed":
        text += f" It was tested up to step {test.steps:,}."
    if not test.episodes_in_scope:
        text += " No episode entered its scope, so it was not put to the test."
    elif test.episodes_in_scope < test.episodes:
        text += f" Only {test.episodes_in_scope:,} entered its scope."
    return text


def failure_text(prop: Property, test: SimulatedProperty) -> str:
    """The first failure, and how to replay it."""
    what = "broke it at" if prop.eventually is None else "had not met it by"
    action = "" if test.action is None else f": {test.action}"
    where = f"step {test.step}, in {state_text(test.state or {}, ', ')}{action}"
    return f"Seed {test.seed} {what} {where}. Replay it with --seed {test.seed} --episodes 1."


def worst_fault(faults: tuple[SensorFault, ...], bias: JointBias | None = None) -> Block:
    """A sentence on the costliest fault. A stuck sensor is named separately, since its error has no bound."""

    def lowers(fault: SensorFault | JointBias) -> str:
        return f"lowers the return from {number(fault.mean_return + fault.drop)} to {number(fault.mean_return)}"

    within = next((fault for fault in faults if fault.costly and fault.fault != "stuck"), None)
    stuck = next((fault for fault in faults if fault.costly and fault.fault == "stuck"), None)
    alone = within and f"{within.sensor} ({_fault_text(within)})"
    if bias is not None and bias.costly and (within is None or bias.drop > within.drop):
        text = f"The costliest error found within the tolerances is a bias of all sensors at once: it {lowers(bias)}."
        text += f" Of one sensor alone it is {alone}, which {lowers(within)}." if within else ""
    elif within is not None:
        text = f"The costliest error found within the tolerances is {alone}: it {lowers(within)}."
    else:
        harmless = "error within the tolerances" if stuck else "fault"
        text = f"No {harmless} lowers the return by more than chance would explain."
    return strong(f"{text} A stuck {stuck.sensor} {lowers(stuck)}." if stuck else text) if faults else None


def fault_section(faults: tuple[SensorFault, ...]) -> Block:
    if not faults:
        return None
    caption = "The drop in mean return, with its paired 95% interval. A hollow bar is no clear loss."
    if len(faults) > _FAULTS:
        caption += f" The worst {_FAULTS} of {len(faults):,} faults."
    headings = ("sensor", "fault", "mean return", "drop", "95% interval", "worst seed")
    least, most = min(fault.episodes for fault in faults), max(fault.episodes for fault in faults)
    sample = counted(most, "episode") if least == most else f"{least:,} to {most:,} episodes"
    content: list[Block] = [
        Figure("faults", caption, bars(list(map(_fault_bar, faults[:_FAULTS])), 420)),
        Table(headings, faults, fault_cells, summary_rows=_FAULTS, page_rows=200),
        note(
            f"Tested, not proved. Each fault is tried alone, in {sample} with the same seeds. A drop whose 95% "
            "interval holds 0 may be chance, and about one harmless fault in 40 will look costly."
        ),
    ]
    return Section("What a faulty sensor costs", content, certified=False)


def bias_section(bias: JointBias | None) -> Block:
    if bias is None:
        return None
    spread = "" if bias.drop_interval is None else f" (95% interval {_span(bias.drop_interval, 3)})"
    content: list[Block] = [
        ", ".join(f"{name} {amount:+g}" for name, amount in bias.bias.items()),
        f"The mean return is then {number(bias.mean_return)}, a drop of {number(bias.drop, 3)}{spread}. "
        f"Seed {bias.seed} loses most.",
        note(f"Tested, not proved, in {counted(bias.episodes, 'episode')}. Another error may cost more."),
    ]
    return Section("The costliest joint bias found", content, certified=False)


def _fault_text(fault: SensorFault) -> str:
    amount = number(fault.tolerance)
    return {"high": f"{amount} high", "low": f"{amount} low", "noisy": f"noisy, ±{amount}"}.get(fault.fault, "stuck")


def fault_cells(fault: SensorFault) -> list[str]:
    interval = "" if fault.drop_interval is None else _span(fault.drop_interval, 3)
    seed = str(fault.seed) if fault.drop > 0 else ""
    return [fault.sensor, _fault_text(fault), number(fault.mean_return), number(fault.drop, 3), interval, seed]


def _fault_bar(fault: SensorFault) -> Bar:
    label, colour = f"{clip(fault.sensor, 14)} {_fault_text(fault)}", "orange" if fault.fault == "stuck" else "blue"
    error = 0 if fault.drop_interval is None else fault.drop_interval[1] - fault.drop
    return Bar(label, fault.drop, number(fault.drop, 3), colour, hollow=not fault.costly, error=error)


def _span(interval: Interval, digits: int = 4) -> str:
    return f"{number(interval[0], digits)} to {number(interval[1], digits)}"


def _histogram(result: Simulation) -> Figure:
    returns = [each.total or 0 for each in result.played]
    values, counts = np.unique(returns, return_counts=True)
    if len(values) > _BINS:
        counts, edges = np.histogram(returns, _BINS)
        values = (edges[:-1] + edges[1:]) / 2
    rows = [Bar(number(value), n, f"{n:,}" if n else "") for value, n in zip(values, counts, strict=True)]
    return Figure("returns", "The episodes by return, with sound sensors.", columns(rows, "return", "episodes"))
