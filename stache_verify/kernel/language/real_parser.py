"""Real expressions, such as `cos(angle)`: what observations and plants are written in."""

import ast
from collections.abc import Sequence
from typing import cast

from . import limits
from .formulas import Formulas
from .parser import OPERATORS, Parser
from .source import Source
from .terms import Operation

_OF_ONE = ("sin", "cos", "tan", "tanh", "exp", "log", "atan", "sqrt", "abs", "sign")
_PARTIAL = ("divide", "log", "sqrt")  # the operations that have no value for some operands
_USAGE = {name: f"{name}(x)" for name in _OF_ONE} | {
    "atan2": "atan2(y, x)",
    "min": "min(x, y)",
    "max": "max(x, y)",
    "clip": "clip(x, -1, 1)",
}


class RealParser(Parser):
    """Parses real expressions into `Formulas`. For example:

    parser = RealParser(["position", "action"], labels={"action": ["left", "right"]})
    parser.let("push", "1 if action == 'right' else -1", "`push`")
    formulas = parser.formulas([parser.number("position + push / 10", "the next position")])
    """

    language = f"Use numbers, names, pi, + - * / **, {', '.join(_USAGE)} and if-else."
    chained = tuple(OPERATORS)

    def formulas(self, places: Sequence[int]) -> Formulas:
        return Formulas(tuple(self.terms), (), self.width).select(places)

    def _lower(self, source: Source, tree: ast.expr, depth: int) -> int:
        match tree:
            case ast.Constant(value=int(whole)) if type(whole) is int:  # limit its digits, so that it fits a float
                return self.constant(source.decimal(tree))
            case ast.BinOp(op=ast.Pow(), left=base, right=exponent):
                return self._power(source, self._number(source, base, depth), self._number(source, exponent, depth))
            case ast.Call(func=ast.Name(id="min" | "max"), args=[_, _, *_]):
                pass
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _USAGE:
                numbers = [self._number(source, argument, depth) for argument in arguments]
                if len(numbers) != _USAGE[name].count(",") + 1:
                    source.refuse(f"{name} is given {len(numbers)} number(s). Write it as {_USAGE[name]}.")
                return self._function(source, name, *numbers)
            case ast.BinOp(op=ast.BitXor()):
                source.refuse("`^` is not allowed. Write a power as x ** 2.")
        return super()._lower(source, tree, depth)

    def _function(self, source: Source, name: str, *numbers: int) -> int:
        if name == "tan":
            return self._add("divide", self._add("sin", *numbers), self._add("cos", *numbers))
        if name == "sign":
            above, below = self._add("less", self.constant(0), *numbers), self._add("less", *numbers, self.constant(0))
            return self._add("subtract", self._as_number(source, above), self._as_number(source, below))
        return self._add(cast(Operation, name), *numbers)

    def _power(self, source: Source, base: int, exponent: int) -> int:
        operation, _, times = self.terms[exponent]
        if operation != "constant" or times.denominator != 1 or abs(times) > limits.EXPONENT:
            source.refuse(
                f"`**` needs a whole number after it, from -{limits.EXPONENT} to {limits.EXPONENT}, as in x ** 2. "
                "For other powers use sqrt, or exp(1.5 * log(x))."
            )
        if times == 0:
            return self.constant(1)
        power = base if abs(times) == 1 else self._add("power", base, value=abs(int(times)))
        return power if times > 0 else self._add("divide", self.constant(1), power)

    def _built_in(self, source: Source, name: str) -> int:
        return self._add("pi") if name == "pi" else super()._built_in(source, name)

    def _choice(self, source: Source, test: int, yes: int, no: int) -> int:
        """An if-else. A choice between two label-valued terms gives a number here: the label's position."""
        if yes in self._labels and no in self._labels:
            return self._add("if", test, self._as_number(source, yes), self._as_number(source, no))
        return super()._choice(source, test, yes, no)

    def _label_as_number(self, source: Source, place: int) -> int:
        if self.terms[place].operation == "label":
            source.refuse(f"the label {self.terms[place].value[:80]!r} is not allowed here. Compare a factor with it.")
        return place

    def _same_label(self, source: Source, a: int, b: int) -> int:
        a, b = self._label_as_number(source, a), self._label_as_number(source, b)
        shared = [label for label in self._labels[a] if label in self._labels[b]]
        return self._joined("or", [self._add("and", self._has_label(a, x), self._has_label(b, x)) for x in shared])


class PlantParser(RealParser):
    """In a plant, `x ** 0` has no value where x has none. In an observation it is always 1, as in NumPy."""

    def _power(self, source: Source, base: int, exponent: int) -> int:
        power = super()._power(source, base, exponent)
        zeroth = self.terms[exponent].value == 0
        if zeroth and any(term.operation in _PARTIAL for term in self.formulas([base]).terms):
            return self._add("add", power, self._add("multiply", self.constant(0), base))
        return power
