"""The initial box, divided into pieces by a split tree. Each factor's range has `CODES` equal, closed parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..covers.splits import Entry, walk
from ..reading import require, vector
from .model import Limits
from .zonotopes import Zonotopes

CODES = 2**48
# The kinds of leaf. A proof has only PIECE, which is safe. A violating share also has failing and undecided pieces.
PIECE, FAILING, OPEN = ["piece"], ["fails"], ["open"]


@dataclass(frozen=True)
class InitialPieces:
    lo: Ints  # (n, factors): the index, among the `CODES` parts, at which each piece begins
    hi: Ints  # the index of each piece's last part

    @staticmethod
    def whole(width: int) -> "InitialPieces":
        return InitialPieces(np.zeros((1, width), np.int64), np.full((1, width), CODES - 1))

    @staticmethod
    def of(tree: object, width: int) -> "InitialPieces":
        return InitialPieces.sorted(tree, width, PIECE)[0]

    @staticmethod
    def sorted(tree: object, width: int, *kinds: Entry) -> list["InitialPieces"]:
        """The leaves of each of these kinds. The tree must have no others."""
        whole = InitialPieces.whole(width)
        leaves = list(walk(tree, whole.lo, whole.hi))
        require(all(entry in kinds for entry, _ in leaves), "the tree of pieces has an unknown step")
        every = InitialPieces(*np.array([(part.lo, part.hi) for _, part in leaves]).transpose(1, 0, 2))
        return [every[np.array([entry == kind for entry, _ in leaves])] for kind in kinds]

    @property
    def share(self) -> Fraction:
        """The share of the initial box's volume that these pieces fill."""
        return Fraction(sum(map(math.prod, (self.hi - self.lo + 1).tolist())), CODES ** self.lo.shape[1])

    def __len__(self) -> int:
        return len(self.lo)

    def __getitem__(self, rows: Ints | Mask | slice) -> "InitialPieces":
        return InitialPieces(self.lo[rows], self.hi[rows])

    @property
    def middle(self) -> Floats:
        """The middle of each piece, as a share of each factor's initial range. It is exact, and so is `half`."""
        return (self.lo + self.hi + 1) / (2 * CODES)

    @property
    def half(self) -> Floats:
        return (self.hi - self.lo + 1) / (2 * CODES)

    def sets(self, initial: Sequence[Limits]) -> Zonotopes:
        low, high = np.array(initial, float).T
        edges = (self.half * (high - low))[:, None] * np.eye(len(low))
        size = np.broadcast_to(np.abs(low) + np.abs(high), self.lo.shape)
        return Zonotopes.spanned(low + self.middle * (high - low), edges, size)


def tree_of_levels(splits: object, width: int) -> list[list[object]]:
    """The split tree in preorder, from the `splits` of a version 2 certificate.

    Those list the tree level by level. A node is -1 for a piece, or else the factor that is halved.
    """
    require(isinstance(splits, list), "`splits` is no list")
    nodes = vector(splits, "`splits`", len(splits), -1, width - 1)  # type: ignore[arg-type]
    lower = (2 * np.cumsum(nodes >= 0) - 1).tolist()  # where each node's children are, if it has any
    tree: list[list[object]] = []
    stack = [0]
    while stack:
        node = stack.pop()
        require(node < len(nodes) and len(tree) < len(nodes), "`splits` leaves out a branch")
        tree.append([*PIECE] if nodes[node] < 0 else ["split", int(nodes[node])])
        stack += () if nodes[node] < 0 else (lower[node] + 1, lower[node])
    require(len(tree) == len(nodes), "`splits` goes on past its tree")
    return tree
