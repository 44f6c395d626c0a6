"""A set of states as a few disjoint boxes, for people to read."""

import math
from dataclasses import dataclass

import numpy as np

from stache_verify.kernel.arrays import Ints, Ranks
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact_text
from stache_verify.space.space import Space

# Up to this many states, several orders of merging the factors are tried, and the one with fewest boxes is kept.
_WORTH_RETRYING = 5_000

_ValueSets = tuple[tuple[int, ...], ...]  # a box: the codes that each factor takes


@dataclass(frozen=True)
class CodeBox:
    """A set of states that is a product: for each factor, the (first, last) ranges of the codes that it takes."""

    runs: tuple[tuple[tuple[int, int], ...], ...]
    size: int

    def text(self, space: Space) -> str:
        """Such as "row 0..1, passenger R|Y". Factors that take all their values are left out."""
        parts = []
        for factor, runs in zip(space.factors, self.runs, strict=True):
            if runs == ((0, factor.size - 1),):
                continue
            if factor.kind == "categorical" and sum(b - a + 1 for a, b in runs) <= 8:
                runs = tuple((code, code) for a, b in runs for code in range(a, b + 1))
            spans = (f"{factor.value(a)}" + (f"..{factor.value(b)}" if b > a else "") for a, b in runs)
            parts.append(f"{factor.name} {'|'.join(spans)}")
        return ", ".join(parts) or "every state"

    def condition(self, space: Space) -> str:
        """The box as an expression that a property's `when` accepts."""
        parts = []
        for factor, runs in zip(space.factors, self.runs, strict=True):
            if runs == ((0, factor.size - 1),):
                continue
            options = [text for first, last in runs for text in _run_conditions(factor, first, last)]
            parts.append(options[0] if len(options) == 1 else f"({' or '.join(options)})")
        return " and ".join(parts) or "True"


def _run_conditions(factor: Factor, first: int, last: int) -> list[str]:
    def value(code: int) -> str:
        return repr(factor.labels[code]) if factor.labels else exact_text(factor.number(code))

    if first == last or factor.labels or (factor.numbers and factor.kind != "numerical"):
        return [f"{factor.name} == {value(code)}" for code in range(first, last + 1)]
    if first == 0:
        return [f"{factor.name} <= {value(last)}"]
    if last == factor.size - 1:
        return [f"{factor.name} >= {value(first)}"]
    return [f"{value(first)} <= {factor.name} <= {value(last)}"]


def merged_boxes(space: Space, ranks: Ranks) -> tuple[Ints, Ints]:
    """Disjoint (lo, hi) boxes whose union is exactly the states with these sorted, distinct ranks."""
    if not len(ranks):
        return space.unrank(ranks), space.unrank(ranks)
    breaks = np.flatnonzero(space.starts_of_runs(ranks))[1:] - 1
    lo, hi = space.unrank(ranks[np.append(0, breaks + 1)]), space.unrank(ranks[np.append(breaks, len(ranks) - 1)])
    for column in reversed(range(len(space) - 1)):
        lo, hi = _merge_along(space, lo, hi, column)
    return lo, hi


def _merge_along(space: Space, lo: Ints, hi: Ints, column: int) -> tuple[Ints, Ints]:
    if lo[:, column].min() == hi[:, column].max():
        return lo, hi
    others = np.arange(len(space)) != column
    low_key, high_key = space.rank(lo * others), space.rank(hi * others)
    order = np.lexsort((lo[:, column], high_key, low_key))
    lo, hi, low_key, high_key = lo[order], hi[order], low_key[order], high_key[order]
    joins = (low_key[1:] == low_key[:-1]) & (high_key[1:] == high_key[:-1]) & (lo[1:, column] == hi[:-1, column] + 1)
    return lo[np.append(True, ~joins)], hi[np.append(~joins, True)]


def largest_boxes(space: Space, ranks: Ranks, most: int = 6) -> tuple[list[CodeBox], int]:
    """The largest boxes of a partition of the states (sorted, distinct ranks), and how many boxes it has in all."""
    if len(ranks) <= _WORTH_RETRYING and len(space) <= 12:
        singles: list[_ValueSets] = [tuple(zip(state)) for state in space.unrank(ranks).tolist()]
        k = len(space)
        orders = (tuple((start + step * i) % k for i in range(k)) for start in range(k) for step in (1, -1))
        fewest = min((_with_value_sets(singles, order) for order in dict.fromkeys(orders)), key=len)
        boxes = [CodeBox(tuple(map(_as_runs, box)), math.prod(map(len, box))) for box in fewest]
        return sorted(boxes, key=lambda box: (-box.size, box.runs))[:most], len(boxes)
    lo, hi = merged_boxes(space, ranks)
    sizes = (hi - lo + 1).prod(axis=1)
    chosen = np.argsort(-sizes, kind="stable")[:most]
    spans = (zip(lo[i].tolist(), hi[i].tolist(), strict=True) for i in chosen)
    return [CodeBox(tuple((span,) for span in box), int(sizes[i])) for i, box in zip(chosen, spans, strict=True)], len(
        lo
    )


def _with_value_sets(boxes: list[_ValueSets], order: tuple[int, ...]) -> list[_ValueSets]:
    """For each factor in `order`, merge boxes that differ only in it, adjacent or not."""
    for column in order:
        groups: dict[_ValueSets, list[int]] = {}
        for box in boxes:
            groups.setdefault(box[:column] + box[column + 1 :], []).extend(box[column])
        boxes = [(*rest[:column], tuple(sorted(codes)), *rest[column:]) for rest, codes in groups.items()]
    return boxes


def _as_runs(codes: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    runs = [(codes[0], codes[0])]
    for code in codes[1:]:
        runs[-1:] = [(runs[-1][0], code)] if code == runs[-1][1] + 1 else [runs[-1], (code, code)]
    return tuple(runs)
