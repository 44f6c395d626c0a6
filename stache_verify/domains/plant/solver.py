"""Solving a plant's differential equations in float64, for many runs at once. No proof rests on these solutions.

Each run is solved with ever shorter Dormand-Prince steps, until their error estimate is small. If it is too stiff for
that, or its rates jump, an exponential integrator is used instead. No run's result depends on the others in its batch.
"""

from collections.abc import Callable

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints, Mask
from stache_verify.kernel.plant.integration import exponentials

# From (the indices of n runs, their states, the time) to their time derivatives. States and derivatives are (width, n).
Field = Callable[[Ints, Floats, float], Floats]

_STEP_COUNTS = (1, 2, 4, 8, 16)
_EXPONENTIAL_STEPS = 2  # steps of the exponential integrator from one sampled instant to the next
_TOLERANCE = 1e-6  # the error allowed in one step, relative to each factor's magnitude
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


def solve(field: Field, starts: Floats, time: float, length: float, instants: int) -> Floats:
    """The states at some evenly spaced instants, the last of which is the end: (n, instants, width)."""
    with np.errstate(all="ignore"):
        return _solved(field, np.arange(len(starts)), starts.T, time, length, instants).transpose(2, 0, 1)


def _solved(field: Field, rows: Ints, starts: Floats, time: float, length: float, instants: int) -> Floats:
    """Try Dormand-Prince steps over the whole time span, then solve the inaccurate runs one instant at a time.

    That way, a run that overflows late in the span still has its states at the earlier instants.
    """
    paths, left = np.empty((instants, *starts.shape)), np.arange(len(rows))
    for count in _STEP_COUNTS if instants > 1 else _STEP_COUNTS[:3:2]:
        if (found := _explicit(field, rows[left], starts[:, left], time, length / count, count)) is not None:
            paths[:, :, left] = _interpolated(*found[:2], instants)
            left = left[~found[2]]
        if not len(left):
            return paths
    states, part, follow = starts[:, left], length / instants, _solved if instants > 1 else _exponential
    for instant in range(instants):
        (states,) = follow(field, rows[left], states, time + instant * part, part, 1)
        paths[instant][:, left] = states
    return paths


def jacobians(field: Field, rows: Ints, states: Floats, time: float) -> tuple[Floats, Floats]:
    """The rates, (n, width), and their derivatives by finite differences, (n, width, width)."""
    width, nudges = len(states), 1e-7 * (1e-2 + np.abs(states))
    nudged = states[:, None] + np.eye(width, width + 1)[:, :, None] * nudges[:, None]
    rates = field(np.tile(rows, width + 1), nudged.reshape(width, -1), time).reshape(nudged.shape)
    return rates[:, -1].T, ((rates[:, :-1] - rates[:, -1:]) / nudges).transpose(2, 0, 1)


def _explicit(
    field: Field, rows: Ints, states: Floats, time: float, length: float, count: int
) -> tuple[Floats, Floats, Mask] | None:
    """Take `count` Dormand-Prince steps of this `length`. Returns None if no run stays accurate.

    Otherwise: the states at the start and after each step, the rates there times `length`, and which runs are accurate.
    """
    nodes, moves, accurate = [states], [length * field(rows, states, time)], np.ones(len(rows), bool)
    for step in range(count):
        stages = [moves[-1]]
        for weights in _STAGES:
            states = nodes[-1] + sum(weight * stage for weight, stage in zip(weights, stages, strict=True))
            stages.append(length * field(rows, states, time + (step + sum(weights)) * length))
        error = sum(weight * stage for weight, stage in zip(_ERROR, stages, strict=True))
        size = np.abs(nodes[-1]) + np.abs(states)
        accurate &= (np.abs(error) <= _TOLERANCE * (size + 1e-2 * size.max(axis=0))).all(axis=0)
        accurate &= np.isfinite(size).all(axis=0)
        if not accurate.any():
            return None
        nodes.append(states)
        moves.append(stages[-1])
    return np.array(nodes), np.array(moves), accurate


def _interpolated(nodes: Floats, moves: Floats, instants: int) -> Floats:
    """Cubic Hermite interpolation between the steps."""
    places = np.arange(1, instants + 1) * (len(nodes) - 1) / instants
    step = np.ceil(places).astype(int) - 1
    t, change = (places - step)[:, None, None], np.diff(nodes, axis=0)
    square, cube = 3 * change - 2 * moves[:-1] - moves[1:], moves[:-1] + moves[1:] - 2 * change
    return np.asarray(nodes[step] + t * (moves[step] + t * (square[step] + t * cube[step])))


def _exponential(field: Field, rows: Ints, states: Floats, time: float, length: float, instants: int) -> Floats:
    """Each step solves the linearised rates exactly (the exponential Rosenbrock-Euler method)."""
    path, short = [], length / _EXPONENTIAL_STEPS
    for step in range(instants * _EXPONENTIAL_STEPS):
        rates, slopes = jacobians(field, rows, states, time + (step + 0.5) * short)
        held = exponentials(slopes, np.array(short))[0][:, :, len(states) :]
        path.append(states := states + np.einsum("nij,nj->in", held, rates))
    return np.array(path[_EXPONENTIAL_STEPS - 1 :: _EXPONENTIAL_STEPS])
