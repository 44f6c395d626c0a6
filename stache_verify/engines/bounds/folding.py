"""Deciding whether to fold a network for a batch of neighbouring cells.

A fold is a smaller network without the ReLUs that are stable in the box around the cells (`kernel/network/fold.py`).
"""

import numpy as np

from stache_verify.kernel.arrays import Ints
from stache_verify.kernel.network.enclosure import Claims, Enclosure
from stache_verify.kernel.network.fold import can_fold
from stache_verify.kernel.network.graph import Network
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.kernel.network.operations import Affine, Relu
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.kernel.reading import Json

_WIDE = 128  # some layer must have this many ReLUs. A narrower network's bound costs too little to repay a fold
_LEAST_CELLS = 96
_UNIT_COST = 200  # a neuron's own work in a bound takes about as long as this many weights do
_MOST_COST = 0.7  # a fold is used only if its bounds cost at most this share of the whole network's
_MOST_TERMS = 2**25  # the most coefficients (256 MB) in writing every node as a sum of all the neurons that may be kept
_PROBES, _MOST_BLUR = 4, 1.25  # `_blurs` samples this many cells, and lets a fold loosen a bound by this factor


def may_pay(wiring: Wiring) -> bool:
    nodes = wiring.network.nodes
    wide = any(isinstance(node.operation, Relu) and node.width >= _WIDE for node in nodes)
    kept = sum(node.width for node in nodes if not isinstance(node.operation, Affine))
    return wide and kept * sum(node.width for node in nodes) <= _MOST_TERMS and can_fold(wiring)


def fold_around(sets: Box, ledger: Ledger | None = None) -> tuple[Wiring, Json]:
    """The wiring of the folded network if folding pays, else the original; and the hint that tells the kernel which."""
    wiring, lo, hi = sets.wiring, sets.lo.min(axis=0), sets.hi.max(axis=0)
    hopeful = len(sets) >= _LEAST_CELLS and may_pay(wiring) and _bent_share(wiring, lo, hi) <= _MOST_COST
    smaller = (ledger or Ledger()).folded(wiring, lo, hi) if hopeful else None
    if smaller is None or _cost(smaller) > _MOST_COST * _cost(wiring) or _blurs(sets, smaller):
        return wiring, {}
    return smaller, {"fold": [*lo.tolist(), *hi.tolist()]}


def _bent_share(wiring: Wiring, lo: Ints, hi: Ints) -> float:
    """The share of the first layer's ReLUs that are not stable in the box. It is quick to find, unlike a fold."""
    (before,) = next(node for node in wiring.network.nodes if isinstance(node.operation, Relu)).operands
    span = Enclosure(Network(before), Box.between(wiring, lo[None], hi[None])).output
    return float(np.mean((span.low < 0) & (span.high > 0)))


def _cost(wiring: Wiring) -> int:
    steps = [node.operation for node in wiring.network.nodes if isinstance(node.operation, Affine)]
    return sum(step.products + _UNIT_COST * len(step.bias) for step in steps)


def _blurs(sets: Box, smaller: Wiring) -> bool:
    """Whether the fold loosens the bounds on the first output minus the second, in most of a few sampled cells.

    A fold allows for the worst rounding anywhere in its box, and no split of a cell would make up for that.
    """
    some, bands = sets[:: -(-len(sets) // _PROBES)], []
    rows, weights = np.arange(len(some)).repeat(2), np.zeros((2 * len(some), smaller.network.width))
    weights[:, :2] = np.tile([[1, -1], [-1, 1]], (len(some), 1))[:, : weights.shape[1]]
    for wiring in (sets.wiring, smaller):
        found = Enclosure(wiring.network, some).least(Claims(rows, weights, np.zeros(len(rows))))
        at_anchor = found.bound + some.fall(rows, found.coefficients)
        bands.append(-at_anchor.reshape(-1, 2).sum(axis=1))
    return bool((bands[1] > _MOST_BLUR * bands[0]).mean() > 0.5)
