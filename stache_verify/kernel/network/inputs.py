"""The sets of inputs over which a network is bounded: boxes and zonotopes, many at once. See also `ball.py`.

A bound turns a claim about the outputs into a linear function of the inputs. So all that it needs to know of a set is
how far such a function can fall below its value at the set's base point. All arithmetic is float64.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from ..arrays import Array, Floats, Ints, Mask
from ..reading import require
from .rounding import OWN_ROUNDING, own_rounding
from .wiring import Wiring


class InputSet(ABC):
    """An array of n sets. Set i is the inputs `base[i] + move @ forms[i]`, for each move that it allows.

    A move is a vector with an entry for each feature: each variable of the set, such as a factor's code (see `Wiring`).
    Every set allows the move 0.
    """

    base: Floats  # (n, inputs)
    forms: Floats  # (n or 1, features, inputs)
    scale: Floats  # (n, inputs): a bound on the size of each term from which an input was computed
    error: Floats  # (n, inputs): a bound on the float64 rounding in computing an input
    is_ball: ClassVar[bool] = False  # whether the moves are also limited by a distance, as in `ball.py`

    @abstractmethod
    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        """How far m linear functions can fall and rise in the box around each set. `forms`: (n or 1, features, m)."""

    @abstractmethod
    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        """How far each linear function `coefficients[i]` can fall below its base value in the set `rows[i]`."""

    def term_sizes(self, forms: Floats, spread: Floats) -> Floats:
        """A bound on the summed sizes of each function's terms. `spread` is its fall plus its rise, by `box_range`."""
        return spread


@dataclass(frozen=True, eq=False)
class Box(InputSet):
    """The states whose codes lie from `lo` to `hi`. Every field but the wiring has a row for each set."""

    wiring: Wiring
    lo: Array  # (n, factors). The ends need not be whole for a factor in `wiring.linear`
    hi: Array
    anchor: Array  # the state of each box from which moves are measured

    @staticmethod
    def between(wiring: Wiring, lo: Array, hi: Array) -> "Box":
        return Box(wiring, lo, hi, lo + (hi - lo) // 2)

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, rows: Ints | Mask | slice) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)[1:]})

    @cached_property
    def down(self) -> Floats:
        """(n, linear factors): how many codes each factor can move down from the anchor."""
        return (self.anchor - self.lo)[:, self.wiring.linear].astype(float)

    @cached_property
    def up(self) -> Floats:
        return (self.hi - self.anchor)[:, self.wiring.linear].astype(float)

    @cached_property
    def base(self) -> Floats:  # type: ignore[override]
        if (recalled := self.wiring.recalled) is not None:
            require((self.lo == self.hi)[:, recalled.column].all(), "a box holds the memories of several rows")
        return self.wiring.inputs(self.anchor)

    @cached_property
    def forms(self) -> Floats:  # type: ignore[override]
        return self.wiring.matrix[None]

    @cached_property
    def scale(self) -> Floats:  # type: ignore[override]
        linear, sizes = self.wiring.linear, np.abs(self.wiring.matrix)
        largest = np.maximum(np.abs(self.lo), np.abs(self.hi))[:, linear]
        tabled = sum(sizes[features].max(axis=0) for _, features in self.wiring.tabled)
        scale = np.abs(self.wiring.offset) + largest @ sizes[: len(linear)] + tabled
        return scale if self.wiring.recalled is None else np.maximum(scale, np.abs(self.base))

    @cached_property
    def error(self) -> Floats:  # type: ignore[override]
        return OWN_ROUNDING * self.scale

    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        slopes, down, up = forms[:, : len(self.wiring.linear)], self.down[:, None], self.up[:, None]
        middle, half = ((up - down) / 2 @ slopes)[:, 0], ((up + down) / 2 @ np.abs(slopes))[:, 0]
        fall, rise = half - middle, half + middle
        for column, features in self.wiring.tabled:
            change = self.changes(np.arange(len(self)), column, forms[:, features])
            fall, rise = fall - change.min(axis=1), rise + change.max(axis=1)
        return fall, rise

    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        return self.drops(rows, coefficients).sum(axis=1)

    def drops(self, rows: Ints, coefficients: Floats) -> Floats:
        """For each function and factor, the most that moving that factor alone lowers it. One-hot factors come last."""
        slopes = coefficients[:, : len(self.wiring.linear)]
        parts = [np.abs(slopes) * np.where(slopes > 0, self.down[rows], self.up[rows])]
        for column, features in self.wiring.tabled:
            parts.append(-self.changes(rows, column, coefficients[:, features, None]).min(axis=1))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def changes(self, rows: Ints, column: int, table: Floats) -> Floats:
        """(rows, codes, m): how m functions change if a one-hot factor moves to each code; 0 outside the box."""
        table = np.broadcast_to(table, (len(rows), *table.shape[1:]))
        codes, at_anchor = np.arange(table.shape[1]), self.anchor[rows, column].astype(np.int64)
        inside = (self.lo[rows, column, None] <= codes) & (codes <= self.hi[rows, column, None])
        return np.where(inside[:, :, None], table - table[np.arange(len(rows)), at_anchor, None], 0)


class Zonotope(InputSet):
    """The sets in which each feature moves from -1 to 1, independently of the others."""

    def __init__(self, base: Floats, forms: Floats, scale: Floats, terms: int) -> None:
        """`terms` is the length of the sums by which the inputs were computed, for the bound on their rounding."""
        self.base, self.forms, self.scale, self.terms = base, forms, scale, terms
        self.error = own_rounding(scale, terms)

    @staticmethod
    def points(inputs: Floats) -> "Zonotope":
        """For each input, the set that holds only that point."""
        return Zonotope(inputs, np.zeros((1, 0, inputs.shape[1])), np.abs(inputs), 0)

    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        reach = np.einsum("ifm->im", np.abs(forms))
        return reach, reach

    def fall(self, rows: Ints, coefficients: Floats) -> Floats:
        return np.asarray(np.einsum("ig->i", np.abs(self.on_generators(rows, coefficients))))

    def on_generators(self, rows: Ints, coefficients: Floats) -> Floats:
        """Linear functions of the features in the sets `rows`, as functions of those sets' generators."""
        return coefficients
