"""Many runs of the closed loop at once: the user's own runtime, and the plant's equations in float64.

Each run follows a plan, which fixes its start and its "pushes": disturbances and sensor errors (see `adversary.py`).
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stache_verify.domains.plant.plant import INSTANTS
from stache_verify.engines.closed_loop.plant.adversary import Adversary
from stache_verify.engines.closed_loop.plant.question import RunJudge
from stache_verify.kernel.arrays import Floats, Ints, Mask
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.policies.recurrent import first_memory, with_memory
from stache_verify.runtime.errors import InternalError

_LOST = 1e15  # a run whose state grows past this is given up, before float32 overflows in the policy
_NOTABLE = 0.005  # a smaller rise in a run's harm or reach does not count as progress
_LEAST_PATIENCE = 300  # the fewest steps before runs that have stopped spreading are given up (see `Manner.patient`)
_LOOKAHEAD = 2  # steps that a greedy run looks ahead, since a force changes a position only by way of its speed
_PARTS = 4  # with rates: the parts of a period in each of which a disturbance may differ


@dataclass(frozen=True)
class Manner:
    """How a batch of plans is run."""

    steps: int
    greedy: bool = False  # each push is the one that does most harm soon, in place of the plan's rule
    disturbed: bool = True
    misread: bool = True
    patient: bool = True  # if not, `always` is given up once the runs have long stopped spreading
    through: bool = field(default=False, repr=False)  # a run goes on after it has failed or met the goal


class Moment(NamedTuple):
    """One step of the runs that are still going. In a state that ends its episode, the answers mean nothing."""

    step: int
    rows: Ints  # the index of each run's plan
    states: Floats
    seen: Floats
    answers: Floats
    disturbances: Floats  # (n, parts of the period, disturbances)
    ended: Mask
    margin: Floats  # the property's least distance from failing, from here to just before the next decision
    broken: Mask  # the run breaks the property by the next decision, and so is a witness
    path: Floats  # (n, instants, width): with rates, the states before the next decision; NaN if there is none
    loop: Ints  # the earlier step to which this one leads back, or -1


class Outcomes(NamedTuple):
    """How each plan's run went. Each array has a row for each plan."""

    harm: Floats  # larger is nearer to breaking the property, and infinite if it does
    step: Ints  # the step at which the harm was greatest, or nearly so
    length: Ints  # how many steps the run took
    unfinished: Mask  # it was still going when the steps ran out
    reach: Floats  # (n, factors): how far the run got from the middle of the initial box


class Runs:
    def __init__(self, oracle: Oracle, question: RunJudge) -> None:
        self.oracle, self.question, self.plant = oracle, question, question.plant
        self.adversary = Adversary(question)
        self.lost: Floats | None = None  # a state after which the equations gave no usable one

    def answers(self, seen: Floats, memory: Floats) -> tuple[Floats, Floats]:
        """The answers and the next memory, which has no columns for a policy without any.

        A slow policy is asked about no more states at once than it can answer in the time that is left.
        """
        budget, parts, done = self.oracle.budget, [], 0
        while done < len(seen):
            budget.tick()
            rows, seconds_each = len(seen), budget.policy_seconds / (budget.queries or math.inf)
            if seconds_each:
                rows = int(np.clip(budget.seconds_left / seconds_each, 1, rows))
            parts.append(self._ask(seen[done : done + rows], memory[done : done + rows]))
            done += rows
        answers, memory = map(np.concatenate, zip(*parts, strict=True))
        return answers, memory

    def _ask(self, seen: Floats, memory: Floats) -> tuple[Floats, Floats]:
        if (observations := self.oracle.encoder.encode_between(seen)) is None:
            raise InternalError("A plant's state was shown through an encoding that has only the grid.")
        self.oracle.budget.spend(len(seen))
        self.oracle.queries += len(seen)
        output = self.oracle.guard.evaluate(
            with_memory(observations, memory if memory.size else None), lambda row: self.plant.text(seen[row])
        )
        answers = self.plant.answers(output.actions if output.controls is None else output.controls)
        return answers, memory if output.memory is None else output.memory

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Within this block, queries are neither counted nor limited. It is for replays and pictures."""
        queries = self.oracle.queries
        try:
            with self.oracle.budget.uncounted():
                yield
        finally:
            self.oracle.queries = queries

    def follow(
        self, plans: Floats, manner: Manner, advance: Callable[[Floats, Floats, Floats], Floats] | None = None
    ) -> Iterator[Moment]:
        """Run the plans. A run stops once it breaks the property, meets the goal, ends, or repeats a state.

        `advance`, if given, replaces the equations. Loops are found by Brent's method: each state is compared with one
        saved state, which is renewed whenever the step is a power of two.
        """
        question, rows, states = self.question, np.arange(len(plans)), self.adversary.starts(plans)
        ended, mark, marked = np.zeros(len(plans), bool), states, 0
        memory = np.zeros((len(plans), 0)) if (first := first_memory(self.oracle.policy, len(plans))) is None else first
        # The first step from which a repeated state means an endless loop; None if it never does.
        timeless = None if self.plant.continuous or memory.size else question.timeless_from
        for step in range(manner.steps + 1):
            self.oracle.budget.tick()
            seen, disturbances = self._choices(plans[rows], states, memory, step, manner)
            answers = np.zeros((len(rows), len(self.plant.answer_names)))
            if not ended.all():
                answers[~ended], memory[~ended] = self.answers(seen[~ended], memory[~ended])
            fails, margin = question.judge(states, answers, step)
            if question.uses_action:  # such a property skips the state that ends a run, where the policy does not act
                fails, margin = np.where(ended, question.eventually, fails), np.where(ended, np.inf, margin)
            going = ~ended & (step != question.within)
            path, disturbances = self._path(plans[rows], states, answers, disturbances, step, manner)
            following = computed = path[:, -1]
            path = np.where(going[:, None, None], path[:, :-1], np.nan)
            if path.size and not question.eventually and question.applies(step + _between()).any():
                later = question.judge(*self.instants(path, answers, step))
                fails |= (later.fails & np.isfinite(path).all(axis=2).ravel()).reshape(len(rows), -1).any(axis=1)
                margin = np.minimum(margin, np.where(going, later.margin.reshape(len(rows), -1).min(axis=1), np.inf))
            going &= (fails if question.eventually else ~fails) | manner.through
            if advance is not None and going.any():
                following = advance(states, answers, disturbances[:, 0])
            usable = (np.abs(following) < _LOST).all(axis=1)
            if (going & ~usable).any():
                self.lost = states[going & ~usable][0]
            loops = going & (np.abs(computed - mark) <= float(self.plant.slack) / 2).all(axis=1)
            loops &= timeless is not None and timeless <= marked and loops.any() and ~self.plant.ended(mark, marked)
            broken = fails & (~going | loops) if question.eventually else fails
            loop = np.where(loops, marked, -1)
            yield Moment(step, rows, states, seen, answers, disturbances, ended, margin, broken, path, loop)
            kept = going & usable & ~loops
            if not kept.any():
                return
            rows, states, memory, mark = rows[kept], following[kept], memory[kept], mark[kept]
            ended = self.plant.ended(states, step + 1)
            if step & (step + 1) == 0:
                mark, marked = states, step + 1

    def instants(self, path: Floats, answers: Floats, step: int) -> tuple[Floats, Floats, Floats]:
        """The states between two decisions as rows, each with its run's answers and the steps so far."""
        states = path.reshape(-1, path.shape[2])
        return states, np.repeat(answers, path.shape[1], axis=0), np.tile(step + _between(), len(path))

    def measured(self, now: Moment, measure: Callable[[Floats, Floats, Any], Floats]) -> Floats:
        """(n, instants): `measure` at a decision and each instant before the next; infinite where nothing is judged."""
        question, judged = self.question, ~now.ended | (not self.question.uses_action)
        first = np.where(judged, measure(now.states, now.answers, now.step), np.inf)[:, None]
        if question.eventually or not now.path.size:
            return first
        later = measure(*self.instants(now.path, now.answers, now.step)).reshape(len(first), -1)
        return np.hstack((first, np.where(np.isfinite(now.path).all(axis=2), later, np.inf)))

    def margin(self, moments: list[Moment], last: int | None) -> float:
        """The least margin of these runs. For `eventually`, a run's margin is the greatest that it has up to `last`.

        That greatest margin is known only once the run has ended, repeated a state or reached `last`. Other runs are
        left out.
        """
        rows = np.concatenate([now.rows for now in moments])
        each = np.concatenate([self.measured(now, self.question.distance).min(axis=1) for now in moments])
        if self.question.eventually:
            best = np.full(rows.max() + 1, -np.inf)
            np.maximum.at(best, rows, np.where(np.isfinite(each), each, -np.inf))
            over = np.concatenate([now.ended | (now.loop >= 0) | (now.step == last) for now in moments])
            return float(best[rows[over]].min(initial=np.inf))
        return float(each.min())

    def outcomes(self, plans: Floats, manner: Manner) -> Outcomes:
        """Run the plans up to the first witness. For `eventually`, harm is the interpolated time of arrival."""
        count = len(plans)
        harm, nearest, before = np.full(count, -np.inf), np.zeros(count, np.int64), np.zeros(count)
        unfinished, reach = np.zeros(count, bool), np.zeros((count, self.adversary.width))
        noted, length, widest, spread_at = harm.copy(), nearest.copy(), np.zeros(self.adversary.width), 0
        patience = _LEAST_PATIENCE + (self.question.timeless_from or 0)
        for now in self.follow(plans, manner):
            if self.question.eventually:
                with np.errstate(all="ignore"):
                    early = np.nan_to_num(np.clip(now.margin / (now.margin - before[now.rows]), 0, 1))
                found = now.step - np.where(now.margin >= 0, early, np.tanh(now.margin) / 2)
                before[now.rows] = now.margin
            else:
                found = -now.margin
            found = np.where(now.broken, np.inf, found)
            harm[now.rows], length[now.rows] = np.maximum(harm[now.rows], found), now.step
            notable = (found > noted[now.rows] + _NOTABLE) | self.question.eventually
            noted[now.rows[notable]], nearest[now.rows[notable]] = found[notable], now.step
            reach[now.rows] = np.maximum(reach[now.rows], np.abs(now.states - self.adversary.centre))
            if (reach > widest * (1 + _NOTABLE)).any():
                widest, spread_at = reach.max(axis=0), now.step
            settled = not (manner.patient or self.question.eventually) and now.step > 2 * spread_at + patience
            if now.broken.any() or settled:
                break
            if now.step == manner.steps:
                unfinished[now.rows] = (now.margin < 0) | (not self.question.eventually)
        return Outcomes(harm, nearest, length, unfinished, reach)

    def _choices(
        self, plans: Floats, states: Floats, memory: Floats, step: int, manner: Manner
    ) -> tuple[Floats, Floats]:
        """What the policy sees, and the disturbances."""
        pushes = self._greediest(states, memory, step) if manner.greedy else self.adversary.pushes(plans, states, step)
        disturbances = self.adversary.disturbance(pushes)
        seen = self.adversary.seen(states, pushes) if manner.misread else states
        return seen, disturbances if manner.disturbed else np.zeros(disturbances.shape)

    def _path(
        self, plans: Floats, states: Floats, answers: Floats, disturbances: Floats, step: int, manner: Manner
    ) -> tuple[Floats, Floats]:
        """The states during one period, the next decision's included, and the disturbances in each part of it."""
        varies = self.plant.continuous and self.plant.disturbance and manner.disturbed and not manner.greedy
        parts = _PARTS if varies else 1
        paths, pushed = [self.plant.path(states, answers, disturbances, step, parts)], [disturbances]
        for part in range(1, parts):
            states = paths[-1][:, -1]
            pushed.append(self.adversary.disturbance(self.adversary.pushes(plans, np.nan_to_num(states), step + part)))
            paths.append(self.plant.path(states, answers, pushed[-1], step + part / parts, parts))
        return np.concatenate(paths, axis=1), np.stack(pushed, axis=1)

    def _greediest(self, states: Floats, memory: Floats, step: int) -> Floats:
        """For each state, the push that does most harm if held for a few steps. An immediate violation wins."""
        adversary, options = self.adversary, self.adversary.options
        pushes, tried = np.tile(options, (len(states), 1)), np.repeat(states, len(options), axis=0)
        harm, memory = np.zeros(len(tried)), np.repeat(memory, len(options), axis=0)
        for ahead in range(_LOOKAHEAD + 1):
            answers, memory = self.answers(adversary.seen(tried, pushes), memory)
            fails, margin = self.question.judge(tried, answers, step + ahead)
            harm -= np.clip(margin, -_LOST, _LOST)
            if ahead == 0 and self.question.uses_action:
                harm[fails] += 10 * _LOST
            following = self.plant.step(tried, answers, adversary.disturbance(pushes), step + ahead)
            tried = np.where(np.abs(following) < _LOST, following, tried)
        return options[harm.reshape(len(states), -1).argmax(axis=1)]


def _between() -> Floats:
    """The instants between two decisions, as shares of the period."""
    return np.arange(1, INSTANTS) / INSTANTS
