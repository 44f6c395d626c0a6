"""From a plan that broke a property in a batch to a witness: one run, which the kernel has confirmed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stache_verify.checker.adapter import own_world
from stache_verify.claims.subject import Subject
from stache_verify.domains.plant.plant import Plant
from stache_verify.domains.plant.real import real_plant
from stache_verify.engines.closed_loop.plant.runs import Manner, Moment, Runs
from stache_verify.kernel import Rejected
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.plant.run import DIGITS, TrueRun
from stache_verify.kernel.plant.witness import confirm_run
from stache_verify.results.plant import PlantStep
from stache_verify.results.proof import Witness
from stache_verify.space.actions import Controls, Heads, NamedAction

_MOST_WASTED = 8000  # the most steps spent on replays that fail, since each costs far more than a simulated step


class Replayed(NamedTuple):
    witness: Witness
    in_env: bool  # it is a run of the real environment
    disturbed: bool


class Replayer:
    """Runs a plan again, with the policy asked one state at a time."""

    def __init__(self, subject: Subject, runs: Runs) -> None:
        self.subject, self.runs, self.plant = subject, runs, runs.plant
        self.doubt: str | None = None  # why the first run that broke the property in float64 is no witness
        self._wasted = 0  # the steps of all such runs

    def replay(self, plan: Floats, manner: Manner) -> Replayed | None:
        """The witness with the least misreading and disturbance that the plan gives.

        None if the plan does not break the property when it is run alone, or does so only through rounding.
        """
        for plainer in _plainest_first(self.runs, manner):
            if self._wasted > _MOST_WASTED:
                return None
            with self.runs.unmetered():
                if (real := self._in_env(plan, plainer)) is not None and self._is_confirmed(real):
                    return Replayed(real, in_env=True, disturbed=False)
                if (found := self._broken_run(plan, plainer)) is None:
                    continue
                if self._is_confirmed(found):
                    return Replayed(found, in_env=False, disturbed=self._is_disturbed(plainer))
            self._wasted += len(found.trace or ())
            if (exact := self.without_rounding(plan, plainer)) is not None:
                return exact
        return None

    def _is_disturbed(self, manner: Manner) -> bool:
        return manner.disturbed and bool(self.plant.disturbance)

    def _in_env(self, plan: Floats, manner: Manner) -> Witness | None:
        if self.plant.env is None or self._is_disturbed(manner):
            return None
        with real_plant(self.plant, self.plant.env, self.runs.oracle.encoder) as real:
            real.start(self.runs.adversary.starts(plan[None])[0])
            return self._broken_run(plan, manner, lambda _, answers, __: real.step(answers[0])[None])

    def _broken_run(
        self, plan: Floats, manner: Manner, advance: Callable[[Floats, Floats, Floats], Floats] | None = None
    ) -> Witness | None:
        moments = list(self.runs.follow(plan[None], manner, advance))
        return _witness(self.plant, moments) if moments[-1].broken[0] else None

    def without_rounding(self, plan: Floats, manner: Manner) -> Replayed | None:
        """Run the plan in real arithmetic. That run may break the property at another step than in float64."""
        start = self.runs.adversary.starts(plan[None])[0]
        run = TrueRun(self.plant, DIGITS[-1], start)

        def advance(_: Floats, answers: Floats, disturbances: Floats) -> Floats:
            try:
                run.advance(answers[0], disturbances[0])
            except Rejected:
                return np.full((1, len(start)), np.nan)
            return np.array([run.floats()])

        found = self._broken_run(plan, manner, advance)
        if found is None or not self._is_confirmed(found):
            return None
        return Replayed(found, in_env=False, disturbed=self._is_disturbed(manner))

    def _is_confirmed(self, witness: Witness) -> bool:
        try:
            confirm_run(own_world(self.subject), self.runs.question, witness.to_dict())
        except Rejected as fault:
            remedy = "" if witness.loop is None else "; with `within`, a witness needs no loop"
            self.doubt = self.doubt or f"{fault}{remedy}"
            return False
        return True


def _plainest_first(runs: Runs, manner: Manner) -> Iterator[Manner]:
    calm = runs.adversary.disturbances > 0 and runs.adversary.may_be_calm
    if runs.question.tolerance.any():
        yield replace(manner, disturbed=not calm, misread=False, greedy=manner.greedy and not calm)
    if calm:
        yield replace(manner, disturbed=False)
    yield manner


def _witness(plant: Plant, moments: list[Moment]) -> Witness:
    last = moments[-1]
    loop = None if last.loop[0] < 0 else int(last.loop[0])
    steps = [_step(plant, moment, moves=moment is not last or loop is not None) for moment in moments]
    return Witness(steps[-1].state, steps[-1].action, tuple(steps), steps[-1].seen, loop, bool(last.ended[0]))


def _step(plant: Plant, moment: Moment, moves: bool) -> PlantStep:
    def named(values: Floats) -> Any:
        return dict(zip(plant.space.names, values[0].tolist(), strict=True))

    if moment.ended[0]:
        return PlantStep(named(moment.states), None)
    seen = None if np.array_equal(moment.seen, moment.states) else named(moment.seen)
    pushed = dict(zip(plant.disturbance, moment.disturbances[0].tolist(), strict=True))
    return PlantStep(
        named(moment.states), _action(plant, moment.answers[0]), seen, pushed if moves and pushed else None
    )


def _action(plant: Plant, answers: Floats) -> Any:
    returns = plant.returns
    if isinstance(returns, Controls):
        return returns.named(answers)
    if isinstance(returns, Heads):
        return NamedAction({head.name: head.value(int(own)) for head, own in zip(returns.heads, answers, strict=True)})
    return returns.value(int(answers[0]))
