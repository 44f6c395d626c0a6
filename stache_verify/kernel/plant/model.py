"""P1: a plant's equations, and a property of its runs, as terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from ..arrays import Floats
from ..language.real_parser import RealParser
from ..language.terms import Formulas
from ..properties import tolerance_of
from ..reading import Json, require
from ..space import FactorProduct

Limits = tuple[Fraction, Fraction]  # the least and the greatest value


@dataclass(frozen=True)
class Equations:
    """A plant's equations as the user wrote them."""

    let: Mapping[str, str]
    next: Mapping[str, str]  # in the factors' order
    ends: str | None


@dataclass(frozen=True)
class Answers:
    """What the policy returns, as numbers: the action's index, that of each head, or each control."""

    labels: Mapping[str, Sequence[str]]  # the action labels of each answer, by its name; empty if it has none
    heads: tuple[int, ...]  # the number of actions of each head; empty for controls


class PlantModel:
    """The variables of `next` are the factors, then the answers, then the disturbances in the order of their names."""

    def __init__(
        self,
        equations: Equations,
        shorthands: Mapping[str, str],
        answers: Answers,
        initial: Sequence[Limits],
        disturbance: Mapping[str, Limits],
        slack: Fraction,
    ) -> None:
        self.equations, self.names, self._shorthands = equations, list(equations.next), shorthands
        self.answer_names, self._labels, self.heads = tuple(answers.labels), answers.labels, answers.heads
        self.initial, self.disturbance, self.slack = tuple(initial), dict(sorted(disturbance.items())), slack
        require(slack >= 0, "the plant's slack is negative")
        require(all(low <= high for low, high in (*initial, *disturbance.values())), "a range of the plant is empty")
        parser = self._parser(*self.answer_names, *self.disturbance)
        for name, text in equations.let.items():
            parser.let(name, text, f"`{name}` of [plant.let]")
        places = [parser.number(text, f"`{name}` of [plant.next]") for name, text in equations.next.items()]
        self.next = parser.formulas(places)
        self.ends = None if equations.ends is None else self._condition(equations.ends, "`ends` of [plant]", ())

    @staticmethod
    def read(domain: Json) -> "PlantModel":
        """From a certificate's `domain`."""
        stated, names = domain["plant"], [factor["name"] for factor in domain["factors"]]
        require(len(dict(stated["let"])) == len(stated["let"]), "`let` defines a name twice")
        return PlantModel(
            Equations(dict(stated["let"]), {name: stated["next"][name] for name in names}, stated["ends"]),
            domain["shorthands"],
            _answers(domain),
            [_limits(stated["initial"][name]) for name in names],
            {name: _limits(ends) for name, ends in stated["disturbance"].items()},
            Fraction(stated["slack"]),
        )

    def condition(self, text: object, what: str) -> Formulas:
        """Parse a condition of a property. Its variables are the factors, and then the policy's answers."""
        return self._condition(text, what, self.answer_names)

    def _condition(self, text: object, what: str, more: Sequence[str]) -> Formulas:
        parser = self._parser(*more)
        return parser.formulas([parser.condition(text, what)])

    def _parser(self, *more: str) -> RealParser:
        variables = [*self.names, *more]
        require(len(set(variables)) == len(variables), "two variables have the same name")
        labels = {name: own for name, own in self._labels.items() if own and name in more}
        return RealParser(variables, labels, self._shorthands)


class RunProperty:
    """`condition` is what must always hold where `premise` does, or else the goal that must be met eventually."""

    def __init__(self, plant: PlantModel, space: FactorProduct, stated: Json) -> None:
        self.plant, self.eventually = plant, stated["eventually"] is not None
        self.within: int | None = stated["within"]
        key, name = "eventually" if self.eventually else "always", f"the property {stated['name']!r}"
        self.condition = plant.condition(stated[key], f"`{key}` of {name}")
        self.premise = None if stated["when"] is None else plant.condition(stated["when"], f"`when` of {name}")
        amounts = tolerance_of(space, stated)
        self.sensor_errors = [amounts.get(column, Fraction(0)) for column in range(len(plant.names))]

    @cached_property
    def tolerance(self) -> Floats:
        """`sensor_errors` in float64."""
        return np.array(self.sensor_errors, float)

    @cached_property
    def uses_action(self) -> bool:
        """Whether the property mentions the policy's answer.

        If so, it is checked on a state and its action as the run leaves that state. If not, it is checked on arrival.
        """
        terms = [term for formulas in (self.condition, self.premise) if formulas for term in formulas.terms]
        return any(term.operation == "variable" and term.value >= len(self.plant.names) for term in terms)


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
