"""Step B8 of soundness.md: two networks as one graph. For near copies it also has the gaps between their values.

Each activation of the new network is paired with one of the old, and gets a node for their gap: the new value less the
old. Whatever lies between such pairs is multiplied out into one affine step, so it does not matter how either network
divides it into layers. Any pairing is sound: a poor one only gives wider bounds.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from .functions.affine import Affine
from .functions.arithmetic import Unchanged
from .functions.base import Elementwise
from .functions.gaps import Added, AffineGap, Gap, Narrower, RoundedStep
from .functions.piecewise import Clip, LeakyRelu
from .functions.precision import Quantise
from .functions.relu import Relu
from .functions.smooth import Elu
from .graph import Network, Node, Unreadable, add_to
from .wiring import Wiring

_WIDEST = 2048  # the widest layer that is paired, since the weights of a gap are dense
_NEAR = 0.25  # networks are near copies if their weights differ by under this share. For others, gaps only cost time


def wired_beside(first: Wiring, other: Wiring, gaps: bool) -> Wiring:
    """One wiring that runs both networks on the same state. Their wirings must have the same features."""
    if first.linear.tolist() != other.linear.tolist() or first.tabled != other.tabled or other.recalled:
        raise Unreadable("the two policies see the factors in different ways")
    offset, matrix = np.append(first.offset, other.offset), np.hstack((first.matrix, other.matrix))
    whole = tuple(sorted({*first.whole, *other.whole}))
    network = beside(first.network, other.network, gaps)
    return replace(first, network=network, offset=offset, matrix=matrix, whole=whole)


def beside(old: Network, new: Network, gaps: bool = True) -> Network:
    """The two networks as one: the old one's inputs and outputs come first, then the new one's."""
    both, start = Node(old.input_width + new.input_width), old.input_width
    picks = np.eye(both.width)
    old, new = old.after(_exactly(picks[:start], both)), new.after(_exactly(picks[start:], both))
    first, second = old.output, new.output
    if gaps and (gap := _output_gap(old, new)) is not None:
        each = np.eye(gap.width)
        apart = _exactly(np.hstack((each, -each)), second, first)
        second = _exactly(np.hstack((each, each)), first, apart.then(Narrower(), gap))
    joined = _exactly(np.eye(first.width + second.width), first, second)
    return Network(joined, softmax=old.softmax or new.softmax, stretch=max(old.stretch, new.stretch))


def _exactly(weight: Floats, first: Node, *others: Node) -> Node:
    return first.then(Affine(weight, np.zeros(len(weight)), exact=True), *others)


def _output_gap(old: Network, new: Network) -> Node | None:
    """A node for the new outputs less the old. None unless the networks are near copies."""
    if old.width != new.width or max(node.width for node in old.nodes + new.nodes) > _WIDEST:
        return None
    partners = {place: node for node, place in _places(old)}
    twins = _Twins(old, new, {node: partners[place] for node, place in _places(new) if place in partners})
    gap = twins.gap_after(old.output, new.output)
    return gap if twins.changed < _NEAR * twins.weight else None


def _places(network: Network) -> Iterator[tuple[Node, object]]:
    """Each node that may be paired, and the key that finds its partner: (kind, width, its number among such nodes).

    A ReLU of what a ReLU has already made nonnegative is left out, since only one of the networks may repeat it.
    """
    seen: Counter[object] = Counter()
    rectified: set[Node] = set()  # the ReLUs, and their rounded copies
    for node in network.nodes[1:]:
        if not isinstance(step := node.operation, Elementwise):
            continue
        kind = _kind(step, node.width)
        repeated = kind is Relu and node.operands[0] in rectified
        if kind is Relu or (kind is None and node.operands[0] in rectified):
            rectified.add(node)
        if kind is not None and not repeated:
            seen[kind, node.width] += 1
            yield node, (kind, node.width, seen[kind, node.width])


def _kind(step: Elementwise, width: int) -> object:
    """A key that two steps share only if `Gap` can pair them. None if the step only rounds, or is one of `gaps.py`."""
    if isinstance(step, Unchanged | Quantise | Gap | Added | Narrower):
        return None
    if isinstance(step, Clip):  # a float16 copy has rounded limits, and `Gap` allows for the difference
        with np.errstate(over="ignore"):
            return np.concatenate([np.full(width, end, np.float16) for end in (step.least, step.most)]).tobytes()
    if isinstance(step, Relu | LeakyRelu | Elu):
        return type(step)
    return type(step), *(np.asarray(getattr(step, setting.name), float).tobytes() for setting in fields(step))


class _Sum(NamedTuple):
    """A node's value as `bias` plus a weighted sum of earlier nodes, give or take the rounding of the `steps`."""

    weights: dict[Node, Floats]
    bias: Floats
    steps: list[tuple[Node, Affine, Floats]]  # the affine steps on the way, each with the sum's weights on its result


class _Twins:
    def __init__(self, old: Network, new: Network, partners: dict[Node, Node]) -> None:
        """`partners` has the old node for each new one that is paired, in the new network's order."""
        self._old, self._new, self._partners, self._paired = old, new, partners, {*partners, *partners.values()}
        self.weight = self.changed = 0.0  # summed absolute weights on paired nodes: the old ones, and their changes
        self._gaps: dict[Node, Node] = {}
        for b, a in partners.items():
            assert isinstance(a.operation, Elementwise) and isinstance(b.operation, Elementwise)
            gaps = map(self.gap_after, a.operands, b.operands)
            self._gaps[b] = Node(b.width, Gap(a.operation, b.operation), (*gaps, *a.operands, *b.operands))

    def gap_after(self, a: Node, b: Node) -> Node:
        """A node for b - a. Where b is W times a paired node, that is W times its partner plus W times their gap."""
        old, new = self._expanded(self._old, a), self._expanded(self._new, b)
        weights = {node: -part for node, part in old.weights.items()}
        for node, part in new.weights.items():
            shared = (self._partners[node], self._gaps[node]) if node in self._partners else (node,)
            add_to(weights, ((each, part) for each in shared))
        self.weight += sum(np.abs(part).sum() for node, part in old.weights.items() if node in self._paired)
        self.changed += sum(np.abs(part).sum() for node, part in weights.items() if node in self._paired)
        steps = old.steps + new.steps
        for operand in (operand for node, _, _ in steps for operand in node.operands):
            weights.setdefault(operand, np.zeros((b.width, operand.width)))  # an input only for the error bound
        starts = np.cumsum([0, *(node.width for node in weights)])
        columns = {node: start + np.arange(node.width) for node, start in zip(weights, starts, strict=False)}
        rounded = tuple(
            RoundedStep(step, np.concatenate([columns[operand] for operand in node.operands]), np.abs(part).T)
            for node, step, part in steps
        )
        return Node(b.width, AffineGap(np.hstack([*weights.values()]), new.bias - old.bias, steps=rounded), (*weights,))

    def _expanded(self, network: Network, end: Node) -> _Sum:
        """Follow a node back to the input and the paired nodes, through affine steps, roundings, clips and ReLUs."""
        pending: dict[Node, Floats] = {end: np.eye(end.width)}
        bias, steps = np.zeros(end.width), []
        for node in reversed(network.nodes):
            if node not in pending or node in self._paired:
                continue
            if isinstance(step := node.operation, Affine):
                steps.append((node, step, part := pending.pop(node)))
                bias += part @ step.bias
                add_to(pending, node.shares(step.backward(part)))
            elif isinstance(step, Unchanged | Quantise | Clip | Relu):
                part = pending.pop(node)
                add_to(pending, iter([(node.operands[0], part), (Node(node.width, Added(step), node.operands), part)]))
        return _Sum(pending, bias, steps)
