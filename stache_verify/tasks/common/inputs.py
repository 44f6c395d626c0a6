"""From what the user gave to a Subject. Every task takes the same inputs and the same budget."""

import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, TypedDict

import numpy as np
from threadpoolctl import threadpool_limits

from stache_verify.claims.history import after_history
from stache_verify.claims.subject import Subject, join
from stache_verify.claims.tolerance import ActionTolerance, GivenTolerance
from stache_verify.domains.load import load_domain
from stache_verify.domains.logged import read_states
from stache_verify.kernel.arrays import States
from stache_verify.policies.load import is_none, load_policy
from stache_verify.policies.oracle.parallel import ParallelAnswers
from stache_verify.policies.policy import Policy
from stache_verify.results.call import FOR_EACH_POLICY
from stache_verify.runtime.budget import Budget, Progress
from stache_verify.runtime.errors import InputError, choices
from stache_verify.runtime.files import PathLike
from stache_verify.runtime.journal import Journal
from stache_verify.runtime.overwrites import will_write
from stache_verify.runtime.workers.team import Team
from stache_verify.space.typed import TypedState, nearest_state, readings

_LONG_PARSING = 0.5  # seconds; after parsing that takes longer, the run stops unless enough time is left
_WRITING_SECONDS = 1.0  # set aside to query and draw a report's maps, or to list violating states

_ENDINGS: ContextVar[ExitStack] = ContextVar("endings")
_STARTED: ContextVar[float] = ContextVar("started")
_PARSING: ContextVar[float] = ContextVar("parsing", default=0.0)  # seconds this task spent parsing properties
log = logging.getLogger("stache_verify")


class Inputs(TypedDict, total=False):
    """The keywords that every task shares. Those about a policy take a list, with one entry for each policy."""

    vecnormalize: Any
    mask: Any
    policy_output: Any
    rescale_actions: str | Sequence[str] | None
    memory: str | Mapping[str, str] | Sequence[Any] | None
    lowest: bool | Sequence[bool]
    env_args: Mapping[str, Any] | None
    encoding: str | None
    black_box: bool
    time: float | None
    max_queries: int | None
    checkpoint: PathLike | None
    progress: Progress | None
    workers: int | None
    ray: str | None


class WhatChanges(NamedTuple):
    action_tolerance: GivenTolerance  # a domain with controls needs one, and no other takes one


class OneDecision(NamedTuple):
    history: Any  # a log of the episode's earlier rows, or "none". A policy with memory needs one


def start_budget(inputs: Inputs) -> Budget:
    """The user's budget, less the time since the task began and the time to write its files."""
    budget = Budget(inputs.get("time"), inputs.get("max_queries"), inputs.get("progress"))
    budget.loaded_in(time.monotonic() - _STARTED.get(time.monotonic()), _PARSING.get())
    if will_write("report", "figure", "violations"):
        budget.set_aside(_WRITING_SECONDS)
    return budget


@contextmanager
def parsing_properties(budget: Budget) -> Iterator[None]:
    """Keep a block that parses properties to the time limit. A file with thousands of boxes takes seconds."""
    started = time.monotonic()
    with budget.calling("properties", "could not be read"):
        yield
    _PARSING.set(_PARSING.get() + (seconds := time.monotonic() - started))
    if seconds > _LONG_PARSING:
        budget.tick(needed=seconds / 2)  # preparing their search takes about as long, and cannot be interrupted


def sources_in(given: Any) -> list[Any]:
    """`given` as a list of policies. A list of numbers or rows is one policy: a lookup table."""
    listed = given if isinstance(given, list | tuple) else ()
    several = listed and all(isinstance(item, str | os.PathLike | Policy) or callable(item) for item in listed)
    return list(listed) if several else [given]


def load_policies(sources: Sequence[Any], inputs: Inputs) -> list[Policy]:
    for keyword in inputs.keys() - Inputs.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument {keyword!r}. {choices(keyword, Inputs.__annotations__)}")

    def each(keyword: str) -> list[Any]:
        given: Any = inputs.get(keyword)
        values = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
        if keyword == "memory" and len(values) > len(sources) == 1:  # --memory once per input/output pair
            values = [",".join(map(str, values))]
        if values and len(values) != len(sources):
            raise InputError(
                f"--{keyword.replace('_', '-')} is given {len(values)} time(s) for {len(sources)} policies. "
                "Give it once for each, in their order, with `none` for a policy that has none."
            )
        return values or [None] * len(sources)

    lowest = each("lowest") if isinstance(inputs.get("lowest"), list | tuple) else [inputs.get("lowest")] * len(sources)
    keywords = [keyword.removeprefix("policy_") for keyword in FOR_EACH_POLICY]
    return [
        load_policy(source, lowest=bool(low), **dict(zip(keywords, options, strict=True)))
        for source, low, *options in zip(sources, lowest, *map(each, FOR_EACH_POLICY), strict=True)
    ]


@contextmanager
def one_task() -> Iterator[None]:
    """The lifetime of a task. Leaving it stops `prepare`'s workers, and its time limit on the user's code."""
    with ExitStack() as endings:
        endings.callback(_ENDINGS.reset, _ENDINGS.set(endings))
        endings.callback(_STARTED.reset, _STARTED.set(time.monotonic()))
        endings.callback(_PARSING.reset, _PARSING.set(0.0))
        yield


def prepare(
    sources: Sequence[Any],
    domain: Any,
    inputs: Inputs,
    on_grid: bool = True,
    changes: WhatChanges | None = None,
    compare: bool = True,
    decision: OneDecision | None = None,
) -> Subject:
    """Load everything and resume any checkpoint.

    With `on_grid`, every factor must have a step. A task that looks for changes of action passes `changes`, which
    says what counts as one. Without `compare`, the task must call the subject's `compare_with_environment` itself.
    A task about one decision passes `decision`. A policy's memory is then fixed at its value after that history.
    """
    for_loading = start_budget(inputs)  # a bad limit is refused before the slow part
    workers, address = inputs.get("workers"), inputs.get("ray")
    team = Team(workers, address)
    with for_loading.watching(loading=True):
        loaded = load_domain(domain, env_args=inputs.get("env_args"), encoding=inputs.get("encoding"))
        if on_grid:
            loaded.space.require_grid("This question")
        tolerance = changes and ActionTolerance.read(changes.action_tolerance, loaded.controls)
        policies = load_policies(sources, inputs)
    budget = start_budget(inputs)
    if (endings := _ENDINGS.get(None)) is not None:
        endings.enter_context(budget.watching())
    subject = join(loaded, policies, budget, inputs.get("black_box", False), compare=compare)
    subject = replace(subject if decision is None else _after(subject, decision.history), tolerance=tolerance)
    if endings is not None:
        team.budget = subject.budget
        for oracle in subject.oracles:
            oracle.team, oracle.parallel = team, ParallelAnswers(oracle, team)
        endings.callback(team.close)
        if workers == 1:
            endings.enter_context(threadpool_limits(1))
    if (path := inputs.get("checkpoint")) is not None:
        about = {key: value for key, value in loaded.describe().items() if key != "versions"}
        encodings = [oracle.encoder.name for oracle in subject.oracles]
        hashes = [oracle.policy.sha256 for oracle in subject.oracles]
        histories = [oracle.policy.history for oracle in subject.oracles]
        history = {"history": histories} if any(histories) else {}
        journal = Journal(path, {"policy": hashes, "domain": about, "encoding": encodings} | history)
        if answers := sum(oracle.resume(journal) for oracle in subject.oracles):
            log.info(f"Resumed from {path}: {answers:,} states are answered already.")
            if any(oracle.asks_again for oracle in subject.oracles):
                log.warning(
                    "The hashes do not cover all that decided the checkpoint's answers, such as what the policy loads "
                    "or an older release's batches. They are asked again as needed, outside --time and --max-queries."
                )
    return subject


def _after(subject: Subject, history: Any) -> Subject:
    """The subject with its policy's memory fixed after `history`. A policy without memory takes only an empty one."""
    if history is None and subject.has_memory:
        raise InputError(
            "The policy has memory, so its action depends on what it has seen. Give --history LOG with the episode's "
            "earlier rows, or --history none for its first step."
        )
    if history is None or is_none(history) or (isinstance(history, list | tuple) and not history):
        return after_history(subject, np.zeros((0, len(subject.space)))) if subject.has_memory else subject
    if not subject.has_memory:
        raise InputError("--history is for a policy with memory, and this one has none. Leave it out.")
    rows = read_states(history, subject.domain, with_actions=False)
    if rows.episodes is None and rows.doubt is None:
        return after_history(subject, rows.values)
    episode, *others = rows.whole_episodes()
    if others or (rows.episodes is not None and np.any(rows.episodes.ends)):
        found = f"{len(others) + 1:,} episodes" if others else "an episode that has ended"
        raise InputError(f"{rows.label} holds {found}. Give --history only the rows of this episode before the state.")
    return after_history(subject, rows.values[episode])


def seed_state(subject: Subject, state: TypedState) -> States:
    """The grid state for what the user typed, with a notice if it had to move and a warning if that matters."""
    space, oracle = subject.space, subject.oracle
    values = readings(space, state)
    seed = nearest_state(space, values)
    moved = [
        f"{factor.name} {float(value):g} → {factor.value(code)}"
        for factor, value, code in zip(space.factors, values, seed.tolist(), strict=True)
        if _differs(value, factor.number(code))
    ]
    if moved:
        log.info(f"The state was moved to the nearest grid point: {', '.join(moved)}.")
        exact = np.array([values], object)
        if space.valid.holds_between(exact)[0] and oracle.encoder.encode_between(exact.astype(float)) is not None:
            raw, rounded = oracle.answer_between(exact[0].astype(float)), oracle.answer(seed)
            if subject.differ(raw, rounded):
                log.warning(
                    f"Rounding changes the action: {subject.answer_name(raw)} for the values as given, "
                    f"{subject.answer_name(rounded)} at the grid point. Use a finer grid, or `explain --tolerance`."
                )
    return seed


def _differs(a: Fraction, b: Fraction) -> bool:
    return a != b and (b.denominator == a.denominator == 1 or np.float32(float(a)) != np.float32(float(b)))
