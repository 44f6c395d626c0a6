"""Recognising SiLU, GELU, ELU and softplus where they are spelt out in smaller steps, as exporters do.

One operation is bounded more tightly than its parts, and a runtime may well fuse them. The steps are multiplied out
into terms, so that their order does not matter. No two terms may merge, since a cancellation would hide rounding.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.kernel.network.operations import Gelu, GeluTanh, Silu, Softplus, Stray
from stache_verify.network.readers.tensor import Tensor

# A term is coefficient * x^power * curve(...), where a curve is a function such as tanh. Its key is (power, the curve's
# name or "").
Terms = dict[tuple[int, str], float]

LOG1P_EXP = "log1p of exp"  # the `TensorOrigin` name of log1p(exp(x)), a softplus unless the exp overflows

_DEPTH = 8
_ROUNDING = 2.0**-21  # a formula's constants that are this close to the exact ones add no error of their own
_NEARLY = 1e-3  # formulas this close are recognised: a looser tolerance than that with which runtimes fuse them
_ROOT = math.sqrt(2 / math.pi)
# For each curve: (the activation that uses it, that activation as terms, the curve's argument as terms).
_GATED: dict[str, tuple[Any, Terms, Terms]] = {
    "sigmoid": (Silu, {(1, "sigmoid"): 1}, {(1, ""): 1}),
    "erf": (Gelu, {(1, ""): 0.5, (1, "erf"): 0.5}, {(1, ""): math.sqrt(0.5)}),
    "tanh": (GeluTanh, {(1, ""): 0.5, (1, "tanh"): 0.5}, {(1, ""): _ROOT, (3, ""): _ROOT * 0.044715}),
}


@dataclass(frozen=True, eq=False)
class Exceeds:
    """The comparison `of > limit`. It can be read only as the condition of a `where` that spells out an activation."""

    of: Tensor
    limit: float


class _NoFormula(Exception):
    pass


class _Expansion:
    """Multiplies tensors out into `Terms` in `x`. Together they may use only one curve, whose argument is `inner`."""

    def __init__(self, x: Tensor) -> None:
        self.x, self.curve = x, ""
        self.inner: Terms = {}

    def terms(self, tensor: Tensor, depth: int = _DEPTH) -> Terms:
        if tensor is self.x:
            return {(1, ""): 1}
        if tensor.made is None or not depth:
            raise _NoFormula
        name, operands, constant = tensor.made
        first, *others = (self.terms(operand, depth - 1) for operand in operands)
        if name == "scale" and 1e-3 < abs(constant) < 1e3:
            return _times(first, {(0, ""): constant})
        if name == "shift":
            return _plus(first, {(0, ""): constant})
        if name == "sum":
            return _plus(first, _times(others[0], {(0, ""): constant}))
        if name == "product":
            return _times(first, others[0])
        if name == "power" and list(first) == [(1, "")]:
            return {(int(constant), ""): first[1, ""] ** constant}
        if (name in (*_GATED, "expm1", LOG1P_EXP) or _is_bare_softplus(tensor)) and not self.curve:
            self.curve, self.inner = "softplus" if name == LOG1P_EXP else name, first
            return {(0, self.curve): 1}
        raise _NoFormula


def as_gated(a: Tensor, b: Tensor) -> Tensor | None:
    """a * b as one operation, if it is a multiple of a SiLU or a GELU; else None."""
    unscaled = [factor.made.operands[0] for factor in (a, b) if factor.made and factor.made.name == "scale"]
    for x in (a, b, *unscaled):
        expansion = _Expansion(x)
        try:
            terms = _times(expansion.terms(a), expansion.terms(b))
        except _NoFormula:
            continue
        if expansion.curve not in _GATED:
            continue
        operation, outer, inner = _GATED[expansion.curve]
        multiple = terms.get((1, expansion.curve), 0) / outer[1, expansion.curve]
        miss = _mismatch(terms, _times(outer, {(0, ""): multiple})) + _mismatch(expansion.inner, inner)
        if miss < _NEARLY:
            result = x.activate(operation())
            return (result if miss < _ROUNDING else result.activate(Stray(2 * miss), x)).scale(np.array(multiple))
    return None


def softplus_beta(condition: Exceeds, x: Tensor, curved: Tensor) -> float | None:
    """beta, if these are the parts of `x if beta * x > threshold else softplus(beta * x) / beta`; else None."""
    expansion = _Expansion(x)
    try:
        compared, terms = expansion.terms(condition.of), expansion.terms(curved)
    except _NoFormula:
        return None
    beta = compared.get((1, ""), 0)
    alike = beta > 0 and expansion.inner == compared == {(1, ""): beta}
    return beta if alike and _mismatch(terms, {(0, "softplus"): 1 / beta}) < _ROUNDING / 4 else None


def elu_constants(x: Tensor, curved: Tensor) -> tuple[float, float] | None:
    """a and b, if `curved` is `a * expm1(b * x)`."""
    expansion = _Expansion(x)
    try:
        terms = expansion.terms(curved)
    except _NoFormula:
        return None
    if (list(terms), list(expansion.inner)) != ([(0, "expm1")], [(1, "")]):
        return None
    return terms[0, "expm1"], expansion.inner[1, ""]


def _is_bare_softplus(tensor: Tensor) -> bool:
    step = tensor.nodes[0].operation
    return isinstance(step, Softplus) and (step.beta, step.threshold) == (1, math.inf)


def _mismatch(terms: Terms, wanted: Terms) -> float:
    """The sum of the coefficients' relative differences; infinite if the terms themselves differ."""
    if terms.keys() != wanted.keys() or not all(wanted.values()):
        return math.inf
    return sum(abs(terms[key] / wanted[key] - 1) for key in wanted)


def _plus(a: Terms, b: Terms) -> Terms:
    if a.keys() & b.keys():
        raise _NoFormula
    return a | b


def _times(a: Terms, b: Terms) -> Terms:
    """The product of two sums of terms. At most one has the curve, so joining the curves' names keeps that name."""
    if len(a) > 1 and len(b) > 1:
        raise _NoFormula
    return {(p + q, f + g): c * d for (p, f), c in a.items() for (q, g), d in b.items()}
