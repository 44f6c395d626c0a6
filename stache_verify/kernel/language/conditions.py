"""A condition on states, and perhaps on the policy's answer: its action, scores or controls.

It is evaluated exactly, on states and on boxes. On a box the result is two masks (must, may): the condition surely
holds in every state of the box, and it is not ruled out for all of them.
"""

import itertools
import operator
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ..arrays import Array, Floats, Ints, Mask, States
from ..factors import Dimension
from ..heads import head_actions, joint_code
from . import intervals
from .equations import Equation, equations_of, narrow
from .integers import IntegerTerm, apply, conjuncts, constant, leaf, times
from .linear_forms import OUTPUTS, LinearForm, forms_in, relaxed, with_forms
from .lowering import Lowering
from .outputs import Outputs, Signs
from .state_parser import StateParser

_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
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

# The last expressions that were parsed, each with all that its meaning depends on. A task needs each several times.
_PARSED: deque[tuple[object, IntegerTerm]] = deque(maxlen=4)
_DEFINITION = operator.attrgetter(*(field.name for field in fields(Dimension)))


@dataclass(frozen=True)
class Condition:
    """Columns 0 to k - 1 of `root` are the factors, and the action's heads follow. Combine with `&`, `|` and `~`."""

    root: IntegerTerm
    factors: tuple[Dimension, ...]
    heads: tuple[int, ...] = ()  # how many actions each has; a plain action is one head

    @staticmethod
    def parse(
        text: str,
        what: str,
        factors: Sequence[Dimension],
        shorthands: Mapping[str, str],
        heads: Sequence[Dimension] = (),
        controls: Sequence[str] = (),
    ) -> "Condition":
        """Messages call the text `what`. It may speak of the policy only if `heads` or `controls` are given."""
        variables = list(map(_DEFINITION, (*factors, *heads)))
        given = text, variables, len(factors), dict(shorthands), list(controls)
        if (root := next((root for known, root in tuple(_PARSED) if known == given), None)) is None:
            parser = StateParser(factors, shorthands, heads, controls)
            place = parser.condition(text, what)
            _PARSED.append((given, root := Lowering(parser.terms, factors, heads, what).condition(place)))
        return Condition(root, tuple(factors), tuple(head.size for head in heads))

    @staticmethod
    def always(factors: Sequence[Dimension]) -> "Condition":
        return Condition(constant(True), tuple(factors))

    @staticmethod
    def between(factors: Sequence[Dimension], column: int, first: Fraction, last: Fraction) -> "Condition":
        """That an evenly spaced factor lies from `first` to `last`, which need not be points of it."""
        factor, limits = factors[column], []
        position = leaf(factor.axis.leaf, column, factor.size, column)
        low, high = ((end - factor.low) / factor.step for end in (first, last))
        if low > 0:
            limits.append(apply("at_most", constant(low.numerator), times(position, low.denominator)))
        if high < factor.axis.steps:
            limits.append(apply("at_most", times(position, high.denominator), constant(high.numerator)))
        return Condition(apply("and", *limits), tuple(factors))

    def __and__(self, other: "Condition") -> "Condition":
        if self.trivial or other.trivial:
            return other if self.trivial else self
        return replace(self, root=apply("and", self.root, other.root), heads=self.heads or other.heads)

    def __or__(self, other: "Condition") -> "Condition":
        return replace(self, root=apply("or", self.root, other.root), heads=self.heads or other.heads)

    def __invert__(self) -> "Condition":
        return replace(self, root=apply("not", self.root))

    @property
    def trivial(self) -> bool:
        """Whether it is the constant True."""
        return self.root.operation == "constant" and bool(self.root.value)

    @property
    def uses_action(self) -> bool:
        """Whether it speaks of the policy: of its action, a score or a control."""
        return bool(self.spoken_heads or self.forms)

    @cached_property
    def spoken_heads(self) -> list[int]:
        """The heads of the action that it mentions."""
        return sorted(column - len(self.factors) for column in self.root.columns if column >= len(self.factors))

    @cached_property
    def forms(self) -> list[LinearForm]:
        """The linear forms in scores or controls whose signs it compares with zero."""
        return forms_in(self.root)

    @cached_property
    def cases(self) -> list[int]:
        """One joint action for each combination of actions of the `spoken_heads`. The other heads take their first."""
        choices = (range(size if head in self.spoken_heads else 1) for head, size in enumerate(self.heads))
        return joint_code(np.array(list(itertools.product(*choices))), self.heads).tolist() if self.heads else [0]

    def case_of(self, actions: Ints) -> Ints:
        """For each action, the one among `cases` that agrees with it in the `spoken_heads`."""
        if not self.spoken_heads:
            return np.zeros_like(actions)
        spoken = np.isin(np.arange(len(self.heads)), self.spoken_heads)
        return joint_code(head_actions(actions, self.heads) * spoken, self.heads)

    @cached_property
    def equations(self) -> list[Equation]:
        """Linear equations that hold in every state that meets the condition."""
        return [] if self.uses_action else equations_of(self.root)

    @property
    def _dtype(self) -> type:
        return np.int64 if self.root.magnitude < 2**62 else object

    def given(self, action: int, outputs: Sequence[float] = ()) -> "Condition":
        """The condition that is left once the action is known, and the scores or controls if they are given."""
        width = len(self.factors)
        own = head_actions(np.array(action), self.heads).tolist() if self.spoken_heads else []

        def fix(node: IntegerTerm) -> IntegerTerm:
            if max(node.columns, default=0) < width:
                return node
            if node.operands:
                return apply(node.operation, *map(fix, node.operands))
            code = own[min(node.columns) - width]
            return constant(node.value[1][code] if node.operation == "table" else code)

        def value(form: LinearForm) -> IntegerTerm:
            known = sum(weight * Fraction(outputs[output]) for output, weight in form.weights.items())
            return apply("sum", constant(known.numerator), times(form.offset, known.denominator))

        return replace(self, root=with_forms(fix(self.root), value) if outputs else fix(self.root))

    def for_some_outputs(self) -> "Condition":
        """A weaker condition, which holds wherever some scores or controls could make this one hold."""
        return replace(self, root=relaxed(self.root))

    def for_some_answer(self) -> "Condition":
        """A condition on states that holds wherever some answer of the policy's could meet this one."""
        if not self.uses_action:
            return self
        parts = [replace(self, root=part) for part in conjuncts(self.root)]
        answered = replace(self, root=apply("and", *(part.root for part in parts if part.uses_action)))
        some = relaxed(apply("or", *(answered.given(action).root for action in self.cases)))
        return replace(self, root=apply("and", *(part.root for part in parts if not part.uses_action), some))

    def holds(self, states: States, actions: Ints | None = None, outputs: Outputs | None = None) -> Mask:
        """Whether each grid state meets it. Pass the actions, and the scores or controls, if it mentions them."""
        if self.forms and outputs is not None:
            return outputs.settled(
                lambda rows, known: self.answered(
                    states[rows], states[rows], None if actions is None else actions[rows], known
                )
            )
        if any(factor.real for factor in self.factors):
            # A code may be an interval: it counts unless it is ruled out.
            return self.may_hold(states, states).copy()
        return self._evaluate([*states.T, *self._head_actions(actions, len(states)).T], self._dtype, len(states))

    def answered(self, lo: Ints, hi: Ints, actions: Ints | None, outputs: Outputs) -> tuple[Mask, Mask]:
        """(must, may) for each box, with this action and any outputs in these ranges."""
        signs = {form: outputs.signs(form.weights, intervals.span(form.offset, lo, hi)[:2]) for form in self.forms}
        heads = self._head_actions(actions, len(lo))
        return self.with_signs(np.hstack((lo, heads)), np.hstack((hi, heads)), signs.__getitem__)

    def with_signs(self, lo: Ints, hi: Ints, signs: Callable[[LinearForm], Signs]) -> tuple[Mask, Mask]:
        """(must, may) for each box, given the range of each form's sign in each box."""
        return intervals.truth(self.root, lo, hi, self._dtype, signs)

    def holds_between(self, values: Array, actions: Ints | None = None, outputs: Floats | None = None) -> Mask:
        """Whether each row of values meets it. They are in the factors' own units, and may lie between grid points.

        A label is given by its position. The result is exact for rows of Fractions. Floats count as on a grid point
        when they are within rounding of one, and are evaluated in float64 unless the expression has numbers too long
        for that. `outputs` are each row's scores or controls, if the expression mentions them.
        """
        nodes = [self.root, *(form.offset for form in self.forms)]
        exactly = values.dtype == object or max(node.magnitude for node in nodes) >= 2**53
        columns: list[Any] = [None] * len(self.factors) + list(self._head_actions(actions, len(values)).T)
        for column in {column for node in nodes for column in node.columns if 0 <= column < len(self.factors)}:
            factor, readings = self.factors[column], values[:, column]
            if not factor.on_grid:
                distinct, which = np.unique(readings, return_inverse=True)
                columns[column] = np.array([factor.nearest(Fraction(x)) for x in distinct.tolist()], np.int64)[which]
            elif values.dtype == object:
                columns[column] = (readings - factor.low) / factor.step
            else:
                columns[column] = _positions(factor, readings, exactly)
        if outputs is not None:  # they come last, since OUTPUTS is the index -1
            columns.append(np.vectorize(Fraction, [object])(outputs) if exactly else outputs)
        return self._evaluate(columns, object if exactly else np.float64, len(values))

    def over(self, lo: Ints, hi: Ints) -> intervals.Verdicts:
        """The verdicts for each box of codes. The condition must not mention the policy: apply `given` first."""
        return intervals.evaluate(self.root, lo, hi, self._dtype)

    def may_hold(self, lo: Ints, hi: Ints) -> Mask:
        """The `may` of `over` alone, which is quicker."""
        return intervals.possible(self.root, lo, hi, self._dtype)

    def narrowed(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """Smaller boxes that keep every state which meets it. A box without any may come back with `hi` below `lo`."""
        return narrow(self.equations, lo, hi)

    def necessary(self, lo: Ints, hi: Ints) -> tuple[IntegerTerm, Ints, Ints]:
        """See `listing.Scope`."""
        return self.root, lo, hi

    def _head_actions(self, actions: Ints | None, count: int) -> Ints:
        if actions is None or not self.spoken_heads:
            return np.zeros((count, 0), np.int64)
        return head_actions(actions, self.heads)

    def _evaluate(self, columns: Sequence[Any], dtype: type, count: int) -> Mask:
        return np.broadcast_to(_value(self.root, columns, dtype), count).copy()


def _positions(factor: Dimension, readings: Array, exactly: bool) -> Array:
    """Float readings as steps from the factor's low end. If `exactly`, each is taken as its shortest decimal."""
    steps = (readings - float(factor.low)) / float(factor.step)
    on_point = np.abs(steps - np.rint(steps)) < 1e-9
    if not exactly:
        return np.where(on_point, np.rint(steps), steps)
    rows = zip(readings.tolist(), steps.tolist(), on_point.tolist(), strict=True)
    exact = [round(near) if on else (Fraction(repr(value)) - factor.low) / factor.step for value, near, on in rows]
    return np.array(exact, object)


def _value(node: IntegerTerm, columns: Sequence[Any], dtype: type) -> Any:
    """Evaluate a term on columns of codes.

    It is not nested in its caller: a recursive closure is a reference cycle, which would keep each batch in memory.
    """
    if node.operation == "constant":
        return np.array([node.value], bool if isinstance(node.value, bool) else dtype)
    if node.operation in ("code", "real"):
        return columns[node.value].astype(dtype, copy=False)
    if node.operation == "table":
        return np.array(node.value[1], dtype)[columns[node.value[0]]]
    if node.operation == "form":
        weighted = (weight * columns[OUTPUTS][:, output] for output, weight in node.value.weights.items())
        return sum(weighted, _value(node.value.offset, columns, dtype))
    operands = (_value(operand, columns, dtype) for operand in node.operands)
    if node.operation == "if":
        return np.where(*operands)
    if node.operation in ("abs", "not"):
        return (np.abs if node.operation == "abs" else np.logical_not)(next(operands))
    return reduce(_FOLDS[node.operation], operands)
