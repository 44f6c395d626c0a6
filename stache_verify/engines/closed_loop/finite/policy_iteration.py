"""Lower and upper bounds on each node's probability with no step limit: policy iteration and iterative refinement.

Values are whole numbers of units of 1 / DENOMINATOR, and residuals are exact. Floats only propose corrections, so their
rounding can slow the search or make it fail, but cannot make a bound wrong. Solving the equations with a bias of a few
units a step, down or up, leaves room to round the solution and still meet each inequality.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from stache_verify.engines.closed_loop.finite.graph import Moves
from stache_verify.engines.closed_loop.finite.ranking import NEVER
from stache_verify.kernel.arrays import Array, Floats, Ints, Tick

DENOMINATOR = 2**80

# In units of 1 / DENOMINATOR: the bias added to each equation, and how far a residual may miss it. Rounding a
# correction moves a residual by at most one unit.
_BIAS, _SLACK = 3, 2
_CORRECTIONS = 100
_SMALL = 2000  # with up to this many unknowns, an LU factorisation is cheap whatever its fill-in
_SMALL_BLOCK = 32
_KRYLOV_STEPS = 300


class Refinement:
    """Solves for the probabilities that lie strictly between 0 and 1.

    `moves` are the choices of those nodes. `risk` is each node's fewest steps to a node with probability 0.
    """

    def __init__(self, moves: Moves, weights: Array, risk: Ints, tick: Tick) -> None:
        self.moves, self.weights, self.tick = moves, weights, tick
        self.totals, self.nodes = np.add.reduceat(weights, moves.starts), moves.owner[moves.firsts]
        self.floor, self.ceiling = (
            mask.astype(int).astype(object) * DENOMINATOR for mask in (risk == NEVER, risk != 0)
        )
        # The first strategy heads straight for failure. One that loops for long gives ill-conditioned equations.
        self.chosen = self._least(
            np.minimum.reduceat(np.where(risk == NEVER, len(risk), risk)[moves.target], moves.starts)
        )
        self._solve: Callable[[Floats], Floats] | None = None
        self._direct = False

    def bounds(self) -> tuple[Array, Array]:
        """(lower, upper) numerators for all nodes. A bound that does not converge is 0 or 1 at the undecided nodes."""
        upper = self._converge(self.floor.copy(), _BIAS) if len(self.nodes) else None
        lower = None if upper is None else self._converge(upper.copy(), -_BIAS)
        return (
            self.floor if lower is None else np.maximum(lower, 0),
            self.ceiling if upper is None else np.minimum(upper, DENOMINATOR),
        )

    def _converge(self, values: Array, bias: int) -> Array | None:
        moves = self.moves
        for correction in range(_CORRECTIONS):
            self.tick()
            expected = np.add.reduceat(self.weights * values[moves.target], moves.starts)
            residual = ((expected - self.totals * values[moves.owner]) / self.totals).astype(float) + bias
            best = self._least(residual)
            if (np.abs(residual[best]) <= _SLACK).all():
                return values
            if correction and (better := residual[best] < residual[self.chosen] - 0.5).any():
                self.chosen, self._solve = np.where(better, best, self.chosen), None
            try:
                self._solve = self._solve or self._solver()
                change = self._solve(residual[self.chosen])
            except RuntimeError:  # singular, as far as floats can tell
                return None
            if not (np.abs(change) < 2.0**20 * DENOMINATOR).all():
                return None
            values[self.nodes] += np.array([round(amount) for amount in change.tolist()], object)
        return None

    def _least(self, scores: Array) -> Ints:
        """Each node's first choice with the least score."""
        firsts = self.moves.firsts
        least = np.repeat(np.minimum.reduceat(scores, firsts), np.diff(firsts, append=len(scores)))
        return np.minimum.reduceat(np.where(scores == least, np.arange(len(scores)), len(scores)), firsts)

    def _matrix(self) -> Any:
        """I - P under the chosen moves. The diagonal sums the outgoing probabilities, as 1 - P[i, i] would cancel."""
        from scipy.sparse import csr_array, diags_array

        kept, count = np.zeros(len(self.totals), bool), len(self.nodes)
        kept[self.chosen] = True
        moves, unknown = self.moves.only(kept), np.full(self.moves.nodes, -1)
        unknown[self.nodes] = np.arange(count)
        rows, columns = unknown[moves.source], unknown[moves.target]
        shares = (self.weights[np.repeat(kept, self.moves.degree)] / self.totals[kept][rows]).astype(float)
        shares[rows == columns] = 0
        inner = (columns >= 0) & (rows != columns)
        between = csr_array((shares[inner], (rows[inner], columns[inner])), (count, count))
        return diags_array(np.bincount(rows, shares, count)).tocsr() - between

    def _solver(self) -> Callable[[Floats], Floats]:
        """A linear solver: Krylov for a well-connected system, whose LU factors would fill in; LU for long chains."""
        from scipy.sparse.csgraph import connected_components
        from scipy.sparse.linalg import splu

        matrix = self._matrix()
        _, block = connected_components(matrix, connection="strong")
        # SciPy numbers the components in an order that makes the matrix block triangular.
        if np.bincount(block).max() <= _SMALL_BLOCK:
            order = np.argsort(-block, kind="stable")
            factors, back = splu(matrix[order][:, order].tocsc(), "NATURAL", diag_pivot_thresh=0), np.argsort(order)
            return lambda residual: factors.solve(residual[order])[back]
        if self._direct or len(block) <= _SMALL:
            return splu(matrix.tocsc()).solve
        return lambda residual: self._krylov(matrix, residual)

    def _krylov(self, matrix: Any, residual: Floats) -> Floats:
        from scipy.sparse.linalg import bicgstab

        with warnings.catch_warnings(action="ignore"):
            change, _ = bicgstab(matrix, residual, rtol=1e-10, maxiter=_KRYLOV_STEPS, callback=lambda _: self.tick())
            if np.abs(matrix @ change - residual).max() <= 1e-3 * np.abs(residual).max():
                return change
        self._direct = True
        self._solve = self._solver()
        return self._solve(residual)
