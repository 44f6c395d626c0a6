"""From the text of a condition to its exact tree. Real expressions have formula_parser.py."""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NoReturn

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space import forms
from stache_verify.space.actions import Actions, Controls, heads_of
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact
from stache_verify.space.source import Source
from stache_verify.space.syntax import Node, Operation, apply, constant, leaf, times

_LANGUAGE = "Use numbers, quoted labels, factor names, + - *, abs, min, max, comparisons, in, and, or, not, if-else."
_MAGNITUDE_BITS = 4096


@dataclass(frozen=True)
class _Term:
    """A number (`node / scale`), a truth value, or a label (`node` is its place in the parser's list of labels)."""

    sort: Literal["number", "truth", "label"]
    node: Node
    scale: int = 1
    labels: tuple[str, ...] = ()  # those that it can be
    column: int | None = None  # where it is just a factor


def parse(text: str, factors: Sequence[Factor], shorthands: Mapping[str, str], what: str, action: Actions) -> Node:
    """The condition that `text` states. The tree's columns are the factors, and then the heads of the action."""
    parser = _Parser(factors, shorthands, what, action)
    return parser.truth(parser.read(text, 0))


class _Parser:
    def __init__(self, factors: Sequence[Factor], shorthands: Mapping[str, str], what: str, action: Actions) -> None:
        self.heads, self.controls = heads_of(action), action.names if isinstance(action, Controls) else ()
        self.width, self.factors, self.shorthands, self.what = len(factors), [*factors, *self.heads], shorthands, what
        self.columns = {factor.name: column for column, factor in enumerate(self.factors)}
        self.named: dict[str, _Term] = {}
        self.label_ids: dict[str, int] = {}
        self.sources: list[Source] = []  # the last is being read; a shorthand's lies on top of the one that names it

    def refuse(self, problem: str) -> NoReturn:
        raise InputError(f"In {self.what}: {problem}")

    def read(self, text: str, depth: int) -> _Term:
        self.sources.append(Source(text, self.what, _LANGUAGE))
        term = self.term(self.sources[-1].tree, depth)
        self.sources.pop()
        return term

    def spelling(self, tree: ast.expr) -> str:
        return self.sources[-1].spelling(tree)

    def term(self, tree: ast.expr, depth: int) -> _Term:
        if depth > limits.EXPRESSION_NESTING:
            self.sources[-1].too_deep()
        return self.within_limits(self.lower(tree, depth + 1))

    def within_limits(self, term: _Term) -> _Term:
        if term.node.count > limits.EXPRESSION_NODES:
            self.refuse(f"written out, it passes the limit of {limits.EXPRESSION_NODES:,} terms. Shorten it.")
        if max(term.node.magnitude, term.scale).bit_length() > _MAGNITUDE_BITS:
            self.refuse(f"its values pass the limit of {_MAGNITUDE_BITS} bits. Multiply fewer terms.")
        return term

    def lower(self, tree: ast.expr, depth: int) -> _Term:
        match tree:
            case ast.Constant(value=bool(truth)):
                return _Term("truth", constant(truth))
            case ast.Constant(value=int(whole)):
                return _number(Fraction(whole))
            case ast.Constant(value=float()):
                return _number(exact(self.spelling(tree), f"A number in {self.what}"))
            case ast.Constant(value=str(label)):
                return _Term("label", constant(self.label_id(label)), labels=(label,))
            case ast.Name():
                return self.name(self.spelling(tree), depth)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _Term("truth", apply("not", self.truth(self.term(operand, depth))))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _negated(self.number(self.term(operand, depth)))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.number(self.term(operand, depth))
            case ast.BoolOp(op=joint, values=values):
                parts = [self.truth(self.term(value, depth)) for value in values]
                return _Term("truth", apply("and" if isinstance(joint, ast.And) else "or", *parts))
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self.sum(tree, depth)
            case ast.BinOp(op=ast.Mult(), left=left, right=right):
                a, b = self.number(self.term(left, depth)), self.number(self.term(right, depth))
                return _Term("number", apply("product", a.node, b.node), a.scale * b.scale)
            case ast.Call(func=ast.Name(id="abs"), args=[argument], keywords=[]):
                inner = self.number(self.term(argument, depth))
                return _Term("number", apply("abs", inner.node), inner.scale)
            case ast.Call(func=ast.Name(id="min" | "max" as extreme), args=[_, _, *_] as arguments, keywords=[]):
                nodes, scale = self.aligned([self.term(argument, depth) for argument in arguments])
                return _Term("number", apply("min" if extreme == "min" else "max", *nodes), scale)
            case ast.Call(func=ast.Name(id="score"), args=arguments, keywords=[]):
                return _output(self.score(arguments))
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                condition = self.truth(self.term(test, depth))
                return self.choice(condition, self.term(body, depth), self.term(otherwise, depth))
            case ast.Compare():
                return self.chain(tree, depth)
        self.sources[-1].not_allowed(tree)

    def name(self, name: str, depth: int) -> _Term:
        if name not in self.named:
            if name in self.columns:
                self.named[name] = self.factor(self.columns[name])
            elif name in self.controls:
                self.named[name] = _output(self.controls.index(name))
            elif name in self.shorthands:
                self.named[name] = self.read(self.shorthands[name], depth + 1)
            elif name in ("true", "false"):
                return _Term("truth", constant(name == "true"))
            elif name == "action" and (self.heads or self.controls):
                own = ", ".join(self.controls or (head.name for head in self.heads))
                self.refuse(f"this policy has no single `action`. Speak of its parts by name: {own:.200}.")
            elif name == "action":
                self.refuse("`action` has no meaning here. It belongs in properties, of a domain that lists `actions`.")
            elif any(name in (factor.labels or ()) for factor in self.factors):
                self.refuse(f"{name} is a label. Put it in quotes: '{name}'.")
            else:
                self.refuse(
                    f"{name!r} is not a factor. {choices(name, [*self.columns, *self.controls, *self.shorthands])}"
                )
        return self.named[name]

    def score(self, arguments: Sequence[ast.expr]) -> int:
        """Its place among the joined scores. It is given by that place, by its action, or by a head and its action."""
        if not self.heads:
            self.refuse("`score` has no meaning here. It belongs in properties, of a domain that lists `actions`.")
        scores = [(head, code) for head in self.heads for code in range(head.size)]
        match arguments:
            case [ast.Constant(value=int(place))] if type(place) is int:
                found = [place] if place < len(scores) else []
            case [ast.Constant(value=str(label))]:
                found = [i for i, (head, code) in enumerate(scores) if head.value(code) == label]
            case [ast.Name(id=name) | ast.Constant(value=name), ast.Constant(value=own)]:
                found = [
                    i for i, (head, code) in enumerate(scores) if head.name == name and own in (code, head.value(code))
                ]
            case _:
                found = []
        if len(found) != 1:
            given = ", ".join(map(self.spelling, arguments))
            each = (f"{head.name}, " if len(self.heads) > 1 else "" for head, _ in scores)
            known = [f"score({name}{head.value(code)!r})" for name, (head, code) in zip(each, scores, strict=True)]
            self.refuse(f"score({given:.80}) is not the score of one action. {choices(f'score({given})', known)}")
        return found[0]

    def factor(self, column: int) -> _Term:
        factor = self.factors[column]
        if factor.labels is not None:
            ids = tuple(map(self.label_id, factor.labels))
            return _Term("label", leaf("table", (column, ids), max(ids), column), labels=factor.labels, column=column)
        scale = factor.denominator
        if factor.numbers is not None:
            table = tuple(int(number * scale) for number in factor.numbers)
            return _Term("number", leaf("table", (column, table), max(map(abs, table)), column), scale)
        steps = times(leaf(factor.axis.leaf, column, factor.size, column), int(factor.step * scale))
        return _Term("number", apply("sum", constant(int(factor.low * scale)), steps) if factor.low else steps, scale)

    def label_id(self, label: str) -> int:
        return self.label_ids.setdefault(label, len(self.label_ids))

    def code(self, column: int) -> Node:
        return leaf("code", column, self.factors[column].size, column)

    def truth(self, term: _Term) -> Node:
        if term.sort == "label" and term.column is not None and set(term.labels) == {"true", "false"}:
            return apply("equal", self.code(term.column), constant(term.labels.index("true")))
        if term.sort != "truth":
            self.refuse(f"a {term.sort} stands where a condition belongs. Compare it with something, as in x > 0.")
        return term.node

    def number(self, term: _Term) -> _Term:
        if term.sort == "truth":
            return _Term("number", apply("if", term.node, constant(1), constant(0)))
        if term.sort == "number":
            return term
        if term.column is not None and term.column >= self.width:
            return _Term("number", self.code(term.column))
        self.refuse(f"a label is used as a number. Compare it by name with ==, != or in: {term.labels[0]!r}.")

    def aligned(self, terms: Sequence[_Term]) -> tuple[list[Node], int]:
        """The terms as numerators over one denominator."""
        numbers = [self.number(term) for term in terms]
        scale = math.lcm(*(term.scale for term in numbers))
        return [times(term.node, scale // term.scale) for term in numbers], scale

    def sum(self, tree: ast.expr, depth: int) -> _Term:
        terms = []
        while isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub):  # a long sum is not nesting
            term = self.number(self.term(tree.right, depth))
            terms.append(term if isinstance(tree.op, ast.Add) else _negated(term))
            tree = tree.left
        nodes, scale = self.aligned([self.term(tree, depth), *reversed(terms)])
        return _Term("number", apply("sum", *nodes), scale)

    def choice(self, condition: Node, yes: _Term, no: _Term) -> _Term:
        if yes.sort == no.sort == "truth":
            branches = apply("and", condition, yes.node), apply("and", apply("not", condition), no.node)
            return _Term("truth", apply("or", *branches))
        if yes.sort == no.sort == "label":
            return _Term("label", apply("if", condition, yes.node, no.node), labels=yes.labels + no.labels)
        nodes, scale = self.aligned([yes, no])
        return _Term("number", apply("if", condition, *nodes), scale)

    def chain(self, tree: ast.Compare, depth: int) -> _Term:
        left, links = self.term(tree.left, depth), []
        for operator, operand in zip(tree.ops, tree.comparators, strict=True):
            if isinstance(operator, ast.In | ast.NotIn):
                if not isinstance(operand, ast.List | ast.Tuple | ast.Set) or operand is not tree.comparators[-1]:
                    self.refuse("`in` needs a list after it, such as x in [1, 2].")
                link = apply("or", *(self.equal(left, self.term(item, depth)) for item in operand.elts))
            else:
                right = self.term(operand, depth)
                link, left = self.comparison(operator, left, right), right
            links.append(apply("not", link) if isinstance(operator, ast.NotIn | ast.NotEq) else link)
        return _Term("truth", apply("and", *links))

    def comparison(self, operator: ast.cmpop, left: _Term, right: _Term) -> Node:
        if isinstance(operator, ast.Eq | ast.NotEq):
            return self.equal(left, right)
        if isinstance(operator, ast.Is | ast.IsNot):
            self.refuse("`is` is not allowed. Compare with == or !=.")
        nodes, _ = self.aligned([right, left] if isinstance(operator, ast.Gt | ast.GtE) else [left, right])
        return self.compare("less" if isinstance(operator, ast.Lt | ast.Gt) else "at_most", *nodes)

    def compare(self, operation: Operation, left: Node, right: Node) -> Node:
        try:
            return forms.compare(operation, left, right, self.width)
        except forms.NotLinear as fault:
            self.refuse(str(fault))

    def equal(self, left: _Term, right: _Term) -> Node:
        if "truth" in (left.sort, right.sort) and "label" in (left.sort, right.sort):
            left, right = _Term("truth", self.truth(left)), _Term("truth", self.truth(right))
        if not left.sort == right.sort == "label":
            return self.compare("equal", *self.aligned([left, right])[0])
        for named, other in ((left, right), (right, left)):
            if named.column is not None and other.column is None:
                for label in other.labels:  # a misspelt label would make a property hold for the wrong reason
                    if label not in named.labels and (other.node.operation == "constant" or not self.known(label)):
                        name = self.factors[named.column].name
                        self.refuse(f"{name} has no value {label!r}. {choices(label, named.labels)}")
                if other.node.operation == "constant":
                    return apply("equal", self.code(named.column), constant(named.labels.index(other.labels[0])))
        return self.compare("equal", left.node, right.node)

    def known(self, label: str) -> bool:
        return any(label in (factor.labels or ()) for factor in self.factors)


def _number(number: Fraction) -> _Term:
    return _Term("number", constant(number.numerator), number.denominator)


def _output(index: int) -> _Term:
    return _Term("number", leaf("output", index, 1, forms.OUTPUTS))


def _negated(term: _Term) -> _Term:
    return _Term("number", times(term.node, -1), term.scale)
