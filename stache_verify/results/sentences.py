"""Properties, verdicts and witnesses in plain words, as results and every form of report give them."""

from collections.abc import Iterator

from stache_verify.claims.property import Property
from stache_verify.kernel.reading import counted
from stache_verify.results.plant import PlantStep, PlantVerdict
from stache_verify.results.proof import Step, Verdict, Witness
from stache_verify.results.readable import precise, sentence, shares_text, state_text, to_digits
from stache_verify.space.numbers import exact_text

_LISTED_STEPS = 1000


def statement(prop: Property) -> str:
    """The property on one line."""
    parts = [f"always {prop.always}" if prop.eventually is None else f"eventually {prop.eventually}"]
    if prop.when is not None:
        parts.insert(0, f"when {prop.when}")
    if prop.within is not None:
        parts.append(f"{'within' if prop.eventually else 'for the first'} {counted(prop.within, 'step')}")
    if prop.at_least is not None:
        parts.append(f"with probability at least {exact_text(prop.at_least)}")
    if prop.noise:
        parts.append(f"under noise {prop.noise}")
    if prop.tolerance:
        parts.append("with " + ", ".join(f"{name} off by {exact_text(by)}" for name, by in prop.tolerance.items()))
    if prop.freeze:
        parts.append(f"with {', '.join(prop.freeze)} read truly")
    return " ".join(", ".join(parts).split())


def finding(prop: Property, verdict: Verdict) -> str:
    """What was found, in a sentence."""
    parts = []
    if verdict.status == "unknown":
        parts.append(f"undecided: {verdict.reason or 'no reason was recorded'}")
    if verdict.probability is not None:
        worst = "in the worst case " if prop.noise or prop.tolerance else ""
        parts.append(f"{worst}the probability is {_probability(verdict.probability)}")
    elif verdict.status == "violated":
        where = "state" if prop.eventually is None else "initial state"
        parts.append(f"it fails in {counted(verdict.violations, where)}" if verdict.violations else "it fails")
    elif verdict.status == "proved":
        holds = "it holds until a run ends" if verdict.until_end else "it holds"
        parts.append("it holds only vacuously: `when` is true nowhere in its scope" if verdict.vacuous else holds)
        parts += ["vacuity is undecided: no state in which `when` is true was found"] if verdict.vacuous is None else []
    if verdict.proved_share is not None and verdict.status == "unknown":
        parts.append(f"{int(verdict.proved_share * 10**6) / 10**4:g}% of {whole_of(verdict)} is proved")
    if (share := verdict.violating_share) is not None and share.at_most > 0:
        whole = "the initial box" if isinstance(verdict, PlantVerdict) else "its scope"
        parts.append(f"the violating share of {whole} is {shares_text(share.at_least, share.at_most)}")
        parts += [] if share.reason is None else [f"no closer, because {share.reason}"]
    return sentence("; ".join(parts))


def margin_text(verdict: PlantVerdict) -> str:
    """A sentence on how close the runs come to violating the property; empty if neither bound on that is known."""
    least, most = verdict.margin.at_least, verdict.margin.at_most
    parts = [] if least is None else [f"at least {least:g} (proved)"]
    parts += [] if most is None else [f"at most {to_digits(most, 3, up=True):g} (simulated)"]
    return f"The margin is {', and '.join(parts)}." if parts else ""


def whole_of(verdict: Verdict) -> str:
    """What the verdict's `proved_share` is a share of."""
    return "the initial box" if isinstance(verdict, PlantVerdict) else "the scope's volume"


def _probability(value: float) -> str:
    """A probability with no more digits than are certified, and never rounded to 0 or 1."""
    text = f"{value:.8f}".rstrip("0").rstrip(".")
    near_an_end = {"0": "above 0 but below 1e-8", "1": "below 1 by less than 1e-8"}
    return text if value in (0, 1) else near_an_end.get(text, text)


def misreading(step: Step | Witness) -> str:
    """The factors that were misread, with the values seen; empty if there are none."""
    return state_text(precise({name: value for name, value in (step.seen or {}).items() if value != step.state[name]}))


def disturbance(step: Step | Witness) -> str:
    """The disturbance that acts after this step, as text; empty if there is none."""
    pushed = step.disturbance or {} if isinstance(step, PlantStep) else {}
    parts = pushed if isinstance(pushed, list) else [pushed]
    texts = [state_text({name: value for name, value in part.items() if value or parts[1:]}) for part in parts]
    return " → ".join(texts if len(set(texts)) > 1 else texts[:1])


def ending(witness: Witness) -> str:
    """A sentence to follow a trace that loops or ends its episode; otherwise empty."""
    if witness.loop is not None:
        return f"Then back to step {witness.loop}, for ever."
    return "The episode ends here." if witness.terminated else ""


def witness_lines(witness: Witness) -> Iterator[str]:
    if witness.trace is None:
        yield f"Witness: {_step_text(witness)}"
        return
    for number, step in enumerate(witness.trace):
        when = f"Time {step.time:g}" if isinstance(step, PlantStep) and step.time is not None else f"Step {number}"
        if min(number, len(witness.trace) - 1 - number) < _LISTED_STEPS // 2:
            yield f"{when}: {_step_text(step)}"
        elif number == _LISTED_STEPS // 2:
            yield "…"
    if last := ending(witness):
        yield last


def _step_text(step: Step | Witness) -> str:
    seen = f", seen as {misreading(step)}" if step.seen else ""
    pushed = f", then {disturbance(step)}" if disturbance(step) else ""
    return state_text(precise(step.state)) + seen + ("" if step.action is None else f": {step.action}") + pushed
