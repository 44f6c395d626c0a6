"""The search for a run that breaks a property. It proves nothing, and nothing that it finds counts until it replays.

It runs many plans (see `adversary.py`) briefly, from the corners of the initial box and from random starts. The most
harmful, which come nearest to breaking the property, are run far longer than an episode, and are then mutated by ever
smaller amounts. Effort is counted in runs and not in seconds, so the same input gives the same witness.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.plant.question import RunJudge
from stache_verify.engines.closed_loop.plant.runs import Manner, Moment, Outcomes, Runs
from stache_verify.engines.closed_loop.plant.witness import Replayed, Replayer
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime import limits
from stache_verify.runtime.budget import Budget, Undecided
from stache_verify.runtime.journal import key_of
from stache_verify.runtime.workers.job import Job
from stache_verify.runtime.workers.store import Store


@dataclass(frozen=True)
class SimulationEffort:
    runs: int  # how many runs the first batch has; later batches have a fraction of that
    brief: int  # steps of a brief run
    long: int  # steps of a long run
    generations: int  # rounds of mutation
    patient: bool = False  # long runs go on even if they have stopped spreading


BEFORE_PROOF = SimulationEffort(runs=2048, brief=250, long=4000, generations=6)
AFTER_PROOF = SimulationEffort(runs=16384, brief=500, long=20_000, generations=16, patient=True)

_ROW_BY_ROW = 16  # a policy that takes no batch gets this many times fewer runs
_WITH_RATES = 4  # a plant with rates gets this many times fewer runs, and shorter long ones
_BATCH_NUMBERS = 1 << 22  # the most numbers in all the plans of one batch
_PARENTS = 16  # how many of the most harmful plans are kept for mutation
_REPLAYS = 4  # the most failing plans of one batch that are replayed
# How far a replay, and the runs for a picture, may overrun the search's share of the time. Neither uses the time that
# is reserved for the check.
_REPLAY_SECONDS, _PICTURE_SECONDS = 3600.0, 0.5


class Falsifier:
    def __init__(self, subject: Subject, question: RunJudge, is_proved: Callable[[], bool] = lambda: False) -> None:
        """`is_proved` is asked before any plans are mutated. If it says yes, the search ends there."""
        self.oracle, self.question, self.runs = subject.oracle, question, Runs(subject.oracle, question)
        self.replayer, self._is_proved = Replayer(subject, self.runs), is_proved
        self.count, self.longest = 0, 0  # runs so far, and the most steps that one took
        self.slowest: int | None = None  # for `eventually`: the latest arrival so far
        self.strays = 0  # for `eventually`: a run had still not met the goal after this many steps; 0 if none
        self._random = np.random.default_rng(0)
        self._best = self.runs.adversary.plans(1, self._random)[:0]  # the best plans so far, most harmful first
        self._harm: Floats = np.zeros(0)
        self._steps: Ints = np.zeros(0, np.int64)
        self._job = Job(partial(_own_runs, self.oracle.blank, question), _outcomes)

    def search(self, effort: SimulationEffort, suspects: tuple[Floats, Floats] | None = None) -> Replayed | None:
        """Half of the first batch's runs start in the boxes `suspects`. Raises Undecided when the budget ends."""
        if (found := self._first_witness(effort, suspects)) is not None:
            self.oracle.budget.owe(found.seconds)
        return found

    def _first_witness(self, effort: SimulationEffort, suspects: tuple[Floats, Floats] | None) -> Replayed | None:
        for plans, manner in self._batches(effort, suspects):
            found = self._run(plans, manner)
            for row in np.flatnonzero(found.harm == np.inf)[:_REPLAYS]:
                steps = min(2 * int(found.step[row]) + 16, limits.WITNESS_STEPS)
                with self.oracle.budget.overtime(_REPLAY_SECONDS):
                    if replayed := self.replayer.replay(plans[row], replace(manner, steps=steps)):
                        return replayed
                self.oracle.budget.tick()
            self._learn(plans, manner, found)
        plant = self.runs.plant
        exact = not plant.slack and not plant.continuous
        if plant.ends is not None and exact and len(self._best) and self.longest < effort.brief:
            # Rounding can also hide a violation, as when a clock ends each run a step late.
            return self.replayer.without_rounding(self._best[0], Manner(self.longest + 1))
        return None

    def examples(self, count: int, steps: int) -> list[Moment]:
        """The most harmful runs so far, and some random ones. They continue after failing or meeting the goal."""
        plans = np.vstack((self._best[:2], self.runs.adversary.plans(count, np.random.default_rng(1))))[:count]
        return self._while_time_allows(plans, Manner(steps, through=True))

    @property
    def most_harmful_step(self) -> int:
        return int(self._steps[:1].max(initial=0))

    def random_runs(self, count: int, steps: int) -> list[Moment]:
        return self._while_time_allows(self.runs.adversary.plans(count, np.random.default_rng(1)), Manner(steps))

    def _while_time_allows(self, plans: Floats, manner: Manner) -> list[Moment]:
        """Runs that only illustrate a verdict, and so may be cut short."""
        budget, moments = self.oracle.budget, list[Moment]()
        overtime = nullcontext() if budget.interrupted else budget.overtime(_PICTURE_SECONDS)
        with suppress(Undecided), overtime, self.runs.uncounted():
            moments.extend(self.runs.follow(plans, manner))  # if time runs out, the steps so far stay in the list
        return moments

    def _batches(
        self, effort: SimulationEffort, suspects: tuple[Floats, Floats] | None
    ) -> Iterator[tuple[Floats, Manner]]:
        """The batches of plans to run. Each is made only after the one before has run, since it uses those results."""
        adversary, within = self.runs.adversary, self.question.within
        count = effort.runs // (_ROW_BY_ROW if self.oracle.policy.rowwise else 1)
        count = max(min(count, _BATCH_NUMBERS // self._best.shape[1]), 32)
        # Runs are made longer by `wait`, since a property may only apply after some time.
        wait, long = self.question.timeless_from or 0, effort.long
        if self.runs.plant.continuous:
            count, long = max(count // _WITH_RATES, 32), long // _WITH_RATES
        long = min(long + wait if within is None else min(within, 5 * effort.long + wait), limits.WITNESS_STEPS)
        brief = min(effort.brief + wait, long)
        if effort.patient and self.longest <= brief < long and len(self._best):  # time ran out before any long run
            yield self._best, Manner(long)
        plans = adversary.plans(count, self._random)
        if suspects is not None and len(suspects[0]):
            chosen = self._random.integers(len(suspects[0]), size=count // 2)
            starts = self._random.uniform(suspects[0][chosen], suspects[1][chosen])
            plans[-len(starts) :, : adversary.width] = adversary.places(starts)
        yield plans, Manner(brief)
        few = np.vstack((self._best, adversary.plans(max(count // 64, 8), self._random)))
        if adversary.channels:
            yield few[::4], Manner(brief, greedy=True)
        if long > brief:
            yield few, Manner(long, patient=effort.patient)
        for generation in range(effort.generations if len(self._best) and not self._is_proved() else 0):
            steps = min(long, 2 * int(self._steps[0]) + 16, 4 * brief)
            yield self._varied(count // 8, 0.5 ** (1 + 8 * generation / effort.generations)), Manner(steps)

    def _varied(self, count: int, size: float) -> Floats:
        parents = self._best[(len(self._best) * self._random.random(count) ** 2).astype(int)]
        sizes = size * 10 ** self._random.uniform(-1.5, 0.5, (count, 1))
        return np.clip(parents + sizes * self._random.standard_normal(parents.shape), -1, 1)

    def _learn(self, plans: Floats, manner: Manner, found: Outcomes) -> None:
        if not self.count:  # after the first batch, the plans' rules scale each factor by how far it typically moves
            reach = np.median(found.reach, axis=0)
            self.runs.adversary.scale = np.where(reach > 0, reach, 1)
        self.count, self.longest = self.count + len(plans), max(self.longest, int(found.length.max()))
        usable = np.isfinite(found.harm)
        if self.question.eventually and (arrived := usable & ~found.unfinished).any():
            self.slowest = max(self.slowest or 0, int(found.step[arrived].max()))
        if self.question.eventually and manner.steps >= self.strays:
            self.strays = manner.steps if found.unfinished.any() else 0
        if not manner.greedy:
            harm, steps = np.append(self._harm, found.harm[usable]), np.append(self._steps, found.step[usable])
            order = np.argsort(-harm, kind="stable")[:_PARENTS]
            self._best = np.vstack((self._best, plans[usable]))[order]
            self._harm, self._steps = harm[order], steps[order]

    def _run(self, plans: Floats, manner: Manner) -> Outcomes:
        """Run the plans, or take their outcomes from the checkpoint.

        Outcomes only steer the search, so a record may be used even if the policy's hash does not cover all its
        behaviour.
        """
        self.oracle.budget.stage(f"simulating {len(plans):,} runs for {self.question.prop.name!r}")
        about = json.dumps([self.question.prop.describe(), repr(manner), self.oracle.policy.sha256]).encode()
        store: Store[Floats, Outcomes] = Store(
            self.oracle.checkpoint, Outcomes, lambda plans: key_of(b"plant runs", about, plans.tobytes())
        )
        return store.through(plans, partial(self._spread, manner=manner))

    def _spread(self, plans: Floats, manner: Manner) -> Outcomes:
        team = self.oracle.team
        if self.oracle.budget.max_queries is not None or not team.wanted():
            started, found = time.monotonic(), self.runs.outcomes(plans, manner)
            team.worked(time.monotonic() - started)
            return found
        parts = np.array_split(plans, min(team.size, len(plans)))
        items = [(part, manner, self.runs.adversary.scale) for part in parts]
        each, queries = zip(*team.map(self._job, items, partial(_outcomes, self.runs)), strict=True)
        self.oracle.queries += sum(queries)
        return Outcomes(*map(np.concatenate, zip(*each, strict=True)))


def _own_runs(blank: Callable[[Budget], Oracle], question: RunJudge) -> Runs:
    return Runs(blank(Budget()), question)


def _outcomes(runs: Runs, item: tuple[Floats, Manner, Floats]) -> tuple[Outcomes, int]:
    """The outcomes of some plans, and the number of queries that they took, which the caller must count."""
    plans, manner, runs.adversary.scale = item
    before, found = runs.oracle.queries, runs.outcomes(plans, manner)
    spent, runs.oracle.queries = runs.oracle.queries - before, before
    return found, spent
