"""P7: one step of the closed loop over sets of states: the sensors, the policy, the equations, and the property."""

import hashlib
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask, Tick
from ..network.enclosure import PLAIN, Choices
from ..network.rounding import own_rounding
from ..network.wiring import Wiring
from ..reading import require
from .cases import FALSE, TRUE, Answered, Asking, Evaluation, Findings, Truth, both, cases, negation
from .forms import AffineForm, Number
from .integration import Passage, Rates, Stepping, curved_variables, integrated
from .model import RunProperty
from .policy import SetPolicy
from .zonotopes import Zonotopes

_CACHED_NUMBERS = 1 << 20  # sets are integrated in batches whose generators hold about this many numbers


class Successors(NamedTuple):
    """The sets that some sets lead to in one step. One set may lead to several."""

    sets: Zonotopes  # not finite where nothing could be bounded
    source: Ints  # the set that each came from
    bad: Mask  # the property may fail here, or on the way here
    goes_on: Mask  # neither the goal nor the episode's end was reached
    relevant: Mask  # `when` may hold here, or on the way
    margin: Floats  # a lower bound on the property's distance from failing, unless `bad`; infinite if not judged here
    passed: Floats  # (n, slices, 2 * width): a box around the states in each time slice. A discrete step has none


class Leg(NamedTuple):
    """The position of a step in its run, and the settings for taking it."""

    number: int = 1  # the step from the initial state is number 1
    largest: int = 0  # how many error generators are kept between substeps
    past_horizon: bool = False  # the step serves only to judge the last action, so its later instants do not count


class Scenario(NamedTuple):
    """Fixed inputs, under which runs are shown to break the property. Past their end, their last step is repeated."""

    pushes: Floats  # (steps, parts, disturbances): the disturbances, each held for an equal part of its period
    bias: Floats  # (steps, width): the sensors' errors
    earliest: int = 0  # a failure of `always` before this step is ignored


class ClosedLoop:
    """A policy, a plant and a property. The wiring's features must be the state's own values, and then any memory.

    A set's variables are the same, but `boxes` leaves out the memory. With a `scenario`, the aim is to show that the
    property fails: a set is dropped once all its runs have broken the property, and it is `bad` if one of them may have
    ended or met the goal without breaking it.
    """

    def __init__(
        self,
        prop: RunProperty,
        wiring: Wiring,
        stepping: Stepping | None = None,
        scenario: Scenario | None = None,
        choices: Choices = PLAIN,
    ) -> None:
        self.prop, self.plant, self.wiring, self.width = prop, prop.plant, wiring, len(prop.plant.names)
        self.stepping, self.scenario, self.choices = stepping or Stepping(), scenario, choices
        self.memory = len(wiring.first_memory)  # how many numbers the policy remembers
        fits = wiring.network.width - self.memory == (sum(self.plant.heads) or len(self.plant.answer_names))
        require(fits and not wiring.tabled and not wiring.whole, "the policy does not fit the plant")
        aligned = scenario is None or self.stepping.substeps % scenario.pushes.shape[1] == 0
        require(aligned, "a disturbance changes within a substep")
        self._controls = 0 if self.plant.heads else len(self.plant.answer_names)

    @cached_property
    def digest(self) -> bytes:
        """Two loops with the same digest take the same steps."""
        plant, prop = self.plant, self.prop
        formulas = [f and (f.terms, f.results) for f in prop.formulas]
        numbers = (plant.heads, plant.initial, plant.disturbance, plant.slack, prop.eventually, prop.sensor_errors)
        timing = (plant.continuous, plant.period, len(plant.parameters), prop.within, self.stepping, self.choices)
        inputs = self.scenario and [np.asarray(part).tolist() for part in self.scenario]
        about = repr((formulas, numbers, timing, inputs)) + "on leaving" * prop.on_leaving
        return hashlib.sha256(self.wiring.digest + about.encode()).digest()

    def start(self, sets: Zonotopes, tick: Tick) -> Successors:
        """Step 0, for pieces of the initial box."""

        def question(evaluation: Evaluation) -> Findings:
            if self.prop.uses_action:
                return evaluation.variables, [FALSE, TRUE, FALSE], np.inf
            pairs = zip(evaluation.variables, self.plant.initial, strict=True)
            state = [evaluation.between(variable, *limits) for variable, limits in pairs]
            return evaluation.variables, *self._judge(evaluation, [*state, Fraction(0)], FALSE, 0)

        found = _gathered(list(cases(sets, question, tick)))
        return found._replace(sets=self.with_first_memory(found.sets))

    def with_first_memory(self, states: Zonotopes) -> Zonotopes:
        memory = np.tile(self.wiring.first_memory, (len(states), 1))
        return states.extended(memory, np.zeros(1), 0 * memory) if self.memory else states

    def boxes(self, sets: Zonotopes) -> Floats:
        """A box around the states of each set. It is NaN if the set's memory has no finite bounds."""
        if not self.memory:
            return sets.boxes
        return np.where(sets.finite[:, None], sets.variables(range(self.width)).boxes, np.nan)

    def step(self, sets: Zonotopes, tick: Tick, leg: Leg | None = None) -> Successors:
        leg, found = leg or Leg(), []
        for rows, acted, action in self._policy(leg).answers(sets):
            if self.plant.continuous:
                numbers = acted.generators[0].size * (self.stepping.slices + self.stepping.halvings + 1)
                batch = 1 + _CACHED_NUMBERS // numbers
                parts = [(rows[i : i + batch], acted[i : i + batch]) for i in range(0, len(rows), batch)]
                steps = [(own, self._period(part, action, leg, tick)) for own, part in parts]
            else:
                mean, reach = self._pushes(leg, 0)
                acted = acted.extended(np.tile(mean, (len(acted), 1)), np.zeros(1), reach[None]) if len(mean) else acted
                steps = [(rows, self._arrive(acted, action, leg, tick))]
            found += [step._replace(source=own[step.source]) for own, step in steps]
        reached, *others = zip(*found, strict=True)
        return Successors(Zonotopes.joined(reached), *map(np.concatenate, others))

    def _policy(self, leg: Leg) -> SetPolicy:
        if self.scenario is None:
            return SetPolicy(self.wiring, self.plant.heads, self.prop.tolerance, choices=self.choices)
        bias = self.scenario.bias[min(leg.number, len(self.scenario.bias)) - 1]
        rounding = np.where(bias, own_rounding(np.abs(bias), 0), 0)  # the bias is a difference of two floats
        return SetPolicy(self.wiring, self.plant.heads, rounding, bias, self.choices)

    def _pushes(self, leg: Leg, substep: int) -> tuple[Floats, Floats]:
        """The middle and the half width of each disturbance's range in this substep."""
        low, high = np.array([*self.plant.disturbance.values()], float).reshape(-1, 2).T
        if self.scenario is not None:
            parts = self.scenario.pushes[min(leg.number, len(self.scenario.pushes)) - 1]
            low = high = parts[substep * len(parts) // self.stepping.substeps]
        return (low + high) / 2, (high - low) / 2 + own_rounding(np.abs(low) + np.abs(high), 0)

    def _arrive(self, sets: Zonotopes, action: list[Fraction], leg: Leg, tick: Tick) -> Successors:
        """Finish a step: compute the next state, and judge the property.

        The sets' variables are the state, the controls, the next memory and the disturbances. With rates, the state is
        the one that the integration reached, and the state before the step takes the place of the disturbances.
        """
        plant, width, controls = self.plant, self.width, slice(self.width, self.width + self._controls)
        held = controls.stop + self.memory

        def question(evaluation: Evaluation) -> Findings:
            variables, time = evaluation.variables, leg.number * plant.period
            state, memory, rest = variables[:width], variables[controls.stop : held], variables[held:]
            given = [*(rest if plant.continuous else state), time - plant.period, *action, *variables[controls]]
            after = state if plant.continuous else evaluation.values(plant.next, [*given, *rest])
            factors = len(plant.equations.next)
            after = [evaluation.widened(number, float(plant.slack)) for number in after[:factors]] + state[factors:]
            ended = FALSE if plant.ends is None else evaluation.values(plant.ends, [*after, time])[0]
            judged = given if self.prop.uses_action else [*after, time]
            return after + memory, *self._judge(evaluation, judged, ended, leg.number)

        found = _gathered(list(cases(sets, question, tick)))
        found.sets.centre[~sets.finite[found.source]] = np.nan  # even if the equations use no variable that is NaN
        return found._replace(passed=found.passed[:, :, : 2 * width])

    def _period(self, start: Zonotopes, action: list[Fraction], leg: Leg, tick: Tick) -> Successors:
        """A step of a plant with rates. `always` is judged throughout each slice, and then at the next decision."""
        plant, width, count, held = self.plant, self.width, len(start), self._controls + self.memory
        period = ((leg.number - 1) * plant.period, leg.number * plant.period)
        time = np.full((count, 1), float(period[0]))
        # The variables become the state, the time, the controls, the next memory and, if needed, the starting state.
        columns = [*range(width), width + held, *range(width, width + held), *range(width * self.prop.uses_action)]
        sets = first = start.extended(time, np.zeros(1), own_rounding(time, 0)).variables(columns)

        def given(variables: list[AffineForm]) -> list[Number]:
            clock, controls = replace(variables[width], inside=period), variables[width + 1 :][: self._controls]
            return [*variables[:width], clock, *action, *controls, *variables[len(columns) :]]

        def question(evaluation: Evaluation) -> Findings:
            return evaluation.variables[:1], *self._judge(evaluation, given(evaluation.variables), FALSE, leg.number)

        flagged, relevant, margin, passed = np.zeros(count, bool), np.zeros(count, bool), np.full(count, np.inf), []
        for substep in range(self.stepping.substeps):
            tick()
            rates = Rates(plant.next, given, self._curved[: len(columns)], *self._pushes(leg, substep))
            passage = integrated(rates, sets, float(plant.period) * self.stepping.shares(substep))
            passed.append(np.concatenate([passage.low[..., :width], passage.high[..., :width]], axis=2))
            sets, last = passage.at(slice(-1, None)), substep == self.stepping.substeps - 1
            sets = sets if last else sets.reduced(leg.largest)
            if self.prop.eventually or leg.past_horizon or self._asks_nothing(period):
                continue
            if self.scenario is not None:
                flagged |= _surely_broken(passage, last, question, tick)
                continue
            way = _gathered(list(cases(passage.throughout(), question, tick)))
            flagged[way.source[way.bad | ~way.sets.finite] % count] = True
            relevant[way.source[way.relevant] % count] = True
            np.minimum.at(margin, way.source % count, way.margin)
        # A set that has broken the property is reset to its start, so that losing its bounds later is no fault.
        if self.scenario is not None and flagged.any():
            order = np.argsort(np.append(np.flatnonzero(~flagged), np.flatnonzero(flagged)))
            sets = Zonotopes.joined([sets[~flagged], first[flagged]])[order]
        found = self._arrive(sets.variables([*range(width), *range(width + 1, len(columns))]), action, leg, tick)
        flagged, rows = flagged[found.source], found.source
        return found._replace(
            bad=found.bad | flagged if self.scenario is None else found.bad & ~flagged,
            goes_on=found.goes_on & ~flagged,
            relevant=found.relevant | relevant[rows],
            margin=np.minimum(found.margin, margin[rows]),
            passed=np.concatenate(passed).swapaxes(0, 1)[rows],
        )

    @cached_property
    def _curved(self) -> Mask:
        """For each variable of a set that is integrated, whether the rates may not be linear in it."""
        curved = [column for column in curved_variables(self.plant.next) if column <= self.width + self._controls]
        return np.isin(np.arange(2 * self.width + 1 + self._controls + self.memory), curved)

    def _asks_nothing(self, period: tuple[Fraction, Fraction]) -> bool:
        """Whether the time alone makes `when` false between these two decisions."""
        if self.prop.premise is None or self.prop.premise.used != {self.plant.clock}:
            return False
        unknown = np.full((1, 1), np.nan)
        evaluation = Evaluation(Zonotopes(unknown, unknown[None], unknown), {})
        times = [replace(evaluation.variables[0], inside=period)] * (self.width + 1)
        return bool(evaluation.values(self.prop.premise, times)[0] == FALSE) and not evaluation.choices

    def _judge(
        self, evaluation: Evaluation, variables: list[Number], ended: Truth, step: int
    ) -> tuple[list[Truth], Floats]:
        """Returns ([the set is bad, the run goes on, `when` may hold], the property's margin)."""
        prop, scenario = self.prop, self.scenario
        met, margin = evaluation.measured(prop.condition, variables)
        unmet, margin = negation(met), np.where(met == TRUE, margin, np.inf if prop.eventually else 0)
        if prop.eventually:
            return [both(unmet, ended), unmet, TRUE] if scenario is None else [met, negation(ended), TRUE], margin
        premise = TRUE if prop.premise is None else evaluation.values(prop.premise, variables)[0]
        if scenario is not None:
            unbroken = TRUE if step < scenario.earliest else negation(both(premise, unmet))
            return [both(unbroken, ended), unbroken, TRUE], margin
        relevant = np.where(premise == FALSE, FALSE, TRUE)
        return [both(premise, unmet), negation(ended), relevant], np.where(premise == FALSE, np.inf, margin)


def _surely_broken(passage: Passage, last: bool, question: Asking, tick: Tick) -> Mask:
    """Which sets have a slice at whose end all their runs break the property. The period's end is left out."""
    ends, count = passage.at(slice(1, -1 if last else None)), passage.centre.shape[1]
    broken = ends.finite
    for case in cases(ends, question, tick):
        broken[case.rows[(case.answers[1] != FALSE) | ~case.results.finite]] = False
    return np.asarray(broken.reshape(-1, count).any(axis=0))


def _gathered(found: list[Answered]) -> Successors:
    bad, goes_on, relevant = (np.concatenate([case.answers[i] for case in found]) != FALSE for i in range(3))
    sets, rows = Zonotopes.joined([case.results for case in found]), np.concatenate([case.rows for case in found])
    margin, passed = np.concatenate([case.margin for case in found]), np.zeros((len(sets), 0, 2 * sets.centre.shape[1]))
    return Successors(sets, rows, bad, goes_on, relevant, margin, passed)
