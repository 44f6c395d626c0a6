"""Step 3: from the text of an expression to a tree of whole numbers. Nothing is run as code.

Denominators are cleared on the way: a number is `node / scale`, and the two sides of a comparison
are brought to one scale.
"""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from .factors import Factor
from .reading import Rejected, require
from .text import Text

COMPARISONS = ("less", "at_most", "equal")
OUTPUTS = -1  # among a node's columns, it says that scores or controls enter


@dataclass(frozen=True, eq=False)
class Node:
    """A leaf is a "constant", or of one column: its "code", its "real" count of steps from the
    axis's start, or the entry for its code in a "table". Or it is an "output" of the policy, until
    forms.py makes a "form" of its comparison.
    """

    operation: str
    operands: tuple["Node", ...] = ()
    value: Any = None  # the constant, or the table
    columns: frozenset[int] = frozenset()
    magnitude: int = 0  # no value of this node, or of one below it, is larger

    @property
    def column(self) -> int:
        (only,) = self.columns
        return only


def constant(value: int) -> Node:
    return Node("constant", value=value, magnitude=abs(value))


def apply(operation: str, *operands: Node) -> Node:
    if operation in ("and", "or") and len(operands) < 2:
        return operands[0] if operands else constant(operation == "and")
    sizes = [operand.magnitude for operand in operands]
    own = sum(sizes) if operation == "sum" else math.prod(sizes) if operation == "product" else 0
    columns = frozenset().union(*(operand.columns for operand in operands))
    return Node(operation, operands, None, columns, max(own, *sizes))


def times(node: Node, multiple: int) -> Node:
    if node.operation == "constant":
        return constant(node.value * multiple)
    return node if multiple == 1 else apply("product", constant(multiple), node)


class Term(NamedTuple):
    sort: str  # "number", "truth" or "label"; each label has a number of its own in `node`
    node: Node
    scale: int = 1
    label: str | None = None  # if it is just a quoted label
    column: int | None = None  # if it is just a factor of labels


def _number(value: Fraction) -> Term:
    return Term("number", constant(value.numerator), value.denominator)


def _output(index: int) -> Term:
    return Term("number", Node("output", (), index, frozenset([OUTPUTS]), 1))


class Parser:
    """The columns of its trees are the factors, and then the heads. A plain action is one head."""

    def __init__(
        self,
        factors: Sequence[Factor],
        shorthands: Mapping[str, str],
        heads: Sequence[Factor] = (),
        controls: Sequence[str] = (),
    ) -> None:
        self.factors, self.shorthands, self.heads = [*factors, *heads], shorthands, heads
        self.columns = {factor.name: column for column, factor in enumerate(self.factors)}
        self.named = {name: _output(index) for index, name in enumerate(controls)}
        self.label_numbers: dict[str, int] = {}
        self.text = Text("true")  # the one that is being read

    def condition(self, text: str) -> Node:
        return self.truth(self.read(text))

    def within_limits(self, column: int) -> Node:
        """That a real factor has a value which a true state can have."""
        first, last = map(_number, self.factors[column].limits)
        pairs = (first, self.factor(column)), (self.factor(column), last)
        return apply("and", *(apply("at_most", *self.aligned(pair)[0]) for pair in pairs))

    def read(self, text: str) -> Term:
        outer, self.text = self.text, Text(text)
        term, self.text = self.term(self.text.tree), outer
        return term

    def term(self, tree: ast.expr) -> Term:
        match tree:
            case ast.Constant(value=bool(truth)):
                return Term("truth", constant(truth))
            case ast.Constant(value=int(whole)):
                return _number(Fraction(whole))
            case ast.Constant(value=float()):
                return _number(self.text.decimal(tree))
            case ast.Constant(value=str(label)):
                return Term("label", constant(self.label_number(label)), label=label)
            case ast.Name():
                return self.name(self.text.spelling(tree))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return Term("truth", apply("not", self.truth(self.term(operand))))
            case ast.BoolOp(op=joint, values=values):
                parts = [self.truth(self.term(value)) for value in values]
                return Term("truth", apply("and" if isinstance(joint, ast.And) else "or", *parts))
            case ast.IfExp(test=test, body=yes, orelse=no):
                return self.choice(self.truth(self.term(test)), self.term(yes), self.term(no))
            case ast.Compare():
                return self.chain(tree)
        return self.arithmetic(tree)

    def arithmetic(self, tree: ast.expr) -> Term:
        match tree:
            case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
                return self.signed(sign, operand)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                terms = []
                while isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub):
                    terms.append(self.signed(tree.op, tree.right))
                    tree = tree.left
                return self.joined("sum", [self.term(tree), *reversed(terms)])
            case ast.BinOp(op=ast.Mult(), left=left, right=right):
                a, b = self.number(self.term(left)), self.number(self.term(right))
                return Term("number", apply("product", a.node, b.node), a.scale * b.scale)
            case ast.Call(func=ast.Name(id="abs" | "min" | "max" as name), args=args, keywords=[]):
                require(args and (len(args) == 1) == (name == "abs"), f"{name} is misused")
                return self.joined(name, [self.term(argument) for argument in args])
            case ast.Call(func=ast.Name(id="score"), args=[*head, ast.Constant(own)], keywords=[]):
                return _output(self.score(head, own))
        raise Rejected(f"an expression holds {ast.unparse(tree)[:80]!r}, which has no meaning")

    def score(self, named: list[ast.expr], own: Any) -> int:
        """Its place among the joined scores: as such, by its action, or by head and action."""
        scores = [(head, code) for head in self.heads for code in range(head.size)]
        given = [getattr(name, "id", getattr(name, "value", None)) for name in named]
        found = [
            place
            for place, (head, code) in enumerate(scores)
            if given in ([], [head.name])
            and own in (code if given else place, *head.labels[code : code + 1])
        ]
        require(len(found) == 1, "a score is not that of one action")
        return found[0]

    def signed(self, sign: ast.AST, tree: ast.expr) -> Term:
        term = self.number(self.term(tree))
        negative = isinstance(sign, ast.Sub | ast.USub)
        return term._replace(node=times(term.node, -1)) if negative else term

    def joined(self, operation: str, terms: Sequence[Term], *before: Node) -> Term:
        nodes, scale = self.aligned(terms)
        return Term("number", apply(operation, *before, *nodes), scale)

    def aligned(self, terms: Sequence[Term]) -> tuple[list[Node], int]:
        """The terms as numerators over one denominator."""
        numbers = [self.number(term) for term in terms]
        scale = math.lcm(*(term.scale for term in numbers))
        return [times(term.node, scale // term.scale) for term in numbers], scale

    def name(self, name: str) -> Term:
        if name in self.named:
            return self.named[name]
        if name in self.columns:
            return self.named.setdefault(name, self.factor(self.columns[name]))
        if name in self.shorthands:
            return self.named.setdefault(name, self.read(self.shorthands[name]))
        require(name in ("true", "false"), f"an expression names {name[:80]!r}, which is unknown")
        return Term("truth", constant(name == "true"))

    def factor(self, column: int) -> Term:
        factor, scale = self.factors[column], self.factors[column].denominator
        if factor.labels or factor.numbers:
            table = [self.label_number(label) for label in factor.labels]
            table += [int(number * scale) for number in factor.numbers]
            node = Node("table", (), tuple(table), frozenset([column]), max(map(abs, table)))
            if factor.labels:
                return Term("label", node, column=column)
            return Term("number", node, scale)
        node = times(self.code(column), int(factor.step * scale))
        start = constant(int(factor.low * scale))
        return Term("number", apply("sum", start, node) if factor.low else node, scale)

    def code(self, column: int) -> Node:
        factor = self.factors[column]
        return Node("real" if factor.real else "code", (), None, frozenset([column]), factor.size)

    def label_number(self, label: str) -> int:
        return self.label_numbers.setdefault(label, len(self.label_numbers))

    def has_label(self, column: int, label: str) -> Node:
        code = self.factors[column].code(label, "an expression")
        return apply("equal", self.code(column), constant(code))

    def truth(self, term: Term) -> Node:
        if term.column is not None and set(self.factors[term.column].labels) == {"true", "false"}:
            return self.has_label(term.column, "true")
        require(term.sort == "truth", f"a {term.sort} stands where a condition belongs")
        return term.node

    def number(self, term: Term) -> Term:
        """A condition counts as 0 or 1, and the action as its index."""
        if term.sort == "truth":
            return Term("number", apply("if", term.node, constant(1), constant(0)))
        if term.column is not None and term.column >= len(self.factors) - len(self.heads):
            return Term("number", self.code(term.column))
        require(term.sort == "number", "a label stands where a number belongs")
        return term

    def choice(self, test: Node, yes: Term, no: Term) -> Term:
        if yes.sort == no.sort == "truth":
            branches = apply("and", test, yes.node), apply("and", apply("not", test), no.node)
            return Term("truth", apply("or", *branches))
        if yes.sort == no.sort == "label":
            return Term("label", apply("if", test, yes.node, no.node))
        return self.joined("if", [yes, no], test)

    def chain(self, tree: ast.Compare) -> Term:
        left, links = self.term(tree.left), []
        for relation, operand in zip(tree.ops, tree.comparators, strict=True):
            if not isinstance(relation, ast.In | ast.NotIn):
                right = self.term(operand)
                link, left = self.comparison(relation, left, right), right
            elif isinstance(operand, ast.List | ast.Tuple | ast.Set):
                require(operand is tree.comparators[-1], "a comparison goes on after `in`")
                link = apply("or", *(self.equal(left, self.term(item)) for item in operand.elts))
            else:
                raise Rejected("`in` has no list after it")
            negated = isinstance(relation, ast.NotIn | ast.NotEq)
            links.append(apply("not", link) if negated else link)
        return Term("truth", apply("and", *links))

    def comparison(self, relation: ast.cmpop, left: Term, right: Term) -> Node:
        if isinstance(relation, ast.Eq | ast.NotEq):
            return self.equal(left, right)
        require(not isinstance(relation, ast.Is | ast.IsNot), "`is` has no meaning")
        sides = [right, left] if isinstance(relation, ast.Gt | ast.GtE) else [left, right]
        strict = isinstance(relation, ast.Lt | ast.Gt)
        return apply("less" if strict else "at_most", *self.aligned(sides)[0])

    def equal(self, left: Term, right: Term) -> Node:
        if {left.sort, right.sort} == {"truth", "label"}:
            left, right = Term("truth", self.truth(left)), Term("truth", self.truth(right))
        if not left.sort == right.sort == "label":
            return apply("equal", *self.aligned([left, right])[0])
        for named, other in ((left, right), (right, left)):
            if named.column is not None and other.label is not None:
                return self.has_label(named.column, other.label)
        return apply("equal", left.node, right.node)
