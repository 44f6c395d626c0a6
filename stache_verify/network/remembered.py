"""The graph of a policy with memory. The memory is one constant node, which can be changed or turned into an input."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.operations import Affine, Convolution
from stache_verify.network.readers.source import GraphInput
from stache_verify.network.readers.tensor import Tensor

MEMORY, OBSERVED = "<memory>", "<observation>"  # the keys of an observation that comes with the policy's memory


class Remembered(Affine):
    """The constant node that holds the memory: an affine step whose bias is the memory, and whose weights are zeros."""


def remembered(source: GraphInput, memory: Floats) -> Tensor:
    """The memory as a flat tensor, for a reader to start from."""
    node = source.flat.then(Remembered(source.matrix(len(memory), source.flat.width), memory, exact=True))
    return Tensor(source, (node,), np.arange(len(memory)))


def network_to(state: Tensor) -> Network:
    """The network that computes `state`, one part of the next memory.

    It ends in a copy, since that part may be just the observation, and a network needs at least one layer.
    """
    return state.weighted(state.places().reshape(-1, 1), 1, exact=True).network()


def held_at(network: Network, memory: Floats) -> Network:
    """The network with this memory in place of the one that it was read with."""
    steps = ((node, node.operation) for node in network.nodes)
    made = {
        node: replace(node, operation=replace(step, bias=memory)) for node, step in steps if type(step) is Remembered
    }
    return replace(network, output=_rebuilt(network, made, {}))


def freed(networks: Sequence[Network], observed: int, remembered: int) -> Network:
    """Turn the memory from a constant into an input, and join the `networks` into one with all their outputs in turn.

    Its input is the `observed` numbers of the observation, and then the `remembered` ones of the memory. The networks
    must take the observation in the same way. Steps that they have in common become one step, although the runtime may
    round them differently for each. So a claim must be about the outputs of only one network.
    """
    first, width = networks[0], networks[0].input_width
    both, known = Node(width + remembered), dict[object, Node]()
    inputs, memory = (_copy(places, both) for places in np.split(np.arange(both.width), [width]))
    outputs = []
    for network in networks:
        made = {node: memory for node in network.nodes if isinstance(node.operation, Remembered)}
        outputs.append(_rebuilt(network, made | {network.nodes[0]: inputs}, known))
    if len(outputs) > 1:
        outputs = [_copy(np.arange(sum(output.width for output in outputs)), *outputs)]
    return replace(
        first,
        output=outputs[0],
        one_hot=first.one_hot and first.one_hot + (0,) * remembered,
        order=None if first.order is None else np.append(first.order, observed + np.arange(remembered)),
        stretch=max(network.stretch for network in networks),
        arithmetic=tuple(dict.fromkeys(sentence for network in networks for sentence in network.arithmetic)),
        parts=(*(first.parts or [(OBSERVED, observed)]), (MEMORY, remembered)),
        whole=tuple(sorted({entry for network in networks for entry in network.whole})),
    )


def _copy(places: Ints, first: Node, *others: Node) -> Node:
    """These entries of the nodes, joined."""
    ones, inputs = np.ones((len(places), 1, 1)), sum(node.width for node in (first, *others))
    step = Convolution(ones, np.zeros(len(places)), exact=True, places=places.reshape(ones.shape), inputs=inputs)
    return first.then(step.cheapest(), *others)


def _rebuilt(network: Network, made: dict[Node, Node], known: dict[object, Node]) -> Node:
    """The network's output node, rebuilt with the nodes that are keys of `made` replaced by its values.

    A step that equals one in `known`, which holds those of earlier networks, reuses that node. Two equal steps of one
    network stay two, since the runtime may round them differently.
    """
    seen = Counter[object]()
    for node in network.nodes:
        if node not in made and (step := node.operation) is not None:
            operands = tuple(made.get(operand, operand) for operand in node.operands)
            settings = (np.asarray(getattr(step, setting.name)) for setting in fields(step))
            seen[key := (type(step), operands, *((array.shape, array.tobytes()) for array in settings))] += 1
            made[node] = known.setdefault((key, seen[key]), replace(node, operands=operands))
    return made[network.output]
