"""Step 7: bounds are about the graph, so the user's own runtime is compared with the graph.

This is a test and not a proof. Its states are drawn with a fixed seed, and all lie in the claim's scope. Each answer
must fit the graph's bounds in its state, which tests both the network's translation into a graph and the code that
bounds it.
"""

from dataclasses import replace

import numpy as np

from .. import extras
from ..arrays import Array, Floats, Ints, Mask, States, Tick, batches
from ..cells import SpaceCells
from ..heads import head_columns
from ..network.bounds import output_ranges
from ..network.functions.affine import Affine, joined
from ..network.wiring import Wiring
from ..reading import RuntimeMismatch
from ..space import FactorProduct
from ..world import World

_CELLS = 32  # cells sampled from each of three groups: those proved most narrowly, the largest, and random ones
_CORNERS = 256  # corners sampled from the box around all cells
DRAWS = 48  # corners, and as many inner states, sampled from each group of cells
ALONE = 4  # how many sampled states are also run one by one
_BOUNDED_VALUES = 1 << 16  # `quick_ranges` computes true bounds for about this many node values (states * neurons)
_HELD_VALUES = 1 << 20  # the most node values that are held in memory at once
_SOFTMAX = 2.0**-15  # more than a float32 softmax can move a probability, or shrink the gap between two scores


def compare_with_runtime(
    world: World,
    policy: "extras.queries.TrustedPolicy",
    graph: Wiring,
    cells: SpaceCells,
    scope: "extras.listing.Scope",
) -> None:
    """Raise RuntimeMismatch if the policy's answer in a sampled state does not fit the graph's bounds there.

    `cells` are the bounded cells, sorted so that those whose claims were proved most narrowly come first.
    """
    if not len(cells) or not len(states := _sample(cells, scope, world.tick)):
        return
    space, (low, high) = cells.space, quick_ranges(graph, states)
    singles = np.unique(np.linspace(0, len(states) - 1, ALONE).astype(int))
    for rows in (np.arange(len(states)), *singles[:, None]):
        answers = policy.run_between(space.floats(states[rows])) if space.has_reals else policy.run(states[rows])
        if not (fits := fitting(world, graph, states[rows], low[rows], high[rows], *answers)).all():
            state = space.text(states[rows[fits.argmin()]])
            raise RuntimeMismatch(f"at {state} the policy does not run as its weights say")


def agrees(world: World, graph: Wiring, low: Floats, high: Floats, actions: Ints, scores: Floats | None) -> Mask:
    """For each row, whether the runtime's answer fits the graph's outputs from `low` to `high`."""
    fits = np.ones(len(actions), bool)
    taken = np.unravel_index(actions, world.sizes) if world.sizes else ()
    for head, own in zip(head_columns(world.sizes), taken, strict=True):
        fits &= _may_act(graph, low[:, head], high[:, head], own)
    if scores is not None:
        fits &= _may_score(graph, low, high, scores.astype(np.float64))
    return fits


def quick_ranges(graph: Wiring, states: Array) -> Floats:
    """Low and high ends for the outputs at each state, as an array of shape (2, states, outputs).

    Bounds are slow in a large graph, so only some states get them. The others get a narrower range: the graph's value,
    give or take the rounding of its last step alone.
    """
    network, ranges = graph.network, np.empty((2, len(states), graph.network.width))
    values_each = sum(node.width for node in network.nodes)
    bounded = np.arange(0, len(states), 1 + len(states) // max(ALONE, _BOUNDED_VALUES // values_each))
    ranges[:, bounded] = output_ranges(graph, states[bounded])
    for rows in batches(np.delete(np.arange(len(states)), bounded), 1 + _HELD_VALUES // values_each):
        with np.errstate(all="ignore"):
            values = network.values(graph.inputs(states[rows]))
            outputs, error = values[network.output], np.zeros_like(values[network.output])
            if isinstance(step := network.output.operation, Affine):
                error = step.error(np.abs(joined([values[own] for own in network.output.operands])), abs(outputs), 1)
            ranges[:, rows] = outputs - error, outputs + error
    return ranges


def fitting(
    world: World, graph: Wiring, states: Array, low: Floats, high: Floats, actions: Ints, scores: Floats | None
) -> Mask:
    """Whether each answer fits its `quick_ranges`, `low` to `high`, or failing that the graph's true bounds."""
    fits = agrees(world, graph, low, high, actions, scores) & np.isfinite([low, high]).all(axis=(0, 2))
    if len(rest := np.flatnonzero(~fits)):
        own = None if scores is None else scores[rest]
        fits[rest] = agrees(world, graph, *output_ranges(graph, states[rest]), actions[rest], own)
    return fits


def _may_act(graph: Wiring, low: Floats, high: Floats, actions: Ints) -> Mask:
    """Whether each action fits the bounds: it does unless another action's score is surely higher."""
    gap = _SOFTMAX * (1 + np.abs(high).max(axis=1) / 256) if graph.network.softmax else 0
    return ~(high[np.arange(len(actions)), actions] + gap < low.max(axis=1))


def _may_score(graph: Wiring, low: Floats, high: Floats, scores: Floats) -> Mask:
    """Whether the scores fit the bounds. With a softmax they may be logits, probabilities or log-probabilities."""
    fits = np.asarray(~((scores < low) | (scores > high)).any(axis=1))
    if graph.network.softmax:
        with np.errstate(all="ignore"):
            least = np.exp(low - np.logaddexp.reduce(high, axis=1, keepdims=True)) - _SOFTMAX
            most = np.exp(high - np.logaddexp.reduce(low, axis=1, keepdims=True)) + _SOFTMAX
            for shares in (scores, np.exp(scores)):
                fits |= ~((shares < least) | (shares > most)).any(axis=1)
    return fits


def _sample(cells: SpaceCells, scope: "extras.listing.Scope", tick: Tick) -> States:
    """The states to test: corners of the box around all cells, then corners and inner states of a few cells."""
    random = np.random.default_rng(0)
    largest = np.argsort(-np.log2(cells.hi - cells.lo + 1.0).sum(axis=1), kind="stable")
    chosen = [np.arange(len(cells)), largest, random.permutation(len(cells))]
    some = cells[np.concatenate([random.choice(rows[:_CELLS], DRAWS) for rows in chosen])]
    lo, hi = cells.lo.min(axis=0, keepdims=True), cells.hi.max(axis=0, keepdims=True)
    hull = replace(cells[:1], lo=lo, hi=hi, far=cells.far.max(keepdims=True))
    hull = hull[np.zeros(_CORNERS, np.int64)]
    draws = [(hull, _corners(hull, random)), (some, _corners(some, random))]
    draws.append((some, random.integers(some.lo, some.hi, endpoint=True)))
    if cells.centres is not None:
        draws = [(boxes, extras.distances.pulled_in(boxes, drawn, random)) for boxes, drawn in draws]
    states = showable(cells.space, scope, np.concatenate([drawn for _, drawn in draws]))
    if len(states) < DRAWS:
        states = np.vstack((states, extras.listed.some_states(cells[:_CELLS], scope, tick)))
    return states[list({state.tobytes(): row for row, state in enumerate(states)}.values())]


def _corners(cells: SpaceCells, random: np.random.Generator) -> States:
    """A corner of each cell. The rows run through every corner of the first 8 factors; the rest are random."""
    upper = random.random(cells.lo.shape) < 0.5
    bits = np.arange(min(8, upper.shape[1]))
    upper[:, bits] = np.arange(len(upper))[:, None] >> bits & 1
    upper[0], upper[-1] = False, True
    return np.where(upper, cells.hi, cells.lo)


def showable(space: FactorProduct, scope: "extras.listing.Scope", states: States) -> States:
    """The states that are in the scope and surely valid. The policy must never be shown an invalid state."""
    return states[scope.holds(states) & space.valid.truth(states, states)[0]]
