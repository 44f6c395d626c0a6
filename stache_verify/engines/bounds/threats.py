"""What bounds must rule out in a cell, in one form that serves every goal.

A threat is one way for the policy's outputs to be bad. A remedy for it is a linear claim on the outputs that rules it
out: that a head's leader (the action expected to win) beats a given rival, or that the outputs lie in a half-space. A
threat is live in a cell if it must be ruled out there. The cell is closed when each live threat has a remedy that is
proved throughout it. In the terms of logic, each threat gives a clause that must hold, whose literals are its remedies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, Ints, Mask
from stache_verify.kernel.heads import head_columns
from stache_verify.kernel.network.enclosure import Claims

_NEVER = -1e30  # the constant of a claim that cannot hold

_Numbers = TypeVar("_Numbers", int, Ints)


class Demand(NamedTuple):
    """The claims for some cells, with a group for each live threat. One claim of each group must be proved."""

    claims: Claims
    groups: Ints  # (groups, most remedies): the indices of each group's claims. Groups may share a claim
    remedies: Ints  # for each claim, the number of its remedy
    leaders: Ints  # (cells, heads)


@dataclass(frozen=True)
class Threats:
    """The threats (ways to be bad) in some cells, each with its remedies (linear claims that rule it out).

    Remedies are numbered: first one for each score, which says that its action is beaten; then the half-spaces `weights
    · outputs + constants > 0`; and last, as padding, one that never holds. An array with a row for each cell may have
    just one row, which then serves them all.
    """

    heads: tuple[int, ...]  # the number of actions of each head; a plain action is one head, and a controller has none
    remedies: Ints  # (threats, most remedies): the numbers of each threat's remedies, padded
    live: Mask  # (cells, threats)
    weights: Floats  # (cells, half-spaces, outputs)
    constants: Floats  # (cells, half-spaces)
    loose: Floats | None = None  # (cells, factors): how much each factor's range in the cell weakens the half-spaces
    numbers: Ints | None = None  # (half-spaces,): if these are only some of the goal's, the number of each among all

    @classmethod
    def of(cls, heads: Sequence[int], remedies: Sequence[Sequence[int]], weights: Floats, constants: Floats) -> Self:
        """Threats that are live in every cell, with the same (half-spaces, outputs) weights in each."""
        table = np.full((len(remedies), max([1, *map(len, remedies)])), sum(heads) + len(constants))
        for row, own in zip(table, remedies, strict=True):
            row[: len(own)] = own
        return cls(tuple(heads), table, np.ones((1, len(table)), bool), weights[None], constants[None])

    @classmethod
    def of_actions(cls, heads: Sequence[int], remedies: Sequence[Sequence[int]]) -> Self:
        return cls.of(heads, remedies, np.zeros((0, sum(heads))), np.zeros(0))

    def __getitem__(self, rows: Array | slice) -> Self:
        parts = {name: getattr(self, name) for name in ("live", "weights", "constants", "loose")}
        return replace(self, **{name: part[rows] for name, part in parts.items() if part is not None and len(part) > 1})

    @property
    def remedy_count(self) -> int:
        return sum(self.heads) + self.constants.shape[1] + 1

    def is_half_space(self, remedies: Ints) -> Mask:
        return (sum(self.heads) <= remedies) & (remedies < self.remedy_count - 1)

    def as_signs(self, remedies: Ints) -> Ints:
        """These remedies, which must be half-spaces, as a certificate lists them."""
        halves = remedies - sum(self.heads)
        return _as_sign(halves if self.numbers is None else self.numbers[halves])

    def fingerprint(self) -> list[bytes]:
        arrays = (np.array(self.heads), self.remedies, self.live, self.weights, self.constants)
        return [type(self).__name__.encode(), *(array.tobytes() for array in arrays)]

    def choose(self, outputs: Floats) -> tuple[Ints, Mask]:
        """For cells with these typical outputs: each head's leader, and the threats that are live.

        The leader is the action with the highest score, leaving out any that a live threat needs to be beaten.
        """
        live = np.broadcast_to(self.live, (len(outputs), len(self.remedies)))
        barred = np.zeros((len(outputs), self.remedy_count), bool)
        rows, threats = np.nonzero(live & (self.remedies[:, 1:] == self.remedy_count - 1).all(axis=1))
        barred[rows, self.remedies[threats, 0]] = True
        scores = sum(self.heads)
        return self._best(np.where(barred[:, :scores], -np.inf, outputs[:, :scores])), live

    def demand(self, outputs: Floats, gaps: Floats) -> Demand:
        """The claims for cells with these typical outputs. In each cell, a leader must win by its entry in `gaps`."""
        leaders, live = self.choose(outputs)
        owners, threats = np.nonzero(live)
        wanted = owners[:, None] * self.remedy_count + self.remedies[threats]
        distinct, groups = np.unique(wanted, return_inverse=True)
        rows, remedies = np.divmod(distinct, self.remedy_count)
        claims = self._claims(rows, remedies, leaders, gaps)
        return Demand(claims, groups.reshape(wanted.shape), remedies, leaders)

    def margins(self, outputs: Floats) -> tuple[Floats, Floats]:
        """At single points: the margin by which the worst live threat is avoided, and its best remedy's weights."""
        (leaders, live), rows, scores = self.choose(outputs), np.arange(len(outputs)), sum(self.heads)
        if not len(self.remedies):
            return np.full(len(outputs), np.inf), np.zeros(outputs.shape)
        values = np.full((len(outputs), self.remedy_count), _NEVER)
        leading = leaders[:, self._head_of]
        values[:, :scores] = np.where(
            leading == np.arange(scores), _NEVER, outputs[rows[:, None], leading] - outputs[:, :scores]
        )
        values[:, scores:-1] = (self.weights @ outputs[:, :, None])[:, :, 0] + self.constants
        escaped = values[:, self.remedies[:, 0]]
        for remedies in self.remedies.T[1:]:
            np.maximum(escaped, values[:, remedies], out=escaped)
        escaped[~live] = np.inf
        worst = self.remedies[escaped.argmin(axis=1)]
        best = worst[rows, values[rows[:, None], worst].argmax(axis=1)]
        return escaped.min(axis=1), self._claims(rows, best, leaders, np.zeros(len(rows))).weights

    def entry(self, leaders: Ints, proved: Mask) -> list[list[int]]:
        """The lists in a closed cell's certificate entry, given which remedies were proved there.

        The first has, for each head with a beaten action, the leader and then the actions that it is not shown to beat.
        If there are half-spaces, a second lists the proved ones.
        """
        actions, shown = [], proved.tolist()
        for leader, part in zip(leaders.tolist(), head_columns(self.heads), strict=True):
            if any(shown[part]):
                actions += [leader, *(a for a in range(part.start, part.stop) if not shown[a] and a != leader)]
        if not self.constants.shape[1]:
            return [actions]
        halves = [half for half, holds in enumerate(shown[sum(self.heads) : -1]) if holds]
        halves = halves if self.numbers is None else self.numbers[halves].tolist()
        return [actions, list(map(_as_sign, halves))]

    @property
    def _head_of(self) -> Ints:
        return np.repeat(np.arange(len(self.heads)), self.heads)

    def _best(self, scores: Floats) -> Ints:
        best = [part.start + scores[:, part].argmax(axis=1) for part in head_columns(self.heads)]
        return np.array(best, np.int64).reshape(len(self.heads), len(scores)).T

    def _claims(self, rows: Ints, remedies: Ints, leaders: Ints, gaps: Floats) -> Claims:
        weights, constants = np.zeros((len(rows), self.weights.shape[2])), np.full(len(rows), _NEVER)
        scores = sum(self.heads)
        beaten = np.flatnonzero(remedies < scores)
        rivals = remedies[beaten]
        leader = leaders[rows[beaten], self._head_of[rivals]]
        weights[beaten, leader] += 1
        weights[beaten, rivals] -= 1
        constants[beaten] = np.where(leader == rivals, _NEVER, -gaps[rows[beaten]])
        halves = np.flatnonzero(self.is_half_space(remedies))
        own = remedies[halves] - scores
        weights[halves] = self.weights[rows[halves] % len(self.weights), own]
        constants[halves] = self.constants[rows[halves] % len(self.constants), own]
        return Claims(rows, weights, constants)


def _as_sign(half: _Numbers) -> _Numbers:
    """A certificate lists the half-space number 2i - 1 as i, and number 2i - 2 as -i."""
    return (half // 2 + 1) * (2 * (half % 2) - 1)


class AnyOtherAction(Threats):
    """Requires the policy to take one action throughout each cell: the best at the cell's typical outputs."""

    @classmethod
    def among(cls, heads: Sequence[int]) -> Self:
        return cls.of_actions(heads, [[score] for score in range(sum(heads))])

    def choose(self, outputs: Floats) -> tuple[Ints, Mask]:
        leaders = self._best(outputs)
        return leaders, leaders[:, self._head_of] != np.arange(sum(self.heads))

    def entry(self, leaders: Ints, proved: Mask) -> list[list[int]]:
        return [leaders.tolist()]


class AnyMove(Threats):
    """Requires each control to stay within its tolerance. Its leaders are move numbers, as in `Controls.move_name`.

    Each control has four half-spaces: it has not fallen, it has not risen, it has fallen, and it has risen.
    """

    @classmethod
    def beyond(cls, tolerances: Sequence[float], differences: Floats, origins: Floats) -> Self:
        """The change of control j is `differences[j] · outputs - origins[j]`."""
        signs, allowed = np.array([1, -1, -1, 1]), np.array([1, 1, -1, -1])
        weights = (differences[:, None] * signs[:, None]).reshape(4 * len(origins), -1)
        constants = (np.outer(tolerances, allowed) - np.outer(origins, signs)).ravel()
        return cls.of((), [[half] for half in range(len(constants))], weights, constants)

    def choose(self, outputs: Floats) -> tuple[Ints, Mask]:
        moves = self._moves(outputs)[:, None]
        control, kind = np.divmod(np.arange(len(self.remedies)), 4)
        stays = (kind < 2) & ((moves == 0) | (control < (moves - 1) // 2))
        return moves, stays | ((kind >= 2) & (2 * control + kind - 1 == moves))

    def entry(self, leaders: Ints, proved: Mask) -> list[list[int]]:
        return [leaders.tolist()]

    def _moves(self, outputs: Floats) -> Ints:
        return np.zeros(len(outputs), np.int64)


class AnyOtherMove(AnyMove):
    """Requires the controls to make the same move (or none) throughout each cell as at the cell's typical outputs."""

    def _moves(self, outputs: Floats) -> Ints:
        held = outputs @ self.weights[0].T + self.constants > 0
        moved = held.reshape(len(outputs), -1, 4)[:, :, 2:].reshape(len(outputs), -1)
        return np.where(moved.any(axis=1), moved.argmax(axis=1) + 1, 0)
