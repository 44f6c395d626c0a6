"""Helpers for running a network's graph: its input for a batch of observations, and its gradient."""

from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Floats
from stache_verify.kernel.network.functions.affine import Affine, joined
from stache_verify.kernel.network.functions.base import Elementwise
from stache_verify.kernel.network.graph import Network, Node, add_to


def flat_entries(network: Network, observations: Any) -> Array:
    """The entries of each observation, in the order that the graph takes them."""
    parts = [observations[key] for key, _ in network.parts] or [observations]
    flat = joined([part.reshape(len(part), -1) for part in parts])
    return flat if network.order is None else flat[:, network.order]


def graph_inputs(network: Network, observations: Any) -> Floats:
    """The graph's input, as float32: each observation flattened row by row, and made one-hot where the network says.

    A row with a fraction where the network takes whole numbers is all NaN, so that nothing is concluded about it.
    """
    flat = flat_entries(network, observations)
    inputs = one_hot(flat, network.one_hot) if network.one_hot else flat.astype(np.float32, copy=False)
    if not network.whole or flat.dtype.kind != "f":
        return inputs
    taken = flat[:, network.whole]
    return np.where((taken != np.floor(taken)).any(axis=1, keepdims=True), np.float32(np.nan), inputs)


def one_hot(flat: Array, sizes: tuple[int, ...]) -> Floats:
    """One-hot encode column i with `sizes[i]` classes, as float32. A column whose size is 0 stays as it is."""
    hot, widths = np.array(sizes) > 0, np.maximum(sizes, 1)
    blocks, starts = np.zeros((len(flat), widths.sum()), np.float32), np.cumsum(widths) - widths
    blocks[:, starts[~hot]] = flat[:, ~hot]
    np.put_along_axis(blocks, flat[:, hot].astype(np.int64) + starts[hot], 1, axis=1)
    return blocks


def input_gradient(network: Network, values: dict[Node, Floats], weights: Floats) -> Floats:
    """The gradient of `weights · output` with respect to the input, row by row, given the nodes' `values`."""
    pending = {network.output: weights}
    for node in reversed(network.nodes[1:]):
        weights, operation = pending.pop(node), node.operation
        if isinstance(operation, Affine):
            add_to(pending, node.shares(operation.backward(weights)))
        elif isinstance(operation, Elementwise):
            slopes = operation.derivatives(*(values[operand] for operand in node.operands))
            add_to(pending, zip(node.operands, (weights * slope for slope in slopes), strict=True))
    return pending[network.nodes[0]]
