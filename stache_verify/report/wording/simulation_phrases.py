"""A simulation in plain words, for every form of report."""

from fractions import Fraction

from stache_verify.claims.property import Property
from stache_verify.results.readable import number, percent_at_most
from stache_verify.results.sentences import counted, state_text
from stache_verify.results.simulation import Fault, Interval, PropertyTest, Simulation

FAULT_HEADINGS = ("sensor", "fault", "mean return", "drop", "95% interval", "worst seed")


def headline(result: Simulation) -> str:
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


def return_text(result: Simulation) -> str:
    if result.mean_return is None:
        return "The plant has no environment to give rewards, so there is no return."
    spread = "" if result.return_interval is None else f" (95% interval {span(result.return_interval)})"
    least = f"the least is {number(result.worst.total or 0)}, at seed {result.worst.seed}"
    return f"Mean return {number(result.mean_return)}{spread}; {least}."


def unfinished_text(result: Simulation) -> str:
    return (
        f"Stopped after {result.episodes:,} of {counted(result.context.episodes_wanted, 'episode')}: {result.reason}."
    )


def finding(prop: Property, test: PropertyTest) -> str:
    if not test.episodes:
        return "No episode was finished."
    count = f"{test.failures:,}" if test.failures else "None"
    text = f"{count} of {counted(test.episodes, 'episode')} failed. "
    if test.undecided:
        text += f"{test.undecided:,} left it undecided: {test.why_undecided}. "
    text += f"With 95% confidence, the failure rate is at most {percent_at_most(test.failure_rate_at_most)}."
    if prop.at_least is not None:
        text += f" The property allows {number(100 * float(1 - prop.at_least))}%"
        if test.status == "failed":
            text += ", and with 95% confidence the rate is higher."
        else:
            text += "." if test.status == "passed" else f", which these episodes leave open. {_more(prop.at_least)}"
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


def _more(at_least: Fraction) -> str:
    return "No sample can show a probability of 1." if at_least == 1 else "Run more --episodes."


def failure_text(prop: Property, test: PropertyTest) -> str:
    """The first failure, and how to replay it."""
    what = "broke it at" if prop.eventually is None else "had not met it by"
    action = "" if test.action is None else f": {test.action}"
    where = f"step {test.step}, in {state_text(test.state or {}, ', ')}{action}"
    return f"Seed {test.seed} {what} {where}. Replay it with --seed {test.seed} --episodes 1."


def fault_text(fault: Fault) -> str:
    amount = number(fault.tolerance)
    return {"high": f"{amount} high", "low": f"{amount} low", "noisy": f"noisy, ±{amount}"}.get(fault.fault, "stuck")


def fault_cells(fault: Fault) -> list[str]:
    """Under FAULT_HEADINGS."""
    interval = "" if fault.drop_interval is None else span(fault.drop_interval, 3)
    seed = str(fault.seed) if fault.drop > 0 else ""
    return [fault.sensor, fault_text(fault), number(fault.mean_return), number(fault.drop, 3), interval, seed]


def faults_note(faults: tuple[Fault, ...]) -> str:
    least, most = min(fault.episodes for fault in faults), max(fault.episodes for fault in faults)
    sample = counted(most, "episode") if least == most else f"{least:,} to {most:,} episodes"
    return (
        f"Tested, not proved. Each fault is tried alone, in {sample} with the same seeds. A drop whose 95% interval "
        "holds 0 may be chance, and about one harmless fault in 40 will look costly."
    )


def worst_fault_text(faults: tuple[Fault, ...]) -> str:
    """What to do first. A stuck sensor is another kind of fault than one within its tolerance, so both are named."""
    within = [fault for fault in faults if fault.costly and fault.fault != "stuck"]
    stuck = [fault for fault in faults if fault.costly and fault.fault == "stuck"]
    if not within and not stuck:
        return "No fault lowers the return by more than chance would explain."
    if within:
        worst = within[0]
        text = (
            f"The costliest error within the tolerances is {worst.sensor} ({fault_text(worst)}): it {_lowers(worst)}."
        )
    else:
        text = "No error within the tolerances lowers the return by more than chance would explain."
    return f"{text} A stuck {stuck[0].sensor} {_lowers(stuck[0])}." if stuck else text


def _lowers(fault: Fault) -> str:
    return f"lowers the return from {number(fault.mean_return + fault.drop)} to {number(fault.mean_return)}"


def span(interval: Interval, digits: int = 4) -> str:
    return f"{number(interval[0], digits)} to {number(interval[1], digits)}"
