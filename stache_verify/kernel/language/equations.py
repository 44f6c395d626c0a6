"""Narrowing boxes by the linear equations that a condition demands, in exact integers.

Splitting alone would find the same states. But with narrowing, a factor whose value follows from the others' need not
be split at all.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..arrays import Ints
from .integers import IntegerTerm

_CONSTANT = -1  # the key under which `_linear` keeps a sum's constant term, beside the factors' columns
_PASSES = 2


@dataclass(frozen=True)
class Equation:
    """coefficients . codes[columns] == total, with no zero coefficient"""

    columns: Ints
    coefficients: Ints
    total: int


def equations_of(node: IntegerTerm) -> list[Equation]:
    """Linear equations that hold in every state that meets the condition `node`."""
    if node.operation == "and":
        return [equation for operand in node.operands for equation in equations_of(operand)]
    if node.operation != "equal" or node.magnitude >= 2**58:
        return []
    left, right = map(_linear, node.operands)
    if left is None or right is None:
        return []
    left.subtract(right)
    columns = [column for column, coefficient in left.items() if coefficient and column != _CONSTANT]
    return [Equation(np.array(columns), np.array([left[c] for c in columns]), -left[_CONSTANT])] if columns else []


def _linear(node: IntegerTerm) -> Counter[int] | None:
    if node.operation == "constant":
        return Counter({_CONSTANT: node.value})
    if node.operation == "code":
        return Counter({node.value: 1})
    forms = [form for operand in node.operands if (form := _linear(operand)) is not None]
    if node.operation not in ("sum", "product") or len(forms) < len(node.operands):
        return None
    if node.operation == "sum":
        total: Counter[int] = Counter()
        for form in forms:
            total.update(form)
        return total
    for fixed, other in (forms, forms[::-1]):
        if fixed.keys() == {_CONSTANT}:
            return Counter({column: fixed[_CONSTANT] * coefficient for column, coefficient in other.items()})
    return None


def narrow(equations: list[Equation], lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
    """Smaller boxes that keep every solution. One that has none may come back with `hi` below `lo`."""
    if not equations:
        return lo, hi
    lo, hi = lo.copy(), hi.copy()
    possible = np.ones(len(lo), bool)
    for equation in equations * _PASSES:
        first, last, coefficients = lo[:, equation.columns], hi[:, equation.columns], equation.coefficients
        least, most = np.sort(np.stack((first * coefficients, last * coefficients)), axis=0)
        # Each term equals the total less the other terms, so their ranges limit it.
        below = equation.total - (most.sum(axis=1, keepdims=True) - most)
        above = equation.total - (least.sum(axis=1, keepdims=True) - least)
        below, above = np.where(coefficients > 0, below, above), np.where(coefficients > 0, above, below)
        new_first, new_last = np.maximum(first, -(-below // coefficients)), np.minimum(last, above // coefficients)
        possible &= (new_first <= new_last).all(axis=1)
        lo[:, equation.columns] = np.where(possible[:, None], new_first, first)
        hi[:, equation.columns] = np.where(possible[:, None], new_last, last)
    hi[~possible] = -1
    return lo, hi
