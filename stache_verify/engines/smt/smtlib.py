"""Spaces, expressions and cells as standard SMT-LIB 2 text. Z3 reads this text, and so can any second solver.

A state is one variable per factor, holding its position: its steps from the factor's first value. Names are generated,
so no user's text is ever in a term.
"""

from collections.abc import Iterable, Sequence

from stache_verify.kernel.arrays import Ints
from stache_verify.kernel.language.integers import IntegerTerm
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space

DISTANCE = "distance"

_OPERATORS = {"sum": "+", "product": "*", "if": "ite", "less": "<", "at_most": "<=", "equal": "="}


def variables(space: Space, prefix: str) -> list[str]:
    return [f"{prefix}{i}" for i in range(len(space))]


def declare(space: Space, names: Sequence[str]) -> list[str]:
    """The variables of one state, in range. Each holds a position on its factor's axis."""
    lines = []
    for factor, name in zip(space.factors, names, strict=True):
        lines.append(f"(declare-const {name} {factor.axis.sort})")
        lines.append(f"(assert (<= 0 {name} {factor.axis.steps}))")
    return lines


def declare_distance(frame: Frame, names: Sequence[str]) -> list[str]:
    """Declare and define the variable `distance`, from the frame's centre to the state."""
    lines, parts = [], []
    for i, factor in enumerate(frame.space.factors if frame.centre is not None else ()):
        parts.append(f"d{i}")
        lines.append(f"(declare-const d{i} Int)")
        exact = f"(= d{i} {apart(factor, names[i], str(frame.centre[i]))})"  # type: ignore[index]
        lines.append(f"(assert (and {exact} (<= 0 d{i})))")  # the bound spares the solver a case split per factor
    return [*lines, f"(declare-const {DISTANCE} Int)", f"(assert (= {DISTANCE} {joined('+', parts, '0')}))"]


def apart(factor: Factor, a: str, b: str) -> str:
    if factor.kind == "categorical":
        return f"(ite (= {a} {b}) 0 1)"
    steps = f"(ite (<= {a} {b}) (- {b} {a}) (- {a} {b}))"
    if factor.kind == "numerical":
        return steps
    return f"(let ((steps {steps})) (ite (<= steps {factor.size // 2}) steps (- {factor.size} steps)))"


def neighbours(space: Space, first: Sequence[str], second: Sequence[str]) -> str:
    """The term that says that the two states differ in one factor, by one step."""
    moves = [f"(ite (= {a} {b}) 0 1)" for a, b in zip(first, second, strict=True)]
    near = [f"(<= {apart(*triple)} 1)" for triple in zip(space.factors, first, second, strict=True)]
    return all_of([f"(= {joined('+', moves, '0')} 1)", *near])


def in_box(space: Space, lo: Ints, hi: Ints, names: Sequence[str]) -> str:
    limits = []
    for factor, name, first, last in zip(space.factors, names, lo.tolist(), hi.tolist(), strict=True):
        low, high, low_open, high_open = factor.axis.span(first, last)
        if low_open or high_open:
            limits.append(f"({'<' if low_open else '<='} {low} {name})")
            limits.append(f"({'<' if high_open else '<='} {name} {high})")
        elif (low, high) != (0, factor.axis.steps):
            limits.append(f"(= {name} {low})" if low == high else f"(<= {low} {name} {high})")
    return all_of(limits)


def in_cell(space: Space, cell: Cells, names: Sequence[str]) -> str:
    (lo,), (hi,) = cell.lo, cell.hi
    return all_of([in_box(space, lo[:-1], hi[:-1], names), f"(<= {lo[-1]} {DISTANCE} {hi[-1]})"])


def all_of(terms: Iterable[str]) -> str:
    return joined("and", [term for term in terms if term != "true"], "true")


def any_of(terms: Iterable[str]) -> str:
    return joined("or", list(terms), "false")


def joined(operator: str, terms: Sequence[str], empty: str) -> str:
    """`operator` applied to the terms; the term itself if there is one, or `empty` if none, as strict solvers need."""
    return f"({operator} {' '.join(terms)})" if len(terms) > 1 else terms[0] if terms else empty


def term(node: IntegerTerm, names: Sequence[str]) -> str:
    """An expression as an SMT-LIB term, for the state with these variables."""
    if node.operation == "constant":
        return str(node.value).lower() if isinstance(node.value, bool) else integer(node.value)
    if node.operation in ("code", "real"):
        return names[node.value]
    if node.operation == "table":
        return _lookup(names[node.value[0]], 0, node.value[1])
    operands = [term(operand, names) for operand in node.operands]
    if node.operation == "abs":
        return f"(let ((a {operands[0]})) (ite (< a 0) (- a) a))"
    if node.operation in ("min", "max"):
        return _extreme("<" if node.operation == "min" else ">", operands)
    return f"({_OPERATORS.get(node.operation, node.operation)} {' '.join(operands)})"


def is_linear(node: IntegerTerm) -> bool:
    if node.operation == "product" and all(operand.operation != "constant" for operand in node.operands):
        return False
    return all(map(is_linear, node.operands))


def integer(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"


def _extreme(better: str, operands: Sequence[str]) -> str:
    if len(operands) == 1:
        return operands[0]
    a, b = _extreme(better, operands[: len(operands) // 2]), _extreme(better, operands[len(operands) // 2 :])
    return f"(let ((a {a}) (b {b})) (ite ({better} a b) a b))"


def _lookup(name: str, first: int, entries: Sequence[int]) -> str:
    if all(entry == entries[0] + offset for offset, entry in enumerate(entries)):
        return f"(+ {name} {integer(entries[0] - first)})"
    half = len(entries) // 2
    below, above = _lookup(name, first, entries[:half]), _lookup(name, first + half, entries[half:])
    return f"(ite (< {name} {first + half}) {below} {above})"
