"""P1: a plant's equations and a property of its runs, parsed into formulas."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from ..arrays import Floats
from ..language.formulas import Formulas
from ..language.real_parser import PlantParser
from ..language.source import BadExpression
from ..language.terms import COMPARISONS
from ..properties import tolerance_of
from ..reading import Json, require
from ..space import FactorProduct
from .reals import Reals

Limits = tuple[Fraction, Fraction]  # the least and the greatest value

# Merged into a stated property, this makes it "eventually false", so that sets are followed until their runs end.
ASKS_NOTHING: Json = {"always": None, "when": None, "eventually": "false", "tolerance": {}}


@dataclass(frozen=True)
class Equations:
    """A plant's equations as the user wrote them."""

    let: Mapping[str, str]
    next: Mapping[str, str]  # in the factors' order
    ends: str | None
    continuous: bool = False  # if so, `next` gives each factor's rate of change, and not its next value
    period: Fraction = Fraction(1)  # the time from one decision to the next

    @property
    def key(self) -> str:
        """The name of the table that holds `next`."""
        return "rates" if self.continuous else "next"


@dataclass(frozen=True)
class Answers:
    """What the policy returns, as numbers: the action's index, that of each head, or each control."""

    labels: Mapping[str, Sequence[str]]  # the action labels of each answer, by its name; empty if it has none
    heads: tuple[int, ...]  # the number of actions of each head; empty for controls


class PlantModel:
    """A state is the factors and then the parameters, which never change. `names` and `initial` cover both.

    The variables of every expression are the state, the time, the answers and the disturbances, in that order.
    Parameters and disturbances are in the order of their names.
    """

    def __init__(
        self,
        equations: Equations,
        shorthands: Mapping[str, str],
        answers: Answers,
        initial: Sequence[Limits],
        disturbance: Mapping[str, Limits],
        slack: Fraction,
        parameters: Mapping[str, Limits] | None = None,
    ) -> None:
        self.equations, self._shorthands, self.slack = equations, shorthands, slack
        self.continuous, self.period = equations.continuous, equations.period
        self.answer_names, self._labels, self.heads = tuple(answers.labels), answers.labels, answers.heads
        self.parameters, self.disturbance = dict(sorted((parameters or {}).items())), dict(sorted(disturbance.items()))
        self.names, self.initial = [*equations.next, *self.parameters], (*initial, *self.parameters.values())
        self.clock = len(self.names)  # the column of the time
        self.first_push = self.clock + 1 + len(self.answer_names)  # the column of the first disturbance
        require(slack >= 0, "the plant's slack is negative")
        require(self.period > 0, "the plant's period is not positive")
        require(all(a <= b for a, b in (*self.initial, *disturbance.values())), "a range of the plant is empty")
        parser = self._parser()
        places = [parser.number(text, f"`{name}` of [plant.{equations.key}]") for name, text in equations.next.items()]
        places += [parser.number("0" if self.continuous else name, "a parameter") for name in self.parameters]
        self.next = parser.formulas(places)
        self.ends = None
        if equations.ends is not None:
            self.ends = self._condition(equations.ends, "`ends` of [plant]", self.clock + 1)

    @staticmethod
    def read(domain: Json) -> "PlantModel":
        """From a certificate's `domain`."""
        stated, names = domain["plant"], [factor["name"] for factor in domain["factors"]]
        require(len(dict(stated["let"])) == len(stated["let"]), "`let` defines a name twice")
        require(("rates" in stated) != ("next" in stated), "the plant does not have just one of `next` and `rates`")
        texts = {name: stated["rates" if "rates" in stated else "next"][name] for name in names}
        return PlantModel(
            Equations(dict(stated["let"]), texts, stated["ends"], "rates" in stated, Fraction(stated.get("period", 1))),
            domain["shorthands"],
            _answers(domain),
            [_limits(stated["initial"][name]) for name in names],
            {name: _limits(ends) for name, ends in stated["disturbance"].items()},
            Fraction(stated["slack"]),
            {name: _limits(ends) for name, ends in stated.get("parameters", {}).items()},
        )

    def condition(self, text: object, what: str) -> Formulas:
        """Parse a condition of a property, which may depend on all but the disturbances."""
        return self._condition(text, what, self.first_push)

    def _condition(self, text: object, what: str, width: int) -> Formulas:
        """Parse a condition that may use only the first `width` variables."""
        parser = self._parser()
        formulas = parser.formulas([parser.condition(text, what)])
        if (last := max(formulas.used, default=0)) >= width:
            name = [*self.answer_names, *self.disturbance][last - self.clock - 1]
            sort = "the disturbance" if last >= self.first_push else "the policy's answer"
            raise BadExpression(what, f"it depends on {sort} {name!r}, which is no part of a state. Leave that out.")
        return formulas

    def _parser(self) -> PlantParser:
        others = [*self.answer_names, *self.disturbance]
        taken = "time" in (*self.names, *others, *self._shorthands, *self.equations.let)
        variables = [*self.names, "the time" if taken else "time", *others]
        require(len(set(variables)) == len(variables), "two variables have the same name")
        parser = PlantParser(variables, {name: own for name, own in self._labels.items() if own}, self._shorthands)
        for name, text in self.equations.let.items():
            parser.let(name, text, f"`{name}` of [plant.let]")
        return parser


class RunProperty:
    """`condition` is what must always hold where `premise` does, or else the goal that must be met eventually."""

    def __init__(self, plant: PlantModel, space: FactorProduct, stated: Json, on_leaving: bool = False) -> None:
        """With `on_leaving`, the property is checked as if it mentioned the policy's answer: see `uses_action`."""
        self.plant, self.stated, self.on_leaving = plant, stated, on_leaving
        self.eventually = stated["eventually"] is not None
        self.within: int | None = stated["within"]
        key, name = "eventually" if self.eventually else "always", f"the property {stated['name']!r}"
        self.condition = plant.condition(stated[key], f"`{key}` of {name}")
        self.premise = None if stated["when"] is None else plant.condition(stated["when"], f"`when` of {name}")
        amounts = tolerance_of(space, stated)
        self.sensor_errors = [amounts.get(column, Fraction(0)) for column in range(len(plant.names))]
        self.formulas = (plant.next, plant.ends, self.condition, self.premise)

    @cached_property
    def tolerance(self) -> Floats:
        """`sensor_errors` in float64."""
        return np.array(self.sensor_errors, float)

    @property
    def disturbed(self) -> bool:
        """Whether there are disturbances or sensor errors."""
        return bool(self.plant.disturbance or any(self.sensor_errors))

    @cached_property
    def uses_action(self) -> bool:
        """Whether the property mentions the policy's answer.

        If so, it is checked on a state and its action as the run leaves that state. If not, it is checked on arrival.
        """
        columns = [column for own in (self.condition, self.premise) if own for column in own.used]
        return self.on_leaving or max(columns, default=0) > self.plant.clock

    @property
    def skips_endings(self) -> bool:
        """Whether runs can end in states that the property does not see, as the policy does not act in them."""
        return self.uses_action and self.plant.ends is not None

    @cached_property
    def timeless_from(self) -> int | None:
        """The first step from which the time makes no more difference to the plant or the property, if there is one.

        There is one if the time is only compared with constants, since it ends up greater than all of them.
        """
        step = 0
        for formulas in (own for own in self.formulas if own and self.plant.clock in own.used):
            clock = formulas.terms.index(("variable", (), self.plant.clock))
            if clock in formulas.results:
                return None
            for term in (term for term in formulas.terms if clock in term.operands):
                other = formulas.select([term.operands[term.operands[0] == clock and len(term.operands) > 1]])
                if term.operation not in COMPARISONS or other.used or not (limit := Reals(40).values(other, ())[0]):
                    return None
                step = max(step, math.floor(Fraction(limit.high) / self.plant.period) + 1)
        return step


def _answers(domain: Json) -> Answers:
    if domain.get("controls"):
        return Answers(dict.fromkeys(domain["controls"], ()), ())
    actions = domain["actions"]
    heads = {"action": actions}
    if isinstance(actions, list) and isinstance(actions[0], dict):
        heads = {head["head"]: head["actions"] for head in actions}
    labels = {name: own if isinstance(own, list) else () for name, own in heads.items()}
    return Answers(labels, tuple(len(labels[name]) or own for name, own in heads.items()))


def _limits(ends: Sequence[str]) -> Limits:
    low, high = map(Fraction, ends)
    return low, high
