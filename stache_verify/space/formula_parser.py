"""From the text of real expressions to their terms. Conditions on the grid are exact, and have parser.py."""

import ast
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.formulas import CONDITIONS, Formulas, Operation, Term
from stache_verify.space.numbers import exact
from stache_verify.space.source import Source

_LANGUAGE = "Use numbers, names, pi, + - * / **, sin, cos, tanh, exp, sqrt, abs, min, max, clip and if-else."
_OPERATORS: dict[type, Operation] = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_USAGE = {name: f"{name}(x)" for name in ("sin", "cos", "tanh", "exp", "sqrt", "abs")} | {
    "min": "min(x, y)",
    "max": "max(x, y)",
    "clip": "clip(x, -1, 1)",
}


class FormulaParser:
    """Reads expressions that share their variables and names. Each is known by its place, until `formulas` is called.

        parser = FormulaParser(["position", "action"], labels={"action": ["left", "right"]})
        parser.let("push", "1 if action == 'right' else -1", "`push`")
        formulas = parser.formulas([parser.number("position + push / 10", "the next position")])

    A variable with `labels` holds a label's position. `shorthands` are expressions that are read when they are named.
    """

    def __init__(
        self,
        variables: Sequence[str],
        labels: Mapping[str, Sequence[str]] | None = None,
        shorthands: Mapping[str, str] | None = None,
    ) -> None:
        self._places: dict[Term, int] = {}
        self._terms: list[Term] = []
        self._lowered: dict[ast.expr, int] = {}  # `x in [1, 2]` and `0 < x < 1` use x twice, but read it once
        self._width, self._shorthands = len(variables), shorthands or {}
        self._named = {name: self._add("variable", value=column) for column, name in enumerate(variables)}
        self._labels = {self._named[name]: tuple(own) for name, own in (labels or {}).items()}

    def number(self, text: object, what: str) -> int:
        return self._as_number(self._read(text, what))

    def condition(self, text: object, what: str) -> int:
        source = Source(text, what, _LANGUAGE)
        return self._condition(source, source.tree, 0)

    def let(self, name: str, text: object, what: str) -> int:
        """Name a number or a condition, for the expressions that follow."""
        if name in self._named or name in self._shorthands:
            raise InputError(f"In {what}: the name {name[:80]!r} is taken already. Choose another.")
        self._named[name] = self._read(text, what)
        return self._named[name]

    def variable(self, column: int) -> int:
        return self._add("variable", value=column)

    def constant(self, number: Fraction | int) -> int:
        return self._add("constant", value=Fraction(number))

    def formulas(self, places: Sequence[int]) -> Formulas:
        return Formulas(tuple(self._terms), (), self._width).select(places)

    def _add(self, operation: Operation, *operands: int, value: Any = None) -> int:
        term = Term(operation, operands, value)
        if term not in self._places:
            self._places[term] = len(self._terms)
            self._terms.append(term)
        return self._places[term]

    def _read(self, text: object, what: str, depth: int = 0) -> int:
        source = Source(text, what, _LANGUAGE)
        return self._term(source, source.tree, depth)

    def _number(self, source: Source, tree: ast.expr, depth: int) -> int:
        return self._as_number(self._term(source, tree, depth))

    def _as_number(self, place: int) -> int:
        if self._terms[place].operation in CONDITIONS:
            return self._add("if", place, self.constant(1), self.constant(0))
        return place

    def _condition(self, source: Source, tree: ast.expr, depth: int) -> int:
        place = self._term(source, tree, depth)
        if sorted(self._labels.get(place, ())) == ["false", "true"]:
            return self._add("equal", place, self.constant(self._labels[place].index("true")))
        if self._terms[place].operation not in CONDITIONS:
            source.refuse("a number stands where a condition belongs. Compare it with something, as in x > 0.")
        return place

    def _term(self, source: Source, tree: ast.expr, depth: int) -> int:
        if depth > limits.EXPRESSION_NESTING:
            source.too_deep()
        if len(self._terms) > limits.EXPRESSION_NODES:
            source.refuse(f"the expressions pass the limit of {limits.EXPRESSION_NODES:,} terms. Shorten them.")
        if tree not in self._lowered:
            self._lowered[tree] = self._lower(source, tree, depth + 1)
        return self._lowered[tree]

    def _lower(self, source: Source, tree: ast.expr, depth: int) -> int:
        match tree:
            case ast.Constant(value=bool(truth)):
                return self._truth(truth)
            case ast.Constant(value=int() | float()):
                return self.constant(exact(source.spelling(tree), f"A number in {source.what}"))
            case ast.Name():
                return self._name(source, source.spelling(tree), depth)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._number(source, operand, depth)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                inner = self._number(source, operand, depth)
                if self._terms[inner].operation == "constant":
                    return self.constant(-self._terms[inner].value)
                return self._add("negate", inner)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._add("not", self._condition(source, operand, depth))
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
                return self._arithmetic(source, tree, depth)
            case ast.BinOp(op=ast.Pow(), left=base, right=exponent):
                return self._power(source, self._number(source, base, depth), self._number(source, exponent, depth))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _USAGE:
                return self._call(source, name, [self._number(source, argument, depth) for argument in arguments])
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                branches = self._number(source, body, depth), self._number(source, otherwise, depth)
                return self._add("if", self._condition(source, test, depth), *branches)
            case ast.BoolOp(op=joint, values=values):
                parts = [self._condition(source, value, depth) for value in values]
                return self._joined("and" if isinstance(joint, ast.And) else "or", parts)
            case ast.Compare(left=left, ops=operators, comparators=others):
                links = zip([left, *others], operators, others, strict=False)
                return self._joined("and", [self._comparison(source, *link, depth) for link in links])
        source.not_allowed(tree)

    def _truth(self, truth: bool) -> int:
        return self._add("equal", self.constant(truth), self.constant(1))

    def _joined(self, operation: Operation, parts: list[int]) -> int:
        return reduce(lambda left, right: self._add(operation, left, right), parts)

    def _name(self, source: Source, name: str, depth: int) -> int:
        if name in self._shorthands and name not in self._named:
            self._named[name] = self._read(self._shorthands[name], source.what, depth)
        if name in self._named:
            return self._named[name]
        if name == "pi":
            return self._add("pi")
        if name in ("true", "false"):
            return self._truth(name == "true")
        if any(name in labels for labels in self._labels.values()):
            source.refuse(f"{name} is a label. Put it in quotes: '{name}'.")
        source.refuse(f"{name[:80]!r} is not a factor. {choices(name, [*self._named, *self._shorthands])}")

    def _arithmetic(self, source: Source, tree: ast.expr, depth: int) -> int:
        later = []
        while isinstance(tree, ast.BinOp) and type(tree.op) in _OPERATORS:  # a long sum is not nesting
            later.append((_OPERATORS[type(tree.op)], tree.right))
            tree = tree.left
        place = self._number(source, tree, depth)
        for operation, operand in reversed(later):
            right = self._number(source, operand, depth)
            if operation == "divide" and self._terms[right] == Term("constant", value=0):
                source.refuse("it divides by zero. Correct the divisor.")
            place = self._add(operation, place, right)
        return place

    def _power(self, source: Source, base: int, exponent: int) -> int:
        operation, _, times = self._terms[exponent]
        if operation != "constant" or times.denominator != 1 or abs(times) > limits.EXPONENT:
            source.refuse(
                f"`**` needs a whole number after it, from -{limits.EXPONENT} to {limits.EXPONENT}, as in x ** 2. "
                "For other powers use sqrt or exp."
            )
        if times == 0:
            return self.constant(1)
        power = base if abs(times) == 1 else self._add("power", base, value=abs(int(times)))
        return power if times > 0 else self._add("divide", self.constant(1), power)

    def _call(self, source: Source, name: Any, arguments: list[int]) -> int:
        if name in ("min", "max") and len(arguments) >= 2:
            return self._joined(name, arguments)
        if len(arguments) != _USAGE[name].count(",") + 1:
            source.refuse(f"{name} is given {len(arguments)} number(s). Write it as {_USAGE[name]}.")
        return self._add(name, *arguments)

    def _comparison(self, source: Source, left: ast.expr, operator: ast.cmpop, right: ast.expr, depth: int) -> int:
        match operator:
            case ast.Eq() | ast.NotEq():
                link = self._equal(source, left, right, depth)
            case ast.In() | ast.NotIn():
                if not isinstance(right, ast.List | ast.Tuple | ast.Set) or not right.elts:
                    source.refuse("`in` needs a list after it, such as x in [1, 2].")
                link = self._joined("or", [self._equal(source, left, item, depth) for item in right.elts])
            case ast.Is() | ast.IsNot():
                source.refuse("`is` is not allowed. Compare with == or !=.")
            case _:
                sides = (right, left) if isinstance(operator, ast.Gt | ast.GtE) else (left, right)
                numbers = [self._number(source, side, depth) for side in sides]
                link = self._add("less" if isinstance(operator, ast.Lt | ast.Gt) else "at_most", *numbers)
        return self._add("not", link) if isinstance(operator, ast.NotEq | ast.NotIn) else link

    def _equal(self, source: Source, left: ast.expr, right: ast.expr, depth: int) -> int:
        """Labels compare by name, as they do on the grid."""
        for quoted, other in ((left, right), (right, left)):
            if isinstance(quoted, ast.Constant) and isinstance(label := quoted.value, str):
                place = self._term(source, other, depth)
                if label not in (labels := self._labels.get(place, ())):
                    remedy = choices(label, labels) if labels else "Compare it with a number."
                    source.refuse(f"{source.spelling(other)[:80]} has no value {label[:80]!r}. {remedy}")
                return self._has_label(place, label)
        a, b = self._term(source, left, depth), self._term(source, right, depth)
        if a in self._labels and b in self._labels:
            shared = [label for label in self._labels[a] if label in self._labels[b]]
            both = [self._add("and", self._has_label(a, label), self._has_label(b, label)) for label in shared]
            return self._joined("or", both or [self._truth(False)])
        if any(self._terms[place].operation in CONDITIONS for place in (a, b)):
            a, b = (self._has_label(p, "true") if "true" in self._labels.get(p, ()) else p for p in (a, b))
        return self._add("equal", self._as_number(a), self._as_number(b))

    def _has_label(self, place: int, label: str) -> int:
        return self._add("equal", place, self.constant(self._labels[place].index(label)))
