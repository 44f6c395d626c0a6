"""An observation's expressions as nodes of a graph, so that they are bounded together with the network.

Each term becomes a step of its own, as in `Formulas.evaluate`, and the step's error term covers that float64 rounding.
Steps of one kind that are equally far from the input share a node, so `x / 10` for 100 factors is one node.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stache_verify.kernel.language.formulas import FLOAT64, Formulas, Rules, atan2_by
from stache_verify.kernel.network import operations
from stache_verify.kernel.network.graph import Node, Unreadable
from stache_verify.kernel.network.operations import Affine
from stache_verify.runtime import limits


@dataclass(eq=False)
class _Step:
    """One number that a formula computes. Without `operation`, it is `weights · operands + bias`."""

    operands: tuple["_Step", ...] = ()
    operation: tuple[Any, ...] = ()  # the class of a kernel operation, followed by its constructor's arguments
    weights: tuple[float, ...] = ()
    bias: float = 0.0
    exact: bool = True
    depth: int = 0
    node: Any = None  # set by `make_nodes`: the node that holds this number
    entry: int = 0  # its index in that node


Number = _Step | float


def graph_of(formulas: Formulas) -> Node:
    """The node that holds the formulas' results, rounded to float32. The graph's input is their variables.

    Raises Unreadable for a comparison of variables. A variable may itself be a condition, if it is always 0 or 1.
    """
    if max(len(formulas.terms), len(formulas.results)) > limits.BOUNDED_TERMS:
        raise Unreadable(f"the observation's expressions have more than {limits.BOUNDED_TERMS:,} terms")
    builder, start = _Builder(), Node(formulas.width)
    variables = [_Step(node=start, entry=column) for column in range(formulas.width)]
    with np.errstate(all="ignore"):
        values = formulas.interpret(builder.rules(), variables)
    builder.make_nodes()
    results = (values[place] for place in formulas.results)
    copies = [_copy(n) if isinstance(n, _Step) else _Step((variables[0],), weights=(0.0,), bias=n) for n in results]
    return _affine_node(copies, exact=False)


class _Builder:
    def __init__(self) -> None:
        self.groups: dict[tuple[Any, ...], list[_Step]] = defaultdict(list)

    def rules(self) -> Rules:
        of_one = {"sin": operations.Sin, "cos": operations.Cos, "tanh": operations.Tanh, "exp": operations.Exp}
        of_one |= {"sqrt": operations.Sqrt, "abs": operations.Abs, "log": operations.Log, "atan": operations.Atan}
        rules: dict[str, Callable[..., Number]] = {name: partial(self.apply, (kind,)) for name, kind in of_one.items()}
        rules |= {
            "add": self.add,
            "subtract": self.subtract,
            "negate": partial(self.subtract, 0.0),
            "multiply": self.multiply,
            "divide": self.divide,
            "power": lambda base, exponent: self.apply((operations.Power, exponent), base),
            "atan2": partial(atan2_by, lambda name, *operands: folding[name](*operands)),
            "max": self.greater,
            "min": self.lesser,
            "clip": self.clip,
            "if": self.choose,
            "and": self.multiply,
            "or": self.greater,
            "not": partial(self.subtract, 1.0),
        }
        folding: Rules = {name: partial(_folding, FLOAT64[name], rules.get(name, _comparison)) for name in FLOAT64}
        return folding

    def apply(self, operation: tuple[Any, ...], *operands: Any) -> _Step:
        return self._record(_Step(operands, operation))

    def add(self, a: Number, b: Number, sign: float = 1.0) -> _Step:
        """a + sign * b, marked exact: it is computed in float64, so `pressure - 101325` gets no float32 error."""
        parts = ((a, 1.0), (b, sign))
        operands, weights = zip(*(part for part in parts if isinstance(part[0], _Step)), strict=True)
        bias = sum(weight * number for number, weight in parts if not isinstance(number, _Step))
        return self._record(_Step(operands, weights=weights, bias=bias))

    def subtract(self, a: Number, b: Number) -> _Step:
        return self.add(a, b, -1.0)

    def multiply(self, a: Number, b: Number) -> Number:
        if not isinstance(a, _Step):
            return self.multiply(b, a) if isinstance(b, _Step) else a * b
        if not isinstance(b, _Step):
            return self._record(_Step((a,), weights=(b,), exact=False))
        return self.apply((operations.Power, 2), a) if a is b else self.apply((operations.Product,), a, b)

    def divide(self, a: Number, b: Number) -> Number:
        inverse = self.apply((operations.Reciprocal,), b) if isinstance(b, _Step) else _constant(np.divide(1, b))
        return self.multiply(a, inverse)

    def greater(self, a: Number, b: Number) -> Number:
        if not isinstance(a, _Step):
            return self.greater(b, a) if isinstance(b, _Step) else max(a, b)
        return self.apply((operations.Maximum,), a, b) if isinstance(b, _Step) else self.clip(a, b, math.inf)

    def lesser(self, a: Number, b: Number) -> Number:
        if not isinstance(a, _Step):
            return self.lesser(b, a) if isinstance(b, _Step) else min(a, b)
        if not isinstance(b, _Step):
            return self.clip(a, -math.inf, b)
        return self.subtract(0.0, self.greater(self.subtract(0.0, a), self.subtract(0.0, b)))

    def clip(self, value: Number, least: Number, most: Number) -> Number:
        if isinstance(least, _Step) or isinstance(most, _Step) or least > most:
            return self.lesser(self.greater(value, least), most)
        return self.apply((operations.Clip, least, most), value)

    def choose(self, condition: Number, yes: Number, no: Number) -> Number:
        if not isinstance(condition, _Step):
            return yes if condition else no
        return self.add(self.multiply(condition, yes), self.multiply(self.subtract(1.0, condition), no))

    def make_nodes(self) -> None:
        for (_, operation, exact), steps in sorted(self.groups.items(), key=lambda group: group[0][0]):
            if operation:
                first, *others = map(_gathered, zip(*(step.operands for step in steps), strict=True))
                node = first.then(operation[0](*operation[1:]), *others)
            else:
                node = _affine_node(steps, exact)
            for entry, step in enumerate(steps):
                step.node, step.entry = node, entry

    def _record(self, step: _Step) -> _Step:
        step.depth = 1 + max(operand.depth for operand in step.operands)
        self.groups[step.depth, step.operation, step.exact].append(step)
        return step


def _folding(on_constants: Callable[..., Any], on_steps: Callable[..., Number], *arguments: Any) -> Number:
    """Constant folding: a term of constants is computed just as `Formulas.evaluate` computes it."""
    if any(isinstance(argument, _Step) for argument in arguments):
        return on_steps(*arguments)
    return _constant(on_constants(*arguments))


def _constant(number: Any) -> float:
    if not np.isfinite(number):
        raise Unreadable("a constant in the observation's expressions is not finite")
    return float(number)


def _comparison(*operands: Number) -> Number:
    raise Unreadable("a condition in the observation compares several factors, or a real one")


def _copy(step: _Step) -> _Step:
    return _Step((step,), weights=(1.0,))


def _gathered(steps: Sequence[_Step]) -> Node:
    """A node that holds just these numbers."""
    node: Node = steps[0].node
    if [(step.node, step.entry) for step in steps] == [(node, entry) for entry in range(node.width)]:
        return node
    return _affine_node([_copy(step) for step in steps], exact=True)


def _affine_node(steps: Sequence[_Step], exact: bool) -> Node:
    sources: list[Node] = list(dict.fromkeys(operand.node for step in steps for operand in step.operands))
    ends = np.cumsum([source.width for source in sources])
    starts = {source: end - source.width for source, end in zip(sources, ends, strict=True)}
    weight = np.zeros((len(steps), ends[-1]))
    for row, step in enumerate(steps):
        for operand, share in zip(step.operands, step.weights, strict=True):
            weight[row, starts[operand.node] + operand.entry] += share
    return sources[0].then(Affine(weight, np.array([step.bias for step in steps], float), exact), *sources[1:])
