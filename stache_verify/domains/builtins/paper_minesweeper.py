"""Minesweeper as the Counterfactual Shapley Values paper has it: 4 by 4, with 2 mines and no flood fill.

A state is the board that the player sees. All placements of the mines that fit it are equally likely, so the board
alone decides the probabilities of what follows. Opening a mine ends the game and leaves the board unchanged.
"""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from stache_verify.domains.arguments import Arguments
from stache_verify.domains.domain import Domain
from stache_verify.domains.dynamics.transitions import Dynamics, Transitions
from stache_verify.kernel.arrays import Floats, Ints, Mask, States, distinct
from stache_verify.space.factor import Factor

_MINES, _LOSS = 2, -20.0
_UNOPENED = 3  # codes 0 to 2 count adjacent mines; on a board 3 is unopened, and in `_hidden` it is a mine
_LABELS = ("0", "1", "2", "unopened")


class _Minesweeper(Domain):
    def available_actions(self, state: States) -> Mask:
        """The unopened squares. The measure ACD compares the action with these only."""
        return np.asarray(state == _UNOPENED)


class _Odds(Dynamics):
    origin = "The dynamics are those of the built-in Minesweeper: the mines are uniform among the placements that fit."

    def __init__(self, side: int) -> None:
        self._squares = side * side
        row, col = np.divmod(np.arange(self._squares), side)
        touching = np.maximum(abs(row - row[:, None]), abs(col - col[:, None])) == 1
        mined = np.array([np.isin(range(self._squares), pair) for pair in combinations(range(self._squares), _MINES)])
        self._hidden = np.where(mined, _UNOPENED, mined.astype(int) @ touching)  # (placements, squares)
        # Bit sets of mine placements, by square and code. `_hides` has those that put that code under the square, and
        # `_fits` those that agree with a board showing that code there: all of them, if the square is unopened.
        hides = np.zeros((self._squares, len(_LABELS), 128), bool)
        hides[:, :, : len(mined)] = self._hidden.T[:, None, :] == np.arange(len(_LABELS))[:, None]
        self._hides = np.packbits(hides, axis=2).view(np.uint64)
        self._fits = self._hides.copy()
        self._fits[:, _UNOPENED] = np.bitwise_or.reduce(self._hides, axis=1)

    def initial(self) -> tuple[States, Floats]:
        return np.full((1, self._squares), _UNOPENED), np.ones(1)

    def step(self, states: States, actions: Ints) -> Transitions:
        fitting = self._fits[0].take(states[:, 0], axis=0)
        for square in range(1, self._squares):
            fitting &= self._fits[square].take(states[:, square], axis=0)
        bits = np.bitwise_count(fitting[:, None] & self._hides.take(actions, axis=0))
        ways = bits[..., 0].astype(np.int64) + bits[..., 1]
        # Reopening a square counts as hitting a mine, and so does any move on a board that no placement fits.
        ways[(states[np.arange(len(states)), actions] != _UNOPENED) | ~ways.any(axis=1)] = 0, 0, 0, 1
        source, shown = np.nonzero(ways)
        successors, safe = states[source], shown != _UNOPENED
        successors[np.flatnonzero(safe), actions[source[safe]]] = shown[safe]
        last = ((states == _UNOPENED).sum(axis=1) == _MINES + 1)[source]
        probability = ways[source, shown] / ways.sum(axis=1)[source]
        return Transitions(source, successors, probability, np.where(safe, 0, _LOSS), ~safe | last)

    def reachable_ranks(self) -> Ints:
        """Every board on which a game can go on: a placement, with some but not all of its safe squares opened."""
        return self._reachable

    @cached_property
    def _reachable(self) -> Ints:
        strides = len(_LABELS) ** np.arange(self._squares)[::-1]
        boards = []
        for hidden in self._hidden:
            ranks = np.array([_UNOPENED * strides.sum()])
            for change in ((hidden - _UNOPENED) * strides)[hidden != _UNOPENED]:
                ranks = np.concatenate((ranks, ranks + change))
            boards.append(ranks[:-1])
        return distinct(np.concatenate(boards))


def minesweeper(arguments: Arguments) -> Domain:
    side = arguments.whole("size", 4, 2, 4)
    squares = [f"r{row}c{col}" for row in range(side) for col in range(side)]

    def terminal_value(board: Any) -> float:
        return 0.0 if sum(value == "unopened" for value in board.values()) == _MINES else _LOSS

    return _Minesweeper(
        [Factor.categorical(square, _LABELS) for square in squares],
        ["vector", "one_hot"],
        actions=[f"open_{square}" for square in squares],
        dynamics=_Odds(side),
        terminal_value=terminal_value,
        discount=0.99,
    )
