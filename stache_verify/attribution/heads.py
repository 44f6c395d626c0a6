"""The actions of a game. An action combines one choice for each head, and its score is the sum of theirs.

For logits that is the combination's own logit. A game about one head counts that head's score alone. A plain action
counts as one head, and so does a list of controls.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stache_verify.attribution.game import Game
from stache_verify.kernel.arrays import Floats, Ints, Mask
from stache_verify.kernel.heads import head_actions, head_columns


@dataclass(frozen=True)
class Combinations:
    sizes: tuple[int, ...]
    head: int | None  # the head that is explained, or None for all

    @cached_property
    def parts(self) -> Ints:
        """(combinations, heads): each head's action."""
        return head_actions(np.arange(np.prod(self.sizes)), self.sizes)

    @cached_property
    def _columns(self) -> Ints:
        """(combinations, heads): the column of the joined scores that holds each head's action."""
        return self.parts + [columns.start for columns in head_columns(self.sizes)]

    @property
    def _counted(self) -> Ints:
        return self._columns if self.head is None else self._columns[:, [self.head]]

    def scores(self, joined: Floats) -> Floats:
        return np.asarray(joined[self._counted].sum(axis=1))

    def allowed(self, joined: Mask) -> Mask:
        return np.asarray(joined[self._columns].all(axis=1))

    def rivals_of(self, action: int) -> Mask:
        """The action itself and those that it is compared with. The other heads keep their actions."""
        differs = self.parts != self.parts[action]
        return np.ones(len(differs), bool) if self.head is None else ~np.delete(differs, self.head, axis=1).any(axis=1)

    def outcome(self, actions: Ints) -> Ints:
        """The part of each action that `--indicator` compares: all of it, or the explained head's choice."""
        return actions if self.head is None else self.parts[actions, self.head]

    def weighing(self, game: Game) -> tuple[Ints, Floats]:
        """The game, as columns of the joined scores and their weights."""
        columns = self._counted[game.actions]
        weights = np.bincount(columns.ravel(), np.repeat(game.weights, columns.shape[1]))
        return np.flatnonzero(weights), weights[weights != 0]
