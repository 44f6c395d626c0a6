"""One true run of a plant, in real arithmetic, kept as near to a trace as the plant allows.

Where the slack covers the trace's rounding, the run passes through the trace's own numbers.
Otherwise it is the run from the trace's start, which drifts off the trace as rounding adds up.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from ..reading import Array, Rejected
from .equations import Condition, Plant
from .reals import Real, Reals

DIGITS = (40, 160, 640)  # tried in turn: an enclosure widens at each step, so a long run needs more

State = list[Real]


class Unclear(Rejected):
    """The run rests on a number without a value, or on a comparison that is too close to call."""


class Run:
    def __init__(self, plant: Plant, digits: int, start: Array) -> None:
        self.plant, self.reals, self.steps = plant, Reals(digits), 0
        self.state = _inside(start, plant.initial)
        self._needed = plant.equations.needed(plant.next)

    def floats(self) -> list[float]:
        return [float(x.low) for x in self.state]

    def advance(self, answers: Array, pushes: Array, target: Array | None = None) -> None:
        """The slack is used to come near the `target`, which by default is the nearest floats."""
        plant = self.plant
        given = [*self.state, *map(Real.exactly, answers)]
        given += _inside(pushes, [*plant.disturbance.values()])
        values = self.reals.values(plant.equations.terms, self._needed, given)
        self.state = [self._clear(values[place], "the next state") for place in plant.next]
        aims = self.floats() if target is None else target
        self.state = self.toward(aims, [plant.slack] * len(aims))
        self.steps += 1

    def toward(self, target: Any, amounts: Sequence[Fraction]) -> State:
        """The state, with each factor moved toward its target by at most its amount."""
        moved = []
        for x, aim, amount in zip(self.state, map(_written, target), amounts, strict=True):
            if amount and x.high <= aim + amount and x.low >= aim - amount:
                x = Real.exactly(aim)
            elif amount:
                move = min(max(aim - Fraction(x.low), -amount), amount)
                x = self._clear(self.reals.do("add", x, Real.exactly(move)), "the state")
            moved.append(x)
        return moved

    def meets(self, condition: Condition, answers: Any, what: str) -> bool:
        formulas, given = condition.formulas, [*self.state, *map(Real.exactly, answers)]
        values = self.reals.values(formulas.terms, formulas.needed([condition.place]), given)
        return bool(self._clear(values[condition.place], what))

    def _clear(self, value: Any, what: str) -> Any:
        if value is None:
            raise Unclear(f"at step {self.steps:,}, {what} has no value, or is too close to call")
        return value


def _written(number: float) -> Fraction:
    """A number of a trace is the decimal that JSON shows, so that -1.2 meets a limit of -1.2."""
    return Fraction(repr(float(number)))


def _inside(numbers: Array, ranges: Sequence[tuple[Fraction, Fraction]]) -> State:
    """An end such as 1/3 has no float, and the nearest one stands for it."""
    pairs = zip(map(_written, numbers), ranges, strict=True)
    return [Real.exactly(min(max(number, low), high)) for number, (low, high) in pairs]
