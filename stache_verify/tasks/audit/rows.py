"""The rows of a log against the policy, on their own unrounded values."""

import logging
from dataclasses import dataclass, field

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.policies.oracle.near_ties import not_deterministic
from stache_verify.results.audit import Mismatch
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.arrays import BATCH, Floats, Ints, Mask
from stache_verify.space.space import State
from stache_verify.tables.logs import NO_ACTION, Log

logger = logging.getLogger("stache_verify")

LISTED_MISMATCHES = 100


@dataclass(frozen=True)
class LogComparison:
    """If the budget ended, the counts are of the rows before that."""

    mismatches: int | None = None
    listed: tuple[Mismatch, ...] = ()
    uncompared: int | None = None
    rounding_flips: int | None = None
    stopped: str | None = None
    mismatched: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # the rows


def compare(subject: Subject, log: Log, played: bool) -> LogComparison:
    """`played` says that the actions are the policy's own, from its rollouts."""
    own, rounded = np.full((2, len(log.lines)), NO_ACTION)
    done, stopped = 0, None
    try:
        while done < len(own):
            subject.budget.stage(f"{done:,} of {len(own):,} rows")
            subject.budget.tick()
            rows = np.arange(done, min(len(own), done + min(BATCH, 256 + done)))
            inside = rows[~log.outside[rows]]
            rounded[inside] = subject.oracle.ask(log.states[inside])
            own[rows] = log.actions[rows] if played and log.actions is not None else _own(subject, log, rows, rounded)
            done += len(rows)
    except STOPS as stop:
        stopped = subject.budget.stopped_by(stop)
    flips = int(np.count_nonzero((own != rounded) & (own != NO_ACTION) & (rounded != NO_ACTION)))
    if log.actions is None and not played:
        warn_of_no_actions(log)
    if played or log.actions is None:
        return LogComparison(rounding_flips=flips, stopped=stopped)
    logged = log.actions != NO_ACTION
    wrong, unasked = np.flatnonzero(logged & (own != NO_ACTION) & (own != log.actions)), logged & (own == NO_ACTION)
    if unasked[:done].any():
        logger.warning(
            f"{unasked[:done].sum():,} logged action(s) could not be compared, the first at "
            f"{log.place(int(unasked.argmax()))}: the policy has no observation for those values."
        )
    if not logged.all():
        logger.warning(f"{(~logged).sum():,} row(s) have no action, the first at {log.place(int(logged.argmin()))}.")
    listed = (_mismatch(subject, log, row, own[row], log.actions[row]) for row in wrong[:LISTED_MISMATCHES])
    return LogComparison(len(wrong), tuple(listed), int((unasked | ~logged).sum()), flips, stopped, wrong)


def warn_of_no_actions(log: Log) -> None:
    if log.ignored:
        logger.warning(
            f"No action was compared. {log.label} has none under the heading `action`, and these columns were "
            f"ignored: {', '.join(name[:40] for name in log.ignored[:40])}. If one holds the actions, rename it."
        )


def _own(subject: Subject, log: Log, rows: Ints, rounded: Ints) -> Ints:
    """The policy's action on each row as it is, or NO_ACTION where it cannot be asked."""
    space, values, outside = subject.space, log.values[rows], log.outside[rows]
    on_grid = named_states.snap_states(space, values)[1]
    actions = np.where(on_grid.all(axis=1), rounded[rows], NO_ACTION)
    between = ~outside & (values != space.floats(log.states[rows])).any(axis=1)
    beyond = outside & (False if log.actions is None else log.actions[rows] != NO_ACTION)
    if beyond.any():
        beyond[beyond] = _meaningful(subject, values[beyond], on_grid[beyond])
    # An encoding may have a meaning between the points of the real factors only.
    whole = on_grid[:, [not factor.fractional for factor in space.factors]].all(axis=1)
    for alike in (whole, ~whole):
        _ask(subject, values, between & alike, actions)
        try:
            _ask(subject, values, beyond & alike, actions)
        except InputError as error:  # neither encoder nor policy need cope with what is outside the domain
            logger.info(f"Some rows outside the domain are not compared. {error}")
    return actions


def _meaningful(subject: Subject, values: Floats, on_grid: Mask) -> Mask:
    """A sensor may leave its range; but an invalid state or an unknown category is never shown to the policy."""
    space = subject.space
    categories = [factor.kind == "categorical" for factor in space.factors]
    snapped = np.where(on_grid, space.floats(named_states.snap_states(space, values)[0]), values)
    return on_grid[:, categories].all(axis=1) & space.valid.holds_between(snapped)


def _ask(subject: Subject, values: Floats, chosen: Mask, actions: Ints) -> None:
    """Fill in the chosen `actions`, if the encoding has an observation for such values."""
    if chosen.any() and _encodable(subject, values[chosen.argmax()]):
        subject.budget.spend(int(chosen.sum()))
        actions[chosen] = subject.oracle.between(values[chosen])  # type: ignore[assignment]


def _encodable(subject: Subject, values: Floats) -> bool:
    return subject.oracle.encoder.encode_between(values[None]) is not None


def _mismatch(subject: Subject, log: Log, row: int, action: int, logged: int) -> Mismatch:
    space, oracle, values = subject.space, subject.oracle, log.values[row]
    alone = oracle.replay_between(values) if _encodable(subject, values) else oracle.replay(log.states[row, None])[0]
    if alone != action:
        raise not_deterministic(named_states.values_text(space, values))
    state: State = {
        factor.name: factor.value(code) if factor.labels or value == float(factor.number(code)) else value
        for factor, code, value in zip(space.factors, log.states[row].tolist(), values.tolist(), strict=True)
    }
    return Mismatch(log.place(row), state, subject.action_name(logged), subject.action_name(action))
