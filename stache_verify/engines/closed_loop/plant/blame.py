"""Which edge of a piece to halve under a controller: the one that most widens the gaps in the network's relaxation."""

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.network.enclosure import Claims, Enclosure
from stache_verify.kernel.network.inputs import Zonotope
from stache_verify.kernel.plant.loop import ClosedLoop
from stache_verify.kernel.plant.zonotopes import Zonotopes

_NEGLIGIBLE = 0.01  # a gap of this share of the controls' own range counts for half
_FOR_THE_PLANT = 0.1  # the weight of an edge's share in the set's width, which widens the plant's own errors
# An edge always has the whole width of a variable that no other moves, such as a parameter, however often it is halved.
_UNEVEN = 8  # so that weight falls once an edge is this many times finer than the coarsest


def blame(loop: ClosedLoop, sets: Zonotopes, halves: Floats) -> Floats:
    """(sets, edges): the edges are each set's first generators. A row adds up to about 1 at most.

    `halves` are the half widths of the pieces that the sets came from, as shares of the initial ranges.
    """
    count, edges, network = len(sets), loop.width, loop.wiring.network
    found = np.zeros((count, edges))
    if not count:
        return found
    with np.errstate(all="ignore"):
        few = sets.reduced(sets.centre.shape[1])  # so few that each value is a form in the generators themselves
        enclosure = Enclosure(network, Zonotope.spanned(loop.wiring, few.centre, few.generators))
        mixture = np.tile(np.cos(np.arange(network.width)), (count, 1))  # of the controls, so that few effects cancel
        least = enclosure.least(Claims(np.arange(count), mixture, np.zeros(count)))
        for node, value in enclosure.values.items():
            if value.lines is not None and node in least.weights:
                operand = enclosure.values[node.operands[0]]
                gaps = np.abs(least.weights[node]) * (value.lines.above - value.lines.below)
                found += np.einsum("ieu,iu->ie", np.abs(operand.forms[:, :edges]), gaps / (operand.high - operand.low))
        found /= (found.sum(axis=1) + _NEGLIGIBLE * np.abs(least.coefficients).sum(axis=1))[:, None]
        widths = np.nan_to_num(np.abs(sets.generators[:, :edges]) / sets.reach[:, None]).mean(axis=2)
        coarsest = (halves * [low < high for low, high in loop.plant.initial]).max(axis=1, keepdims=True)
        widths *= np.minimum(_UNEVEN * halves / coarsest, 1)
    return np.asarray(np.nan_to_num(found) + _FOR_THE_PLANT * widths)
