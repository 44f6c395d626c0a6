"""`prove --states`: how many rows of a log lie in each property's scope, judged on their unrounded values."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.domains.logged import read_states
from stache_verify.kernel.arrays import Floats, Mask, batches
from stache_verify.kernel.language.formulas import FLOAT64_OR_NAN
from stache_verify.results.proof import Proof
from stache_verify.space import named_states
from stache_verify.tasks.common.unrounded import askable

log = logging.getLogger("stache_verify")


def rows_in_scope(subject: Subject, props: Sequence[Property], source: Any) -> tuple[int, list[int]]:
    """The log's number of rows, and for each property the number that are in the domain and meet its `when`."""
    rows, counts = read_states(source, subject.domain, with_actions=False), []
    for prop in props:
        # A plant's runs may leave the factors' ranges, so rows outside them count too.
        values = rows.values if prop.is_about_plant(subject) else rows.values[~rows.outside]
        counts.append(sum(int(_premise(subject, prop, batch).sum()) for batch in batches(values)))
        if not counts[-1]:
            log.warning(
                f"None of the log's {len(rows.lines):,} rows is in the scope of the property {prop.name!r}, so it says "
                "nothing of what the policy met there. Check its `when`, and the domain's ranges."
            )
    return len(rows.lines), counts


def with_log_rows(proof: Proof, rows: int, counts: list[int]) -> Proof:
    """Add the counts to the verdicts, but not to the certificate."""
    verdicts = []
    for verdict, count in zip(proof.properties, counts, strict=True):
        scope = f"{verdict.scope} In its scope: {count:,} of the log's {rows:,} rows.".strip()
        verdicts.append(replace(verdict, scope=scope, log_rows_in_scope=count))
    return replace(proof, properties=tuple(verdicts))


def _premise(subject: Subject, prop: Property, values: Floats) -> Mask:
    """Whether `when` holds in each row. If it mentions the action, rows that the policy cannot answer are dropped."""
    if prop.when is None:
        return np.ones(len(values), bool)
    if (plant := subject.domain.plant) is not None and prop.is_about_plant(subject):
        formulas = plant.condition(prop.when, f"`when` of the property {prop.name!r}")
        values, actions, outputs = _answers(subject, values, False)
        answers = plant.answers(actions if outputs is None else outputs)
        unknown = [np.nan] * (1 + len(plant.parameters))  # a log has no time or parameters; NaN means any value
        with np.errstate(all="ignore"):
            found = formulas.interpret(FLOAT64_OR_NAN, [*values.T, *unknown, *answers.T])[formulas.results[0]]
        return np.broadcast_to(found != 0, len(values))
    premise = prop.premise(subject.space, subject.returns)
    if not premise.uses_action:
        return premise.holds_between(values)
    return premise.holds_between(*_answers(subject, values, bool(premise.forms)))


def _answers(subject: Subject, values: Floats, scores: bool) -> tuple[Floats, Any, Floats | None]:
    """The rows that have an answer, their actions, and their controls or, if wanted, their scores."""
    oracle, controller = subject.oracle, subject.domain.controls is not None
    if (asked := askable(subject, values)).any():
        given, act, enclose = values[asked], oracle.between, oracle.enclose_between
    else:  # the encoding takes no unrounded rows, so only rows on the grid are asked
        states, on_grid = named_states.snap_states(subject.space, values)
        asked = on_grid.all(axis=1) & subject.space.is_valid(states)
        given, act, enclose = states[asked], oracle.ask, oracle.enclose  # type: ignore[assignment]
    with subject.budget.unmetered():
        actions = np.zeros(len(given), np.int64) if controller else act(given)
        ranges = enclose(given) if controller or scores else None
    return values[asked], actions, None if ranges is None else (ranges.low + ranges.high) / 2
