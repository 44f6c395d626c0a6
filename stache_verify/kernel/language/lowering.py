"""From a condition's terms to whole-number arithmetic on codes.

Denominators are cleared on the way. A number is a whole-number term divided by a scale, and the two sides of a
comparison are brought to a common scale. So nothing is ever rounded.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

from ..factors import Dimension
from . import limits, linear_forms
from .integers import IntegerOperation, IntegerTerm, apply, constant, leaf, times
from .source import BadExpression
from .terms import Term

_MAGNITUDE_BITS = 4096


class Scaled(NamedTuple):
    """The number `numerator / scale`."""

    numerator: IntegerTerm
    scale: int = 1


class Lowering:
    """Converts `terms`, whose variables are the `factors` and then the `heads`. Errors call the expression `what`."""

    def __init__(
        self, terms: Sequence[Term], factors: Sequence[Dimension], heads: Sequence[Dimension], what: str
    ) -> None:
        self._terms, self._variables, self._width, self._what = terms, [*factors, *heads], len(factors), what
        self._done: dict[int, Scaled] = {}  # by index in `terms`, so that a shorthand is converted only once
        self._label_numbers: dict[str, int] = {}

    def condition(self, place: int) -> IntegerTerm:
        return self._value(place).numerator

    def _value(self, place: int) -> Scaled:
        if place not in self._done:
            value = self._done[place] = self._lower(place)
            if value.numerator.count > limits.EXPRESSION_NODES:
                too_long = f"written out, it passes the limit of {limits.EXPRESSION_NODES:,} terms. Shorten it."
                raise BadExpression(self._what, too_long)
            if max(value.numerator.magnitude, value.scale).bit_length() > _MAGNITUDE_BITS:
                too_large = f"its values pass the limit of {_MAGNITUDE_BITS} bits. Multiply fewer terms."
                raise BadExpression(self._what, too_large)
        return self._done[place]

    def _lower(self, place: int) -> Scaled:
        operation, operands, value = self._terms[place]
        match operation:
            case "constant":
                return Scaled(constant(value.numerator), value.denominator)
            case "variable":
                return self._variable(value)
            case "output":
                return Scaled(leaf("output", value, 1, linear_forms.OUTPUTS))
            case "add" | "subtract":
                chain = self._chain(place, "add", "subtract")
                return _aligned("sum", [_negative(part) if joint == "subtract" else part for joint, part in chain])
            case "negate":
                return _negative(self._value(operands[0]))
            case "multiply":
                a, b = map(self._value, operands)
                return Scaled(apply("product", a.numerator, b.numerator), a.scale * b.scale)
            case "min" | "max" | "and" | "or":
                return _aligned(operation, [part for _, part in self._chain(place, operation)])
            case "abs" | "not":
                return _aligned(operation, [self._value(operands[0])])
            case "if":
                test = self.condition(operands[0])
                return _aligned("if", [self._value(operand) for operand in operands[1:]], test)
            case "same_label":
                return Scaled(self._compared("equal", *map(self._label, operands)))
        sides = _aligned("sum", [self._value(operand) for operand in operands]).numerator.operands
        return Scaled(self._compared(cast(IntegerOperation, operation), *sides))

    def _chain(self, place: int, *operations: str) -> list[tuple[str, Scaled]]:
        """The operands of a chain such as `a + b - c`, each with the operation before it, found without recursion."""
        later = []
        while self._terms[place].operation in operations and place not in self._done:
            operation, (place, right), _ = self._terms[place]
            later.append((str(operation), right))
        return [(joint, self._value(operand)) for joint, operand in [("", place), *reversed(later)]]

    def _variable(self, column: int) -> Scaled:
        """A variable's value, or for labels its position."""
        factor, scale = self._variables[column], self._variables[column].denominator
        for label in factor.labels or ():
            self._label_number(label)
        if factor.numbers is not None:
            table = tuple(int(number * scale) for number in factor.numbers)
            return Scaled(leaf("table", (column, table), max(map(abs, table)), column), scale)
        steps = times(leaf(factor.axis.leaf, column, factor.size, column), int(factor.step * scale))
        return Scaled(apply("sum", constant(int(factor.low * scale)), steps) if factor.low else steps, scale)

    def _label(self, place: int) -> IntegerTerm:
        """A label-valued term as a number. Each label has its own, which is the same in every factor that has it."""
        operation, operands, value = self._terms[place]
        if operation == "if":
            return apply("if", self.condition(operands[0]), *map(self._label, operands[1:]))
        if operation == "label":
            return constant(self._label_number(value))
        numbers = tuple(map(self._label_number, self._variables[value].labels or ()))
        return leaf("table", (value, numbers), max(numbers), value)

    def _label_number(self, label: str) -> int:
        return self._label_numbers.setdefault(label, len(self._label_numbers))

    def _compared(self, relation: IntegerOperation, left: IntegerTerm, right: IntegerTerm) -> IntegerTerm:
        if relation == "equal" and left.operation == right.operation == "constant":
            return constant(left.value == right.value)
        try:
            return linear_forms.compare(relation, left, right, self._width)
        except linear_forms.NotLinear as fault:
            raise BadExpression(self._what, str(fault)) from None


def _negative(number: Scaled) -> Scaled:
    return Scaled(times(number.numerator, -1), number.scale)


def _aligned(operation: IntegerOperation, numbers: Sequence[Scaled], *before: IntegerTerm) -> Scaled:
    """An operation on numbers, once they are brought to one scale."""
    scale = math.lcm(*(number.scale for number in numbers))
    return Scaled(apply(operation, *before, *(times(n.numerator, scale // n.scale) for n in numbers)), scale)
