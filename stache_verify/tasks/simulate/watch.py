"""Testing a property on episodes. Its conditions are evaluated on the true, unrounded states."""

from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.domains.plant.plant import Plant
from stache_verify.engines.closed_loop.plant.question import RunJudge, has_values
from stache_verify.kernel.arrays import Floats, Ints, Mask
from stache_verify.kernel.language.formulas import Formulas
from stache_verify.results.proof import Step
from stache_verify.results.simulation import SimulatedProperty
from stache_verify.space import named_states
from stache_verify.space.actions import Answer
from stache_verify.tasks.common.player import Episode, Player
from stache_verify.tasks.simulate import statistics
from stache_verify.tasks.simulate.faulty_sensors import sensors_in
from stache_verify.tasks.simulate.rounding import rests_on_rounding

_WHY_UNDECIDED = {
    "truncated": "the environment cut the episode off after {steps:,} steps; raise its own limit, or lower `within`",
    "diverged": "the plant's equations gave no usable state at step {steps:,}",
    None: "the episode was given up after {steps:,} steps; give the property a `within` of no more than that",
}
_NO_VALUE = "the property compares a number that has no value, such as the root of a negative one"
_ROUNDING = "float64 rounding decides a comparison in the property or in `ends`; move its limit off the run's own value"


class Truths(NamedTuple):
    """A condition's values along an episode. If it mentions the action, the last state has none and is left out."""

    holds: Mask  # in each state
    has_values: Callable[[Ints], bool] = lambda _: True  # whether the condition is defined at these steps


EpisodeCondition = Callable[[Episode, Floats], Truths]  # from an episode and all its states, the last included


class EpisodeFinding(NamedTuple):
    """What an episode shows of the property so far."""

    outcome: Literal["held", "failed", "undecided"]
    step: int  # the step that decided it, or else the last one judged
    in_scope: bool
    why_undecided: str = ""


class Watch:
    def __init__(self, subject: Subject, prop: Property) -> None:
        self.subject, self.prop = subject, prop
        self.sensors = sensors_in(prop, subject.space, prop.is_about_plant(subject))
        key = "always" if prop.eventually is None else "eventually"
        self._holds, scored = _condition(subject, getattr(prop, key), f"`{key}` of the property {prop.name!r}", prop)
        self._applies, scoped = _condition(subject, prop.when or "true", f"`when` of the property {prop.name!r}", prop)
        self.needs_scores = scored or scoped
        self.plant = subject.domain.plant if prop.is_about_plant(subject) else None
        at_every_instant = self.plant is not None and self.plant.continuous and prop.eventually is None
        self._judge = RunJudge(self.plant, prop) if self.plant and at_every_instant else None
        self._outcomes: Counter[str] = Counter()
        self._in_scope = self._steps = 0
        self._ended_after: list[int] = []  # the lengths of episodes that terminated early with `always` unbroken
        self._why_undecided = ""  # the reason for the first undecided episode
        self._first: tuple[int, int, Step] | None = None  # the first failure: seed, step number, state and action

    def last_step(self, player: Player) -> int:
        return player.horizon if self.prop.within is None else self.prop.within

    def finding(self, player: Player, episode: Episode, states: Floats) -> EpisodeFinding:
        """Judge the episode so far. If it stopped before the horizon without terminating, it may be undecided."""
        condition, premise = self._holds(episode, states), self._applies(episode, states)
        steps = min(len(condition.holds), len(premise.holds), self.last_step(player) + 1)
        holds, applies, always = condition.holds[:steps], premise.holds[:steps], self.prop.eventually is None
        settles = applies & ~holds if always else holds
        between = np.asarray(self._fails_between(episode, min(steps, self.last_step(player))).any(axis=1))
        settles[: len(between)] |= between
        step = int(settles.argmax()) if settles.any() else steps - 1
        in_scope = bool(applies.any() or between.any()) or not always
        if not (premise.has_values(np.arange(step + 1)) and condition.has_values(np.flatnonzero(applies[: step + 1]))):
            return EpisodeFinding("undecided", step, in_scope, _NO_VALUE)
        if settles.any():
            return EpisodeFinding("failed" if always else "held", step, in_scope)
        if self.prop.within is not None:
            complete = step == self.prop.within
        else:  # without `within`, the environment's time limit ends the test; our `HORIZON` ends it only for `always`
            complete = episode.stop == "truncated" or (len(states) > player.horizon and (always or player.has_limit))
        if complete or episode.stop == "terminated":
            return EpisodeFinding("held" if always else "failed", step, in_scope)
        return EpisodeFinding(
            "undecided", step, in_scope, _WHY_UNDECIDED[episode.stop].format(steps=len(episode.outputs))
        )

    def _fails_between(self, episode: Episode, steps: int) -> Mask:
        """For a plant with rates: whether `always` fails at each sampled instant within the first `steps` periods.

        A period is the time between two decisions. The shape is (periods, instants).
        """
        if self._judge is None or not (paths := np.array(episode.paths[:steps])).size:
            return np.zeros((0, 1), bool)
        periods, instants, width = paths.shape
        answers = np.repeat(self._judge.plant.answers(episode.answers)[:periods], instants, axis=0)
        times = np.arange(periods)[:, None] + np.arange(1, instants + 1) / (instants + 1)
        fails = self._judge.judge(paths.reshape(-1, width), answers, times.ravel()).fails
        return np.asarray(fails.reshape(periods, instants) & np.isfinite(paths).all(axis=2))

    def record(self, finding: EpisodeFinding, episode: Episode, states: Floats) -> None:
        plant, decided = self.plant, finding.outcome != "undecided"
        if (
            plant
            and not plant.continuous
            and decided
            and rests_on_rounding(self.subject, plant, self.prop, episode, finding.step)
        ):
            finding = finding._replace(outcome="undecided", why_undecided=_ROUNDING)
        self._outcomes[finding.outcome] += 1
        self._in_scope += finding.in_scope
        self._steps = max(self._steps, finding.step)
        self._why_undecided = self._why_undecided or finding.why_undecided
        if finding.outcome == "failed" and self._first is None:
            self._first = episode.seed, finding.step, self._step(episode, states, finding.step)
        early = self.prop.within is None or len(episode.outputs) < self.prop.within
        if finding.outcome == "held" and self.prop.eventually is None and episode.stop == "terminated" and early:
            self._ended_after.append(len(episode.outputs))

    def result(self) -> SimulatedProperty:
        seed, step, where = self._first or (None, None, None)
        episodes, failures, undecided = self._outcomes.total(), self._outcomes["failed"], self._outcomes["undecided"]
        rate_at_most = statistics.rate_at_most(failures + undecided, episodes)
        if self.prop.at_least is None:
            failed, passed = failures > 0, self._in_scope > 0 and not undecided
        else:  # `at_least` allows some failures, so the confidence bound must lie on one side of the allowed rate
            failed = statistics.rate_at_least(failures, episodes) > 1 - self.prop.at_least
            passed = episodes > 0 and rate_at_most <= 1 - self.prop.at_least
        return SimulatedProperty(
            name=self.prop.name,
            status="failed" if failed else "passed" if passed else "unknown",
            episodes=episodes,
            episodes_in_scope=self._in_scope,
            failures=failures,
            failure_rate_at_most=rate_at_most,
            seed=seed,
            step=step,
            state=where.state if where else None,
            action=where.action if where else None,
            steps=self._steps,
            undecided=undecided,
            why_undecided=self._why_undecided or None,
            ended=len(self._ended_after),
            ended_within=max(self._ended_after, default=None),
        )

    def _step(self, episode: Episode, states: Floats, step: int) -> Step:
        """The failing state and its action: this step's state, or else the first failing one before the next step."""
        values, width = states[step], len(self.subject.space)
        truths = (condition(episode, states).holds[step] for condition in (self._applies, self._holds))
        if self._judge is not None and tuple(truths) != (True, False):
            values = episode.paths[step][self._fails_between(episode, step + 1)[step].argmax()]
        state = named_states.state_between(self.subject.space, values[:width])
        state |= dict(zip(self.plant.parameters, values[width:].tolist(), strict=True)) if self.plant else {}
        if step == len(episode.outputs):
            return Step(state, None)
        controls = () if episode.controls is None else tuple(episode.controls[step].tolist())
        return Step(state, self.subject.answer_name(Answer(int(episode.actions[step]), controls)))


def _condition(subject: Subject, text: str, what: str, prop: Property) -> tuple[EpisodeCondition, bool]:
    """Parse a condition as `prove` does (for a plant, over the reals), and say whether it mentions scores."""
    if (plant := subject.domain.plant) is not None and prop.over == "reachable":
        return _real_condition(plant, plant.condition(text, what)), False
    expression = subject.space.expression(text, what, subject.returns)
    scored = bool(expression.forms) and subject.domain.controls is None

    def truths(episode: Episode, states: Floats) -> Truths:
        if not expression.uses_action:
            return Truths(expression.holds_between(states))
        outputs = np.array(episode.scores) if scored else episode.controls
        return Truths(expression.holds_between(np.array(episode.values), episode.actions, outputs))

    return truths, scored


def _real_condition(plant: Plant, formulas: Formulas) -> EpisodeCondition:
    uses_action = max(formulas.used, default=0) > plant.clock

    def truths(episode: Episode, states: Floats) -> Truths:
        judged, answers = (np.array(episode.values), [plant.answers(episode.answers)]) if uses_action else (states, [])
        variables = plant.variables(judged, np.arange(len(judged)), *answers)
        return Truths(formulas.evaluate(variables)[:, 0] == 1, lambda steps: has_values(formulas, variables[steps]))

    return truths
