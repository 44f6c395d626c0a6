"""Compare the actions in a log with the policy's, on the unrounded values of each row."""

import logging
from dataclasses import dataclass, field

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Ints, Mask
from stache_verify.kernel.language.outputs import Outputs
from stache_verify.kernel.space import State
from stache_verify.kernel.tolerance import UNMOVED
from stache_verify.policies.oracle.near_ties import not_deterministic
from stache_verify.results.audit import LogMismatch
from stache_verify.runtime.batches import in_batches
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.pace import Pace
from stache_verify.space import named_states
from stache_verify.space.actions import Answer
from stache_verify.space.space import Space
from stache_verify.tables.logs import NO_ACTION, Log
from stache_verify.tasks.common.unrounded import askable, encodable, meaningful

logger = logging.getLogger("stache_verify")

LISTED_MISMATCHES = 100
_RUNTIME_ROUNDING = 1e-4  # how far two float32 runtimes may differ in a control, as a share of max(1, |control|)
_NONE_COMPARED = (
    "no logged action could be compared, since the policy has no observation for the values of those rows. "
    "Log values that are on the grid, or leave the actions out"
)


@dataclass(frozen=True)
class LogComparison:
    """How a log compares with the policy. If the budget ended, the counts cover only the rows before that."""

    mismatches: int | None = None
    listed: tuple[LogMismatch, ...] = ()
    uncompared: int | None = None
    rounding_flips: int | None = None
    rounded: int | None = None  # how many rows were also run at their nearest grid state
    reason: str | None = None  # why the comparison is incomplete: the budget ended, or no row could be compared
    mismatched: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # the indices of mismatched rows
    unasked: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # rows whose action was not compared


def compare(subject: Subject, log: Log, played: bool, rounding: bool = True) -> LogComparison:
    """Find the rows whose logged action is not the policy's. `played` says that the log is of its own rollouts.

    With `rounding`, also count the rows whose action changes at the nearest grid state. For controls, a row's
    "action" is a code for how the policy's controls differ from the logged ones: UNMOVED, or which one moved and how.
    """
    logged = log.actions if log.controls is None else np.where(np.isnan(log.controls).any(axis=1), NO_ACTION, UNMOVED)
    own, flipped = np.full(len(log.lines), NO_ACTION), np.zeros(len(log.lines), bool)
    done, stopped, listed = 0, None, list[LogMismatch]()
    checked = logged is not None and not played
    wanted = len(own) if rounding or checked else 0
    subject.budget.stage("replaying the log")
    try:
        for rows in in_batches(subject.budget, Pace(wanted, "rows", per_query=1 / 2)):
            if subject.domain.controls is None:
                actions, flipped[rows] = _actions(subject, log, rows, played, rounding)
            else:
                actions, flipped[rows] = _controls(subject, log, rows, rounding)
            if logged is not None and checked:
                for i in _differing(actions, logged[rows])[: LISTED_MISMATCHES - len(listed)]:
                    listed.append(_mismatch(subject, log, rows[i], actions[i], logged[rows[i]]))
            own[rows], done = actions, done + len(rows)
    except STOPS as stop:
        stopped = subject.budget.stopped_by(stop)
    flips, rounded = (int(flipped[:done].sum()), int((~log.outside[:done]).sum())) if rounding else (None, None)
    if logged is None and not played and log.ignored:
        logger.warning(
            f"No action was compared. {log.label} has none under the heading `action`, and these columns were "
            f"ignored: {', '.join(name[:40] for name in log.ignored[:40])}. If one holds the actions, rename it."
        )
    if played or logged is None:
        return LogComparison(rounding_flips=flips, rounded=rounded, reason=stopped)
    blank, unasked = logged == NO_ACTION, (logged != NO_ACTION) & (own == NO_ACTION)
    if unasked[:done].any():
        logger.warning(
            f"{unasked[:done].sum():,} logged action(s) could not be compared, the first at "
            f"{log.place(int(unasked.argmax()))}: the policy has no observation for those values."
        )
    if blank.any():
        logger.warning(f"{blank.sum():,} row(s) have no action, the first at {log.place(int(blank.argmax()))}.")
    wrong, uncompared = _differing(own, logged), unasked | blank
    return LogComparison(
        mismatches=len(wrong),
        listed=tuple(listed[: len(wrong)]),
        uncompared=int(uncompared.sum()),
        rounding_flips=flips,
        rounded=rounded,
        reason=stopped or (_NONE_COMPARED if uncompared.all() else None),
        mismatched=wrong,
        unasked=np.flatnonzero(unasked),
    )


def _differing(own: Ints, logged: Ints) -> Ints:
    return np.flatnonzero((own != logged) & (own != NO_ACTION) & (logged != NO_ACTION))


def _actions(subject: Subject, log: Log, rows: Ints, played: bool, rounding: bool) -> tuple[Ints, Mask]:
    """The policy's action in each row, and whether its action at the nearest grid state differs."""
    asked, rounded = ~log.outside[rows], np.full(len(rows), NO_ACTION)
    if not rounding:
        asked &= named_states.snap_states(subject.space, log.values[rows])[1].all(axis=1)
    rounded[asked] = subject.oracle.ask(log.states[rows[asked]])
    own = log.actions[rows] if played and log.actions is not None else _own(subject, log, rows, rounded)
    return own, (own != rounded) & (own != NO_ACTION) & asked


def _controls(subject: Subject, log: Log, rows: Ints, rounding: bool) -> tuple[Ints, Mask]:
    """`_actions` for a controller. If its encoding works only on the grid, only rows on the grid are compared."""
    tolerance = subject.tolerance
    oracle, values, inside = subject.oracle, log.values[rows], ~log.outside[rows]
    moves, flipped = np.full(len(rows), NO_ACTION), np.zeros(len(rows), bool)
    if (asked := np.flatnonzero(askable(subject, values))).size:
        subject.budget.spend(len(asked))
        own = oracle.enclose_between(values[asked])
    else:
        asked = np.flatnonzero(inside & named_states.snap_states(subject.space, values)[1].all(axis=1))
        own = oracle.enclose(log.states[rows[asked]])
    if log.controls is not None:
        some = np.flatnonzero(~np.isnan(log.controls[rows[asked]]).any(axis=1))
        logged = log.controls[rows[asked[some]]]
        if tolerance is None:
            moves[asked[some]] = _beyond_rounding(subject, values[asked[some]], logged, own[some])
        else:
            moves[asked[some]] = tolerance.moves(Outputs.exactly(logged), own[some])
    if rounding and tolerance is not None:
        some = np.flatnonzero(inside[asked])
        flipped[asked[some]] = tolerance.moves(own[some], oracle.enclose(log.states[rows[asked[some]]])) != UNMOVED
    return moves, flipped


def _beyond_rounding(subject: Subject, values: Floats, logged: Floats, own: Outputs) -> Mask:
    """Which rows' logged controls differ from the policy's by more than rounding explains.

    Rounding covers another runtime's float32 arithmetic, and digits that the log dropped from controls and readings.
    The effect of a reading's dropped digits is measured, by shifting the reading that much and running the policy.
    """
    excess = np.maximum(own.low - logged, logged - own.high) - _last_digit(logged)
    excess -= _RUNTIME_ROUNDING * np.maximum(np.abs(logged), 1)
    doubtful = np.flatnonzero((excess > 0).any(axis=1))
    reals = np.flatnonzero([factor.fractional for factor in subject.space.factors])
    for column, errors in zip(reals, _last_digit(values[:, reals])[doubtful].T, strict=True):
        moved = values[doubtful]
        moved[:, column] += errors
        if (valid := subject.space.valid.holds_between(moved)).any() and encodable(subject, moved[valid.argmax()]):
            subject.budget.tick()
            subject.budget.spend(int(valid.sum()))
            after, before = subject.oracle.enclose_between(moved[valid]), own[doubtful[valid]]
            excess[doubtful[valid]] -= np.abs(after.low + after.high - before.low - before.high)  # twice the effect
    return np.asarray((excess > 0).any(axis=1))


def _last_digit(numbers: Floats) -> Floats:
    """The most that logging rounded each number: to the 3 to 6 decimals that all share, or to 6 significant digits."""
    decimals = next((count for count in range(3, 7) if (numbers.round(count) == numbers).all()), 7)
    return np.maximum(0.5 * 10.0**-decimals, 5e-6 * np.abs(numbers))


def _own(subject: Subject, log: Log, rows: Ints, rounded: Ints) -> Ints:
    """The policy's action on each row as it is, or NO_ACTION where it cannot be asked."""
    space, values, outside = subject.space, log.values[rows], log.outside[rows]
    on_grid = named_states.snap_states(space, values)[1]
    actions = np.where(on_grid.all(axis=1), rounded, NO_ACTION)
    between = ~outside & (values != space.floats(log.states[rows])).any(axis=1)
    beyond = outside & (False if log.actions is None else log.actions[rows] != NO_ACTION)
    if beyond.any():
        beyond[beyond] = meaningful(subject, values[beyond], on_grid[beyond])
    # Two batches: an encoding may accept off-grid values in the real factors, yet not in the others.
    whole = on_grid[:, [not factor.fractional for factor in space.factors]].all(axis=1)
    for alike in (whole, ~whole):
        _ask(subject, values, between & alike, actions)
        try:
            _ask(subject, values, beyond & alike, actions)
        except InputError as error:  # neither encoder nor policy need cope with what is outside the domain
            logger.info(f"Some rows outside the domain are not compared. {error}")
    return actions


def _ask(subject: Subject, values: Floats, chosen: Mask, actions: Ints) -> None:
    """Fill in the chosen `actions`, if the encoding has an observation for such values."""
    if chosen.any() and encodable(subject, values[chosen.argmax()]):
        subject.budget.spend(int(chosen.sum()))
        actions[chosen] = subject.oracle.between(values[chosen])  # type: ignore[assignment]


def _mismatch(subject: Subject, log: Log, row: int, action: int, logged: int) -> LogMismatch:
    oracle, values = subject.oracle, log.values[row]
    alone = oracle.answer_between(values) if encodable(subject, values) else oracle.answer(log.states[row])
    theirs = Answer(int(logged), () if log.controls is None else tuple(log.controls[row].tolist()))
    differs = subject.differ(theirs, alone) if subject.tolerance else theirs != alone
    if not differs or (log.controls is None and alone.action != action):
        raise not_deterministic(named_states.values_text(subject.space, values))
    return LogMismatch(log.place(row), logged_state(subject.space, values), *map(subject.answer_name, (theirs, alone)))


def logged_state(space: Space, values: Floats) -> State:
    """The row as a state, unrounded. A value that is on the grid is written in the grid's own form."""
    codes = named_states.snap_states(space, values[None])[0][0]
    return {
        factor.name: factor.value(code) if factor.labels or value == float(factor.number(code)) else value
        for factor, code, value in zip(space.factors, codes.tolist(), values.tolist(), strict=True)
    }
