"""From a plan that broke a property in a batch to a witness: one run, which the kernel has confirmed."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stache_verify.checker.adapter import own_world
from stache_verify.claims.subject import Subject
from stache_verify.domains.plant.plant import INSTANTS, Plant
from stache_verify.domains.plant.real import real_plant
from stache_verify.engines.closed_loop.plant.runs import Manner, Moment, Runs
from stache_verify.engines.closed_loop.plant.stepping import graded, stiffness
from stache_verify.kernel import Rejected
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.plant.integration import Stepping
from stache_verify.kernel.plant.run import DIGITS, TrueRun
from stache_verify.kernel.plant.witness import confirm_run
from stache_verify.results.plant import PlantStep, PlantWitness
from stache_verify.results.proof import Witness
from stache_verify.runtime.budget import Undecided
from stache_verify.space.actions import Controls, Heads, NamedAction

_MOST_WASTED = 8000  # the most steps spent on replays that fail, since each costs far more than a simulated step
_SUBSTEP_COST = 2  # towards `_MOST_WASTED`, one substep of a validated integration counts as this many steps
_CLEAR = 0.02  # a run that passes a limit by this share of it fails clearly enough to be confirmed
_DEEPENING = 4  # how many steps past a run's first failure are searched for a clearer one


class Replayed(NamedTuple):
    witness: Witness
    in_env: bool  # it is a run of the real environment
    disturbed: bool
    moments: list[Moment]  # its run, to the end of the period in which it fails
    seconds: float  # how long the kernel took to confirm the witness


class Replayer:
    """Runs a plan again, with the policy asked one state at a time."""

    def __init__(self, subject: Subject, runs: Runs) -> None:
        self.subject, self.runs, self.plant = subject, runs, runs.plant
        self.doubt: str | None = None  # why the first run that broke the property in float64 is no witness
        self._wasted = 0  # the steps spent on replays that the kernel did not confirm

    def replay(self, plan: Floats, manner: Manner) -> Replayed | None:
        """The witness with the least misreading and disturbance that the plan gives.

        None if the plan does not break the property when it is run alone, or does so only through rounding.
        """
        # Replaying a single state may import the policy's runtime. Do that now, off the clock, as start-up time.
        if self.subject.oracle.policy.rebuilt:
            with self.subject.budget.unmetered(), self.runs.uncounted():
                next(self.runs.follow(plan[None], manner))
        for plainer in _plainest_first(self.runs, manner):
            if self._wasted > _MOST_WASTED:
                return None
            try:
                with self.runs.uncounted():
                    found = self._enclosed(plan, plainer) if self.plant.continuous else self._exact(plan, plainer)
            except Undecided as stop:
                self.doubt = self.doubt or str(stop)
                raise
            if found is not None:
                return found
        return None

    def _exact(self, plan: Floats, manner: Manner) -> Replayed | None:
        if (real := self._in_env(plan, manner)) and (found := self._confirmed(real, manner)):
            return found._replace(in_env=True)
        if not (moments := self._broken_run(plan, manner)):
            return None
        if found := self._confirmed(moments, manner):
            return found
        self._wasted += len(moments)
        return self.without_rounding(plan, manner)

    def _enclosed(self, plan: Floats, manner: Manner) -> Replayed | None:
        """With rates, the run is followed until it fails clearly, so that a whole enclosure around it fails too."""
        moments, instant = self._broken_run(plan, manner), 0
        if not moments:
            return None
        if self.subject.oracle.black_box or self.subject.oracle.policy.network is None:
            self.doubt, self._wasted = "with rates that takes bounds on the policy, and it has none", _MOST_WASTED + 1
            return None
        if not self.runs.question.eventually:
            longer = replace(manner, steps=min(manner.steps, len(moments) + _DEEPENING), through=True)
            moments = list(self.runs.follow(plan[None], longer))
            depths = np.array([self.runs.measured(now, self._depth)[0] for now in moments])
            step, instant = divmod(int((depths <= max(depths.min() / 2, -_CLEAR)).argmax()), INSTANTS)
            moments = moments[: step + 1]
        parts, fastest = moments[0].disturbances.shape[1], stiffness(self.plant, moments[0].states, moments[0].answers)
        for substeps in (parts * 4**n for n in range(4)):
            if substeps > parts and substeps * len(moments) > _MOST_WASTED:
                break
            if found := self._confirmed(moments, manner, instant, graded(Stepping(substeps, INSTANTS), fastest)):
                return found
            self._wasted += _SUBSTEP_COST * substeps * len(moments)
        return None

    def _depth(self, states: Floats, answers: Floats, steps: Any) -> Floats:
        """The margin where the property fails, and infinite elsewhere."""
        return np.asarray(np.where(*self.runs.question.judge(states, answers, steps), np.inf))

    def _is_disturbed(self, manner: Manner) -> bool:
        return manner.disturbed and bool(self.plant.disturbance)

    def _in_env(self, plan: Floats, manner: Manner) -> list[Moment]:
        if self.plant.env is None or self._is_disturbed(manner):
            return []
        with real_plant(self.plant, self.plant.env, self.runs.oracle.encoder) as real:
            real.start(self.runs.adversary.starts(plan[None])[0])
            return self._broken_run(plan, manner, lambda _, answers, __: real.step(answers[0])[None])

    def _broken_run(
        self, plan: Floats, manner: Manner, advance: Callable[[Floats, Floats, Floats], Floats] | None = None
    ) -> list[Moment]:
        """The plan's run, or nothing if that does not break the property."""
        moments = list(self.runs.follow(plan[None], manner, advance))
        return moments if moments[-1].broken[0] else []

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

        moments = self._broken_run(plan, manner, advance)
        return self._confirmed(moments, manner) if moments else None

    def _confirmed(
        self, moments: list[Moment], manner: Manner, instant: int = 0, stepping: Stepping | None = None
    ) -> Replayed | None:
        """The run as a witness, if the kernel confirms it. With rates, it fails at `instant` within its last period."""
        witness, started = _witness(self.plant, moments, instant, stepping), time.monotonic()
        try:
            with self.subject.budget.sharing(1 / 2):  # the check of the certificate will take as long again
                confirm_run(own_world(self.subject), self.runs.question, witness.to_dict())
        except Rejected as fault:
            remedy = "" if witness.loop is None else "; with `within`, a witness needs no loop"
            self.doubt = self.doubt or f"{fault}{remedy}"
            return None
        return Replayed(witness, False, self._is_disturbed(manner), moments, time.monotonic() - started)


def _plainest_first(runs: Runs, manner: Manner) -> Iterator[Manner]:
    calm = runs.adversary.disturbances > 0 and runs.adversary.may_be_calm
    if runs.question.tolerance.any():
        yield replace(manner, disturbed=not calm, misread=False, greedy=manner.greedy and not calm)
    if calm:
        yield replace(manner, disturbed=False)
    yield manner


def _witness(plant: Plant, moments: list[Moment], instant: int, stepping: Stepping | None) -> Witness:
    last = moments[-1]
    loop = None if last.loop[0] < 0 else int(last.loop[0])
    steps = [_step(plant, moment, moves=moment is not last or loop is not None or instant > 0) for moment in moments]
    if instant:
        state, time = _named(plant.names, last.path[0, instant - 1]), plant.time(last.step + instant / INSTANTS)
        steps.append(PlantStep(state, steps[-1].action, time=time))
    final = steps[-1]
    return PlantWitness(final.state, final.action, tuple(steps), final.seen, loop, bool(last.ended[0]), stepping)


def _step(plant: Plant, moment: Moment, moves: bool) -> PlantStep:
    state, time = _named(plant.names, moment.states[0]), float(moment.step * plant.period) if plant.continuous else None
    if moment.ended[0]:
        return PlantStep(state, None, time=time)
    seen = None if np.array_equal(moment.seen, moment.states) else _named(plant.names, moment.seen[0])
    parts = [_named(plant.disturbance, part) for part in moment.disturbances[0]]
    pushed = None if not (moves and plant.disturbance) else parts if parts[1:] else parts[0]
    return PlantStep(state, _action(plant, moment.answers[0]), seen, pushed, time)


def _named(names: Iterable[str], values: Floats) -> Any:
    return dict(zip(names, values.tolist(), strict=True))


def _action(plant: Plant, answers: Floats) -> Any:
    returns = plant.returns
    if isinstance(returns, Controls):
        return returns.named(answers)
    if isinstance(returns, Heads):
        return NamedAction({head.name: head.value(int(own)) for head, own in zip(returns.heads, answers, strict=True)})
    return returns.value(int(answers[0]))
