"""One true run of a plant, in real arithmetic, kept as near to a trace as the plant allows.

The plant's slack lets each next state differ a little from its equation. Where that covers the trace's rounding, the
run passes through the trace's own numbers. Otherwise it drifts off the trace as the rounding adds up.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

from ..arrays import Floats
from ..language.formulas import Formulas
from ..reading import Rejected
from .model import PlantModel
from .reals import Real, Reals

DIGITS = (40, 160, 640)  # precisions to try in turn: the intervals widen at each step, so a long run needs more digits

RealState = list[Real]


class Unclear(Rejected):
    """The run depends on an undefined number, or on a comparison that this many digits do not decide."""


class TrueRun:
    def __init__(self, plant: PlantModel, digits: int, start: Floats) -> None:
        self.plant, self.reals, self.steps = plant, Reals(digits), 0
        self.state = _inside(start, plant.initial)

    @property
    def _variables(self) -> RealState:
        return [*self.state, Real.exactly(self.steps * self.plant.period)]

    def floats(self) -> list[float]:
        return [float(x.low) for x in self.state]

    def advance(self, answers: Floats, pushes: Floats, target: Floats | None = None) -> None:
        """Take one step with these answers and disturbances, using the slack to come near `target`.

        The default target is the exact next state, rounded to floats.
        """
        plant = self.plant
        given = [*self._variables, *map(Real.exactly, answers)]
        given += _inside(pushes, [*plant.disturbance.values()])
        self.state = [self._clear(value, "the next state") for value in self.reals.values(plant.next, given)]
        aims = self.floats() if target is None else target
        self.state = self.toward(aims, [plant.slack * (name not in plant.parameters) for name in plant.names])
        self.steps += 1

    def toward(self, target: Floats | Sequence[float], amounts: Sequence[Fraction]) -> RealState:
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

    def meets(self, condition: Formulas, answers: Iterable[float], what: str) -> bool:
        (holds,) = self.reals.values(condition, [*self._variables, *map(Real.exactly, answers)])
        return bool(self._clear(holds, what))

    def _clear(self, value: Any, what: str) -> Any:
        if value is None:
            raise Unclear(f"at step {self.steps:,}, {what} has no value, or is too close to call")
        return value


def _written(number: float) -> Fraction:
    """Read a number of a trace as the decimal that JSON shows, so that -1.2 meets a limit of -1.2."""
    return Fraction(repr(float(number)))


def _inside(numbers: Floats, ranges: Sequence[tuple[Fraction, Fraction]]) -> RealState:
    """The numbers, clipped to their ranges. An end such as 1/3 is no float, and its nearest float may lie outside."""
    pairs = zip(map(_written, numbers), ranges, strict=True)
    return [Real.exactly(min(max(number, low), high)) for number, (low, high) in pairs]
