"""Step 7: bounds are about the graph, so the user's own runtime is compared with the graph.

This is a test and not a proof. Its states are drawn with a fixed seed, and all lie in the claim's scope. Each answer
must fit the graph's bounds in its state, which tests both the reading of the network and the rules of the bounds.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..arrays import Array, Floats, Ints, Mask, States, Tick, batches
from ..cells import SpaceCells
from ..heads import head_columns
from ..listing import Scope, states_in
from ..network.bounds import output_ranges
from ..network.operations import Affine, joined
from ..network.wiring import Wiring
from ..reading import RuntimeMismatch
from ..space import FactorProduct
from ..world import TrustedPolicy, World

_CELLS = 32  # of each of three sorts: those with the smallest margins, the largest cells, and random ones
_CORNERS = 256  # of the box around all cells
_DRAWS = 48  # corners, and as many inner states, from each sort of cell
_ALONE = 4  # states that are also run one by one
_PATIENCE = 64  # the most batches spent on listing the scope, if too few random draws land in it
_BOUNDED_VALUES = 1 << 16  # about this many values of a graph's nodes are bounded, if the states have so many
_HELD_VALUES = 1 << 20  # the most that are held at once
_SOFTMAX = 2.0**-15  # more than a float32 softmax can move a probability, or close a lead


def compare_with_runtime(world: World, policy: TrustedPolicy, graph: Wiring, cells: SpaceCells, scope: Scope) -> None:
    """Raise RuntimeMismatch if the policy's answer in a sampled state does not fit the graph's bounds there.

    `cells` are the bounded cells, in rising order of their margins.
    """
    if not len(cells) or not len(states := _sample(cells, scope, world.tick)):
        return
    low, high = _ranges(graph, states)
    singles = np.unique(np.linspace(0, len(states) - 1, _ALONE).astype(int))
    for rows in (np.arange(len(states)), *singles[:, None]):
        answers = _run(policy, cells.space, states[rows])
        if not (fits := _fitting(world, graph, states[rows], low[rows], high[rows], *answers)).all():
            state = cells.space.text(states[rows[fits.argmin()]])
            raise RuntimeMismatch(f"at {state} the policy does not run as its weights say")


def compare_on_readings(world: World, graph: Wiring, readings: Floats, codes: Floats) -> None:
    """The same test for the first policy, at readings off the grid. `codes` are those readings as graph inputs."""
    each = np.arange(len(readings))
    ranges = None if graph.first_memory else _ranges(graph, codes)
    for rows in (each, *each[:_ALONE, None]) if len(each) else ():
        if ranges is None:
            fits = _fitting_with_memory(world, graph, readings[rows])
        else:
            (low, high), answers = ranges[:, rows], world.policies[0].run_between(readings[rows])
            fits = _fitting(world, graph, codes[rows], low, high, *answers)
        if not fits.all():
            pairs = zip(world.space.names, readings[rows[fits.argmin()]], strict=False)  # without parameters
            state = ",".join(f"{name}={value:.9g}" for name, value in pairs)
            raise RuntimeMismatch(f"at {state} the policy does not run as its weights say")


def _fitting_with_memory(world: World, graph: Wiring, inputs: Floats) -> Mask:
    """For a plant's graph. The memory is the last of its inputs, and the next memory the last of its outputs."""
    split, bounds = [-len(graph.first_memory)], output_ranges(graph, inputs)
    actions, scores, memory = world.policies[0].run_with_memory(*np.split(inputs, split, axis=1))
    (low, least), (high, most) = (np.split(ends, split, axis=1) for ends in bounds)
    return agrees(world, graph, low, high, actions, scores) & np.all((least <= memory) & (memory <= most), axis=1)


def agrees(world: World, graph: Wiring, low: Floats, high: Floats, actions: Ints, scores: Floats | None) -> Mask:
    """For each row, whether the runtime's answer fits the graph's outputs from `low` to `high`."""
    fits = np.ones(len(actions), bool)
    taken = np.unravel_index(actions, world.sizes) if world.sizes else ()
    for head, own in zip(head_columns(world.sizes), taken, strict=True):
        fits &= _may_act(graph, low[:, head], high[:, head], own)
    if scores is not None:
        fits &= _may_score(graph, low, high, scores.astype(np.float64))
    return fits


def _ranges(graph: Wiring, states: Array) -> Floats:
    """(2, states, outputs): the graph's bounds or, since those are slow in a large graph, ranges within them.

    Such a range is the graph's value, give or take the rounding of its last step alone.
    """
    network, ranges = graph.network, np.empty((2, len(states), graph.network.width))
    values_each = sum(node.width for node in network.nodes)
    bounded = np.arange(0, len(states), 1 + len(states) // max(_ALONE, _BOUNDED_VALUES // values_each))
    ranges[:, bounded] = output_ranges(graph, states[bounded])
    for rows in batches(np.delete(np.arange(len(states)), bounded), 1 + _HELD_VALUES // values_each):
        with np.errstate(all="ignore"):
            values = network.values(graph.inputs(states[rows]))
            outputs, error = values[network.output], np.zeros_like(values[network.output])
            if isinstance(step := network.output.operation, Affine):
                error = step.error(np.abs(joined([values[own] for own in network.output.operands])), abs(outputs), 1)
            ranges[:, rows] = outputs - error, outputs + error
    return ranges


def _fitting(
    world: World, graph: Wiring, states: Array, low: Floats, high: Floats, actions: Ints, scores: Floats | None
) -> Mask:
    """Whether each answer fits these `_ranges`, or else the graph's bounds."""
    fits = agrees(world, graph, low, high, actions, scores) & np.isfinite([low, high]).all(axis=(0, 2))
    if len(rest := np.flatnonzero(~fits)):
        own = None if scores is None else scores[rest]
        fits[rest] = agrees(world, graph, *output_ranges(graph, states[rest]), actions[rest], own)
    return fits


def _run(policy: TrustedPolicy, space: FactorProduct, states: States) -> tuple[Ints, Floats | None]:
    return policy.run_between(space.floats(states)) if space.has_reals else policy.run(states)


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


def _sample(cells: SpaceCells, scope: Scope, tick: Tick) -> States:
    """States of the scope to test: corners of the box around all cells, then corners and inner states of some."""
    random = np.random.default_rng(0)
    largest = np.argsort(-np.log2(cells.hi - cells.lo + 1.0).sum(axis=1), kind="stable")
    chosen = [np.arange(len(cells)), largest, random.permutation(len(cells))]
    some = cells[np.concatenate([random.choice(rows[:_CELLS], _DRAWS) for rows in chosen])]
    lo, hi = cells.lo.min(axis=0, keepdims=True), cells.hi.max(axis=0, keepdims=True)
    hull = replace(cells[:1], lo=lo, hi=hi, far=cells.far.max(keepdims=True))
    hull = hull[np.zeros(_CORNERS, np.int64)]
    draws = [(hull, _corners(hull, random)), (some, _corners(some, random))]
    draws.append((some, random.integers(some.lo, some.hi, endpoint=True)))
    states = np.concatenate([_pulled_in(boxes, drawn, random) for boxes, drawn in draws])
    states = _shown(cells.space, scope, states)
    if len(states) < _DRAWS:
        states = np.vstack((states, _listed(cells[:_CELLS], scope, tick)))
    return states[list({state.tobytes(): row for row, state in enumerate(states)}.values())]


def _corners(cells: SpaceCells, random: np.random.Generator) -> States:
    """A corner of each cell. The rows run through every corner of the first 8 factors; the rest are random."""
    upper = random.random(cells.lo.shape) < 0.5
    bits = np.arange(min(8, upper.shape[1]))
    upper[:, bits] = np.arange(len(upper))[:, None] >> bits & 1
    upper[0], upper[-1] = False, True
    return np.where(upper, cells.hi, cells.lo)


def _pulled_in(cells: SpaceCells, states: States, random: np.random.Generator) -> States:
    """Move each state towards its cell's centre until it is within the cell's distance, or else drop it.

    Starting from the box's state nearest to the centre, the factors take their values in random order until the
    distance is used up.
    """
    if cells.centres is None:
        return states
    start, rows = cells.centres.clip(cells.lo, cells.hi), np.arange(len(states))[:, None]
    slack = cells.far - cells.space.distances(start, cells.centres).sum(axis=1)
    order = random.random(states.shape).argsort(axis=1)
    wanted, moves = np.abs(states - start)[rows, order], np.empty_like(states)
    moves[rows, order] = (slack[:, None] - (wanted.cumsum(axis=1) - wanted)).clip(0, wanted)
    pulled = start + np.sign(states - start) * moves
    return pulled[cells.space.distances(pulled, cells.centres).sum(axis=1) <= cells.far]


def _shown(space: FactorProduct, scope: Scope, states: States) -> States:
    """The states that are in the scope and surely valid. The policy must never be shown an invalid state."""
    return states[scope.holds(states) & space.valid.over(states, states).must]


def _listed(cells: SpaceCells, scope: Scope, tick: Tick) -> States:
    """Some states of the scope, found by listing the cells for at most `_PATIENCE` batches."""
    found, patience = [cells.lo[:0]], iter(range(_PATIENCE))

    def counting() -> None:
        tick()
        if next(patience, None) is None:
            raise TimeoutError

    with suppress(TimeoutError):
        for _, states in states_in(cells, scope, counting):
            found.append(_shown(cells.space, scope, states[:: 1 + len(states) // _DRAWS]))
            if sum(map(len, found)) >= _DRAWS:
                break
    return np.concatenate(found)
