"""A network's input as an affine function of a state's features, which is what bounds need of an encoding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.network.graph import Network
from stache_verify.space.arrays import Array, Floats, Ints, States
from stache_verify.space.observation import Encoder
from stache_verify.space.space import Space

_MOST_FEATURES = 1024


@dataclass(frozen=True, eq=False)
class Wiring:
    """Up to its cast to float32, the input is `offset + features @ matrix`.

    The first features are the codes of the `linear` factors. Each factor in `tabled` then has one feature per code,
    which is 1 for the code that it takes and 0 for the others.
    """

    network: Network
    offset: Floats
    matrix: Floats
    linear: Ints
    tabled: tuple[tuple[int, slice], ...]  # (the factor's column, its features)

    def inputs(self, states: States) -> Floats:
        """In float64."""
        inputs = self.offset + states[:, self.linear] @ self.matrix[: len(self.linear)]
        for column, features in self.tabled:
            inputs += self.matrix[features][states[:, column]]
        return inputs

    def plain(self) -> dict[str, Any]:
        """The graph from a state's features to the outputs, as lists, dicts and arrays, for the kernel."""
        features = {"offset": self.offset, "matrix": self.matrix, "linear": self.linear, "tabled": list(self.tabled)}
        return self.network.plain() | features


def wire(network: Network, encoder: Encoder, space: Space) -> Wiring | str:
    """The wiring, or why there is none. `space` may have real factors where the encoder's has a grid."""
    if not encoder.separable:
        return f"the {encoder.name} encoding does not give each factor inputs of its own"
    if not all(np.isfinite(layer.weight).all() and np.isfinite(layer.bias).all() for layer in network.layers):
        return "some of its weights are not finite"
    entries = np.array([-1 if column is None else column for column in encoder.columns or ()], np.int64)
    entries = entries if network.order is None or not len(entries) else entries[network.order]
    direct = encoder.columns is not None and not network.one_hot
    linear = [i for i, factor in enumerate(space.factors) if direct and factor.numbers is None]
    others = [i for i in range(len(space)) if i not in linear]
    if space.reals[others].any():
        return f"the {encoder.name} encoding has no meaning between the grid points"
    if sum(space.factors[i].size for i in others) > _MOST_FEATURES:
        return f"its one-hot factors have more than {_MOST_FEATURES:,} values together"

    def inputs(states: States) -> Floats:
        observations: Array = encoder.encode(states)  # type: ignore[assignment]
        return network.inputs(observations).astype(np.float64)

    offset = inputs(np.zeros((1, len(space)), np.int64))[0]
    rows, tabled = [], []
    for i in linear:
        factor = space.factors[i]
        rows.append((entries == i) * float(factor.number(1) - factor.number(0)))
    for i in others:
        states = np.zeros((space.factors[i].size, len(space)), np.int64)
        states[:, i] = np.arange(len(states))
        table = inputs(states)
        tabled.append((i, slice(len(rows), len(rows) + len(states))))
        rows += list(table - table[0])
    for i in linear:
        offset[entries == i] = float(space.factors[i].low)
    return Wiring(network, offset, np.array(rows), np.array(linear, np.int64), tuple(tabled))
