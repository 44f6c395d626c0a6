"""`audit`: the radius and the region of every state in a scope, and a ranking of the brittle ones."""

import logging
import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from stache_verify.claims.numbered_rows import NumberedRows
from stache_verify.claims.subject import Subject
from stache_verify.claims.tolerance import ActionTolerance, GivenTolerance
from stache_verify.domains.logged import read_states, seconds_a_row
from stache_verify.engines.closed_loop.finite.explore import explore
from stache_verify.engines.exhaustive.atlas.atlas import Atlas, ListedAtlas
from stache_verify.engines.exhaustive.atlas.enumeration import TooSlow, by_enumeration, enumerable
from stache_verify.kernel.arrays import BATCH, Array, Floats, Ranks, States, batches, locate
from stache_verify.kernel.sensors import Sensors
from stache_verify.results.audit import (
    NO_RADIUS,
    UNDECIDED,
    Audit,
    AuditContext,
    AuditMap,
    AuditTable,
    FlippingFactor,
    Origins,
    Over,
)
from stache_verify.results.policy_slice import PolicySlice
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.results.status import Status
from stache_verify.runtime import limits
from stache_verify.runtime.budget import STOPS
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.listing import TooHard, at_most, count_states
from stache_verify.space.named_states import values_text
from stache_verify.space.tolerances import TypedTolerance, chosen_tolerance, sensors_of_readings
from stache_verify.tables.logs import Log
from stache_verify.tasks.audit import flip_costs
from stache_verify.tasks.audit.measured import with_measured_costs
from stache_verify.tasks.audit.own_terms import grid_audit_of, sensor_audit_of
from stache_verify.tasks.audit.ranking import brittle_regions, rank
from stache_verify.tasks.audit.rows import LogComparison, compare
from stache_verify.tasks.audit.search import by_search
from stache_verify.tasks.audit.sensors import audit_sensors, sensor_errors
from stache_verify.tasks.common import near_state, scopes
from stache_verify.tasks.common.calls import recorded
from stache_verify.tasks.common.inputs import Inputs, prepare
from stache_verify.tasks.common.percentages import read_share
from stache_verify.tasks.common.player import playing
from stache_verify.tasks.common.policy_slices import policy_slices

log = logging.getLogger("stache_verify")

_GATE = "--max-flippable"
SCOPES = ("valid", "reachable", "rollouts")
# An audit of part of a domain either queries every valid state, or searches around each audited one. It considers the
# first way only if the valid states number at most _ENUMERATED, or _ENUMERATED_EACH for each audited state.
_ENUMERATED, _ENUMERATED_EACH = 20_000_000, 20_000
_COUNTING_EFFORT = 2_000  # counting the valid states is given up after this many batches
_CONFIRMED = {
    "enumeration": (
        "The radii and regions are worked out from the policy's action in every valid state. The checker does not "
        "confirm them; `explain` gives one state a certificate that it does confirm."
    ),
    "search": "The checker confirms each radius when it is found. It does not confirm the regions or the ranking.",
}


@dataclass(frozen=True)
class _Scope:
    over: Over
    ranks: Ranks | None = None  # sorted; None for all the valid states
    assumptions: tuple[str, ...] = ()
    stopped: str | None = None  # why some of its states are missing
    rows: Log | None = None  # of a log or of rollouts
    visits: Floats | None = None  # how many of those rows are at each state
    returns: tuple[float, ...] | None = None


@recorded
def audit(
    policy: Any,
    domain: Any,
    *,
    over: str = "valid",
    states: Any = None,
    env: str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    tolerance: TypedTolerance | None = None,
    freeze: str | Iterable[str] | None = None,
    action_tolerance: GivenTolerance = None,
    max_flippable: float | str | None = None,
    figures: bool = True,
    **inputs: Unpack[Inputs],
) -> Audit | SensorAudit:
    """Find the radius and the region of many states, and rank those where a small change would cost most.

    `over` is "valid", "reachable" or "rollouts". Rollouts play `episodes` episodes, 20 by default, in the domain's
    environment or in the Gymnasium id `env`, with the seeds from `seed` upwards. Giving `env` or `episodes` selects
    them. `states` is instead a log: a file, an array, a data frame or a list of rows. Its `action` column, if any, is
    compared with the policy.

    `tolerance` gives each sensor's largest error, by name or pattern; for rows it defaults to those in the domain. The
    audit then takes the rows of the log or of the rollouts as they are, off the grid. It brackets how far such errors
    move the controls or scores, and finds the rows whose action they can change. `max_flippable` is a gate on the
    share of those rows. Given an environment too, it measures how much of an episode's return the errors lose.

    `freeze` names factors that never change. `figures=False` saves the queries that only the report's maps need.
    """
    episodes_given, episodes = episodes is not None, scopes.EPISODES if episodes is None else episodes
    rolled, logged, limit = env is not None or episodes_given, states is not None, read_share(max_flippable, _GATE)
    chosen = _chosen_scope(over, logged, rolled and not logged)
    scopes.check_rollout_options(episodes, seed)
    subject, of_rows = prepare([policy], domain, inputs, on_grid=False), chosen in ("log", "rollouts")
    tolerance, frozen = chosen_tolerance(subject.space, tolerance, of_rows), subject.space.columns(freeze)
    if tolerance is None:
        if limit is not None:
            raise InputError(f"{_GATE} counts the rows that a sensor error can flip. Give --tolerance too.")
        _chosen_scope(over, logged, rolled)
        subject.space.require_grid("An audit without --tolerance")
    elif not of_rows:
        raise InputError(
            "--tolerance judges rows as they were met. Give --states LOG or --over rollouts; for all states, prove a "
            "property with a `tolerance`."
        )
    if tolerance is None or action_tolerance is not None or limit is not None:
        subject = replace(subject, tolerance=ActionTolerance.read(action_tolerance, subject.domain.controls))
    if not of_rows:
        subject.refuse_memory(f"An audit of the {chosen} states", "Give --states LOG or --over rollouts.")
        return _audit(subject, _Scope("valid") if chosen == "valid" else _reachable(subject), frozen, figures)
    if tolerance is None:
        return _audit_rows(subject, *_rows(subject, chosen, states, env, episodes, seed), frozen, figures)
    errors = sensor_errors(subject, tolerance, frozen)
    if rolled and logged:
        with playing(subject, subject.oracle, env) as player:  # a wrong environment is refused before the long part
            player.require_readable()
    rows, played = _rows(subject, chosen, states, env, episodes, seed)
    if subject.has_memory:
        numbered = NumberedRows.of(subject, rows)
        wider = sensors_of_readings(numbered.subject.space, dict(errors.tolerance))
        found, trends = audit_sensors(numbered.subject, wider, frozen, limit, numbered.log, played)
        found = sensor_audit_of(subject, numbered, found)
    else:
        found, trends = audit_sensors(subject, errors, frozen, limit, rows, played)
    if rolled or chosen == "rollouts":
        return with_measured_costs(found, subject, errors, trends, env, range(seed, seed + episodes))
    return found


def _chosen_scope(over: Any, logged: bool, rolled: bool) -> Any:
    if over not in SCOPES:
        raise InputError(f"There is no scope {over!r}. {choices(str(over), SCOPES)}")
    asked = {over} - {"valid"} | ({"log"} if logged else set()) | ({"rollouts"} if rolled else set())
    if len(asked) > 1:
        raise InputError(
            "Several scopes were given. Give one of --over reachable, --states LOG, and --over rollouts with its "
            "--env and --episodes."
        )
    return asked.pop() if asked else "valid"


def _reachable(subject: Subject) -> _Scope:
    """The states in which the policy acts, from any initial state. If the budget ends, those found by then."""
    dynamics = subject.domain.require_dynamics("--over reachable")
    graph = explore(subject, dynamics, Sensors.within(subject.space, 0))
    states = graph.states(graph.order[: int((~graph.ended).sum())])
    if not len(states) and graph.stopped is None:
        raise InputError("Every episode has ended at its start, so there is no state to audit. Correct `initial`.")
    return _Scope("reachable", subject.space.rank(states), (dynamics.origin,), graph.stopped)


def _audit_rows(
    subject: Subject, rows: Log, played: scopes.Rollouts | None, frozen: tuple[int, ...], figures: bool
) -> Audit:
    if not subject.has_memory:
        return _audit(subject, _scope_of_rows(subject, rows, played), frozen, figures)
    if subject.oracle.checkpoint is not None:
        log.warning("The answers of a policy with memory depend on the log, and are not kept in a checkpoint.")
    numbered = NumberedRows.of(subject, rows)
    scope = _scope_of_rows(numbered.subject, numbered.log, played)
    return grid_audit_of(subject, numbered, _audit(numbered.subject, scope, frozen, figures, len(subject.space)))


def _scope_of_rows(subject: Subject, rows: Log, played: scopes.Rollouts | None) -> _Scope:
    if rows.outside.any():
        log.warning(
            f"{rows.outside.sum():,} of the {len(rows.lines):,} rows are outside the domain, and get no radius. The "
            f"first is at {rows.place(int(rows.outside.argmax()))}."
        )
    ranks, counts = np.unique(subject.space.rank(rows.states)[~rows.outside], return_counts=True)
    scope = _Scope("log", ranks, (), rows.stopped, rows, counts.astype(float))
    if played is None:
        return scope
    return replace(scope, over="rollouts", assumptions=played.assumptions, returns=tuple(played.returns.tolist()))


def _rows(
    subject: Subject, over: Over, states: Any, env: str | None, episodes: int, seed: int
) -> tuple[Log, scopes.Rollouts | None]:
    """The rows of the log or of new rollouts. At least one is inside the domain, unless the budget ended first."""
    played = None if over == "log" else scopes.rollouts(subject, subject.oracle, env, episodes, seed)
    rows = read_states(states, subject.domain, subject.returns, in_part=True) if played is None else played.log
    if rows.outside.all() and not rows.stopped:
        first = f" The first has {values_text(subject.space, rows.values[0])}." if len(rows.lines) else ""
        raise InputError(
            f"{rows.label}: all {len(rows.lines):,} rows are outside the {subject.domain.called}, so there is nothing "
            f"to audit.{first} Check the columns and their units, or widen the domain."
        )
    return rows, played


def _audit(subject: Subject, scope: _Scope, frozen: tuple[int, ...], figures: bool, *unlisted: int) -> Audit:
    """The `unlisted` factors are held like the `frozen` ones, but the result does not name them."""
    rows = scope.rows
    compared = LogComparison() if rows is None else compare(subject, rows, scope.over == "rollouts")
    atlas, count, method, stopped = _atlas(subject, scope, (*frozen, *unlisted))
    visits, visits_from = _visits(subject, scope, atlas.ranks)
    table, cost_from = rank(subject, atlas, visits, None if rows is None else _origins(subject, rows, compared))
    histogram, reason = _histogram(atlas.radii), scope.stopped or stopped or compared.reason
    decided = sum(histogram.values())
    flipping = zip(subject.space.names, atlas.flipping.tolist(), strict=True)
    factors = [FlippingFactor(name, states, states / decided if decided else None) for name, states in flipping]
    counted = subject.tolerance is None and atlas.regions.all() and (len(atlas.ranks) or reason is None)
    freeze = tuple(subject.space.names[column] for column in frozen)
    held = [f"Counterfactuals and regions keep each state's own {', '.join(freeze)}."] if frozen else []
    return Audit(
        status=Status.VIOLATED if compared.mismatches else Status.PROVED if reason is None else Status.UNKNOWN,
        over=scope.over,
        states=count,
        regions=len(atlas.region_sizes) if counted else None,
        radius_histogram=histogram,
        undecided=count - decided,
        brittle=brittle_regions(subject, atlas, table),
        ranked=len(table.ranked),
        visits_from=visits_from,
        cost_from=cost_from,
        factors=tuple(sorted(factors, key=lambda factor: -factor.states)),
        rows=None if rows is None else len(rows.lines),
        log_mismatches=compared.mismatches,
        mismatches=compared.listed,
        uncompared=compared.uncompared,
        ignored_columns=() if rows is None else rows.ignored,
        freeze=freeze,
        rounding_flips=compared.rounding_flips,
        rounded_rows=compared.rounded,
        outside=None if rows is None else int(rows.outside.sum()),
        returns=scope.returns,
        method=method,
        queries=subject.budget.queries,
        near_ties=subject.oracle.guard.near_ties,
        reason=reason,
        assumptions=(*subject.assumptions(), *scope.assumptions, *held, _CONFIRMED[method]),
        action_tolerance=subject.tolerance and subject.tolerance.shown(),
        context=_context(subject, table, figures, rows is not None),
    )


def _origins(subject: Subject, rows: Log, compared: LogComparison) -> Origins:
    inside = np.flatnonzero(~rows.outside)
    _, first, states = np.unique(subject.space.rank(rows.states)[inside], return_index=True, return_inverse=True)
    wrong = np.isin(inside, compared.mismatched)
    return Origins(rows, inside[first], inside[wrong], states[wrong])


def _context(subject: Subject, table: AuditTable, figures: bool, of_rows: bool) -> AuditContext:
    """The report's data. With `figures` and budget to spare, it has maps through the riskiest (or first) state."""
    action_map, slices = None, tuple[PolicySlice, ...]()
    if figures and len(table.ranks):
        seed = subject.space.unrank(table.ranks[table.ranked[:1] if len(table.ranked) else [0]])[0]
        visited = (subject.space.unrank(table.ranks), table.visits) if of_rows else None
        with suppress(*STOPS):
            slices, action_map = policy_slices(subject, seed, visited), _map(subject, table, seed)
    return AuditContext.of(subject, table=table, action_map=action_map, slices=slices)


def _map(subject: Subject, table: AuditTable, seed: States) -> AuditMap | None:
    if (plane := near_state.action_map(subject, seed)) is None:
        return None
    rows, audited = locate(table.ranks, subject.space.rank(plane.states))
    radii = np.where(audited, table.radii[rows], UNDECIDED)
    return AuditMap(plane.states, plane.actions, seed, radii)


def _atlas(subject: Subject, scope: _Scope, frozen: tuple[int, ...]) -> tuple[Atlas, int, Any, str | None]:
    """The atlas of radii and regions, the number of states in the scope, the method, and why it stopped early."""
    space, budget, ranks = subject.space, subject.budget, scope.ranks
    if ranks is None:
        try:
            count = _count_all(subject)
        except STOPS as stop:
            return ListedAtlas(space, np.zeros(0, space.rank_type)), 0, "enumeration", budget.stopped_by(stop)
        budget.set_aside(count * seconds_a_row(subject.domain))
        atlas, stopped = by_enumeration(subject, count, None, frozen)
        return atlas, count, "enumeration", stopped
    most = min(max(_ENUMERATED, _ENUMERATED_EACH * len(ranks)), limits.AUDITED_PRODUCT)
    most = int(min(most, budget.queries_left + subject.oracle.queries))
    try:
        count = count_states(space, space.valid, most, at_most(_COUNTING_EFFORT, budget.tick))
        if len(ranks) and count <= most and enumerable(space, count) and space.size <= _most_states(subject):
            atlas, stopped = by_enumeration(subject, count, ranks, frozen, optional=True)
            return atlas, len(ranks), "enumeration", stopped
    except (TooHard, TooSlow):
        pass
    except STOPS as stop:
        return ListedAtlas(space, ranks), len(ranks), "search", budget.stopped_by(stop)
    atlas, stopped = by_search(subject, ranks, np.ones(len(ranks)) if scope.visits is None else scope.visits, frozen)
    return atlas, len(ranks), "search", stopped


def _most_states(subject: Subject) -> float:
    """The largest grid that is enumerated for a controller. A control takes four times the memory of an action."""
    controls = subject.domain.controls
    return math.inf if controls is None else limits.AUDITED_PRODUCT // (4 * len(controls.names))


def _count_all(subject: Subject) -> int:
    space = subject.space
    if space.size > _most_states(subject):
        raise InputError(
            f"The {subject.domain.called} is too large to audit whole: its grid has {space.size:,} states, and "
            f"with its controls the limit is {_most_states(subject):,}. Audit the states that occur (--states LOG or "
            "--over rollouts), or use larger steps."
        )
    most = space.size if space.size <= limits.AUDITED_PRODUCT else limits.AUDITED_SPARSE
    subject.budget.stage("counting the valid states")
    count = count_states(space, space.valid, most, subject.budget.tick)
    if not enumerable(space, count):
        raise InputError(
            f"The {subject.domain.called} is too large to audit whole: its grid has {space.size:,} states. The "
            f"limit is {limits.AUDITED_PRODUCT:,}, or {limits.AUDITED_SPARSE:,} valid ones in a larger grid. Audit the "
            "states that occur (--states LOG, --over rollouts or --over reachable), or use larger steps."
        )
    if not count:
        raise InputError(f"The {subject.domain.called} has no valid state. Correct `valid`.")
    return count


def _visits(subject: Subject, scope: _Scope, ranks: Ranks) -> tuple[Floats, Any]:
    if scope.visits is not None:
        return scope.visits, scope.over
    expected = flip_costs.expected_visits(subject, ranks)
    return (np.broadcast_to(1.0, len(ranks)), "uniform") if expected is None else (expected, "dynamics")


def _histogram(radii: Array) -> dict[int | None, int]:
    """How many states have each radius, in rising order. Those with no counterfactual come last, under None."""
    counts = Counter[int]()
    for part in batches(radii, 16 * BATCH):
        found, numbers = np.unique(part[part != UNDECIDED], return_counts=True)
        counts.update(dict(zip(found.tolist(), numbers.tolist(), strict=True)))
    order = sorted(counts, key=lambda radius: (radius == NO_RADIUS, radius))
    return {radius or None: counts[radius] for radius in order}
