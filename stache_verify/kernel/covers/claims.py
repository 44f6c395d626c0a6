"""Step 6: what a bounded cell lists becomes linear claims on a graph, all of which must hold.

A cell's claims come in this order: one for each beaten action, by the place of its score, and
then one for each sign, as listed.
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
    leads: Mask  # the claims that one score beats another

    @staticmethod
    def linear(wiring: Wiring, claims: Claims) -> "Obligations":
        return Obligations(wiring, claims, np.zeros(len(claims.rows), bool))

    def plus(self, claims: Claims) -> "Obligations":
        """With further claims, none of which is about a lead."""
        leads = np.append(self.leads, np.zeros(len(claims.rows), bool))
        return Obligations(self.wiring, self.claims.plus(claims), leads)


def flattened(listed: Listed) -> tuple[Ints, Ints]:
    """Every number, after the row of its cell."""
    rows = np.repeat(np.arange(len(listed)), [len(numbers) for numbers in listed])
    return rows, np.array([number for numbers in listed for number in numbers], np.int64)


def contenders(heads: Sequence[int], listed: Listed) -> tuple[Mask, Ints]:
    """(cells, scores): the actions that may win, and the leader of each one's head.

    The first that is listed of a head is its leader. If none is, any of them may win.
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
    """That each leader beats the actions of its head that are not listed."""
    possible, leaders = contenders(heads, listed)
    rows, rivals = np.nonzero(~possible)
    weights, each = np.zeros((len(rows), wiring.network.width)), np.arange(len(rows))
    weights[each, leaders[rows, rivals]], weights[each, rivals] = 1, -1
    return Obligations(wiring, Claims(rows, weights, np.zeros(len(rows))), np.ones(len(rows), bool))
