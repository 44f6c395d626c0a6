"""A network together with its encoding, which must be an affine function from a state's features to the input."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, States
from .graph import Network, Node, Unreadable
from .operations import Operation
from .twins import beside


class Recalled(NamedTuple):
    """Inputs that are looked up by a factor's code: a policy's memory in each row of a log.

    That factor has no features, so no set of inputs may hold two of its codes.
    """

    column: int
    places: Ints  # among the network's inputs. The offset and the matrix are zero there
    table: Floats  # (codes, places)

    def add_to(self, inputs: Floats, states: States) -> Floats:
        inputs[:, self.places] += self.table[states[:, self.column].astype(np.int64)]
        return inputs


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
    # If not empty: the last features are a policy's memory, which starts as this, and the last outputs its next value.
    first_memory: tuple[float, ...] = ()

    def inputs(self, states: States) -> Floats:
        """The network's input for each state, in float64."""
        inputs = self.offset + states[:, self.linear] @ self.matrix[: len(self.linear)]
        for column, features in self.tabled:
            inputs += self.matrix[features][states[:, column].astype(np.int64, copy=False)]
        return inputs if self.recalled is None else self.recalled.add_to(inputs, states)

    def batch(self, numbers: int, least: int = 8, most: int = 512) -> int:
        """How many sets to bound at a time, if the linear forms of one layer are to hold about so many numbers."""
        widest = max(node.width for node in self.network.nodes)
        return int(np.clip(numbers // (widest * len(self.matrix)), least, most))

    def beside(self, other: "Wiring", gaps: bool = True) -> "Wiring":
        """Both networks on one state. This one's outputs come first, then the other's. See `twins.py` for `gaps`."""
        if self.linear.tolist() != other.linear.tolist() or self.tabled != other.tabled or other.recalled:
            raise Unreadable("the two policies see the factors in different ways")
        offset, matrix = np.append(self.offset, other.offset), np.hstack((self.matrix, other.matrix))
        whole = tuple(sorted({*self.whole, *other.whole}))
        network = beside(self.network, other.network, gaps)
        return replace(self, network=network, offset=offset, matrix=matrix, whole=whole)

    def with_codes(self, divisors: Mapping[int, int]) -> "Wiring":
        """With more outputs: the codes of some linear factors, each divided by a power of two."""
        if not divisors:
            return self
        matrix = np.zeros((len(self.matrix), len(divisors)))
        for place, (column, divisor) in enumerate(divisors.items()):
            matrix[self.linear.tolist().index(column), place] = 1 / divisor
        codes = replace(self, network=Network(Node(len(divisors))), offset=np.zeros(len(divisors)), matrix=matrix)
        return self.beside(codes, gaps=False)

    @cached_property
    def digest(self) -> bytes:
        """Two wirings with the same digest have the same bounds."""
        network, digest = self.network, hashlib.sha256()
        places = {node: place for place, node in enumerate(network.nodes)}
        parts: list[object] = [self.offset, self.matrix, self.linear, self.tabled, network.softmax, network.stretch]
        parts += [*(self.recalled or ()), *self.first_memory]
        parts += [(node.operation, [places[operand] for operand in node.operands]) for node in network.nodes[1:]]
        for piece in _as_bytes(parts):
            digest.update(piece)
        return digest.digest()


def _as_bytes(part: object) -> Iterator[bytes | memoryview]:
    """All that a value holds. Containers and operations are taken apart, since `repr` would shorten their arrays."""
    if isinstance(part, np.ndarray):
        yield f"{part.dtype}{part.shape}".encode()
        yield np.ascontiguousarray(part).data
    elif isinstance(part, Operation):
        yield from _as_bytes([type(part), *(getattr(part, setting.name) for setting in fields(part))])
    elif isinstance(part, list | tuple):
        yield f"{len(part)} parts;".encode()
        for inner in part:
            yield from _as_bytes(inner)
    else:
        yield f"{part!r};".encode()
