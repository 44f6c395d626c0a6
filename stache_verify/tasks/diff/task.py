"""`diff`: exactly where a retrained policy acts differently, and whether it may ship."""

import os
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from stache_verify.claims.property import Property, load_properties
from stache_verify.claims.subject import Subject
from stache_verify.claims.tolerance import ActionTolerance, GivenTolerance
from stache_verify.domains.logged import read_states
from stache_verify.engines.goals.moves import forms_of
from stache_verify.kernel.reading import counted
from stache_verify.results.diff import Diff, DiffContext, Stage
from stache_verify.runtime.errors import InputError, PolicyError, choices
from stache_verify.space.numbers import exact_text
from stache_verify.space.typed import TypedState
from stache_verify.tables.episodes import Episodes
from stache_verify.tables.logs import Log
from stache_verify.tasks.common.calls import policies_and_domain, recorded
from stache_verify.tasks.common.inputs import Inputs, prepare, seed_state
from stache_verify.tasks.common.scopes import EPISODES, Rollouts, check_rollout_options, rollouts
from stache_verify.tasks.diff import comparisons, gates
from stache_verify.tasks.diff.close_calls import near_ties
from stache_verify.tasks.diff.comparisons import Comparison
from stache_verify.tasks.diff.gates import Limits
from stache_verify.tasks.diff.judging import Judgement, judge
from stache_verify.tasks.diff.summary import Summary

SCOPES = ("valid", "reachable", "rollouts", "reals")

_SCOPE_WORDS = {
    "valid": ("valid state", ""),
    "reachable": ("state", " in which either policy, on its own, acts"),
    "rollouts": ("step", " of the two policies' rollouts, unrounded"),
    "reals": ("valid state", ", with each real factor anywhere in its range"),
    "log": ("row", " of the log, unrounded"),
}


@recorded
def diff(
    *policies: Any,
    domain: Any = None,
    old: Any = None,
    new: Any = None,
    over: str | None = None,
    states: Any = None,
    when: str | None = None,
    spec: Any = None,
    max_changed: float | str | None = None,
    max_deviation: float | str | None = None,
    env: str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    max_return_drop: float | None = None,
    state: TypedState | None = None,
    figures: bool = True,
    action_tolerance: GivenTolerance = None,
    **inputs: Unpack[Inputs],
) -> Diff:
    """`diff(old, new, domain)`: count the states in which the action changed, and apply the gates that are given.

    The scope is `over` ("valid", the default, "reachable", "rollouts" or "reals") or the log `states`, narrowed by
    `when`. Over the reals nothing is counted, and the answer is the `deviation`: how far the outputs can differ.
    The gates are `spec`, `max_changed`, `max_deviation` and `max_return_drop`; the result's `passed` is their decision.
    Of more than two policies, or a list of them, the first is compared with the last, and `evolution` shows each one,
    with its verdicts and at `state`.
    For controls, `action_tolerance` says how far each may differ before the action has changed; by default,
    `max_deviation`. `figures=False` saves the queries that only the report's maps need.
    """
    sources, domain = policies_and_domain(policies, old, new, domain)
    if len(sources) < 2 or domain is None:
        raise InputError(
            "A diff needs two policies or more, and a domain. Give the old one, the new one and the domain."
        )
    over = _scope_kind(over, states)
    props = [] if spec is None else load_properties(spec)
    limits = Limits.read(max_changed, max_deviation, max_return_drop)
    check_rollout_options(count := EPISODES if episodes is None else episodes, seed)
    for flag, given in (("--max-changed", max_changed), ("--state", state)) if over == "reals" else ():
        if given is not None:
            raise InputError(f"{flag} needs states that can be counted. Leave it out, or leave --over reals out.")

    series = _with_tolerance(prepare(sources, domain, inputs, on_grid=over != "reals"), action_tolerance, over, limits)
    if over not in ("log", "rollouts") or state is not None:
        question = "--state" if over in ("log", "rollouts") else f"A diff --over {over}"
        series.refuse_memory(question, "Compare them with just --states LOG or --over rollouts.")
    _require_comparable(series, over, limits)
    props = [prop.spelled_out(series.space) for prop in props]
    premise = comparisons.premise(series.space.over_reals() if over == "reals" else series.space, when)
    rows = None if states is None else read_states(states, series.domain, with_actions=False, in_part=True)
    if rows is not None and series.has_memory:
        rows.whole_episodes()  # a log that cannot be replayed is refused before the work
    subject = replace(series, oracles=(series.oracles[0], series.oracles[-1]))
    centre = None if state is None else seed_state(subject, state)
    for prop in props:
        prop.require_provable(subject)

    play = cache(lambda oracle: rollouts(subject, oracle, env, count, seed))
    plays = over == "rollouts" or any(option is not None for option in (env, episodes, limits.return_drop))
    played = list(map(play, subject.oracles)) if plays else []
    between = list(map(play, series.oracles[1:-1])) if limits.return_drop is not None else []

    def compare(pair: Subject) -> Comparison:
        if over == "reals":
            gate = None if limits.deviation is None else [limits.deviation] * len(forms_of(pair))
            return comparisons.over_reals(pair, when, pair.tolerance.amounts if pair.tolerance else gate, gate)
        if over in ("log", "rollouts"):
            return comparisons.over_log(pair, premise, _visited(played) if rows is None else rows, limits.deviation)
        compared = comparisons.over_valid if over == "valid" else comparisons.over_reachable
        return compared(pair, premise, limits.deviation)

    def confirmed_count(pair: Subject) -> int | None:
        found = compare(pair)
        found.certificate(pair, when)
        return found.changed

    # A comparison that decides no gate comes last: it can use any amount of time, and still says something with little.
    decides = over == "reals" or limits.changed is not None or limits.deviation is not None
    judgements = judge(series, props, compare if decides else None, comparison_first=over not in ("valid", "reals"))
    for judgement, run in zip(reversed(judgements), [*played[1:], *reversed(between)], strict=False):
        judgement.played(env or subject.domain.name, played[0], run)
    last = judgements[-1]
    found = last.found = last.found or compare(subject)
    if found.size == 0:
        raise InputError("No state or row is in the scope, so nothing would be compared. Widen --when or the scope.")
    *_, certificate = (each.found.certificate(each.pair, when) for each in judgements if each.found is not None)
    queries = subject.budget.queries
    ties = None if limits.changed is None else near_ties(found.numbered or subject, found, premise)
    decided = last.gates(props, limits, ties)
    if not decided and found.status == "same" and found.outside:
        decided = [gates.changed_gate(found, Fraction(0))]  # the rows that were left out may have changed

    names = _names(sources)
    summary = Summary(series, found, premise, centre)
    on_grid = over != "reals"
    changes = summary.changes()
    maps = summary.maps() if figures else ()
    costs, radii = summary.costs(), summary.radii() if on_grid else None
    stages = [Stage(name, None, None, None, None) for name in names] if len(sources) > 2 or state is not None else []
    if stages and on_grid:
        stages = list(summary.evolution(names, confirmed_count))
    evolution = _with_verdicts(stages, judgements, props, limits)
    slices = summary.slices() if figures else ()
    return Diff(
        status=found.status,
        policies=names,
        over=over,
        when=when,
        scope=_scope_text(over, found.size, when),
        states=found.size,
        changed=found.changed,
        changed_at_least=found.tally.total,
        changed_at_most=found.at_most,
        witness=found.witness,
        changes=changes,
        properties=tuple(last.changes[prop.name] for prop in props),
        gates=tuple(decided),
        costs=costs,
        radii=radii,
        returns=last.returns,
        evolution=evolution,
        state=None if summary.seed is None else subject.space.state(summary.seed),
        outside=found.outside,
        queries=queries,
        reason=found.reason,
        notes=tuple(dict.fromkeys(summary.notes)),
        assumptions=tuple(
            dict.fromkeys([*found.assumptions, *last.assumptions, *(a for run in played for a in run.assumptions)])
        ),
        certificate=certificate,
        near_ties=ties,
        action_tolerance=subject.tolerance and subject.tolerance.shown(),
        deviation=found.moves and found.moves.deviation(subject),
        deviation_witness=found.moves and found.moves.witness,
        estimate=found.estimate,
        context=DiffContext.of(
            series,
            uncertified=found.proof if isinstance(found.proof, str) else None,
            seed=summary.seed,
            action_maps=maps,
            slices=slices,
        ),
    )


def _scope_kind(over: str | None, states: Any) -> str:
    if over is not None and over not in SCOPES:
        raise InputError(f"--over is {str(over)[:80]!r}. {choices(str(over), SCOPES)} For a log, give --states.")
    if states is not None and over not in (None, "valid"):
        raise InputError(f"--states and --over {over} each give the states to compare. Keep one of them.")
    return "log" if states is not None else over or "valid"


def _with_tolerance(series: Subject, given: GivenTolerance, over: str, limits: Limits) -> Subject:
    """The subject with its action tolerance set. Over the reals, where nothing is counted, it may have none."""
    controls = series.domain.controls
    if given is None and controls is not None and limits.deviation is not None:
        given = exact_text(limits.deviation)
    if given is None and over == "reals":
        return series
    return replace(series, tolerance=ActionTolerance.read(given, controls))


def _with_verdicts(
    stages: Sequence[Stage], judgements: Sequence[Judgement], props: Sequence[Property], limits: Limits
) -> tuple[Stage, ...]:
    if not stages:
        return ()
    found = [replace(stages[0], properties={prop.name: judgements[-1].changes[prop.name].old for prop in props})]
    for stage, each in zip(stages[1:], judgements, strict=True):
        verdicts, moves = {prop.name: each.changes[prop.name].new for prop in props}, each.found and each.found.moves
        deviation = moves.deviation(each.pair) if moves else None
        found.append(replace(stage, properties=verdicts, gates=(*each.gates(props, limits),), deviation=deviation))
    return tuple(found)


def _require_comparable(series: Subject, over: str, limits: Limits) -> None:
    if over == "reachable":
        series.domain.require_dynamics("--over reachable")
    for factor in series.space.factors if over == "reals" else ():
        factor.require_declared("--over reals")
    if over == "reals" or limits.deviation is not None:
        forms_of(series)
    counts = sorted({oracle.action_count for oracle in series.oracles if oracle.action_count is not None})
    if len(counts) > 1:
        raise PolicyError(
            f"One policy has {counts[0]} actions and another {counts[-1]}. Compare policies for the same environment."
        )


def _visited(played: Sequence[Rollouts]) -> Log:
    """The steps of both policies' rollouts, as one log."""
    columns = ("values", "states", "outside", "lines")
    values, states, outside, lines = (np.concatenate([getattr(run.log, name) for run in played]) for name in columns)
    steps = np.concatenate([lines[:0], *(run.log.episodes.steps for run in played if run.log.episodes)])
    episodes = Episodes(np.cumsum(steps == 0) - 1, tuple(range(int((steps == 0).sum()))), steps)
    old, new = (run.log for run in played)
    return Log(values, states, outside, None, lines, old.label, episodes=episodes, stopped=old.stopped or new.stopped)


def _names(sources: Sequence[Any]) -> tuple[str, ...]:
    """The files' names, with as many of their folders as tell them apart."""
    plain = ("old", "new") if len(sources) == 2 else [f"policy {number}" for number in range(1, len(sources) + 1)]
    paths = [
        Path(s).parts if isinstance(s, str | os.PathLike) else (name,) for s, name in zip(sources, plain, strict=True)
    ]
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(set(paths)):
        depth += 1
    return tuple(Path(*parts[-depth:]).as_posix() for parts in paths)


def _scope_text(over: str, size: int | None, when: str | None) -> str:
    noun, rest = _SCOPE_WORDS[over]
    where = "" if when is None else f"{',' if rest else ''} where {' '.join(when.split())}"
    return f"Over {f'the {noun}s' if size is None else counted(size, noun)}{rest}{where}."
