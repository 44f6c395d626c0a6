"""A domain's states as users and searches see them: the kernel's product of factors, with messages that help."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import BATCH, Array, Ints, Mask, Ranks, States
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.space import FactorProduct
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.actions import Actions, Controls, heads_of
from stache_verify.space.expression_errors import as_input_errors
from stache_verify.space.factor import Factor

_FEW_VALUES = 4
_FEW_FACTORS = 16


class Space(FactorProduct):
    factors: tuple[Factor, ...]

    def __init__(
        self, factors: Iterable[Factor], valid: str | None = None, shorthands: Mapping[str, str] | None = None
    ) -> None:
        self.factors = tuple(factors)
        if not all(isinstance(factor, Factor) for factor in self.factors):
            raise InputError("The factors must be Factor objects, such as Factor.numerical('x', 0, 9).")
        varying = sum(factor.size > 1 for factor in self.factors)
        if not self.factors or varying > limits.FACTORS:
            raise InputError(f"There are {varying:,} factors. Give from 1 to the limit of {limits.FACTORS:,}.")
        names = [*(factor.name for factor in self.factors), *(shorthands or {}), "action"]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"The name {twice[0]!r} is used twice. Give each factor and shorthand its own.")
        with as_input_errors():
            super().__init__(self.factors, valid, shorthands or {})

    def expression(self, text: str, what: str, action: Actions = None) -> Condition:
        """Parse `text`, which messages call `what`. It may refer to the policy's answer only if `action` is given."""
        controls = action.names if isinstance(action, Controls) else ()
        with as_input_errors():
            return Condition.parse(text, what, self.factors, self.shorthands, heads_of(action), controls)

    def require_grid(self, purpose: str) -> None:
        """Raise InputError if some factor has no step. `purpose`, such as "An audit", starts the message."""
        for factor in self.factors:
            if factor.stepless:
                raise InputError(
                    f"{purpose} needs a grid, and the factor {factor.name!r} has no `step`. Give it one, or keep to "
                    'properties with over = "reals" and to `explain --tolerance`.'
                )

    def affordable(self, states: int) -> int:
        """Scale down a limit on the states whose neighbours are visited, so that a wide space costs no more time.

        Past 64 bits a rank is a Python integer, and each of a state's neighbours takes a division for each factor.
        """
        if self.rank_type is np.int64 or len(self) <= _FEW_FACTORS:
            return states
        return max(states * _FEW_FACTORS**2 // len(self) ** 2, min(states, 4 * len(self)))

    def is_valid(self, states: States) -> Mask:
        return self.valid.holds(states)

    def column(self, name: str) -> int:
        """The index of the factor that the user named, in any letter case."""
        if name in self.names:
            return self.names.index(name)
        found = [i for i, known in enumerate(self.names) if known.casefold() == str(name).strip().casefold()]
        if len(found) != 1:
            raise InputError(f"There is no factor {name!r}. {choices(str(name), self.names)}")
        return found[0]

    def columns(self, names: str | Iterable[str] | None) -> tuple[int, ...]:
        """The sorted indices of the factors that are named in a list, or in text with commas between the names."""
        listed = [names] if isinstance(names, str) else list(names or ())
        parts = [part for name in listed for part in ([name] if name in self.names else str(name).split(","))]
        return tuple(sorted({self.column(part) for part in parts if part.strip()}))

    def distance(self, a: States, b: States) -> Ints:
        """The sum of the factors' distances; either side may be one state. It shares no code with the kernel's."""
        return np.asarray(sum(factor.distance(a[..., i], b[..., i]) for i, factor in enumerate(self.factors)))

    def key(self, states: States) -> Array:
        """Sortable stand-ins for the states: ranks, or packed bytes where ranks would be slow Python integers."""
        if self.rank_type is np.int64:
            return self.rank(states)
        packed = np.ascontiguousarray(states, np.min_scalar_type(self.sizes.max() - 1).newbyteorder(">"))
        return packed.view(f"S{packed.itemsize * len(self)}").ravel()

    def neighbours(self, ranks: Ranks, frozen: Iterable[int] = ()) -> Iterator[tuple[Ints, Ranks]]:
        """The states at distance 1 from a set, valid or not, in batches of (index in `ranks`, a neighbour's rank).

        States that differ only in one categorical factor share their neighbours along it, so these may be listed for
        just the first of them.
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
        """Which of these sorted, distinct ranks start a run of states that are consecutive in the last factor."""
        first = np.ones(len(ranks), bool)
        for start in range(0, len(ranks), BATCH):
            part = ranks[start : start + BATCH + 1]
            first[start + 1 : start + len(part)] = (np.diff(part) != 1) | (part[1:] % self.factors[-1].size == 0)
        return first

    def describe(self) -> dict[str, Any]:
        factors = [factor.describe() for factor in self.factors]
        return {"factors": factors, "valid": self.valid_text, "shorthands": self.shorthands}
