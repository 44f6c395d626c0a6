"""Lower bounds on linear claims about a graph's outputs, over cells and for any float32 run.

The steps B1 to B7 are those of docs/internals/soundness.md. All arithmetic is float64.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .hints import Hints, as_arrays, cases_of, switches
from .hull import Hull
from .moves import Array, Graph, Moves
from .operations import RULES, TINY, UNIT, Node, Strip, strip_of
from .reading import Each, Tick

LARGEST = 1e30  # past this a partial sum might overflow, and nothing is proved
SOFTMAX_GAP = 2.0**-16  # logits this far apart keep their order through a softmax
OWN = 2.0**-48  # for each term of one of our own float64 sums: 32 times what it can lose
_ROWS, _ENTRIES = 1024, 200_000  # at a time, so that the arrays stay in the processor's cache


class Claims(NamedTuple):
    """weights[i] · outputs + constants[i] > 0 throughout the cell rows[i]

    A claim that `leads` says that one score beats another, so it must survive a softmax too.
    """

    rows: Array
    weights: Array
    constants: Array
    leads: Array | None = None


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
    graph: Graph, moves: Moves, claims: Claims, hints: list[Hints], tick: Tick, each: Each = map
) -> Array:
    """For each claim, a number that is positive only if the claim holds."""
    found = np.full(len(claims.rows), -np.inf)
    order = np.argsort(claims.rows, kind="stable")
    rows = claims.rows[order]

    def of_batch(cells: slice) -> None:
        part = order[slice(*np.searchsorted(rows, (cells.start, cells.stop)))]
        own = Claims(claims.rows[part] - cells.start, claims.weights[part], claims.constants[part])
        with np.errstate(all="ignore"):
            enclosure = Enclosure(graph, moves[cells], hints[cells])
            if claims.leads is not None:
                gaps = np.where(claims.leads[part], enclosure.gaps(own.rows), 0)
                own = own._replace(constants=own.constants - gaps)
            found[part] = enclosure.slack(own)

    for _ in each(of_batch, _batches(graph, len(moves))):
        tick()
    return found


def outputs(graph: Graph, states: Array, up_to: Array = None) -> tuple[Array, Array]:
    """The ends of any float32 run's outputs: at each state, or in its box `up_to` another."""
    points = Moves(states, states if up_to is None else up_to)
    parts = [(np.zeros((0, graph["width"])),) * 2]
    with np.errstate(all="ignore"):
        for cells in _batches(graph, len(states)):
            enclosure = Enclosure(graph, points[cells], [{}] * len(states[cells]))
            last, finite = enclosure.values[-1], enclosure.finite[:, None]
            parts.append((np.where(finite, last.low, -np.inf), np.where(finite, last.high, np.inf)))
    low, high = map(np.concatenate, zip(*parts, strict=True))
    return low, high


def _batches(graph: Graph, cells: int) -> list[slice]:
    widest = max(len(node.get("bias", graph["offset"])) for node in graph["nodes"])
    step = int(np.clip(2**18 // (len(graph["matrix"]) * widest), 1, 256))
    return [slice(start, start + step) for start in range(0, cells, step)]


class Enclosure:
    """Every node of the graph over some cells. Node 0 is the input."""

    def __init__(self, graph: Graph, moves: Moves, hints: list[Hints]) -> None:
        self.graph, self.moves, self.hints = graph, moves, hints
        self.backward, self.hulled = np.array([switches(hint) for hint in hints]).reshape(-1, 2).T
        self.nodes: list[Node] = [{}, *graph["nodes"]]
        self.finite = np.ones(len(moves), bool)  # where no float32 value can overflow
        self.errors: dict[int, Array] = {}  # of the input and of each affine node
        self.strips: dict[int, Strip] = {}  # of each other node, with its error inside
        self.values = [self._input()]
        self.finite &= (self.values[0].size < 2.0**128 - 2.0**103).all(axis=1)  # or its cast does
        start = self.values[0].base, self.errors[0]
        self.hull = Hull(graph, moves, *start) if self.hulled.any() else None
        for node in graph["nodes"]:
            step = self._affine if node["operation"] == "affine" else self._elementwise
            self.values.append(step(node))

    def leads(self, rows: Array, leaders: Array, rivals: Array) -> Claims:
        """B5. The claims that each leader beats its rival, by enough to survive a softmax."""
        weights, each = np.zeros((len(rows), self.graph["width"])), np.arange(len(rows))
        weights[each, leaders] += 1
        weights[each, rivals] -= 1
        return Claims(rows, weights, -self.gaps(rows))

    def gaps(self, rows: Array) -> Array:
        gap = SOFTMAX_GAP + UNIT * self.values[-1].size.max(axis=1)[rows]
        return gap if self.graph["softmax"] else np.zeros(len(rows))

    def slack(self, claims: Claims) -> Array:
        least = self._least(len(self.values) - 1, claims.rows, claims.weights[:, None])[:, 0]
        if any("cases" in hint for hint in self.hints):
            least = np.fmax(least, self._least_by_cases(claims))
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
        if self.hull:
            self.hull.affine(node, error)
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
        if self.hull:
            self.hull.elementwise(node, self.strips[len(self.values)], rule.bends(node, *ranges))
        low, high = strip.image[0] - error, strip.image[1] + error
        size = np.maximum(-low, high)
        self.finite &= (size < LARGEST / self.graph["stretch"]).all(axis=1)
        first, *others = (x.forms * slope[:, None] for x, slope in pairs)
        base = sum(x.base * slope for x, slope in pairs) + (above + below) / 2
        radius = sum(x.radius * np.abs(slope) for x, slope in pairs) + (above - below) / 2
        return Value(base, sum(others, first), radius, low, high, size, scale + strip.error)

    def _narrow(self, index: int, wanted: Callable[[], Array]) -> None:
        """B2. Ranges that matter are narrowed in place: by the ball and as the hints say."""
        x = self.values[index]
        if self.moves.slack is not None:
            rows, units = place = np.nonzero(wanted())
            forms = x.forms[rows if len(x.forms) > 1 else 0, :, units]
            fall, rise = (self.moves.fall(self.graph, rows, sign * forms) for sign in (1, -1))
            x.low[place] = np.maximum(x.low[place], x.base[place] - x.radius[place] - fall)
            x.high[place] = np.minimum(x.high[place], x.base[place] + x.radius[place] + rise)
        if self.hull:
            place = np.nonzero(wanted() & self.hulled[:, None])
            low, high = self.hull.ends(index, *place)
            x.low[place], x.high[place] = np.fmax(x.low[place], low), np.fmin(x.high[place], high)
        if self.backward.any() and sum(earlier < index for earlier in self.strips) >= 2:
            self._narrow_backward(index, wanted() & self.backward[:, None])

    def _narrow_backward(self, index: int, wanted: Array) -> None:
        """Cells with about as many such units go together, filled up with units that stay."""
        x, counts = self.values[index], wanted.sum(axis=1)
        waiting = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        while len(waiting):
            count = counts[waiting[0]]
            rows, waiting = np.split(waiting, [max(1, _ENTRIES // (2 * count * wanted.shape[1]))])
            place = rows[:, None], np.argsort(~wanted[rows], axis=1, kind="stable")[:, :count]
            picks = (place[1][:, :, None] == np.arange(wanted.shape[1])).astype(float)
            least = self._least(index, rows, np.hstack((picks, -picks)))
            low, negated = np.split(np.where(np.tile(wanted[place], 2), least, np.nan), 2, axis=1)
            x.low[place] = np.fmax(x.low[place], low)
            x.high[place] = np.fmin(x.high[place], -negated)

    def _least(self, start: int, rows: Array, weights: Array, chosen: Any = None) -> Array:
        """B4. Backward, weights · (node `start`) becomes a linear form that the cell minimises.

        `weights` has several such sums for each of the cells `rows`.
        """
        pending, least = {start: weights}, np.zeros(weights.shape[:2])
        planes = []
        while index := max(pending):
            node, weights = self.nodes[index], pending.pop(index)
            if node["operation"] == "affine":
                least += weights @ node["bias"] - _dot(np.abs(weights), self.errors[index][rows])
                ends = np.cumsum(
                    [self.values[operand].low.shape[1] for operand in node["operands"]]
                )
                before = _times(weights, node["weight"])
                parts = np.split(before, ends[:-1], axis=2) if len(ends) > 1 else [before]
            elif chosen and index in chosen:
                signs, numbers = chosen[index]
                shares = np.where(numbers < 0, -numbers, 0) * self.hulled[rows, None]
                taken = shares * np.minimum(weights[:, 0], 0)
                if self.hull and taken.any():  # B7. This part of the weights goes to upper planes
                    planes.append(self.hull.ceilings(index, rows, taken))
                    weights = weights - taken[:, None]
                numbers = np.where(numbers < 0, np.nan, numbers)
                gain, part = self._in_case(index, rows, weights[:, 0], signs, numbers)
                least, parts = least + gain[:, None], [part[:, None]]
            else:
                strip, down = self.strips[index], np.minimum(weights, 0)
                up = weights - down
                least += _dot(up, strip.below[rows]) + _dot(down, strip.above[rows])
                pairs = zip(strip.floors, strip.slopes, strict=True)
                parts = [
                    up * floor[rows, None] + down * slope[rows, None] for floor, slope in pairs
                ]
            for operand, part in zip(node["operands"], parts, strict=True):
                pending[operand] = pending[operand] + part if operand in pending else part
        weights = pending[0]
        least += _dot(weights, self.values[0].base[rows]) - _dot(abs(weights), self.errors[0][rows])
        forms = _times(weights, self.graph["matrix"].T).reshape(
            least.size, len(self.graph["matrix"])
        )
        if self.hull and planes:
            return least + self.hull.least(rows, sum(planes), forms)[:, None]
        falls = self.moves.fall(self.graph, np.repeat(rows, least.shape[1]), forms)
        return least - falls.reshape(least.shape)

    def _least_by_cases(self, claims: Claims) -> Array:
        """B6. For each claim, the least of its bounds in all its cases; NaN if it has none."""
        widths = {index: self.values[index].low.shape[1] for index in self.strips}
        is_relu = np.repeat(
            [self.nodes[i]["operation"] == "relu" for i in widths], [*widths.values()]
        )
        owned = [np.flatnonzero(claims.rows == row) for row in range(len(self.hints))]
        cases = (
            (own[claim], case)
            for own, hint in zip(owned, self.hints, strict=True)
            if "cases" in hint
            for claim, case in cases_of(hint, len(own), is_relu)
        )
        least, ends = np.full(len(claims.rows), np.inf), np.cumsum([*widths.values()], dtype=int)
        met = np.zeros(len(least), bool)
        while batch := list(islice(cases, _ROWS)):  # all at once, deep cases would fill the memory
            part = [owner for owner, _ in batch]
            arrays = as_arrays([case for _, case in batch], len(is_relu))
            by_node = zip(
                widths, *(np.split(array, ends, axis=1) for array in arrays), strict=False
            )
            chosen = {i: (s, n) for i, s, n in by_node if s.any() or not np.isnan(n).all()}
            weights = claims.weights[part, None]
            found = self._least(len(self.values) - 1, claims.rows[part], weights, chosen)
            np.minimum.at(least, part, found[:, 0])
            met[part] = True
        return np.where(met, least, np.nan)

    def _in_case(
        self, index: int, rows: Array, weights: Array, signs: Array, numbers: Array
    ) -> Any:
        """B6. One step back with hinted lines: what it adds to the bound, and the new weights.

        A ReLU of known sign is a straight line, and sign * z >= 0 there. So any multiple of that
        may be taken away. Any other unit has lines of any slope, if they are moved far enough.
        """
        node, usual, rising = self.nodes[index], self.strips[index], weights > 0
        if usual.offsets is None:
            raise ValueError(f"the operation {node['operation']} takes no hints")
        x, given = self.values[node["operands"][0]], ~np.isnan(numbers)
        strip: Any = strip_of(node, (x.low[rows], x.high[rows]))
        slopes = np.where(
            given, numbers, np.where(rising, usual.floors[0][rows], usual.slopes[0][rows])
        )
        below, above = strip.offsets(slopes)
        error = strip.error + 16 * OWN * (x.scale[rows] * slopes + np.abs(below) + np.abs(above))
        below = np.where(given, below - error, usual.below[rows])
        above = np.where(given, above + error, usual.above[rows])
        gains = np.where(signs == 0, weights * np.where(rising, below, above), 0)
        fixed = weights * (signs > 0) - signs * np.nan_to_num(numbers)
        return gains.sum(axis=1), np.where(signs == 0, weights * slopes, fixed)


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


def _dot(weights: Array, vectors: Array) -> Array:
    """Each cell's rows of weights with its own vector."""
    return (weights @ vectors[:, :, None])[:, :, 0]


def _times(weights: Array, matrix: Array) -> Array:
    flat = weights.reshape(-1, len(matrix)) @ matrix
    return flat.reshape(*weights.shape[:2], matrix.shape[1])
