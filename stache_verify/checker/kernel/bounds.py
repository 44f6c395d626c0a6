"""Lower bounds on linear claims about a graph's outputs, over cells and for any float32 run.

The steps B1 to B5 are those of docs/internals/soundness.md. All arithmetic is float64. A cell's
hints choose among ways to bound it, and every choice is sound.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .moves import Array, Graph, Moves
from .operations import RULES, TINY, UNIT, Node, Strip, strip_of

Hints = dict[str, Any]

LARGEST = 1e30  # past this a partial sum might overflow, and nothing is proved
SOFTMAX_GAP = 2.0**-16  # logits this far apart keep their order through a softmax
OWN = 2.0**-48  # for each term of one of our own float64 sums: 32 times what it can lose


class Claims(NamedTuple):
    """weights[i] · outputs + constants[i] > 0 throughout the cell rows[i]"""

    rows: Array
    weights: Array
    constants: Array


class Value(NamedTuple):
    """A node in each cell: base + move @ forms, give or take radius, and from low to high."""

    base: Array
    forms: Array
    radius: Array
    low: Array
    high: Array
    size: Array  # no larger than this; zero only if it is surely zero
    scale: Array  # no term of the linear form is larger


def slack(
    graph: Graph, moves: Moves, claims: Claims, hints: list[Hints], tick: Callable[[], None]
) -> Array:
    """For each claim, a number that is positive only if the claim holds."""
    found = np.full(len(claims.rows), -np.inf)
    order = np.argsort(claims.rows, kind="stable")
    rows = claims.rows[order]
    with np.errstate(all="ignore"):
        for start, enclosure in _enclosures(graph, moves, hints, tick):
            part = order[slice(*np.searchsorted(rows, (start, start + len(enclosure.moves))))]
            own = Claims(claims.rows[part] - start, claims.weights[part], claims.constants[part])
            found[part] = enclosure.slack(own)
    return found


def leading(
    graph: Graph,
    moves: Moves,
    leaders: Array,
    rivals: Array,
    hints: list[Hints],
    tick: Callable[[], None],
) -> Array:
    """For each cell, a number that is positive only if the leader beats each rival there."""
    found = np.full(len(moves), np.inf)
    with np.errstate(all="ignore"):
        for start, enclosure in _enclosures(graph, moves, hints, tick):
            rows, rival = np.nonzero(rivals[start : start + len(enclosure.moves)])
            claims = enclosure.leads(rows, leaders[start + rows], rival)
            np.minimum.at(found, start + rows, enclosure.slack(claims))
    return found


def outputs(graph: Graph, states: Array) -> tuple[Array, Array]:
    """Any float32 run at each state gives outputs from the one array to the other."""
    points = Moves(states, states)
    parts = [(np.zeros((0, graph["width"])),) * 2]
    with np.errstate(all="ignore"):
        for _, enclosure in _enclosures(graph, points, [{}] * len(states), lambda: None):
            last, finite = enclosure.values[-1], enclosure.finite[:, None]
            parts.append((np.where(finite, last.low, -np.inf), np.where(finite, last.high, np.inf)))
    low, high = map(np.concatenate, zip(*parts, strict=True))
    return low, high


def _enclosures(
    graph: Graph, moves: Moves, hints: list[Hints], tick: Callable[[], None]
) -> Iterator[tuple[int, "Enclosure"]]:
    """The cells in batches, each with the row of its first."""
    if any(hint not in ({}, {"ranges": "backward"}) for hint in hints):
        raise ValueError("a cell has an unknown hint")
    widest = max(len(node.get("bias", graph["offset"])) for node in graph["nodes"])
    step = int(np.clip(2**18 // (len(graph["matrix"]) * widest), 1, 512))
    for start in range(0, len(moves), step):
        tick()
        backward = np.array(["ranges" in hint for hint in hints[start : start + step]])
        yield start, Enclosure(graph, moves[start : start + step], backward)


class Enclosure:
    """Every node of the graph over some cells. Node 0 is the input."""

    def __init__(self, graph: Graph, moves: Moves, backward: Array) -> None:
        self.graph, self.moves, self.backward = graph, moves, backward
        self.nodes: list[Node] = [{}, *graph["nodes"]]
        self.finite = np.ones(len(moves), bool)  # where no float32 value can overflow
        self.errors: dict[int, Array] = {}  # of the input and of each affine node
        self.strips: dict[int, Strip] = {}  # of each other node, with its error inside
        self.values = [self._input()]
        for node in graph["nodes"]:
            step = self._affine if node["operation"] == "affine" else self._elementwise
            self.values.append(step(node))

    def leads(self, rows: Array, leaders: Array, rivals: Array) -> Claims:
        """B5. The claims that each leader beats its rival, by enough to survive a softmax."""
        weights, each = np.zeros((len(rows), self.graph["width"])), np.arange(len(rows))
        weights[each, leaders] += 1
        weights[each, rivals] -= 1
        gap = SOFTMAX_GAP + UNIT * self.values[-1].size.max(axis=1)[rows]
        return Claims(rows, weights, -gap if self.graph["softmax"] else np.zeros(len(rows)))

    def slack(self, claims: Claims) -> Array:
        least = self._least(len(self.values) - 1, claims.rows, claims.weights)
        least += claims.constants - OWN * np.abs(claims.constants)
        return np.where(self.finite[claims.rows] & ~np.isnan(least), least, -np.inf)

    def _input(self) -> Value:
        (base, scale), forms = self.moves.inputs(self.graph), self.graph["matrix"][None]
        fall, rise = self.moves.box_range(self.graph, forms)
        error = self.errors[0] = OWN * scale
        size = np.maximum(fall - base, base + rise)
        return Value(base, forms, error, base - fall - error, base + rise + error, size, scale)

    def _affine(self, node: Node) -> Value:
        """B1. The linear form passes through, and the step's rounding joins the radius."""
        weight, sizes = node["weight"], np.abs(node["weight"])
        x = _joined([self.values[operand] for operand in node["operands"]])
        base, radius = x.base @ weight.T + node["bias"], x.radius @ sizes.T
        flat = x.forms.reshape(-1, x.forms.shape[2])
        live = flat.any(axis=0)  # ReLUs that are off in all these cells need no work
        forms = (flat[:, live] @ weight.T[live]).reshape(*x.forms.shape[:2], -1)
        fall, rise = self.moves.box_range(self.graph, forms)
        terms = weight.shape[1] + forms.shape[1] + 16
        error = OWN * terms * (x.scale @ sizes.T + np.abs(node["bias"]))
        if not node["exact"]:
            largest = np.maximum(fall - base, base + rise) + radius
            error += _rounding(node, sizes, x.size, largest, self.graph["stretch"])
        self.finite &= (error < LARGEST * UNIT / self.graph["stretch"]).all(axis=1)
        self.errors[len(self.values)], radius = error, radius + error
        low, high = base - fall - radius, base + rise + radius
        if node["exact"]:  # a copy keeps the range of its source
            middle = (x.low + x.high) / 2 @ weight.T + node["bias"]
            half = (x.high - x.low) / 2 @ sizes.T + error
            low, high = np.maximum(low, middle - half), np.minimum(high, middle + half)
        scale = np.abs(base) + fall + rise + radius
        return Value(base, forms, radius, low, high, np.maximum(-low, high), scale)

    def _elementwise(self, node: Node) -> Value:
        """B3. On its operands' ranges the operation lies in a strip around one linear form."""
        rule, operands = RULES[node["operation"]], [self.values[i] for i in node["operands"]]
        ranges = [(operand.low, operand.high) for operand in operands]
        for operand in node["operands"]:
            self._narrow(operand, lambda: rule.bends(node, *ranges))
        strip = strip_of(node, *ranges)
        pairs = list(zip(operands, strip.slopes, strict=True))
        scale = (
            sum(x.scale * np.abs(s) for x, s in pairs) + np.abs(strip.below) + np.abs(strip.above)
        )
        error = strip.error + 16 * OWN * scale
        below, above = strip.below - error, strip.above + error
        self.strips[len(self.values)] = strip._replace(below=below, above=above)
        low, high = strip.image[0] - error, strip.image[1] + error
        size = np.maximum(-low, high)
        self.finite &= (size < LARGEST / self.graph["stretch"]).all(axis=1)
        first, *others = (x.forms * slope[:, None] for x, slope in pairs)
        base = sum(x.base * slope for x, slope in pairs) + (above + below) / 2
        radius = sum(x.radius * np.abs(slope) for x, slope in pairs) + (above - below) / 2
        return Value(base, sum(others, first), radius, low, high, size, scale + strip.error)

    def _narrow(self, index: int, wanted: Callable[[], Array]) -> None:
        """B2. Ranges that matter are narrowed in place: by the ball and, if hinted, as in B4."""
        x = self.values[index]
        if self.moves.slack is not None:
            rows, units = place = np.nonzero(wanted())
            forms = x.forms[rows if len(x.forms) > 1 else 0, :, units]
            fall, rise = (self.moves.fall(self.graph, rows, sign * forms) for sign in (1, -1))
            x.low[place] = np.maximum(x.low[place], x.base[place] - x.radius[place] - fall)
            x.high[place] = np.minimum(x.high[place], x.base[place] + x.radius[place] + rise)
        if self.backward.any() and any(earlier < index for earlier in self.strips):
            rows, units = place = np.nonzero(wanted() & self.backward[:, None])
            weights = np.zeros((len(rows), x.low.shape[1]))
            weights[np.arange(len(rows)), units] = 1
            low, high = self._least(index, rows, weights), -self._least(index, rows, -weights)
            x.low[place], x.high[place] = np.fmax(x.low[place], low), np.fmin(x.high[place], high)

    def _least(self, start: int, rows: Array, weights: Array) -> Array:
        """B4. Backward, weights · (node `start`) becomes a linear form that the cell minimises."""
        pending, least = {start: weights}, np.zeros(len(rows))
        while index := max(pending):
            node, weights = self.nodes[index], pending.pop(index)
            if node["operation"] == "affine":
                least += weights @ node["bias"] - _dot(np.abs(weights), self.errors[index][rows])
                widths = [self.values[operand].low.shape[1] for operand in node["operands"]]
                parts = np.split(weights @ node["weight"], np.cumsum(widths)[:-1], axis=1)
            else:
                strip, rising = self.strips[index], weights > 0
                least += _dot(weights, np.where(rising, strip.below[rows], strip.above[rows]))
                pairs = zip(strip.floors, strip.slopes, strict=True)
                parts = [weights * np.where(rising, f[rows], s[rows]) for f, s in pairs]
            for operand, part in zip(node["operands"], parts, strict=True):
                pending[operand] = pending[operand] + part if operand in pending else part
        weights = pending[0]
        least += _dot(weights, self.values[0].base[rows]) - _dot(abs(weights), self.errors[0][rows])
        return least - self.moves.fall(self.graph, rows, weights @ self.graph["matrix"].T)


def _rounding(node: Node, sizes: Array, inputs: Array, outputs: Array, stretch: float) -> Array:
    """Of a float32 sum in any order, for inputs and exact outputs no larger than these."""
    fan_in = np.count_nonzero(sizes, axis=1).max()
    terms = np.minimum(np.count_nonzero(inputs, axis=1), fan_in)[:, None] + node["spare"]
    share = (terms + 12) * UNIT
    largest_partial_sum = (inputs @ sizes.T + np.abs(node["bias"]) + outputs) / 2
    flushed = inputs.sum(axis=1, keepdims=True) + sizes.sum(axis=1).max() + 2 * terms + 2
    gamma = np.where(share < 0.5, share / (1 - share), np.inf)
    return gamma * largest_partial_sum + TINY * stretch * flushed


def _joined(values: list[Value]) -> Value:
    """Several nodes side by side."""
    if len(values) == 1:
        return values[0]
    rows, fields = len(values[0].base), zip(*values, strict=True)
    whole = ([np.broadcast_to(a, (rows, *a.shape[1:])) for a in arrays] for arrays in fields)
    return Value(*(np.concatenate(arrays, axis=-1) for arrays in whole))


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)
