"""Testing that onnxruntime's optimiser, when it fuses steps into one, does not change the function.

The optimiser matches patterns. It can take a formula that is only nearly a GELU or a LayerNorm for the real thing, and
so run a different function from the file's. We read both forms, starting at the nodes that they share, and compare them
in float64. Those nodes get random values, so that no layer before or after can hide a difference.
"""

from collections import Counter

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.operations import Affine, Elementwise, Offset, Quantise, Relu, Stray, joined
from stache_verify.kernel.network.rounding import TINY, UNIT
from stache_verify.network.readers.tensor import Tensor

# The magnitudes of the random values. Small ones reveal a changed epsilon, and large ones a dropped clip.
_SCALES = 10.0 ** np.arange(-8, 8, 0.5)
# The relative difference tolerated in an affine step, since the optimiser may round its constants again. The step's
# error bound has 12 UNIT to spare, which covers this.
_LEEWAY = 8 * UNIT
_FLOAT64_LEEWAY = 2.0**-48


class RoundedBias(Offset):
    """The most by which the optimiser changes a layer's result when it rounds the bias to an integer."""


def same_function(stated: Tensor, rewritten: Tensor) -> bool:
    """Whether the file's form of a value and the optimiser's agree on seeded operands."""
    kinds = {(t.shape, t.dtype, t.softmax, t.chosen, t.negated) for t in (stated, rewritten)}
    if len(kinds) > 1:
        return False
    operands, steps = _difference(stated, rewritten)
    if not _allows_as_much(*(set(steps).intersection(_leading_to(t.nodes)) for t in (stated, rewritten))):
        return False
    drawn = {node: _draw(node.width, seed) for seed, node in enumerate(operands)}
    with np.errstate(all="ignore"):
        values, leeways = _evaluate(steps, drawn)
        ours, theirs, leeway = _entries(stated, values), _entries(rewritten, values), _entries(stated, leeways)
        defined = np.isfinite(ours) & np.isfinite(leeway)  # elsewhere nothing is proved, so they may differ
        close = np.abs(ours - theirs) <= leeway + TINY
    return bool(defined.any(axis=0).all() and close[defined].all())


def _allows_as_much(stated: set[Node], rewritten: set[Node]) -> bool:
    """Whether both forms quantise alike, and the file's has each kind of extra error term that the optimiser's has."""
    ours, theirs = ([node.operation for node in nodes] for nodes in (stated, rewritten))
    grids = [Counter(step for step in steps if isinstance(step, Quantise)) for steps in (ours, theirs)]
    needed = [kind for kind in (Stray, Offset) if any(isinstance(step, kind) for step in theirs)]
    return grids[0] == grids[1] and all(any(isinstance(step, kind) for step in ours) for kind in needed)


def _difference(stated: Tensor, rewritten: Tensor) -> tuple[list[Node], list[Node]]:
    """The last nodes that both tensors share, and the nodes that lead from those to either, in order."""
    users = {node: {"stated"} for node in stated.nodes}  # for each node, which of the two tensors depend on it
    for node in rewritten.nodes:
        users.setdefault(node, set()).add("rewritten")
    operands, steps = [], []
    for node in reversed(_leading_to(tuple(users))):
        if len(users.get(node, ())) == 1 and node.operands:
            steps.append(node)
            for operand in node.operands:
                users.setdefault(operand, set()).update(users[node])
        elif node in users:
            operands.append(node)
    return operands, steps[::-1]


def _leading_to(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    """These nodes and all that they depend on, each after its operands."""
    return Network(Node(0, operands=nodes)).nodes[:-1]


def _entries(tensor: Tensor, values: dict[Node, Floats]) -> Floats:
    """The tensor's values, given its nodes' values. For an argmax, the scores that go into it."""
    return joined([values[node] for node in tensor.nodes])[:, slice(None) if tensor.chosen else tensor.entries.ravel()]


def _evaluate(steps: list[Node], drawn: dict[Node, Floats]) -> tuple[dict[Node, Floats], dict[Node, Floats]]:
    """Each node's values, and the tolerance within which an equivalent form must reproduce them."""
    values, leeways = dict(drawn), {node: np.zeros_like(value) for node, value in drawn.items()}
    for node in steps:
        step, operands = node.operation, [values[operand] for operand in node.operands]
        inherited = [leeways[operand] for operand in node.operands]
        if isinstance(step, Affine):
            values[node] = step.evaluate(*operands)
            share = _FLOAT64_LEEWAY if step.exact else _LEEWAY
            terms = share * np.abs(joined(operands)) + joined(inherited)
            leeways[node] = step.forward_sizes(terms) + share * np.abs(step.bias)
        elif isinstance(step, Quantise | Relu | RoundedBias):
            # Quantise only clips here: its rounding would hide a small difference, or enlarge it.
            values[node] = (step.clip if isinstance(step, Quantise) else step).evaluate(*operands)
            leeways[node] = inherited[0] + (step.most if isinstance(step, RoundedBias) else 0)
        elif isinstance(step, Elementwise):
            values[node] = step.evaluate(*operands)
            passed = (np.abs(slope) * part for slope, part in zip(step.derivatives(*operands), inherited, strict=True))
            leeways[node] = sum(passed, _FLOAT64_LEEWAY * np.abs(values[node]))
    return values, leeways


def _draw(width: int, seed: int) -> Floats:
    """Two random rows for each scale: one with mixed signs, and a positive one for formulas that take a square root."""
    signed = np.random.default_rng(seed).normal(size=(len(_SCALES), width)) * _SCALES[:, None]
    return np.vstack((signed, np.abs(signed)))
