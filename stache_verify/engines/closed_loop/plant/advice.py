"""What an unknown verdict tells the user: what went wrong, whether more time would mend it, and what to try next."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from stache_verify.engines.closed_loop.plant.batches import scales
from stache_verify.engines.closed_loop.plant.closure import Invariant
from stache_verify.engines.closed_loop.plant.search import ProofSearch, Setback
from stache_verify.engines.closed_loop.plant.splitting import Splitting
from stache_verify.engines.closed_loop.plant.survey import RunSurvey
from stache_verify.kernel.plant.flow import FlowFault
from stache_verify.kernel.plant.model import RunProperty

_FAULTS = {
    FlowFault.FAILS: "the property may fail there",
    FlowFault.GREW: "from there they grow without bound, or an expression has no value",
    FlowFault.BRANCHED: "they branch too often, since more than one action stays possible",
    FlowFault.LATE: "not all runs are shown to have arrived or ended",
    FlowFault.SPREAD: "that is more cells than can be listed",
}
_LINEAR = ("constant", "variable", "add", "subtract", "multiply", "divide", "negate")
_MORE_TIME = "Give more --time, with a --checkpoint to keep the work."
_NARROW = 1e-4  # bounds narrower than this share of a factor's range are reported as "still narrow"
_MOST_FACTORS = 8  # no invariant is sought over more factors and parameters than this


def why_no_invariant(prop: RunProperty, runs: RunSurvey) -> str | None:
    """Why no invariant can be found, if that is plain from the start."""
    plant, moves = prop.plant, (runs.after - runs.before)[runs.steps > 0]
    if prop.timeless_from is None:
        return "`time` is used otherwise than in comparisons with constants"
    if len(plant.names) > _MOST_FACTORS:
        return f"a lattice over more than {_MOST_FACTORS} factors and parameters has too many cells"
    for name, place, own in zip(plant.names, plant.next.results, moves.T, strict=True):
        plain = all(term.operation in _LINEAR for term in plant.next.select([place]).terms)
        if plain and plant.ends is None and len(own) and np.ptp(own) < 1e-6 * np.abs(own).min():
            return f"{name} moves on like a clock, by {own[0]:.4g} at every step"
    return None


def advice(flow: Splitting, others: Sequence[ProofSearch], runs: RunSurvey, cut_short: bool) -> list[str]:
    """`others` are the searches on lattices. `cut_short` says that the budget ended them."""
    if flow.follower.loop.memory and runs.last_step is None and not (flow.prop.eventually or flow.prop.within):
        return ["For a policy with memory, a proof covers a bounded time.", "Give `within`."]
    if flow.stuck is not None and (flow.plant.continuous or not others or not cut_short):
        return [_setback(flow.stuck, flow, runs), *_when_stuck(flow.prop, flow.stuck)]
    if flow.setback is not None and flow.pieces is None and (flow.lead or flow.prop.eventually or flow.prop.within):
        return [_setback(flow.setback, flow, runs), *_outlook(flow, cut_short)]
    if not others and (why := why_no_invariant(flow.prop, runs)):
        return [f"A proof for all time needs an invariant, and there is none to find: {why}.", "Give `within`."]
    found, failed = [], [search.setback for search in (*others, *[flow] * (not flow.pieces)) if search.setback]
    if failed:
        finest = max(failed, key=lambda setback: setback.size)
        found.append(_setback(finest, flow, runs))
    growing = [search for search in others if isinstance(search, Invariant) and search.size and search.tube]
    if cut_short and (largest := max(growing, key=lambda search: search.size, default=None)) and largest.tube:
        low, high = (ends[-1] for ends in largest.tube)
        widest = int(((high - low) / scales(runs.units)).argmax())
        spread = f"{flow.plant.names[widest]} from {low[widest]:.4g} to {high[widest]:.4g}"
        found.append(f"An invariant had grown to {largest.size:,} cells without closing, with {spread}.")
        if high[widest] - low[widest] < 3 * runs.units[widest]:
            return [*found, "More time may close it, as it is still near the simulated runs.", _MORE_TIME]
    if cut_short and failed and not any(setback.fault == FlowFault.GREW for setback in failed) and len(found) == 1:
        return [*found, "More time may finish it, since finer lattices come next.", _MORE_TIME]
    if not found:
        return [_MORE_TIME] if cut_short else ["No lattice suits these runs. Give `within`."]
    return [*found, "More time is unlikely to finish it.", "Give `within`, or leave more room around the runs."]


def _setback(setback: Setback, search: ProofSearch, runs: RunSurvey) -> str:
    """A sentence on where a proof failed.

    It names the factor whose bounds were widest, relative to its range in the simulated runs. If all the bounds were
    narrow, it gives the state instead.
    """
    plant, (low, high) = search.plant, np.split(setback.where, 2)
    widths = np.nan_to_num((high - low) / scales(runs.units))[: len(plant.equations.next)]
    widest = int(widths.argmax())
    when = "On the finest lattice" if setback.step is None else f"By step {setback.step:,}"
    if setback.step is not None and plant.period != 1:
        when += f" (time {float(setback.step * plant.period):g})"
    if widths[widest] < _NARROW and np.isfinite(setback.where).all():
        near = ", ".join(f"{name} = {value:.4g}" for name, value in zip(plant.names, (low + high) / 2, strict=True))
        return f"{when} the bounds were still narrow, around {near}; {_FAULTS[setback.fault]}."
    spread = f"from {low[widest]:.4g} to {high[widest]:.4g}"
    how = "At the start the bounds are widest" if setback.step == 0 else f"{when} the bounds had grown most"
    return f"{how} in {plant.names[widest]}, {spread}; {_FAULTS[setback.fault]}."


def _when_stuck(prop: RunProperty, stuck: Setback) -> list[str]:
    remedy = "Leave more room between the limit and the simulated runs"
    if stuck.fault == FlowFault.GREW:
        remedy = "Look for a run that escapes, and for a root, a logarithm or a divisor near 0"
    elif stuck.fault == FlowFault.LATE:
        remedy = "Give a larger `within`, or a wider goal"
    elif prop.disturbed:
        remedy = "Narrow `disturbance` or `tolerance`, or leave more room around the runs"
    shorter = "" if prop.eventually or not stuck.step or stuck.step < 2 else f", or ask for `within = {stuck.step - 1}`"
    return ["More time will not help: that happens even from a single start.", f"{remedy}{shorter}."]


def _outlook(flow: Splitting, cut_short: bool) -> list[str]:
    """Whether more time would help, judged by how far the undecided share of starts fell as the work grew fourfold."""
    now = 1 - flow.history[-1][1] if flow.history else 1.0
    before = next((1 - share for work, share in reversed(flow.history) if 4 * work <= flow.work), 1.0)
    trend = f"the undecided share of the starts went from {before:.2%} to {now:.2%} as the work grew fourfold"
    if cut_short and len(flow.history) < 4:
        return ["It is too early to tell whether more time would finish it.", _MORE_TIME]
    if cut_short and now < 0.6 * before and flow.stuck is None:
        return [f"More time is likely to finish it: {trend}.", _MORE_TIME]
    halved = Counter(entry[1] for entry in flow.entries() if entry[0] == "split").most_common(1)
    remedy = "Leave more room"
    if halved:
        remedy = f"Narrow the range of {flow.plant.names[halved[0][0]]}, which was halved most"
    return [f"More time is unlikely to finish it: {trend}.", f"{remedy}, or see with --gap which starts are safe."]
