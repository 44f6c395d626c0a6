"""Step 6: the actions and signs that a bounded cell lists become linear claims on a graph, which must all hold.

A cell lists the actions that may be taken in it. The first one is its leader, which must beat every action that is not
listed. A cell's claims come in this order: one for each such beaten action, by the index of its score, and then one for
each listed sign (see `signs.py`).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Ints, Mask
from ..heads import head_columns
from ..network.enclosure import Claims
from ..network.wiring import Wiring
from ..reading import require

Listed = list[list[int]]  # one list for each cell


class Obligations(NamedTuple):
    """The claims that must be proved about one graph."""

    wiring: Wiring
    claims: Claims
    leads: Mask  # which claims say that one action's score beats another's
    joined: Mask | None = None  # which claims are joined to the one before by "or", forming a clause

    @staticmethod
    def linear(wiring: Wiring, claims: Claims) -> "Obligations":
        return Obligations(wiring, claims, np.zeros(len(claims.rows), bool))

    def plus(self, claims: Claims, joined: Mask | None = None) -> "Obligations":
        """These obligations and further claims, none of which says that one action's score beats another's."""
        none = np.zeros(len(claims.rows), bool)
        earlier = np.zeros_like(self.leads) if self.joined is None else self.joined
        joined = np.append(earlier, none if joined is None else joined)
        return Obligations(self.wiring, self.claims.plus(claims), np.append(self.leads, none), joined)


def flattened(listed: Listed) -> tuple[Ints, Ints]:
    """All the listed numbers in one array: (the row of each number's cell, the numbers)."""
    rows = np.repeat(np.arange(len(listed)), [len(numbers) for numbers in listed])
    return rows, np.array([number for numbers in listed for number in numbers], np.int64)


def contenders(heads: Sequence[int], listed: Listed) -> tuple[Mask, Ints]:
    """Two (cells, actions) arrays: whether each action may be taken, and the leader of that action's head.

    A head's leader is the first of its actions that the cell lists. If the cell lists none, any of them may be taken.
    """
    rows, scores = flattened(listed)
    require(((scores >= 0) & (scores < sum(heads))).all(), "a cell lists an unknown action")
    possible = np.ones((len(listed), sum(heads)), bool)
    leaders = np.zeros(possible.shape, np.int64)
    for head in head_columns(heads):
        own = np.flatnonzero((head.start <= scores) & (scores < head.stop))
        cells, first = np.unique(rows[own], return_index=True)
        possible[cells, head], leaders[cells, head] = False, scores[own[first], None]
    possible[rows, scores] = True
    return possible, leaders


def leading(heads: Sequence[int], listed: Listed, wiring: Wiring) -> Obligations:
    """The claims that each leader beats the actions of its head that are not listed."""
    possible, leaders = contenders(heads, listed)
    rows, rivals = np.nonzero(~possible)
    weights, each = np.zeros((len(rows), wiring.network.width)), np.arange(len(rows))
    weights[each, leaders[rows, rivals]], weights[each, rivals] = 1, -1
    return Obligations(wiring, Claims(rows, weights, np.zeros(len(rows))), np.ones(len(rows), bool))
