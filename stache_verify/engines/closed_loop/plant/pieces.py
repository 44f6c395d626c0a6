"""The initial box, halved again and again into pieces."""

from dataclasses import dataclass

import numpy as np

from stache_verify.engines.closed_loop.plant.loop import Limits
from stache_verify.engines.closed_loop.plant.sets import Sets
from stache_verify.space.arrays import Array, Floats, Ints

WHOLE = -1  # in the tree of splits, in place of the factor along which a piece is halved
FINEST = 2.0**-40  # of a factor's initial range


@dataclass(frozen=True)
class Pieces:
    """One level of the tree. `middle` and `half` are shares of each factor's initial range."""

    middle: Floats
    half: Floats

    @staticmethod
    def whole(width: int) -> "Pieces":
        return Pieces(np.full((1, width), 0.5), np.full((1, width), 0.5))

    def __len__(self) -> int:
        return len(self.middle)

    def __getitem__(self, rows: Array | slice) -> "Pieces":
        return Pieces(self.middle[rows], self.half[rows])

    @property
    def shares(self) -> Floats:
        return (2 * self.half).prod(axis=1)

    def halved(self, factors: Ints) -> "Pieces":
        """The next level: for each piece that is not left WHOLE, its lower half and then its upper half."""
        split = self[factors != WHOLE]
        move = split.half / 2 * np.eye(self.half.shape[1])[factors[factors != WHOLE]]
        middle = np.stack([split.middle - move, split.middle + move], axis=1).reshape(-1, self.half.shape[1])
        return Pieces(middle, np.repeat(split.half - move, 2, axis=0))

    def sets(self, initial: Limits) -> Sets:
        low, high = np.array(initial, float).T
        edges = (self.half * (high - low))[:, None] * np.eye(len(low))
        size = np.broadcast_to(np.abs(low) + np.abs(high), self.half.shape)
        return Sets.spanned(low + self.middle * (high - low), edges, size)


def even_pieces(lengths: Floats, longest: float, most: int) -> tuple[Pieces, list[int]]:
    """The longest side is halved until none is longer than `longest`. Also gives the tree's levels above the pieces."""
    pieces = Pieces.whole(len(lengths))
    splits: list[int] = []
    while 2 * len(pieces) <= most and (sides := 2 * pieces.half[0] * lengths).max() > longest:
        factors = np.full(len(pieces), sides.argmax())
        pieces, splits = pieces.halved(factors), splits + factors.tolist()
    return pieces, splits
