"""The inputs of a network over the sets of a plant, which are zonotopes of its state."""

import numpy as np

from ..arrays import Floats, Ints
from .inputs import Zonotope
from .rounding import own_rounding
from .wiring import Wiring


def zonotope_inputs(wiring: Wiring, centre: Floats, generators: Floats) -> Zonotope:
    """The inputs for the wiring's features `centre[i] + e @ generators[i]`, with each e from -1 to 1."""
    extent = np.abs(centre) + np.abs(generators).sum(axis=1)
    scale = np.abs(wiring.offset) + extent @ np.abs(wiring.matrix)
    base, terms = wiring.offset + centre @ wiring.matrix, sum(generators.shape[1:])
    if generators.shape[1] > 3 * generators.shape[2]:
        return DenseZonotope(base, wiring.matrix[None], scale, terms, generators)
    return Zonotope(base, generators @ wiring.matrix, scale, terms)


class DenseZonotope(Zonotope):
    """A zonotope with many more generators than dimensions. Its moves are `e @ generators`, with each e from -1 to 1.

    A bound then carries a coefficient for each dimension through the layers, not one for each generator. It uses the
    generators only to find a linear function's range.
    """

    def __init__(self, base: Floats, forms: Floats, scale: Floats, terms: int, generators: Floats) -> None:
        super().__init__(base, forms, scale, terms)
        self._generators, self._reach = generators, np.einsum("igf->if", np.abs(generators))[:, None]

    def box_range(self, forms: Floats) -> tuple[Floats, Floats]:
        """How far each linear function can fall and rise in the zonotope itself, which is tighter than in a box."""
        moves = self._generators @ forms
        reach = np.ones(moves.shape[1]) @ np.abs(moves, out=moves)
        reach += own_rounding(self.term_sizes(forms, reach), self.terms)
        return reach, reach

    def term_sizes(self, forms: Floats, spread: Floats) -> Floats:
        """A bound on the summed sizes of each function's terms. They may cancel, so it can far exceed `spread`."""
        return np.asarray(2 * (self._reach @ np.abs(forms))[:, 0])

    def on_generators(self, rows: Ints, coefficients: Floats) -> Floats:
        each = np.count_nonzero(rows == rows[:1]) or 1  # consecutive rows of one set share a matrix product
        each = each if np.array_equal(np.repeat(rows[::each], each), rows) else 1
        found = coefficients.reshape(-1, each, coefficients.shape[1]) @ self._generators[rows[::each]].mT
        return np.asarray(found.reshape(len(rows), self._generators.shape[1]))
