"""P1: a plant, as a certificate's `domain` states it."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from ..reading import Json, require
from .cases import NO, Evaluation, Truth
from .forms import Number
from .formulas import Formulas


class Condition(NamedTuple):
    formulas: Formulas
    place: int
    uses_action: bool

    def at(self, evaluation: Evaluation, given: Sequence[Number]) -> Truth:
        return evaluation.values(self.formulas, [self.place], given)[0]


class Plant:
    """Its variables are the factors, the policy's answers, and the disturbances by name.

    The answers are the action's index, that of each head, or each control.
    """

    def __init__(self, domain: Json) -> None:
        stated, self.shorthands = domain["plant"], domain["shorthands"]
        self.names = [factor["name"] for factor in domain["factors"]]
        self.answers, self.heads = _answers(domain)
        self.initial = [_limits(stated["initial"][name]) for name in self.names]
        self.disturbance = {
            name: _limits(ends) for name, ends in sorted(stated["disturbance"].items())
        }
        self.slack = Fraction(stated["slack"])
        require(self.slack >= 0, "the plant's slack is negative")
        self.equations = own = self._formulas(self.answers, dict.fromkeys(self.disturbance, ()))
        for name, text in stated["let"]:
            own.let(name, text)
        self.next = [own.number(own.read(stated["next"][name])) for name in self.names]
        self.ends = None if stated["ends"] is None else self.condition(stated["ends"])
        require(not (self.ends and self.ends.uses_action), "`ends` speaks of the action")

    def _formulas(self, *more: dict[str, Any]) -> Formulas:
        variables = [(name, ()) for name in self.names] + [v for part in more for v in part.items()]
        require(len(dict(variables)) == len(variables), "two variables have the same name")
        return Formulas(dict(variables), self.shorthands)

    def condition(self, text: str) -> Condition:
        formulas = self._formulas(self.answers)
        place = formulas.condition(formulas.read(text))
        answers = {formulas.named[name] for name in self.answers}
        return Condition(formulas, place, not answers.isdisjoint(formulas.needed([place])))

    def step(self, evaluation: Evaluation, given: Sequence[Number]) -> tuple[list[Number], Truth]:
        """The next state, and whether the episode ends there."""
        after = evaluation.values(self.equations, self.next, given)
        if self.slack:
            after = [evaluation.linear([(1, x)], error=float(self.slack)) for x in after]
        return after, self.ends.at(evaluation, after) if self.ends else NO

    def given(self, evaluation: Evaluation, action: Sequence[int]) -> list[Number]:
        """All variables. The sets hold all but the action, which is exact."""
        reals, width = evaluation.variables, len(self.names)
        return [*reals[:width], *map(Fraction, action), *reals[width:]]


def _answers(domain: Json) -> tuple[dict[str, Sequence[str]], list[int]]:
    """The labels of each answer, if it has any, and how many actions each head has."""
    if domain.get("controls"):
        return dict.fromkeys(domain["controls"], ()), []
    actions = domain["actions"]
    heads = {"action": actions}
    if isinstance(actions, list) and isinstance(actions[0], dict):
        heads = {head["head"]: head["actions"] for head in actions}
    labels = {name: own if isinstance(own, list) else () for name, own in heads.items()}
    return dict(labels), [len(labels[name]) or own for name, own in heads.items()]


def _limits(ends: Any) -> tuple[Fraction, Fraction]:
    low, high = map(Fraction, ends)
    require(low <= high, "a range of the plant is empty")
    return low, high
