"""Step 2: the product of the factors, its valid states, and the distance between two states."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np

from .arrays import Array, Floats, Ints, Mask, Ranks, States
from .axis import RealAxis
from .factors import Dimension, Value
from .language.conditions import Condition
from .language.integers import apply
from .reading import require

State = dict[str, Value]  # as JSON and users see it


class FactorProduct:
    """The state space. States are (n, k) arrays of codes. A state's rank is its row-major index in the product."""

    def __init__(self, factors: Iterable[Dimension], valid: str | None, shorthands: Mapping[str, str]) -> None:
        self.factors, self.valid_text, self.shorthands = tuple(factors), valid, dict(shorthands)
        self.names, sizes = tuple(factor.name for factor in self.factors), [factor.size for factor in self.factors]
        self.sizes: Ints = np.array(sizes, np.int64)
        # Each of these masks has an entry for each factor.
        self.reals: Mask = np.array([factor.real for factor in self.factors])
        self.cyclic: Mask = np.array([factor.kind == "cyclic" for factor in self.factors])
        self.categorical: Mask = np.array([factor.kind == "categorical" for factor in self.factors])
        self.numerical: Mask = ~self.cyclic & ~self.categorical
        self.has_reals = bool(self.reals.any())
        self.valid = self.condition(valid, "`valid`")
        self._over_reals: dict[object, Self] = {}

    @cached_property
    def size(self) -> int:
        """The number of states, valid or not."""
        return math.prod(self.sizes.tolist())

    @cached_property
    def rank_type(self) -> type:
        return np.int64 if self.size < 2**62 else object

    @cached_property
    def strides(self) -> list[int]:
        return [*accumulate(self.sizes[:0:-1].tolist(), operator.mul, initial=1)][::-1]

    def __len__(self) -> int:
        return len(self.factors)

    def condition(
        self, text: str | None, what: str, heads: Sequence[Dimension] = (), controls: Sequence[str] = ()
    ) -> Condition:
        """Parse a condition, which error messages call `what`. None stands for the condition that always holds."""
        if text is None:
            return Condition.always(self.factors)
        return Condition.parse(text, what, self.factors, self.shorthands, heads, controls)

    def true_states(self) -> Condition:
        """The states that can occur: valid, and within each real factor's own range, which only misreadings leave."""
        return self._true_states

    @cached_property
    def _true_states(self) -> Condition:
        limits = [
            Condition.between(self.factors, column, *factor.limits).root
            for column, factor in enumerate(self.factors)
            if factor.limits and factor.limits != factor.ends
        ]
        return self.valid & Condition(apply("and", *limits), self.factors)

    def over_reals(self, tolerance: Mapping[int, Fraction] | None = None, version: int = 2) -> Self:
        """The space in which each fractional factor takes every real number in its range, widened by its tolerance."""
        amounts = tolerance or {}
        if (key := (version > 1, *amounts.items())) not in self._over_reals:
            factors = [
                factor.continuum(amounts.get(column, Fraction(0)), version) if factor.fractional else factor
                for column, factor in enumerate(self.factors)
            ]
            self._over_reals[key] = type(self)(factors, self.valid_text, self.shorthands)
        return self._over_reals[key]

    def unrounded(self, every: bool = False) -> Self:
        """The space for readings off the grid: each fractional factor, or `every` factor, has its value as its code."""
        return type(self)([f.unrounded() if every or f.fractional else f for f in self.factors], None, {})

    def column(self, name: str) -> int:
        """The column of the factor with this name. Letter case is ignored if only one factor then matches."""
        if name in self.names:
            return self.names.index(name)
        folded = [known.casefold() for known in self.names]
        require(folded.count(name.strip().casefold()) == 1, f"there is no factor {name[:80]!r}")
        return folded.index(name.strip().casefold())

    def state(self, codes: States) -> State:
        return {factor.name: factor.value(code) for factor, code in zip(self.factors, codes.tolist(), strict=True)}

    def text(self, codes: States) -> str:
        """One state, as `--state` takes it."""
        return ",".join(f"{name}={value}" for name, value in self.state(codes).items())

    def floats(self, states: States) -> Floats:
        """The (n, k) values in the factors' own units, with a label as its position."""
        values, (fixed, numbers) = np.empty(states.shape), self._fixed
        values[:, fixed] = numbers
        for column in np.flatnonzero(~fixed).tolist():
            values[:, column] = self.factors[column].floats(states[:, column])
        return values

    @cached_property
    def _fixed(self) -> tuple[Mask, Floats]:
        return np.array([f.fixed for f in self.factors]), np.array([float(f.low) for f in self.factors if f.fixed])

    def closure(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """The boxes, extended to include their end points wherever they end in an open interval of a real axis."""
        if not self.has_reals:
            return lo, hi
        first, last = RealAxis.closure(lo, hi)
        return np.where(self.reals, first, lo), np.where(self.reals, last, hi)

    def lengths(self, lo: Ints, hi: Ints) -> Ints:
        """(n, k): how many codes each box has in each factor. For a real factor, it is the length in steps."""
        return np.where(self.reals & (self.sizes > 1), (hi + 1) // 2 - lo // 2, hi - lo + 1)

    def volumes(self, lo: Ints, hi: Ints) -> Array:
        """Each box's volume, which is the product of its `lengths`, as a Python integer."""
        return np.asarray(self.lengths(lo, hi).astype(object).prod(axis=1))

    def volume(self, lo: Ints, hi: Ints) -> int:
        """The total volume of disjoint boxes."""
        return int(self.volumes(lo, hi).sum())

    def distances(self, states: States, centre: States, column: int | slice = slice(None)) -> Ints:
        """What each factor adds to the distance between two states.

        A numerical factor adds its steps, a cyclic one its steps the shorter way round, and a categorical one 1 if it
        differs.
        """
        apart = np.abs(states - centre)
        if self.numerical[column].all():
            return apart
        apart = np.where(self.cyclic[column], np.minimum(apart, self.sizes[column] - apart), apart)
        return np.where(self.categorical[column], np.minimum(apart, 1), apart)

    def rank(self, states: States) -> Ranks:
        return states.astype(self.rank_type, copy=False) @ np.array(self.strides, self.rank_type)

    def unrank(self, ranks: Ranks) -> States:
        states = np.empty((len(ranks), len(self.factors)), np.int64)
        for column in reversed(range(len(self.factors))):
            above = ranks // self.factors[column].size
            states[:, column], ranks = ranks - above * self.factors[column].size, above
        return states
