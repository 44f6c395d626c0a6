"""Step 2: the product of the factors, its valid states, and the distance between two states."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .conditions import Condition
from .factors import Factor
from .forms import linearised
from .parser import Parser, apply, constant
from .reading import BATCH, Array, Json, fields, require


class Space:
    """States are (n, k) arrays of codes. A state's rank is its row-major place in the product."""

    def __init__(
        self, factors: Iterable[Factor], valid: str | None, shorthands: Mapping[str, str]
    ) -> None:
        self.factors, self.valid_text, self.shorthands = tuple(factors), valid, shorthands
        self.names = [factor.name for factor in self.factors]
        sizes = [factor.size for factor in self.factors]
        self.sizes, self.size = np.array(sizes, np.int64), math.prod(sizes)
        self.rank_type: type = np.int64 if self.size < 2**62 else object
        self.strides = [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]
        self.real = np.array([factor.real for factor in self.factors])
        self.cyclic = np.array([factor.kind == "cyclic" for factor in self.factors])
        self.categorical = np.array([factor.kind == "categorical" for factor in self.factors])
        self.numerical = ~self.cyclic & ~self.categorical
        self.valid = self.condition(valid)

    def condition(
        self, text: str | None, heads: Sequence[Factor] = (), controls: Sequence[str] = ()
    ) -> Condition:
        """No text is the condition that always holds."""
        parser, width = Parser(self.factors, self.shorthands, heads, controls), len(self.factors)
        root = constant(True) if text is None else linearised(parser.condition(text), width)
        return Condition(root, width, bool(self.real.any()), tuple(head.size for head in heads))

    def true_states(self) -> Condition:
        """Valid, and not past the range of a real factor, where only misreadings lie."""
        parser = Parser(self.factors, {})
        limits = [
            parser.within_limits(column)
            for column, factor in enumerate(self.factors)
            if factor.real and factor.limits != (factor.low, factor.number(factor.size - 1))
        ]
        return self.valid.like(apply("and", self.valid.root, *limits))

    def over_reals(self, tolerance: Mapping[int, Fraction], version: int) -> "Space":
        factors = (
            factor.over_reals(tolerance.get(i, Fraction(0)), version)
            if factor.fractional
            else factor
            for i, factor in enumerate(self.factors)
        )
        return Space(factors, self.valid_text, self.shorthands)

    def column(self, name: str) -> int:
        """A property may name a factor in any letter case, where that leaves no doubt."""
        if name in self.names:
            return self.names.index(name)
        folded = [known.casefold() for known in self.names]
        require(folded.count(name.strip().casefold()) == 1, f"there is no factor {name[:80]!r}")
        return folded.index(name.strip().casefold())

    def read_state(self, value: Any, what: str, valid: bool = True) -> Array:
        pairs = zip(self.factors, fields(value, what, *self.names), strict=True)
        codes = np.array([factor.code(item, what) for factor, item in pairs], np.int64)
        require(not valid or self.valid.holds(codes[None])[0], f"{what} is not a valid state")
        return codes

    def state(self, codes: Array) -> Json:
        return {f.name: f.value(code) for f, code in zip(self.factors, codes.tolist(), strict=True)}

    def text(self, codes: Array) -> str:
        return ",".join(f"{name}={value}" for name, value in self.state(codes).items())

    def distances(self, states: Array, centre: Array, column: Any = slice(None)) -> Array:
        """What each factor adds to the distance: its steps, the short way round a ring, or 1."""
        apart = np.abs(states - centre)
        if self.numerical[column].all():
            return apart
        apart = np.where(self.cyclic[column], np.minimum(apart, self.sizes[column] - apart), apart)
        return np.where(self.categorical[column], np.minimum(apart, 1), apart)

    def rank(self, states: Array) -> Array:
        return states.astype(self.rank_type, copy=False) @ np.array(self.strides, self.rank_type)

    def unrank(self, ranks: Array) -> Array:
        states = np.empty((len(ranks), len(self.factors)), np.int64)
        for column in reversed(range(len(self.factors))):
            above = ranks // self.factors[column].size
            states[:, column], ranks = ranks - above * self.factors[column].size, above
        return states

    def neighbours(self, ranks: Array, columns: Iterable[int]) -> Iterator[tuple[Array, Array]]:
        """Batches of (which of `ranks`, the rank of a state at distance 1 from it, valid or not).

        States that differ only in one categorical factor are all neighbours of each other, so the
        first of them speaks for the rest.
        """
        states = self.unrank(ranks)
        for column in columns:
            size, codes, stride = self.factors[column].size, states[:, column], self.strides[column]
            if self.numerical[column]:
                for move, end in ((-1, 0), (1, size - 1)):
                    rows = np.flatnonzero(codes != end)
                    yield rows, ranks[rows] + move * stride
                continue
            lines = ranks - codes.astype(self.rank_type) * stride
            rows, moves = np.arange(len(ranks)), np.unique([1, size - 1])
            if self.categorical[column] and size > 3:
                rows, moves = np.unique(lines, return_index=True)[1], np.arange(1, size)
            for part in batches(moves, max(1, BATCH // max(1, len(rows)))):
                moved: Array = ((codes[rows] + part[:, None]) % size).astype(self.rank_type)
                yield np.tile(rows, len(part)), (lines[rows] + moved * stride).ravel()


def batches(values: Array, size: int = BATCH) -> Iterator[Array]:
    return (values[start : start + size] for start in range(0, len(values), size))
