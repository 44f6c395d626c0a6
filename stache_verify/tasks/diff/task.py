"""`diff`: exactly where a retrained policy acts differently, and whether it may ship."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from stache_verify.claims.property import load_properties
from stache_verify.claims.subject import Subject
from stache_verify.claims.tolerance import GivenTolerance
from stache_verify.domains.logged import read_states
from stache_verify.kernel.reading import counted
from stache_verify.results.diff import Diff, DiffContext
from stache_verify.runtime.errors import InputError, PolicyError, choices
from stache_verify.space.typed import TypedState
from stache_verify.tables.logs import Log
from stache_verify.tasks.common.calls import recorded
from stache_verify.tasks.common.inputs import Inputs, WhatChanges, prepare, seed_state
from stache_verify.tasks.common.scopes import EPISODES, Rollouts, check_rollout_options, rollouts
from stache_verify.tasks.diff import comparisons, gates
from stache_verify.tasks.diff.close_calls import near_ties
from stache_verify.tasks.diff.comparisons import Comparison
from stache_verify.tasks.diff.properties import property_changes
from stache_verify.tasks.diff.summary import Summary

SCOPES = ("valid", "reachable", "rollouts")

_SCOPE_WORDS = {
    "valid": ("valid state", ""),
    "reachable": ("state", " in which either policy, on its own, acts"),
    "rollouts": ("step", " of the two policies' rollouts, unrounded"),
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

    The scope is `over` ("valid", the default, "reachable" or "rollouts") or the log `states`, narrowed by `when`.
    The gates are `spec`, `max_changed` and `max_return_drop`; the result's `passed` is their decision. Of more than
    two policies, or a list of them, the first is compared with the last, and `evolution` shows each one, at `state`.
    For controls, `action_tolerance` says how far each may differ before the action has changed.
    `figures=False` saves the queries that only the report's maps need.
    """
    sources, domain = _sources(policies, old, new, domain)
    over = _scope_kind(over, states)
    props = [] if spec is None else load_properties(spec)
    share, drop = gates.share_limit(max_changed), gates.drop_limit(max_return_drop)
    check_rollout_options(count := EPISODES if episodes is None else episodes, seed)

    series = prepare(sources, domain, inputs, changes=WhatChanges(action_tolerance))
    _require_comparable(series)
    subject = replace(series, oracles=(series.oracles[0], series.oracles[-1]))
    premise = comparisons.premise(subject, when)
    rows = None if states is None else read_states(states, subject.domain, with_actions=False, in_part=True)
    centre = None if state is None else seed_state(subject, state)
    for prop in props:
        prop.require_provable(subject)
    if over == "reachable":
        subject.domain.require_dynamics("--over reachable")

    # The comparison comes last: it can use any amount of time, and still says something with little.
    played, returns, stopped = [], None, None
    if over == "rollouts" or any(option is not None for option in (env, episodes, drop)):
        played = [rollouts(subject, oracle, env, count, seed) for oracle in subject.oracles]
        returns, stopped = gates.returns_of(env or subject.domain.name, *played), played[0].stopped or played[1].stopped
    properties, assumed = property_changes(subject, props)

    def compare(pair: Subject) -> Comparison:
        if rows is not None:
            return comparisons.over_rows(pair, premise, rows, rows.stopped)
        if over == "rollouts":
            return comparisons.over_rows(pair, premise, _visited(played), stopped)
        return (comparisons.over_valid if over == "valid" else comparisons.over_reachable)(pair, premise)

    found = compare(subject)
    if found.size == 0:
        raise InputError("No state or row is in the scope, so nothing would be compared. Widen --when or the scope.")
    certificate = found.certificate(subject, when)
    queries = subject.budget.queries
    ties = None if share is None else near_ties(subject, found, premise)
    decided = [gates.property_gate(change) for change in properties]
    decided += [] if share is None else [gates.changed_gate(found, share, ties)]
    decided += [] if drop is None else [gates.return_gate(returns, stopped, drop)]
    if not decided and found.status == "same" and found.outside:
        decided = [gates.changed_gate(found, Fraction(0))]  # the rows that were left out may have changed

    names = _names(sources)
    summary = Summary(series, found, premise, centre)
    changes = summary.changes()
    maps = summary.maps() if figures else ()
    costs, radii = summary.costs(), summary.radii()
    evolution = summary.evolution(names, _confirmed(compare, when)) if len(sources) > 2 or state is not None else ()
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
        properties=tuple(properties),
        gates=tuple(decided),
        costs=costs,
        radii=radii,
        returns=returns,
        evolution=evolution,
        state=None if summary.seed is None else subject.space.state(summary.seed),
        outside=found.outside,
        queries=queries,
        reason=found.reason,
        notes=tuple(dict.fromkeys(summary.notes)),
        assumptions=tuple(
            dict.fromkeys([*found.assumptions, *assumed, *(a for run in played for a in run.assumptions)])
        ),
        certificate=certificate,
        near_ties=ties,
        action_tolerance=subject.tolerance and subject.tolerance.shown(),
        context=DiffContext.of(
            series,
            uncertified=found.proof if isinstance(found.proof, str) else None,
            seed=summary.seed,
            action_maps=maps,
            slices=slices,
        ),
    )


def _sources(given: Sequence[Any], old: Any, new: Any, domain: Any) -> tuple[list[Any], Any]:
    """The policies and the domain, which is the last positional argument unless it is named."""
    listed = list(given)
    if domain is None and listed:
        domain = listed.pop()
    listed = [*([] if old is None else [old]), *listed, *([] if new is None else [new])]
    if len(listed) == 1 and isinstance(listed[0], list | tuple):
        listed = list(listed[0])
    if len(listed) < 2 or domain is None:
        raise InputError(
            "A diff needs two policies or more, and a domain. Give the old one, the new one and the domain."
        )
    return listed, domain


def _scope_kind(over: str | None, states: Any) -> str:
    if over is not None and over not in SCOPES:
        raise InputError(f"--over is {str(over)[:80]!r}. {choices(str(over), SCOPES)} For a log, give --states.")
    if states is not None and over not in (None, "valid"):
        raise InputError(f"--states and --over {over} each give the states to compare. Keep one of them.")
    return "log" if states is not None else over or "valid"


def _require_comparable(series: Subject) -> None:
    counts = sorted({oracle.action_count for oracle in series.oracles if oracle.action_count is not None})
    if len(counts) > 1:
        raise PolicyError(
            f"One policy has {counts[0]} actions and another {counts[-1]}. Compare policies for the same environment."
        )


def _visited(played: Sequence[Rollouts]) -> Log:
    columns = ("values", "states", "outside", "lines")
    values, states, outside, lines = (np.concatenate([getattr(run.log, name) for run in played]) for name in columns)
    return Log(values, states, outside, actions=None, lines=lines, label=played[0].log.label)


def _confirmed(compare: Callable[[Subject], Comparison], when: str | None) -> Callable[[Subject], int | None]:
    def changed(pair: Subject) -> int | None:
        found = compare(pair)
        found.certificate(pair, when)
        return found.changed

    return changed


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
