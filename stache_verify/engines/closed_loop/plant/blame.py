"""Choosing the edge along which to halve a piece of the initial box, when the policy is a controller.

The best edge is the one that adds most to the gaps between the lower and upper lines that bound the activations.
"""

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.network.enclosure import Claims, Enclosure
from stache_verify.kernel.network.generators import zonotope_inputs
from stache_verify.kernel.plant.loop import ClosedLoop
from stache_verify.kernel.plant.zonotopes import Zonotopes

_NEGLIGIBLE = 0.01  # gaps that add up to less than this share of the controls' range get little weight
_FOR_THE_PLANT = 0.1  # the weight of an edge's share in the set's width: a wide set also loosens the plant's bounds
# A parameter's whole width comes from one edge, so halving that edge never lowers its share. To avoid halving it for
# ever, its weight falls once it is this many times finer than the coarsest edge.
_UNEVEN = 8


def blame(loop: ClosedLoop, sets: Zonotopes, halves: Floats) -> Floats:
    """(sets, edges): how much each edge loosens each set's bounds. A row adds up to about 1 at most.

    The edges are each set's first generators. `halves` are the half widths of the pieces that the sets came from, as
    shares of the initial ranges.
    """
    count, edges, network = len(sets), loop.width, loop.wiring.network
    found = np.zeros((count, edges))
    if not count:
        return found
    with np.errstate(all="ignore"):
        # Keep so few generators that the enclosure's linear forms have one coefficient for each of them.
        few = sets.reduced(sets.centre.shape[1])
        enclosure = Enclosure(network, zonotope_inputs(loop.wiring, few.centre, few.generators))
        # Bound one weighted sum of the controls. Its weights are irregular, so that their effects seldom cancel.
        mixture = np.tile(np.cos(np.arange(network.width)), (count, 1))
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
