"""The graph of a policy with memory. The memory is one constant node, which can be given another value or be freed."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.operations import Affine
from stache_verify.network.readers.source import GraphInput
from stache_verify.network.readers.tensor import Tensor

MEMORY, OBSERVED = "<memory>", "<observation>"  # the keys of an observation that comes with the policy's memory


class Remembered(Affine):
    """Its bias is the memory, and its weights are zeros."""


def remembered(source: GraphInput, memory: Floats) -> Tensor:
    """The memory as a flat tensor, for a reader to start from."""
    node = source.flat.then(Remembered(source.matrix(len(memory), source.flat.width), memory, exact=True))
    return Tensor(source, (node,), np.arange(len(memory)))


def held_at(network: Network, memory: Floats) -> Network:
    """The network with this memory in place of the one that it was read with."""
    steps = ((node, node.operation) for node in network.nodes)
    made = {
        node: replace(node, operation=replace(step, bias=memory)) for node, step in steps if type(step) is Remembered
    }
    return replace(network, output=_rebuilt(network, made, {}))


def freed(networks: Sequence[Network], observed: int, remembered: int) -> Network:
    """One network from an observation and the memory, of these sizes, to the outputs of all the `networks` in turn.

    They must take the observation in the same way. The steps that they have in common are computed once.
    """
    first, width = networks[0], networks[0].input_width
    both, picks = Node(width + remembered), np.eye(width + remembered)
    inputs, memory = (both.then(Affine(pick, np.zeros(len(pick)), exact=True)) for pick in np.split(picks, [width]))
    known: dict[object, Node] = {}
    outputs = []
    for network in networks:
        made = {node: memory for node in network.nodes if isinstance(node.operation, Remembered)}
        outputs.append(_rebuilt(network, made | {network.nodes[0]: inputs}, known))
    if len(outputs) > 1:
        total = sum(output.width for output in outputs)
        outputs = [outputs[0].then(Affine(np.eye(total), np.zeros(total), exact=True), *outputs[1:])]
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


def _rebuilt(network: Network, made: dict[Node, Node], known: dict[object, Node]) -> Node:
    """The output, once some nodes are replaced as `made` says. A step that is `known` already is used again."""
    for node in network.nodes:
        if node not in made and (step := node.operation) is not None:
            operands = tuple(made.get(operand, operand) for operand in node.operands)
            settings = (np.asarray(getattr(step, setting.name)).tobytes() for setting in fields(step))
            made[node] = known.setdefault((type(step), operands, *settings), replace(node, operands=operands))
    return made[network.output]
