"""Which edge of a piece to halve under a controller: the one that most widens the gaps in the network's relaxation."""

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.network.enclosure import Claims, Enclosure
from stache_verify.kernel.network.inputs import Zonotope
from stache_verify.kernel.plant.loop import ClosedLoop
from stache_verify.kernel.plant.zonotopes import Zonotopes

_NEGLIGIBLE = 0.01  # a gap of this share of the controls' own range counts for half
_FOR_THE_PLANT = 0.1  # the weight of an edge's share in the set's width, which widens the plant's own errors


def blame(loop: ClosedLoop, sets: Zonotopes) -> Floats:
    """(sets, edges): the edges are each set's first generators. A row adds up to about 1 at most."""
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
    return np.asarray(np.nan_to_num(found) + _FOR_THE_PLANT * widths)
