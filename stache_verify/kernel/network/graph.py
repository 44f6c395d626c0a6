"""A network as a graph of operations on flat vectors. Policies are translated into it, and every bound is about it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Floats, Ints
from .functions.affine import Affine
from .functions.base import Operation
from .rounding import SOFTMAX_GAP, UNIT


class Unreadable(Exception):
    """There is no graph to bound. Its text finishes the sentence "Bounds are not used because ..."."""


@dataclass(frozen=True, eq=False)
class Node:
    """A vector that is computed from others. The graph's one input has no operation."""

    width: int
    operation: Operation | None = None
    operands: tuple["Node", ...] = ()

    def then(self, operation: Operation, *others: "Node") -> "Node":
        width = len(operation.bias) if isinstance(operation, Affine) else self.width
        return Node(width, operation, (self, *others))

    def shares(self, weights: Floats) -> Iterator[tuple["Node", Floats]]:
        """For an affine node: each operand, with the columns of `weights` that belong to it."""
        start = 0
        for operand in self.operands:
            yield operand, weights[..., start : start + operand.width]
            start += operand.width


@dataclass(frozen=True, eq=False)
class Network:
    """`output` holds the controls, or else the scores. The action is their first argmax, after any `softmax`."""

    output: Node
    # If given, entry i of the observation is first one-hot encoded with one_hot[i] classes, unless that is 0.
    one_hot: tuple[int, ...] = ()
    softmax: bool = False
    order: Ints | None = None  # if given, the entries of the flat observation in the order that the graph takes them
    # A runtime may merge a scaling into a neighbouring step. Its intermediate values can then be larger or smaller
    # than the graph's by up to this factor, which matters for overflow and underflow.
    stretch: float = 1.0
    parts: tuple[tuple[str, int], ...] = ()  # if the observation is a dict: its keys and their widths, in order
    # The inputs, in the graph's order, that the runtime casts to integers. The graph is right only if they are whole.
    whole: tuple[int, ...] = ()
    # What the bounds assume of the runtime, as sentences for results to state.
    arithmetic: tuple[str, ...] = ("The network runs in IEEE float32, in any order of summation.",)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """All that the output depends on, each after its operands. The input is first, and the output last."""
        done: dict[Node, None] = {}
        stack = [self.output]
        while stack:
            waiting = [operand for operand in stack[-1].operands if operand not in done]
            if waiting:
                stack.append(waiting[0])
            else:
                done[stack.pop()] = None
        return tuple(done)

    @property
    def width(self) -> int:
        return self.output.width

    @property
    def input_width(self) -> int:
        return self.nodes[0].width

    @property
    def layers(self) -> list[Affine]:
        return [node.operation for node in self.nodes if isinstance(node.operation, Affine)]

    @property
    def limits(self) -> tuple[Floats, Floats]:
        """The limits of a final clip, widened to cover their float32 roundings too. No output ever passes them."""
        ends = (self.output.operation and self.output.operation.limits) or (-np.inf, np.inf)
        least, most = (np.full(self.width, end, np.float64) for end in ends)
        return np.minimum(least, least.astype(np.float32)), np.maximum(most, most.astype(np.float32))

    def after(self, front: Node) -> "Network":
        """This network applied to the node `front` of another graph. That graph's input is the new input."""
        made = {self.nodes[0]: front}
        for node in self.nodes[1:]:
            made[node] = replace(node, operands=tuple(made[operand] for operand in node.operands))
        return replace(self, output=made[self.output])

    def values(self, inputs: Floats) -> dict[Node, Floats]:
        """The value of every node, in the precision of `inputs`."""
        values = {self.nodes[0]: inputs}
        for node in self.nodes:
            if node.operation is not None:
                values[node] = node.operation.evaluate(*(values[operand] for operand in node.operands))
        return values

    def required_gap(self, largest_score: Floats) -> Floats:
        """By how much one computed score must exceed another for its action to be preferred, even after a softmax."""
        return SOFTMAX_GAP + UNIT * largest_score if self.softmax else np.zeros(np.shape(largest_score))


def add_to(pending: dict[Node, Floats], parts: Iterator[tuple[Node, Floats]]) -> None:
    """Add each part to its node's total. In a backward pass, a node gets a part from every node that uses it."""
    for node, part in parts:
        pending[node] = pending[node] + part if node in pending else part
