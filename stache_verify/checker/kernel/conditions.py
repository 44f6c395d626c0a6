"""Step 3: a condition on states and perhaps the policy's answer, and its linear equations."""

import itertools
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any

import numpy as np

from .forms import Form, forms_in, relaxed, with_values
from .intervals import Boxes, Verdicts, span
from .outputs import Outputs, Signs
from .parser import Node, apply, constant, times
from .reading import Array

_FOLDS: dict[str, Any] = {
    "sum": operator.add,
    "product": operator.mul,
    "min": np.minimum,
    "max": np.maximum,
    "less": operator.lt,
    "at_most": operator.le,
    "equal": operator.eq,
    "and": np.logical_and,
    "or": np.logical_or,
}
_ONE = -1  # stands for the column of a linear form's constant term


@dataclass(frozen=True)
class Condition:
    """Columns 0 to `width` - 1 are the factors, and the action's heads follow."""

    root: Node
    width: int
    real: bool  # whether some factor is a real axis
    heads: tuple[int, ...] = ()  # how many actions each has

    def like(self, root: Node) -> "Condition":
        return Condition(root, self.width, self.real, self.heads)

    def __and__(self, other: "Condition") -> "Condition":
        root = apply("and", self.root, other.root)
        return Condition(root, self.width, self.real, self.heads or other.heads)

    def __invert__(self) -> "Condition":
        return self.like(apply("not", self.root))

    @property
    def uses_action(self) -> bool:
        """Whether it speaks of the policy: of its action, a score or a control."""
        return bool(self.spoken or self.forms)

    @cached_property
    def spoken(self) -> list[int]:
        """The heads that it speaks of."""
        return sorted(column - self.width for column in self.root.columns if column >= self.width)

    @cached_property
    def forms(self) -> list[Form]:
        return forms_in(self.root)

    def cases(self) -> list[tuple[int, ...]]:
        """Each way in which those heads can act."""
        return list(itertools.product(*(range(self.heads[head]) for head in self.spoken)))

    def head_actions(self, actions: Any) -> list[Array]:
        """A column for each head, if it speaks of any."""
        return list(np.unravel_index(actions, self.heads)) if self.spoken else []

    def cases_of(self, actions: Array) -> Array:
        """The place of each action among `cases`."""
        places, columns = 0 * actions, self.head_actions(actions)
        for head in self.spoken:
            places = places * self.heads[head] + columns[head]
        return places

    @property
    def dtype(self) -> type:
        """Machine integers only where nothing can overflow."""
        return np.int64 if self.root.magnitude < 2**62 else object

    def given(self, case: Sequence[int]) -> "Condition":
        """What is left once the heads that it speaks of have acted."""
        root = self.root
        for head, action in zip(self.spoken, case, strict=True):
            root = _substituted(root, self.width + head, action)
        return self.like(root)

    def given_outputs(self, outputs: Sequence[float]) -> "Condition":
        def value(form: Form) -> Node:
            known = sum(weight * Fraction(outputs[output]) for output, weight in form.weights)
            return apply("sum", constant(known.numerator), times(form.offset(), known.denominator))

        return self.like(with_values(self.root, value))

    def for_some_answer(self) -> "Condition":
        """It holds wherever some answer of the policy's would meet this one."""
        own = [part for part in self.conjuncts if not self.like(part).uses_action]
        rest = self.like(apply("and", *(p for p in self.conjuncts if self.like(p).uses_action)))
        some = apply("or", *(rest.given(case).root for case in rest.cases()))
        return self.like(apply("and", *own, relaxed(some)))

    def necessary(self, lo: Array, hi: Array) -> tuple[Node, Array, Array]:
        return self.root, lo, hi

    def over(self, lo: Array, hi: Array) -> Verdicts:
        return Boxes(lo, hi, self.dtype).verdicts(self.root)

    def with_signs(self, lo: Array, hi: Array, signs: Mapping[Form, Signs]) -> tuple[Array, Array]:
        """(must, may) in each box, where its forms have signs in these ranges."""
        must, may = Boxes(lo, hi, self.dtype, signs).truth(self.root)
        return np.broadcast_to(must, len(lo)), np.broadcast_to(may, len(lo))

    def answered(self, lo: Array, hi: Array, actions: Any, known: Outputs) -> tuple[Array, Array]:
        """(must, may) in each box, with its action and any outputs in its ranges."""
        signs = {f: known.signs(dict(f.weights), *span(f.offset(), lo, hi)[:2]) for f in self.forms}
        heads = self.head_actions(actions)
        return self.with_signs(np.column_stack((lo, *heads)), np.column_stack((hi, *heads)), signs)

    def holds(self, states: Array, actions: Any = None, outputs: Outputs | None = None) -> Array:
        """Exact on a grid. A code that is an open interval counts unless it is ruled out."""
        if self.forms and outputs is not None:
            return outputs.settle(
                lambda rows, known: self.answered(states[rows], states[rows], actions[rows], known)
            )
        if self.real:
            return self.over(states, states).may
        return self.holds_at([*states.T, *self.head_actions(actions)], self.dtype)

    def holds_at(self, columns: Sequence[Any], dtype: type) -> Array:
        """Each column holds codes, or on a grid or axis any numbers of steps from its start."""
        return np.broadcast_to(_value(self.root, columns, dtype), len(columns[0]))

    @cached_property
    def conjuncts(self) -> list[Node]:
        found, pending = [], [self.root]
        while pending:
            node = pending.pop()
            if node.operation == "and":
                pending += reversed(node.operands)
            else:
                found.append(node)
        return found

    @cached_property
    def equations(self) -> list[tuple[list[int], Array, int]]:
        """(columns, coefficients, total): every state that qualifies meets each of them."""
        found = []
        for node in self.conjuncts:
            if node.operation != "equal" or node.magnitude >= 2**58:
                continue
            left, right = map(_linear, node.operands)
            if left is not None and right is not None:
                left.subtract(right)
                if columns := [column for column in left if left[column] and column != _ONE]:
                    found.append((columns, np.array([left[c] for c in columns]), -left[_ONE]))
        return found

    def narrowed(self, lo: Array, hi: Array) -> tuple[Array, Array]:
        """Boxes that keep every solution: each term of an equation makes up what the others leave.

        A box without a solution may come back with an end past the other.
        """
        lo, hi, empty = lo.copy(), hi.copy(), np.zeros(len(lo), bool)
        for columns, weights, total in 2 * self.equations:
            ends = lo[:, columns] * weights, hi[:, columns] * weights
            least, most = np.minimum(*ends), np.maximum(*ends)
            below = total - (most.sum(axis=1, keepdims=True) - most)
            above = total - (least.sum(axis=1, keepdims=True) - least)
            first = np.maximum(lo[:, columns], -(-np.where(weights > 0, below, above) // weights))
            last = np.minimum(hi[:, columns], np.where(weights > 0, above, below) // weights)
            empty |= (first > last).any(axis=1)
            alive = np.ix_(~empty, np.array(columns))
            lo[alive], hi[alive] = first[~empty], last[~empty]
        hi[empty] = -1
        return lo, hi


def _value(node: Node, columns: Sequence[Any], dtype: type) -> Array:
    if node.operation == "constant":
        return np.array([node.value], bool if isinstance(node.value, bool) else dtype)
    if node.operation == "table":
        return np.array(node.value, dtype)[columns[node.column].astype(np.int64, copy=False)]
    if not node.operands:
        return columns[node.column].astype(dtype, copy=False)
    operands = (_value(operand, columns, dtype) for operand in node.operands)
    if node.operation == "if":
        return np.where(next(operands), next(operands), next(operands))
    if node.operation == "abs":
        return np.abs(next(operands))
    if node.operation == "not":
        return np.logical_not(next(operands))
    return reduce(_FOLDS[node.operation], operands)


def _substituted(node: Node, column: int, code: int) -> Node:
    if column not in node.columns:
        return node
    if not node.operands:
        return constant(node.value[code] if node.operation == "table" else code)
    return apply(node.operation, *(_substituted(part, column, code) for part in node.operands))


def _linear(node: Node) -> Counter[int] | None:
    """The coefficient of each column's code, if the node is linear in them."""
    if node.operation == "constant":
        return Counter({_ONE: node.value})
    if node.operation == "code":
        return Counter({node.column: 1})
    forms = [form for operand in node.operands if (form := _linear(operand)) is not None]
    if node.operation not in ("sum", "product") or len(forms) < len(node.operands):
        return None
    if node.operation == "sum":
        for form in forms[1:]:
            forms[0].update(form)
        return forms[0]
    for fixed, other in (forms, forms[::-1]):
        if fixed.keys() == {_ONE}:
            return Counter({column: fixed[_ONE] * weight for column, weight in other.items()})
    return None
