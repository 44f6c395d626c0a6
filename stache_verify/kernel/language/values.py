"""Step 3: the exact truth of a condition in single states, on the grid or between its points."""

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from ..arrays import Array, Floats, Ints, Mask, States
from ..factors import Dimension
from ..heads import head_actions
from .conditions import Condition
from .integers import IntegerTerm, apply, constant, times
from .intervals import span
from .linear_forms import OUTPUTS
from .outputs import Outputs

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


def holds_on_grid(condition: Condition, states: States, actions: Ints | None) -> Mask:
    columns = [*states.T, *_head_actions(condition, actions, len(states)).T]
    return np.broadcast_to(_value(condition.root, columns, condition.dtype), len(states)).copy()


def holds_with_outputs(condition: Condition, states: States, actions: Ints | None, outputs: Outputs) -> Mask:
    def test(rows: Ints, known: Outputs) -> tuple[Mask, Mask]:
        return answered(condition, states[rows], states[rows], None if actions is None else actions[rows], known)

    return outputs.settled(test)


def answered(condition: Condition, lo: Ints, hi: Ints, actions: Ints | None, outputs: Outputs) -> tuple[Mask, Mask]:
    """Whether the condition surely holds, and whether it may, in each box, given its action and ranges of outputs."""
    signs = {form: outputs.signs(form.weights, span(form.offset, lo, hi)[:2]) for form in condition.forms}
    heads = _head_actions(condition, actions, len(lo))
    return condition.truth(np.hstack((lo, heads)), np.hstack((hi, heads)), signs.__getitem__)


def holds_between(condition: Condition, values: Array, actions: Ints | None, outputs: Floats | None) -> Mask:
    """Whether each row meets the condition. Values are in the factors' own units, and may lie between grid points.

    A label is given by its position. The result is exact for rows of Fractions. Floats count as on a grid point
    when they are within rounding of one, and are evaluated in float64 unless the expression has numbers too long
    for that. `outputs` are each row's scores or controls, if the expression mentions them.
    """
    nodes = [condition.root, *(form.offset for form in condition.forms)]
    exactly = values.dtype == object or max(node.magnitude for node in nodes) >= 2**53
    columns: list[Any] = [None] * len(condition.factors) + list(_head_actions(condition, actions, len(values)).T)
    for column in {column for node in nodes for column in node.columns if 0 <= column < len(condition.factors)}:
        factor, readings = condition.factors[column], values[:, column]
        if not factor.on_grid:
            distinct, which = np.unique(readings, return_inverse=True)
            columns[column] = np.array([factor.nearest(Fraction(x)) for x in distinct.tolist()], np.int64)[which]
        elif values.dtype == object:
            columns[column] = (readings - factor.low) / factor.step
        else:
            columns[column] = _positions(factor, readings, exactly)
    if outputs is not None:  # the outputs come last, since OUTPUTS is the index -1
        columns.append(np.vectorize(Fraction, [object])(outputs) if exactly else outputs)
    return np.broadcast_to(_value(condition.root, columns, object if exactly else np.float64), len(values)).copy()


def with_outputs(node: IntegerTerm, outputs: Sequence[float]) -> IntegerTerm:
    """The condition with each form replaced by a term that has its sign, given these scores or controls."""
    if OUTPUTS not in node.columns:
        return node
    if node.operation != "form":
        return apply(node.operation, *(with_outputs(operand, outputs) for operand in node.operands))
    known = sum(weight * Fraction(outputs[output]) for output, weight in node.value.weights.items())
    return apply("sum", constant(known.numerator), times(node.value.offset, known.denominator))


def _head_actions(condition: Condition, actions: Ints | None, count: int) -> Ints:
    if actions is None or not condition.spoken_heads:
        return np.zeros((count, 0), np.int64)
    return head_actions(actions, condition.heads)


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

    This function is not nested in its caller, since a recursive closure is a reference cycle, which would keep each
    batch in memory.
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
