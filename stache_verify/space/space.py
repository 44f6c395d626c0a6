"""A space: a product of finite factors, less the states that `valid` removes."""

import math
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.actions import Actions
from stache_verify.space.arrays import BATCH, Array, Floats, Ints, Mask, Ranks, States
from stache_verify.space.axis import RealAxis
from stache_verify.space.expression import Expression
from stache_verify.space.factor import Factor, Value

State = dict[str, Value]  # as JSON and users see it

_FEW_VALUES = 4
_FEW_FACTORS = 16


class Space:
    def __init__(
        self, factors: Iterable[Factor], valid: str | None = None, shorthands: Mapping[str, str] | None = None
    ) -> None:
        self.factors = tuple(factors)
        if not 1 <= len(self.factors) <= limits.FACTORS:
            raise InputError(f"There are {len(self.factors):,} factors. Give from 1 to the limit of {limits.FACTORS}.")
        if not all(isinstance(factor, Factor) for factor in self.factors):
            raise InputError("The factors must be Factor objects, such as Factor.numerical('x', 0, 9).")
        self.names = tuple(factor.name for factor in self.factors)
        self.shorthands = dict(shorthands or {})
        names = [*self.names, *self.shorthands, "action"]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The name {twice[0]!r} is used twice. Give each factor and shorthand its own.")
        self.valid_text = valid
        self.valid = Expression.always(self.factors) if valid is None else self.expression(valid, "`valid`")
        self.sizes: Ints = np.array([factor.size for factor in self.factors], np.int64)
        self.reals: Mask = np.array([isinstance(factor.axis, RealAxis) for factor in self.factors])  # by column
        self.has_reals = bool(self.reals.any())
        self.size = math.prod(factor.size for factor in self.factors)  # of the product, valid or not
        self.rank_type: type = np.int64 if self.size < 2**62 else object
        self.strides = [math.prod(f.size for f in self.factors[i + 1 :]) for i in range(len(self.factors))]

    def __len__(self) -> int:
        return len(self.factors)

    def expression(self, text: str, what: str, action: Actions = None) -> Expression:
        """Parse `text`, which messages call `what`. It may speak of the policy only if `action` is given."""
        return Expression.parse(text, self.factors, self.shorthands, action, what)

    def require_grid(self, purpose: str) -> None:
        """Refuse a `purpose`, such as "An audit", if some factor has no step."""
        for factor in self.factors:
            if factor.stepless:
                raise InputError(
                    f"{purpose} needs a grid, and the factor {factor.name!r} has no `step`. Give it one, or keep to "
                    'properties with over = "reals" and to `explain --tolerance`.'
                )

    def affordable(self, states: int) -> int:
        """How many states' neighbours can be walked here, for the cost of so many in a space of a few factors.

        Past 64 bits a rank is a Python integer, and each of a state's neighbours takes a division for each factor.
        """
        if self.rank_type is np.int64 or len(self) <= _FEW_FACTORS:
            return states
        return max(states * _FEW_FACTORS**2 // len(self) ** 2, min(states, 4 * len(self)))

    def is_valid(self, states: States) -> Mask:
        return self.valid.holds(states)

    def column(self, name: str) -> int:
        """Of the factor that the user named, in any letter case."""
        if name in self.names:
            return self.names.index(name)
        found = [i for i, known in enumerate(self.names) if known.casefold() == str(name).strip().casefold()]
        if len(found) != 1:
            raise InputError(f"There is no factor {name!r}. {choices(str(name), self.names)}")
        return found[0]

    def columns(self, names: str | Iterable[str] | None) -> tuple[int, ...]:
        """Of the factors in a list, or in text with commas between them; in the space's order."""
        listed = [names] if isinstance(names, str) else list(names or ())
        parts = [part for name in listed for part in ([name] if name in self.names else str(name).split(","))]
        return tuple(sorted({self.column(part) for part in parts if part.strip()}))

    def state(self, codes: States) -> State:
        return {factor.name: factor.value(code) for factor, code in zip(self.factors, codes.tolist(), strict=True)}

    def text(self, codes: States) -> str:
        """One state, as `--state` takes it."""
        return ",".join(f"{name}={value}" for name, value in self.state(codes).items())

    def floats(self, states: States) -> Floats:
        """The (n, k) values in the factors' own units, as float64; labels by position."""
        values = np.empty(states.shape)
        for i, factor in enumerate(self.factors):
            values[:, i] = factor.floats(states[:, i])
        return values

    def closure(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """Boxes of codes, with each open end on a real axis moved out to its point."""
        if not self.has_reals:
            return lo, hi
        first, last = RealAxis.closure(lo, hi)
        return np.where(self.reals, first, lo), np.where(self.reals, last, hi)

    def distance(self, a: States, b: States) -> Ints:
        """The hybrid distance; either side may be one state."""
        return np.asarray(sum(factor.distance(a[..., i], b[..., i]) for i, factor in enumerate(self.factors)))

    def distances(self, states: States, centre: States) -> Ints:
        """(n, k): what each factor adds to the distance."""
        apart = np.abs(states - centre)
        for i, factor in enumerate(self.factors):
            if factor.kind != "numerical":
                apart[:, i] = factor.distance(states[:, i], centre[i])
        return apart

    def rank(self, states: States) -> Ranks:
        return states.astype(self.rank_type, copy=False) @ np.array(self.strides, self.rank_type)

    def key(self, states: States) -> Array:
        """Sortable stand-ins for the states: ranks, or packed bytes where ranks would be slow Python integers."""
        if self.rank_type is np.int64:
            return self.rank(states)
        packed = np.ascontiguousarray(states, np.min_scalar_type(self.sizes.max() - 1).newbyteorder(">"))
        return packed.view(f"S{packed.itemsize * len(self)}").ravel()

    def unrank(self, ranks: Ranks) -> States:
        states = np.empty((len(ranks), len(self)), np.int64)
        for i in reversed(range(len(self))):
            above = ranks // self.factors[i].size
            states[:, i] = ranks - above * self.factors[i].size
            ranks = above
        return states

    def neighbours(self, ranks: Ranks, frozen: Iterable[int] = ()) -> Iterator[tuple[Ints, Ranks]]:
        """The states at distance 1 from a set, valid or not, in batches of (which of `ranks`, its neighbour's rank).

        States that differ only in one categorical factor are all neighbours there, so the first speaks for the rest.
        """
        states = self.unrank(ranks)
        for i in sorted(set(range(len(self))) - set(frozen)):
            factor, codes, stride = self.factors[i], states[:, i], self.strides[i]
            if factor.kind == "numerical":
                for move, end in ((-1, 0), (1, factor.size - 1)):
                    rows = np.flatnonzero(codes != end)
                    yield rows, ranks[rows] + move * stride
                continue
            rows, moves = np.arange(len(ranks)), np.arange(1, factor.size)
            if factor.kind == "cyclic":
                moves = np.unique(np.concatenate((moves[:1], moves[-1:])))
            elif factor.size > _FEW_VALUES:
                rows = np.sort(np.unique(ranks - codes.astype(self.rank_type) * stride, return_index=True)[1])
            for start in range(0, len(moves), chunk := max(1, BATCH // max(1, len(rows)))):
                moved = (codes[rows] + moves[start : start + chunk, None]) % factor.size
                change: Ranks = (moved - codes[rows]).astype(self.rank_type, copy=False)
                yield np.tile(rows, len(moved)), (ranks[rows] + change * stride).ravel()

    def starts_of_runs(self, ranks: Ranks) -> Mask:
        """Which of these sorted, distinct ranks do not follow the one before by a step in the last factor."""
        first = np.ones(len(ranks), bool)
        for start in range(0, len(ranks), BATCH):
            part = ranks[start : start + BATCH + 1]
            first[start + 1 : start + len(part)] = (np.diff(part) != 1) | (part[1:] % self.factors[-1].size == 0)
        return first

    def over_reals(self, tolerance: Mapping[int, Fraction] | None = None) -> "Space":
        """This space with every real number in the range of each fractional factor, or within its tolerance of it."""
        factors = [
            factor.continuum((tolerance or {}).get(i, Fraction(0))) if factor.fractional else factor
            for i, factor in enumerate(self.factors)
        ]
        return Space(factors, self.valid_text, self.shorthands)

    def describe(self) -> dict[str, Any]:
        factors = [factor.describe() for factor in self.factors]
        return {"factors": factors, "valid": self.valid_text, "shorthands": self.shorthands}
