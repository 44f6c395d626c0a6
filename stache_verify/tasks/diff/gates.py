"""The gates of `diff`: limits on what may change, which decide whether a retrained policy may ship."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.reading import counted
from stache_verify.results.diff import Gate, NearTies, Outcome, PropertyChange, Returns
from stache_verify.results.plant import PlantVerdict
from stache_verify.results.sentences import finding
from stache_verify.runtime.errors import InputError
from stache_verify.space.numbers import exact
from stache_verify.tasks.common.percentages import read_share
from stache_verify.tasks.common.scopes import Rollouts
from stache_verify.tasks.diff.comparisons import Comparison


class Limits(NamedTuple):
    """What the gates allow. None is a gate that was not asked for."""

    changed: Fraction | None
    deviation: Fraction | None
    return_drop: Fraction | None

    @staticmethod
    def read(changed: Any, deviation: Any, return_drop: Any) -> "Limits":
        return Limits(
            read_share(changed, "--max-changed"),
            _amount(deviation, "--max-deviation", "a control, or the difference of two scores, may move"),
            _amount(return_drop, "--max-return-drop", "the mean return may fall"),
        )


def _amount(given: Any, flag: str, what: str) -> Fraction | None:
    if given is None:
        return None
    if (amount := exact(given, flag)) < 0:
        raise InputError(f"{flag} is {given}. Give how far {what}, as a number from 0.")
    return amount


def deviation_gate(pair: Subject, found: Comparison, limit: Fraction) -> Gate:
    """The --max-deviation gate. Nothing is known of a row that could not be compared, so with one it cannot pass."""
    assert found.moves is not None
    deviation = found.moves.deviation(pair)
    passes = deviation.at_most is not None and deviation.at_most <= limit and not found.outside
    status: Outcome = "failed" if deviation.at_least > limit else "passed" if passes else "unknown"
    proved = "no limit" if deviation.at_most is None else f"at most {deviation.at_most:.6g}"
    detail = f"A deviation of {deviation.at_least:.6g} was found, and {proved} is proved; {float(limit):g} is allowed."
    if status == "unknown":
        cause = f"{counted(found.outside, 'row')} could not be compared" if found.outside else found.moves.reason
        detail += f" It is undecided: {cause}."
    return Gate("max-deviation", status, detail)


def changed_gate(found: Comparison, limit: Fraction, near_ties: NearTies | None = None) -> Gate:
    """The --max-changed gate. It passes only if it still would with every uncompared row counted as changed."""
    least, most, size, outside = found.tally.total, found.at_most, found.size, found.outside
    status: Outcome
    if most == 0 and size is None:
        status, detail = "unknown" if outside else "passed", "Nothing changed"
    elif size is None or most is None:
        status = "failed" if least and not limit else "unknown"
        detail = f"At least {least:,} changed, in a scope whose size is not known"
    else:
        passes = most + outside <= limit * (size + outside)
        status = "failed" if least > limit * size else "passed" if passes else "unknown"
        if least == most:
            detail = f"{least:,} of {size:,} changed ({_percent(Fraction(least, size))})" if most else "Nothing changed"
        else:
            detail = f"From {_percent(Fraction(least, size))} to {_percent(Fraction(most, size))} of {size:,} changed"
    if outside:
        detail += f", and {counted(outside, 'row')} could not be compared"
    detail += f"; the limit is {_percent(limit)}."
    return Gate("max-changed", status, detail if near_ties is None else f"{detail} {_near_tie_text(near_ties)}")


def _near_tie_text(ties: NearTies) -> str:
    share = f"{ties.count / ties.looked_at:.0%}"
    amount = f"About {share} of the changes" if ties.sampled else f"{ties.count:,} of the changes ({share})"
    near = f"it scored the new action within {ties.within:.3g} of its own"
    return f"{amount} fell within a near tie of the old policy: {near}."


def _percent(share: Fraction) -> str:
    return f"{float(100 * share):.4g}%"


def returns_of(env: str, old: Rollouts, new: Rollouts) -> Returns | None:
    """The mean returns of both policies. None unless both finished every episode."""
    if old.log.stopped or new.log.stopped:
        return None
    drops, count = old.returns - new.returns, len(old.returns)
    error = float(np.std(drops, ddof=1) / math.sqrt(count)) if count > 1 else None
    before, after, drop = (math.fsum(values) / count for values in (old.returns, new.returns, drops))
    return Returns(env, count, before, after, drop, error)


def return_gate(returns: Returns | None, stopped: str | None, limit: float) -> Gate:
    if returns is None:
        return Gate("max-return-drop", "unknown", f"The episodes were not finished: {stopped}.")
    detail = f"The mean return went from {returns.old:.6g} to {returns.new:.6g}; it may drop by {limit:g}."
    return Gate("max-return-drop", "passed" if returns.drop <= limit else "failed", detail)


def property_gate(change: PropertyChange) -> Gate:
    """Fails if any state newly violates the property, or if a probability below its `at_least` fell further."""
    old, new = change.old_verdict, change.new_verdict
    status: Outcome = "passed"
    if change.trend in ("broke", "worse"):
        status = "failed"
    elif change.trend == "unknown" and new.status != "proved":
        status = "unknown"
    before, now = (finding(change.prop, verdict) for verdict in (old, new))
    detail = f"Before: {before[0].lower()}{before[1:]} Now: {now[0].lower()}{now[1:]}"
    where = "state" if change.prop.eventually is None and not isinstance(new, PlantVerdict) else "initial state"
    if change.trend == "worse" and change.witness is not None:
        amount = f"at least one {where}" if change.newly_violating is None else counted(change.newly_violating, where)
        detail += f" It newly fails in {amount}, where the old policy kept it."
    elif change.newly_violating == 0 and new.status == "violated":
        detail += f" It newly fails in no {where}."
    elif change.reason is not None:
        detail += f" Whether it got worse is undecided: {change.reason}."
    return Gate(f"property: {change.name}", status, detail)
