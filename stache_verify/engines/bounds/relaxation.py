"""A network in one cell as linear forms, from which `relu_cases.py` makes its linear programs."""

from collections.abc import Callable

import numpy as np

from stache_verify.engines.bounds.geometry import unit_moves
from stache_verify.kernel.arrays import Array, Floats, Ints, Mask
from stache_verify.kernel.network.ball import Ball
from stache_verify.kernel.network.enclosure import Enclosure
from stache_verify.kernel.network.graph import Node
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.operations import Affine, Relu, joined


def open_relus(enclosure: Enclosure) -> dict[Node, Mask]:
    """For each ReLU node, the units that may be on or off in each set. Such a unit is called open, or unstable."""
    inputs = {node: enclosure.values[node.operands[0]] for node in enclosure.units if isinstance(node.operation, Relu)}
    return {node: (value.low < 0) & (value.high > 0) for node, value in inputs.items()}


class Relaxation:
    """Each node's value is `(variables, 1) @ forms[node]`, give or take its `errors`. No variable is negative.

    The variables are the outputs of the open ReLUs, then the shares from 0 to 1 of the cell's `moves`. Any other
    activation is replaced by the line midway between its two bounding lines, and half their distance counts as error.
    """

    def __init__(self, enclosure: Enclosure, sets: Box, row: int) -> None:
        self.enclosure, self.row = enclosure, row
        self.origin, moves, costs, groups = unit_moves(sets, row)
        self.kept = moves.any(axis=1)  # which of the `unit_moves` change anything
        self.moves, self.costs, self.groups = moves[self.kept], costs[self.kept], groups[:, self.kept]
        self.slack = float(sets.slack[row]) if isinstance(sets, Ball) else None
        self.open: dict[Node, Ints] = {node: np.flatnonzero(own[row]) for node, own in open_relus(enclosure).items()}
        self.relus, used, start = sum(map(len, self.open.values())), 0, enclosure.network.nodes[0]
        inputs = np.vstack((self.moves, self.origin)) @ sets.forms[0]
        inputs[-1] += sets.base[row]
        self.forms, self.errors = {start: np.pad(inputs, ((self.relus, 0), (0, 0)))}, {start: sets.error[row]}
        for node in enclosure.network.nodes[1:]:
            value, forms = enclosure.values[node], [self.forms[operand] for operand in node.operands]
            errors = [self.errors[operand] for operand in node.operands]
            if isinstance(step := node.operation, Affine) and value.error is not None:
                form, constant = step.forward(joined(forms)), step.bias
                error = step.forward_sizes(np.concatenate(errors)) + value.error[row]
            elif (lines := value.lines) is not None:
                slopes, constant = [slope[row] for slope in lines.slopes], (lines.above[row] + lines.below[row]) / 2
                form = np.sum([own * slope for own, slope in zip(forms, slopes, strict=True)], axis=0)
                error = np.abs(np.multiply(errors, slopes)).sum(axis=0) + lines.above[row] - constant
            form[-1] += constant
            if len(units := self.open.get(node, np.zeros(0, np.int64))):
                form[:, units], error[units] = 0, 0
                form[used + np.arange(len(units)), units], used = 1, used + len(units)
            self.forms[node], self.errors[node] = form, error

    def of_relus(self, part: Callable[[Node], Array]) -> Array:
        """Apply `part` to each ReLU node, and join the entries that belong to open units."""
        return np.concatenate([part(node)[..., units] for node, units in self.open.items()], axis=-1)

    def outputs_at(self, shares: Floats) -> Floats:
        """The network's true outputs after these shares of the moves."""
        network = self.enclosure.network
        inputs = np.append(shares, 1) @ self.forms[network.nodes[0]][self.relus :]
        return network.values(inputs[None])[network.output][0]
