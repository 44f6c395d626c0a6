"""From the text of an expression to its terms: the syntax that every expression shares.

`state_parser.py` adds scores and controls, for conditions on states. `real_parser.py` adds division and functions, for
observations and plants.
"""

import ast
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import ClassVar

from . import limits
from .source import BadExpression, Source
from .terms import CONDITIONS, Operation, Term

OPERATORS: dict[type, Operation] = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}


class Parser(ABC):
    """Parses expressions that share their variables and names. Each result is a place: an index into `terms`.

    A variable with `labels` holds a label's position. `shorthands` are named expressions, each of which is parsed when
    it is first used.
    """

    language: ClassVar[str]  # a sentence on the allowed syntax, for error messages
    chained: ClassVar[tuple[type, ...]]  # operators whose chains, such as a + b + c, do not count as nesting

    def __init__(
        self,
        variables: Sequence[str],
        labels: Mapping[str, Sequence[str]] | None = None,
        shorthands: Mapping[str, str] | None = None,
    ) -> None:
        self.terms: list[Term] = []
        self.width, self._shorthands = len(variables), shorthands or {}
        self._named = {name: self.variable(column) for column, name in enumerate(variables)}
        # For each term whose value is a label, the labels that it can take.
        self._labels = {self._named[name]: tuple(own) for name, own in (labels or {}).items()}

    def number(self, text: object, what: str) -> int:
        """Parse a numerical expression, which error messages call `what`."""
        source = Source(text, what, self.language)
        return self._number(source, source.tree, 0)

    def condition(self, text: object, what: str) -> int:
        source = Source(text, what, self.language)
        return self._condition(source, source.tree, 0)

    def let(self, name: str, text: object, what: str) -> int:
        """Name a number or a condition, for the expressions that follow."""
        if name in self._named or name in self._shorthands:
            raise BadExpression(what, f"the name {name[:80]!r} is taken already. Choose another.")
        self._named[name] = self._read(text, what, 0)
        return self._named[name]

    def variable(self, column: int) -> int:
        return self._add("variable", value=column)

    def constant(self, number: Fraction | int) -> int:
        return self._add("constant", value=Fraction(number))

    @abstractmethod
    def _label_as_number(self, source: Source, place: int) -> int:
        """Use a label-valued term as a number, its position among the labels, or refuse if that is not allowed."""

    @abstractmethod
    def _same_label(self, source: Source, a: int, b: int) -> int:
        """The condition that two label-valued terms have the same label."""

    def _add(self, operation: Operation, *operands: int, value: object = None) -> int:
        self.terms.append(Term(operation, operands, value))
        return len(self.terms) - 1

    def _joined(self, operation: Operation, parts: Sequence[int]) -> int:
        if not parts:
            return self._truth(operation == "and")
        return reduce(lambda left, right: self._add(operation, left, right), parts)

    def _truth(self, holds: bool) -> int:
        return self._add("equal", self.constant(holds), self.constant(1))

    def _is_condition(self, place: int) -> bool:
        return self.terms[place].operation in (*CONDITIONS, "same_label")

    def _is_flag(self, place: int) -> bool:
        """Whether it is a variable whose labels are false and true, which may serve as a condition."""
        return self.terms[place].operation == "variable" and sorted(self._labels.get(place, ())) == ["false", "true"]

    def _has_label(self, variable: int, label: str) -> int:
        return self._add("equal", variable, self.constant(self._labels[variable].index(label)))

    def _read(self, text: object, what: str, depth: int) -> int:
        source = Source(text, what, self.language)
        return self._term(source, source.tree, depth)

    def _number(self, source: Source, tree: ast.expr, depth: int) -> int:
        return self._as_number(source, self._term(source, tree, depth))

    def _as_number(self, source: Source, place: int) -> int:
        """The term as a number. A condition counts as 1 or 0."""
        if self._is_condition(place):
            return self._add("if", place, self.constant(1), self.constant(0))
        return self._label_as_number(source, place) if place in self._labels else place

    def _condition(self, source: Source, tree: ast.expr, depth: int) -> int:
        if self._is_flag(place := self._term(source, tree, depth)):
            return self._has_label(place, "true")
        if not self._is_condition(place):
            sort = "label" if place in self._labels else "number"
            source.refuse(f"a {sort} stands where a condition belongs. Compare it with something, as in x > 0.")
        return place

    def _term(self, source: Source, tree: ast.expr, depth: int) -> int:
        if depth > limits.EXPRESSION_NESTING:
            source.too_deep()
        if len(self.terms) > 2 * limits.EXPRESSION_NODES:  # twice the limit, since repeated terms are not merged yet
            source.refuse(f"written out, it passes the limit of {limits.EXPRESSION_NODES:,} terms. Shorten it.")
        return self._lower(source, tree, depth + 1)

    def _lower(self, source: Source, tree: ast.expr, depth: int) -> int:
        """The term for one node of Python's syntax tree."""
        match tree:
            case ast.Constant(value=bool(holds)):
                return self._truth(holds)
            case ast.Constant(value=int(whole)):
                return self.constant(whole)
            case ast.Constant(value=float()):
                return self.constant(source.decimal(tree))
            case ast.Constant(value=str(label)):
                self._labels[place := self._add("label", value=label)] = (label,)
                return place
            case ast.Name():
                return self._name(source, source.spelling(tree), depth)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._number(source, operand, depth)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                operation, _, value = self.terms[inner := self._number(source, operand, depth)]
                return self.constant(-value) if operation == "constant" else self._add("negate", inner)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._add("not", self._condition(source, operand, depth))
            case ast.BinOp(op=operator) if isinstance(operator, self.chained):
                return self._chain(source, tree, depth)
            case ast.BinOp(op=ast.Mult(), left=left, right=right):
                return self._add("multiply", self._number(source, left, depth), self._number(source, right, depth))
            case ast.Call(func=ast.Name(id="abs"), args=[argument], keywords=[]):
                return self._add("abs", self._number(source, argument, depth))
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_] as arguments, keywords=[]):
                numbers = [self._number(source, argument, depth) for argument in arguments]
                return self._joined("min" if name == "min" else "max", numbers)
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                yes, no = self._term(source, body, depth), self._term(source, otherwise, depth)
                return self._choice(source, self._condition(source, test, depth), yes, no)
            case ast.BoolOp(op=joint, values=values):
                parts = [self._condition(source, value, depth) for value in values]
                return self._joined("and" if isinstance(joint, ast.And) else "or", parts)
            case ast.Compare():
                return self._comparisons(source, tree, depth)
        source.not_allowed(tree)

    def _name(self, source: Source, name: str, depth: int) -> int:
        if name in self._shorthands and name not in self._named:
            self._named[name] = self._read(self._shorthands[name], source.what, depth + 1)
        return self._named[name] if name in self._named else self._built_in(source, name)

    def _built_in(self, source: Source, name: str) -> int:
        """The term for a name that the user has not defined: a built-in constant, or else an error."""
        if name in ("true", "false"):
            return self._truth(name == "true")
        if self._is_known_label(name):
            source.refuse(f"{name} is a label. Put it in quotes: '{name}'.")
        source.refuse(f"{name[:80]!r} is not a factor.", (name, self._named | dict(self._shorthands)))

    def _is_known_label(self, label: str) -> bool:
        return any(label in self._labels.get(variable, ()) for variable in range(self.width))

    def _chain(self, source: Source, tree: ast.expr, depth: int) -> int:
        """A chain such as `a + b - c`. It is read without recursion, since it may be long."""
        later = []
        while isinstance(tree, ast.BinOp) and isinstance(tree.op, self.chained):
            later.append((OPERATORS[type(tree.op)], tree.right))
            tree = tree.left
        place = self._number(source, tree, depth)
        for operation, operand in reversed(later):
            right = self._number(source, operand, depth)
            if operation == "divide" and self.terms[right] == Term("constant", value=0):
                source.refuse("it divides by zero. Correct the divisor.")
            place = self._add(operation, place, right)
        return place

    def _choice(self, source: Source, test: int, yes: int, no: int) -> int:
        if self._is_condition(yes) and self._is_condition(no):
            return self._add("or", self._add("and", test, yes), self._add("and", self._add("not", test), no))
        if yes in self._labels and no in self._labels:
            self._labels[place := self._add("if", test, yes, no)] = self._labels[yes] + self._labels[no]
            return place
        return self._add("if", test, self._as_number(source, yes), self._as_number(source, no))

    def _comparisons(self, source: Source, tree: ast.Compare, depth: int) -> int:
        """A comparison, or a chain of them such as `0 < x <= 1`."""
        left, links = self._term(source, tree.left, depth), []
        for operator, operand in zip(tree.ops, tree.comparators, strict=True):
            if isinstance(operator, ast.In | ast.NotIn):
                if not isinstance(operand, ast.List | ast.Tuple | ast.Set) or operand is not tree.comparators[-1]:
                    source.refuse("`in` needs a list after it, such as x in [1, 2].")
                items = [self._equal(source, left, self._term(source, item, depth)) for item in operand.elts]
                link = self._joined("or", items)
            else:
                right = self._term(source, operand, depth)
                link, left = self._comparison(source, operator, left, right), right
            links.append(self._add("not", link) if isinstance(operator, ast.NotIn | ast.NotEq) else link)
        return self._joined("and", links)

    def _comparison(self, source: Source, operator: ast.cmpop, left: int, right: int) -> int:
        if isinstance(operator, ast.Eq | ast.NotEq):
            return self._equal(source, left, right)
        if isinstance(operator, ast.Is | ast.IsNot):
            source.refuse("`is` is not allowed. Compare with == or !=.")
        sides = (right, left) if isinstance(operator, ast.Gt | ast.GtE) else (left, right)
        numbers = [self._as_number(source, side) for side in sides]
        return self._add("less" if isinstance(operator, ast.Lt | ast.Gt) else "at_most", *numbers)

    def _equal(self, source: Source, a: int, b: int) -> int:
        if self._is_condition(a) or self._is_condition(b):
            a, b = (self._has_label(side, "true") if self._is_flag(side) else side for side in (a, b))
        for variable, other in ((a, b), (b, a)):
            if self.terms[variable].operation == "variable" and self.terms[other].operation != "variable":
                quoted = self.terms[other].operation == "label"
                for label in self._labels.get(other, ()):
                    if quoted or not self._is_known_label(label):
                        self._require_label(source, variable, label)
                if quoted:
                    return self._has_label(variable, self.terms[other].value)
        if a in self._labels and b in self._labels:
            return self._same_label(source, a, b)
        return self._add("equal", self._as_number(source, a), self._as_number(source, b))

    def _require_label(self, source: Source, variable: int, label: str) -> None:
        """Refuse a label that the variable lacks. A misspelt one would make a property hold for the wrong reason."""
        if label not in (labels := self._labels.get(variable, ())):
            name = next(name for name, place in self._named.items() if place == variable)
            if labels:
                source.refuse(f"{name} has no value {label[:80]!r}.", (label, labels))
            source.refuse(f"{name} has no value {label[:80]!r}. Compare it with a number.")
