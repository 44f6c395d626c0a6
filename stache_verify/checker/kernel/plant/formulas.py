"""P1: from the text of real expressions to a list of terms. Nothing is run as code."""

import ast
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

from ..reading import Rejected, require
from ..text import Text

Term = tuple[Any, ...]  # an operation, then the places of its operands, or a leaf's value

_OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_ARITIES = dict.fromkeys(("sin", "cos", "tanh", "exp", "sqrt", "abs"), 1) | {"clip": 3}
CONDITIONS = ("at_most", "and", "or", "not")
_MOST_EXPONENT = 1000


class Formulas:
    """Expressions that share their variables and names. Each is known by its place in `terms`.

    A variable that has labels holds a label's position.
    """

    def __init__(self, variables: Mapping[str, Sequence[str]], shorthands: Mapping[str, str]):
        self.terms: list[Term] = []
        self.places: dict[Term, int] = {}
        self.named = {name: self.add("variable", i) for i, name in enumerate(variables)}
        self.labels = {self.named[name]: labels for name, labels in variables.items() if labels}
        self.shorthands = shorthands

    def read(self, text: str) -> int:
        source = Text(text)
        return self.term(source, source.tree)

    def let(self, name: str, text: str) -> None:
        require(name not in self.named and name not in self.shorthands, f"{name!r} is named twice")
        self.named[name] = self.read(text)

    def needed(self, results: Sequence[int]) -> list[int]:
        """The places on which these depend, each after its operands."""
        found = set(results)
        for place in reversed(range(len(self.terms))):
            operation, *operands = self.terms[place]
            if place in found and operation not in ("variable", "constant"):
                found.update(operands)
        return sorted(found)

    def add(self, *term: Any) -> int:
        if self.places.setdefault(term, len(self.terms)) == len(self.terms):
            self.terms.append(term)
        return self.places[term]

    def constant(self, number: Fraction | int) -> int:
        return self.add("constant", Fraction(number))

    def number(self, place: int) -> int:
        """A condition counts as 1 or 0."""
        if self.terms[place][0] in CONDITIONS:
            return self.add("if", place, self.constant(1), self.constant(0))
        return place

    def condition(self, place: int) -> int:
        if sorted(self.labels.get(place, ())) == ["false", "true"]:
            return self.has_label(place, "true")
        require(self.terms[place][0] in CONDITIONS, "a number stands where a condition belongs")
        return place

    def truth(self, holds: bool) -> int:
        return self.add("at_most", self.constant(1), self.constant(int(holds)))

    def joined(self, operation: str, places: Sequence[int]) -> int:
        return reduce(partial(self.add, operation), places)

    def term(self, source: Text, tree: ast.expr) -> int:
        match tree:
            case ast.Constant(value=bool(holds)):
                return self.truth(holds)
            case ast.Constant(value=int(whole)):
                return self.constant(whole)
            case ast.Constant(value=float()):
                return self.constant(source.decimal(tree))
            case ast.Name():
                return self.name(source.spelling(tree))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self.add("not", self.condition(self.term(source, operand)))
            case ast.BoolOp(op=joint, values=values):
                parts = [self.condition(self.term(source, value)) for value in values]
                return self.joined("and" if isinstance(joint, ast.And) else "or", parts)
            case ast.IfExp(test=test, body=yes, orelse=no):
                branches = self.numbers(source, yes, no)
                return self.add("if", self.condition(self.term(source, test)), *branches)
            case ast.Compare(left=left, ops=relations, comparators=others):
                links = zip([left, *others], relations, others, strict=False)
                return self.joined("and", [self.comparison(source, *link) for link in links])
        return self.arithmetic(source, tree)

    def numbers(self, source: Text, *trees: ast.expr) -> list[int]:
        return [self.number(self.term(source, tree)) for tree in trees]

    def arithmetic(self, source: Text, tree: ast.expr) -> int:
        match tree:
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.numbers(source, operand)[0]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                (place,) = self.numbers(source, operand)
                kind, *value = self.terms[place]
                return self.constant(-value[0]) if kind == "constant" else self.add("negate", place)
            case ast.BinOp(op=ast.Pow(), left=base, right=exponent):
                return self.power(*self.numbers(source, base, exponent))
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
                return self.chain(source, tree)
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_], keywords=[]):
                return self.joined(name, self.numbers(source, *tree.args))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                require(len(args) == _ARITIES.get(name), f"{name[:80]} is unknown, or misused")
                return self.add(name, *self.numbers(source, *args))
        raise Rejected(f"an expression holds {ast.unparse(tree)[:80]!r}, which has no meaning")

    def chain(self, source: Text, tree: ast.expr) -> int:
        """Without recursion, since a sum may be long."""
        later = []
        while isinstance(tree, ast.BinOp) and type(tree.op) in _OPERATORS:
            later.append((_OPERATORS[type(tree.op)], tree.right))
            tree = tree.left
        (place,) = self.numbers(source, tree)
        for operation, operand in reversed(later):
            place = self.add(operation, place, *self.numbers(source, operand))
        return place

    def power(self, base: int, exponent: int) -> int:
        kind, *value = self.terms[exponent]
        whole = kind == "constant" and value[0].denominator == 1
        require(whole and abs(value[0]) <= _MOST_EXPONENT, "an exponent is no small whole number")
        if value[0] == 0:
            return self.constant(1)
        power = base if abs(value[0]) == 1 else self.add("power", base, self.constant(abs(*value)))
        return power if value[0] > 0 else self.add("divide", self.constant(1), power)

    def name(self, name: str) -> int:
        if name in self.shorthands and name not in self.named:
            self.named[name] = self.read(self.shorthands[name])
        if name in self.named:
            return self.named[name]
        require(name in ("pi", "true", "false"), f"an expression names the unknown {name[:80]!r}")
        return self.add("pi") if name == "pi" else self.truth(name == "true")

    def comparison(self, source: Text, left: ast.expr, relation: ast.cmpop, right: ast.expr) -> int:
        """All are made of `at_most`."""
        match relation, right:
            case ast.Eq() | ast.NotEq(), _:
                link = self.equal(source, left, right)
            case ast.In() | ast.NotIn(), ast.List(items) | ast.Tuple(items) | ast.Set(items):
                link = self.joined("or", [self.equal(source, left, item) for item in items])
            case ast.LtE() | ast.Gt(), _:
                link = self.add("at_most", *self.numbers(source, left, right))
            case ast.GtE() | ast.Lt(), _:
                link = self.add("at_most", *self.numbers(source, right, left))
            case _:
                raise Rejected("a comparison has no meaning")
        negated = isinstance(relation, ast.NotEq | ast.NotIn | ast.Gt | ast.Lt)
        return self.add("not", link) if negated else link

    def equal(self, source: Text, left: ast.expr, right: ast.expr) -> int:
        """Labels compare by name."""
        for quoted, other in ((left, right), (right, left)):
            if isinstance(quoted, ast.Constant) and isinstance(quoted.value, str):
                return self.has_label(self.term(source, other), quoted.value)
        sides = [self.term(source, left), self.term(source, right)]
        first, second = (self.labels.get(side, ()) for side in sides)
        if first and second:
            shared = [label for label in first if label in second]
            pairs = [self.add("and", *(self.has_label(s, name) for s in sides)) for name in shared]
            return self.joined("or", pairs or [self.truth(False)])
        if any(self.terms[side][0] in CONDITIONS for side in sides):
            sides = [
                self.has_label(side, "true") if "true" in self.labels.get(side, ()) else side
                for side in sides
            ]
        return self.same(*map(self.number, sides))

    def has_label(self, place: int, label: str) -> int:
        require(label in self.labels.get(place, ()), f"the label {label[:80]!r} is unknown")
        return self.same(place, self.constant(self.labels[place].index(label)))

    def same(self, a: int, b: int) -> int:
        return self.add("and", self.add("at_most", a, b), self.add("at_most", b, a))
