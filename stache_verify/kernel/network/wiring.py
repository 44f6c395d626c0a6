"""A network together with its encoding, which must be an affine function from a state's features to the input."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import extras
from ..arrays import Floats, Ints, States
from .graph import Network


class Recalled(NamedTuple):
    """Inputs that are looked up by a factor's code: a policy's memory in each row of a log.

    The factor in `column` is the row's number. The inputs are not linear in it, so a box must fix it to one code.
    """

    column: int
    places: Ints  # which of the network's inputs are looked up. The wiring's offset and matrix are zero there
    table: Floats  # (codes, places)


@dataclass(frozen=True, eq=False)
class Wiring:
    """Up to its cast to float32, the network's input is `offset + features @ matrix`.

    The first features are the codes of the `linear` factors. The `tabled` factors follow, one-hot: each has a feature
    for each of its codes, which is 1 for the code that it takes and 0 for the others.
    """

    network: Network
    offset: Floats
    matrix: Floats
    linear: Ints
    tabled: tuple[tuple[int, slice], ...]  # (the factor's column, its features)
    whole: tuple[int, ...] = ()  # the factors that the policy casts to integers: the graph holds only at whole values
    recalled: Recalled | None = None
    # A policy's initial memory. If there is one, the last features are the memory, and the last outputs the next
    # memory.
    first_memory: tuple[float, ...] = ()

    def inputs(self, states: States) -> Floats:
        """The network's input for each state, in float64."""
        inputs = self.offset + states[:, self.linear] @ self.matrix[: len(self.linear)]
        for column, features in self.tabled:
            inputs += self.matrix[features][states[:, column].astype(np.int64, copy=False)]
        if (recalled := self.recalled) is not None:
            inputs[:, recalled.places] += recalled.table[states[:, recalled.column].astype(np.int64)]
        return inputs

    def batch(self, numbers: int, least: int = 8, most: int = 512) -> int:
        """How many sets to bound at a time, if the linear forms of one layer are to hold about so many numbers."""
        widest = max(node.width for node in self.network.nodes)
        return int(np.clip(numbers // (widest * len(self.matrix)), least, most))

    def beside(self, other: "Wiring", gaps: bool = True) -> "Wiring":
        """Both networks on one state. This one's outputs come first, then the other's. See `twins.py` for `gaps`."""
        return extras.twins.wired_beside(self, other, gaps)

    @cached_property
    def digest(self) -> bytes:
        """Two wirings with the same digest have the same bounds."""
        return extras.ledger.digest_of(self)
