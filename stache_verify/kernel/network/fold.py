"""Step B9 of soundness.md: inside one box, a network is replaced by a smaller one without its stable ReLUs.

A ReLU that is off throughout the box is 0, and one that is on copies its input. So the affine steps on either side of
them can be multiplied together. What is left is the input, the other ReLUs and all other elementwise steps. These are
the kept nodes. Each operand of one is a single affine function of the kept nodes before it.

A float32 run is an exact run in which each affine step has an unknown addition, no larger than its error bound over the
box. Those additions pass through the product too, and become the constant error bound of a new step. So every float32
run of the network in the box is also a run of the folded network, with the same outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .. import extras
from ..arrays import Each, Floats, Ints, Mask, Tick, grouped, no_limit
from ..reading import Json, Rejected, list_of
from .bounds import margins
from .enclosure import Choices, Claims, Enclosure
from .functions.affine import Affine, as_rows
from .functions.relu import Relu
from .graph import Node
from .hints import require_hint
from .inputs import Box
from .rounding import own_rounding
from .wiring import Wiring

MOST_WEIGHTS = 2**25  # the most weights that one step of a folded network may need, assuming that no ReLU is stable
_CHOICES = Choices(backward=1, lean=16, intervals=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Folded(Affine):
    """Several steps of the runtime, multiplied together. In the box, their rounding moves a result by up to `noise`."""

    noise: Floats

    def forward(self, values: Floats) -> Floats:
        """As `Affine.forward`, but it does not look for inputs that are 0 in all rows, since a fold has few."""
        return (as_rows(values) @ self.weight.T).reshape(*values.shape[:-1], len(self.bias))

    def error(self, inputs: Floats, outputs: Floats, stretch: float) -> Floats:
        return np.tile(self.noise, (len(outputs), 1))


class _Sum(NamedTuple):
    """A node's value in the box: `x @ terms`, give or take `noise`. x is 1, then the values kept so far."""

    terms: Floats
    noise: Floats


def can_fold(wiring: Wiring) -> bool:
    """Whether the folded network would fit in memory, and no input is looked up by a log's row (`Wiring.recalled`)."""
    nodes = wiring.network.nodes
    kept = sum(node.width for node in nodes if not isinstance(node.operation, Affine))
    return wiring.recalled is None and kept * max(node.width for node in nodes) <= MOST_WEIGHTS


def folded(wiring: Wiring, lo: Ints, hi: Ints) -> Wiring | None:
    """The folded wiring, which holds only for codes from `lo` to `hi`. None if a value may overflow there."""
    exist = (lo >= 0).all() and all(hi[column] < own.stop - own.start for column, own in wiring.tabled)
    require_hint(exist and can_fold(wiring), "the network cannot be folded in that box")
    with np.errstate(all="ignore"):
        enclosure = Enclosure(wiring.network, Box.between(wiring, lo[None], hi[None]), _CHOICES)
        if not enclosure.finite[0]:
            return None
        return replace(wiring, network=replace(wiring.network, output=_Folder(enclosure).output))


def folded_margins(
    sets: Box,
    claims: Claims,
    leads: Mask,
    hints: Sequence[Json],
    tick: Tick,
    each: Each,
    ledger: "extras.ledger.Ledger | None",
    joined: Mask,
) -> Floats:
    """`bounds.margins`, where some sets have the hint `fold`. The sets that share a fold are bounded together."""
    numbers: dict[tuple[int, ...], int] = {(): 0}  # a number for each fold; sets without one share the key ()
    for own in hints:
        fits = "fold" not in own or (list_of(own["fold"], int) and len(own["fold"]) == 2 * sets.lo.shape[1])
        require_hint(fits, "`fold` is not a box")
    fold_of = np.array([numbers.setdefault(tuple(own.get("fold", ())), len(numbers)) for own in hints])
    sets_of, claims_of, found = dict(grouped(fold_of)), dict(grouped(fold_of[claims.rows])), np.empty(len(leads))

    def confirm(fold: tuple[int, ...], tick: Tick = no_limit, each: Each = map) -> None:
        rows, places = sets_of[numbers[fold]], claims_of.get(numbers[fold], fold_of[:0])
        inside = _in_fold(sets[rows], fold, ledger.folded if ledger else folded) if fold else sets[rows]
        own = claims.take(places)._replace(rows=np.searchsorted(rows, claims.rows[places]))
        others = [{key: hint for key, hint in hints[row].items() if key != "fold"} for row in rows.tolist()]
        found[places] = margins(inside, own, leads[places], others, tick, each, ledger, joined[places])

    if 0 in sets_of:
        confirm((), tick, each)
    for _ in each(confirm, list(numbers)[1:]):
        tick()
    return found


def _in_fold(sets: Box, fold: tuple[int, ...], make: Callable[[Wiring, Ints, Ints], Wiring | None]) -> Box:
    """The same sets, on the network folded in the box `fold`, which lists its low corner and then its high one."""
    require_hint(max(map(abs, fold)) < 2**62, "`fold` is not a box")
    lo, hi = np.array(fold, np.int64).reshape(2, -1)
    require_hint(((lo <= sets.lo) & (sets.hi <= hi)).all(), "it lies outside its fold")
    if (wiring := make(sets.wiring, lo, hi)) is None:
        raise Rejected("a bounded cell has bad hints: a value may overflow in its fold")
    return replace(sets, wiring=wiring)


class _Folder:
    def __init__(self, enclosure: Enclosure) -> None:
        first, *others = enclosure.network.nodes
        self._values, self._kept = enclosure.values, list[Node]()
        self._sizes = np.ones(1)  # for the constant 1 and then each kept value, a bound on its absolute value
        self._made = {first: first}  # the nodes that have a counterpart in the folded network
        self._sums = {first: self._keep(first, first, np.arange(first.width))}
        for node in others:
            if isinstance(step := node.operation, Affine):
                self._sums[node] = self._affine(node, step)
            elif isinstance(step, Relu):
                self._sums[node] = self._relu(node, step)
            else:
                self._made[node] = replace(node, operands=tuple(map(self._counterpart, node.operands)))
                self._sums[node] = self._keep(node, self._made[node], np.arange(node.width))
        self.output = self._counterpart(enclosure.network.output)

    def _keep(self, node: Node, new: Node, entries: Ints) -> _Sum:
        """Keep `new`, which computes these `entries` of `node`. Returns `node` as a sum that is 0 elsewhere."""
        terms = np.zeros((len(self._sizes) + len(entries), node.width))
        terms[len(self._sizes) + np.arange(len(entries)), entries] = 1
        self._kept.append(new)
        self._sizes = np.append(self._sizes, self._values[node].size[0, entries])
        return _Sum(terms, np.zeros(node.width))

    def _affine(self, node: Node, step: Affine) -> _Sum:
        """The sum after an affine step. Its noise grows by the step's float32 rounding, and by our own in float64."""
        parts = [self._sums[operand] for operand in node.operands]
        given, noise = np.zeros((len(self._sizes), step.input_width)), np.concatenate([part.noise for part in parts])
        for part, (_, columns) in zip(parts, node.shares(given), strict=True):
            columns[: len(part.terms)] = part.terms
        terms, error = step.forward(given), self._values[node].error
        terms[0] += step.bias
        rounding = 0 if error is None else error[0]
        size = step.forward_sizes(self._sizes @ np.abs(given) + noise) + np.abs(step.bias) + rounding
        return _Sum(terms, step.forward_sizes(noise) + rounding + own_rounding(size, step.input_width))

    def _relu(self, node: Node, step: Relu) -> _Sum:
        before, span = self._sums[node.operands[0]], self._values[node.operands[0]]
        on, off = span.low[0] >= 0, span.high[0] <= 0
        if not len(bent := np.flatnonzero(~on & ~off)):
            return _Sum(before.terms * on, before.noise * on)
        terms, _ = self._keep(node, self._step(before.terms[:, bent], before.noise[bent]).then(step), bent)
        terms[: len(before.terms)] = before.terms * on
        return _Sum(terms, before.noise * on)

    def _counterpart(self, node: Node) -> Node:
        if node not in self._made:
            self._made[node] = self._step(*self._sums[node])
        return self._made[node]

    def _step(self, terms: Floats, noise: Floats) -> Node:
        """A node for this sum. It reads the input, and each other kept node on which it has some weight."""
        blocks = np.split(terms[1:], np.cumsum([node.width for node in self._kept[:-1]], dtype=np.int64))
        read = [place for place, block in enumerate(blocks) if place == 0 or block.any()]
        step = Folded(np.vstack([blocks[place] for place in read]).T, terms[0].copy(), noise=noise)
        step.weight.flags.writeable = step.bias.flags.writeable = step.noise.flags.writeable = False
        return Node(len(noise), step, tuple(self._kept[place] for place in read))
