"""The actions of a game. An action combines one choice for each head, and its score is the sum of theirs.

If the scores are logits, that sum is the logit of the combination. When one head is explained, only its score counts.
A policy without heads is treated as having one. The "joined scores" are all heads' scores, concatenated in order.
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
        """Each head's action in each combination, as an array of shape (combinations, heads)."""
        return head_actions(np.arange(np.prod(self.sizes)), self.sizes)

    @cached_property
    def _columns(self) -> Ints:
        """Like `parts`, but with each head's action given as its column in the joined scores."""
        return self.parts + [columns.start for columns in head_columns(self.sizes)]

    @property
    def _counted(self) -> Ints:
        return self._columns if self.head is None else self._columns[:, [self.head]]

    def scores(self, joined: Floats) -> Floats:
        return np.asarray(joined[self._counted].sum(axis=1))

    def allowed(self, joined: Mask) -> Mask:
        return np.asarray(joined[self._columns].all(axis=1))

    def rivals_of(self, action: int) -> Mask:
        """A mask of `action` and those it is compared with: all, or those that differ only in the explained head."""
        differs = self.parts != self.parts[action]
        return np.ones(len(differs), bool) if self.head is None else ~np.delete(differs, self.head, axis=1).any(axis=1)

    def outcome(self, actions: Ints) -> Ints:
        """The part of each action that `--indicator` compares: all of it, or the explained head's choice."""
        return actions if self.head is None else self.parts[actions, self.head]

    def weighing(self, game: Game) -> tuple[Ints, Floats]:
        """The columns of the joined scores that the game sums, and the weight of each."""
        columns = self._counted[game.actions]
        weights = np.bincount(columns.ravel(), np.repeat(game.weights, columns.shape[1]))
        return np.flatnonzero(weights), weights[weights != 0]
