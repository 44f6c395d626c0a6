"""The exact probabilities of a small system: policy iteration, with state elimination in rationals."""

import math
from fractions import Fraction

import numpy as np

from stache_verify.engines.closed_loop.finite.graph import Moves
from stache_verify.kernel.arrays import Array, Ints, Mask, Tick
from stache_verify.kernel.probabilities import DENOMINATOR_BITS

Row = dict[int, Fraction]  # from a node to its coefficient

_WORK = 2_000_000  # the most operations on rationals, with long ones counting for more: a few seconds
_LISTED_BITS = 2**28  # the most bits that the solution may take in the certificate


class _TooLarge(Exception):
    pass


def solve_exactly(moves: Moves, weights: Array, sure: Mask, chosen: Ints, tick: Tick) -> tuple[Array, int] | None:
    """Each node's least probability, as (numerators, common denominator); None if that is too much work.

    `moves` are those of the nodes whose probability is strictly between 0 and 1, `sure` marks the nodes where it is 1,
    and `chosen` is a first guess at the adversary's choices.
    """
    if len(weights) + moves.nodes > _WORK // 4:
        return None
    try:
        values = _System(moves, weights, sure, tick).least(chosen.tolist())
    except _TooLarge:
        return None
    denominator = 1
    for value in values:
        denominator = math.lcm(denominator, value.denominator)
        if denominator.bit_length() > min(DENOMINATOR_BITS, _LISTED_BITS // len(values)):
            return None
    return np.array([int(value * denominator) for value in values], object), denominator


class _System:
    def __init__(self, moves: Moves, weights: Array, sure: Mask, tick: Tick) -> None:
        self.owner, self.tick, self.work = moves.owner.tolist(), tick, 0
        self.known = [Fraction(int(flag)) for flag in sure]
        self.rows: list[Row] = []
        for start, degree in zip(moves.starts.tolist(), moves.degree.tolist(), strict=True):
            targets, shares = moves.target[start : start + degree].tolist(), weights[start : start + degree]
            total = shares.sum()
            self.rows.append({target: Fraction(share, total) for target, share in zip(targets, shares, strict=True)})

    def least(self, chosen: list[int]) -> list[Fraction]:
        strategy = {self.owner[choice]: choice for choice in chosen}
        while True:
            values = self._evaluate({node: dict(self.rows[choice]) for node, choice in strategy.items()})
            best = list(values)
            for choice, node in enumerate(self.owner):
                if (expected := self._dot(self.rows[choice], values)) < best[node]:
                    best[node], strategy[node] = expected, choice
            if best == values:
                return values

    def _evaluate(self, rows: dict[int, Row]) -> list[Fraction]:
        """Solve one strategy's equations, eliminating the deepest nodes first to keep a chain's rows short."""
        users: dict[int, set[int]] = {}
        for node, row in rows.items():
            for target in row:
                users.setdefault(target, set()).add(node)
        for node in sorted(rows, reverse=True):
            leaving = 1 - rows[node].pop(node, Fraction(0))
            rows[node] = row = {target: share / leaving for target, share in rows[node].items()}
            for user in (user for user in users.pop(node, ()) if user < node):
                factor = rows[user].pop(node)
                self._spend(row)
                for target, share in row.items():
                    rows[user][target] = rows[user].get(target, 0) + factor * share
                    users[target].add(user)
        values = list(self.known)
        for node in sorted(rows):
            values[node] = self._dot(rows[node], values)
        return values

    def _dot(self, row: Row, values: list[Fraction]) -> Fraction:
        terms = {target: share * values[target] for target, share in row.items()}
        self._spend(terms)
        return sum(terms.values(), Fraction(0))

    def _spend(self, row: Row) -> None:
        self.tick()
        self.work += sum(1 + (share.denominator.bit_length() // 256) ** 2 for share in row.values())
        if self.work > _WORK:
            raise _TooLarge
