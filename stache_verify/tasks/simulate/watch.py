"""A property, tried on episodes. Its conditions speak of the true, unrounded states."""

from collections.abc import Callable

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.domains.plant.plant import Plant
from stache_verify.results.proof import Step
from stache_verify.results.simulation import PropertyTest
from stache_verify.space import named_states
from stache_verify.space.actions import Answer
from stache_verify.space.arrays import Floats, Mask
from stache_verify.space.formulas import Formulas
from stache_verify.tasks.common.player import Episode
from stache_verify.tasks.simulate import statistics
from stache_verify.tasks.simulate.misreadings import Noisiness

# From an episode and all its states, the last included: whether a condition holds in each. No action is taken in the
# last, so a condition that speaks of the action gives one truth fewer.
Condition = Callable[[Episode, Floats], Mask]


class Watch:
    def __init__(self, subject: Subject, prop: Property) -> None:
        self.subject, self.prop = subject, prop
        self.noisiness = Noisiness.of(prop, subject.space)
        key = "always" if prop.eventually is None else "eventually"
        self._holds, scored = _condition(subject, getattr(prop, key), f"`{key}` of the property {prop.name!r}", prop)
        self._applies, scoped = _condition(subject, prop.when or "true", f"`when` of the property {prop.name!r}", prop)
        self.needs_scores = scored or scoped
        self.episodes = self.in_scope = self.failures = 0
        self._first: tuple[int, int, Step] | None = None  # the first failure: its seed, its step, and what was there

    def judge(self, episode: Episode, states: Floats) -> None:
        holds, applies = self._holds(episode, states), self._applies(episode, states)
        steps = min(len(holds), len(applies), len(states) if self.prop.within is None else self.prop.within + 1)
        holds, applies = holds[:steps], applies[:steps]
        if self.prop.eventually is not None:
            failed, step = not holds.any(), steps - 1
        else:
            failed, step = bool((applies & ~holds).any()), int((applies & ~holds).argmax())
        self.episodes += 1
        self.in_scope += bool(applies.any())
        self.failures += failed
        if failed and self._first is None:
            self._first = episode.seed, step, self._step(episode, states, step)

    def result(self) -> PropertyTest:
        seed, step, where = self._first or (None, None, None)
        broken = self.failures > 0
        if self.prop.at_least is not None:  # it allows some failures, so one alone shows nothing
            broken = statistics.rate_at_least(self.failures, self.episodes) > 1 - self.prop.at_least
        return PropertyTest(
            name=self.prop.name,
            status="failed" if broken else "passed" if self.episodes else "unknown",
            episodes=self.episodes,
            episodes_in_scope=self.in_scope,
            failures=self.failures,
            failure_rate_at_most=statistics.rate_at_most(self.failures, self.episodes),
            seed=seed,
            step=step,
            state=where.state if where else None,
            action=where.action if where else None,
        )

    def _step(self, episode: Episode, states: Floats, step: int) -> Step:
        state = named_states.state_between(self.subject.space, states[step])
        if step == len(episode.outputs):
            return Step(state, None)
        controls = () if episode.controls is None else tuple(episode.controls[step].tolist())
        return Step(state, self.subject.answer_name(Answer(int(episode.actions[step]), controls)))


def _condition(subject: Subject, text: str, what: str, prop: Property) -> tuple[Condition, bool]:
    """Also whether it speaks of scores. It is read as `prove` reads it: with a plant, as a real expression."""
    if (plant := subject.domain.plant) is not None and prop.over == "reachable":
        return _real_condition(plant, plant.condition(text, what)), False
    expression = subject.space.expression(text, what, subject.returns)
    scored = bool(expression.forms) and subject.domain.controls is None

    def holds(episode: Episode, states: Floats) -> Mask:
        if not expression.uses_action:
            return expression.holds_between(states)
        return expression.holds_between(
            states[:-1], episode.actions, np.array(episode.scores) if scored else episode.controls
        )

    return holds, scored


def _real_condition(plant: Plant, formulas: Formulas) -> Condition:
    width = len(plant.space)
    uses_action = any(column >= width for column in formulas.columns()[formulas.results[0]])

    def holds(episode: Episode, states: Floats) -> Mask:
        if not uses_action:
            return formulas.evaluate(np.pad(states, ((0, 0), (0, formulas.width - width))))[:, 0] == 1
        answers = plant.answers(episode.actions if episode.controls is None else episode.controls)
        return formulas.evaluate(np.hstack((states[:-1], answers)))[:, 0] == 1

    return holds
