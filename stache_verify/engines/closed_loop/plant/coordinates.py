"""Lattices that suit a closed loop, from coarse to fine.

Replacing a set by the cells that it touches adds an error in each coordinate. If the coordinates are the loop's own
modes, each error dies out by itself and does not feed the others. The modes are the left eigenvectors of one matrix
that is fitted to simulated steps.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from stache_verify.domains.plant.plant import as_floats
from stache_verify.engines.closed_loop.plant.survey import RunSurvey
from stache_verify.kernel import Rejected
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.plant.lattice import Lattice, side_of
from stache_verify.kernel.plant.model import Limits

_FIRST_CELLS = 4.0  # cells of the coarsest lattice from its centre to the farthest simulated state, along each axis
_FAST = 0.5  # a mode whose eigenvalue is below this share of the largest decays fast, and gets half as many cells
_WORST_CONDITION = 300.0  # with a larger condition number, the modes are too nearly parallel to use
_GROWTH = 4.0  # each lattice has this many times the cells of the one before


def lattices(runs: RunSurvey, parameters: Sequence[Limits]) -> Iterator[Lattice]:
    """Ever finer lattices along the factors' modes. A parameter has its own axis, whose cells just span its range."""
    width, (low, high) = len(runs.units) - len(parameters), as_floats(parameters)
    states, units = runs.states[:, :width], runs.units[:width]
    centre = (states.min(axis=0) + states.max(axis=0)) / 2
    axes, rates = _fitted_modes(runs, width)
    reach = np.abs((states - centre) / units @ axes.T).max(axis=0)
    edges = np.linalg.inv(axes / np.maximum(reach, 0.02)[:, None]).T * units
    cells, growth = _FIRST_CELLS * np.where(rates < _FAST * rates.max(), 0.5, 1), _FIRST_CELLS / 2
    while 8 * cells.max() < side_of(len(runs.units)):
        lengths = 1.01 * np.maximum(high - low, 1e-3 * runs.units[width:]) / (2 * int(growth) - 1)
        matrix = np.zeros((len(runs.units),) * 2)
        matrix[: len(low), width:], matrix[len(low) :, :width] = np.diag(lengths), edges / cells[:, None]
        try:
            lattice = Lattice(np.append(centre, (low + high) / 2), matrix, len(low))
        except Rejected:  # the factors' sizes differ too much for an exact enough inverse
            return
        yield lattice
        cells, growth = (part * _GROWTH ** (1 / len(runs.units)) for part in (cells, growth))


def halving_steps(runs: RunSurvey, width: int) -> float:
    """The steps in which the slowest mode of the first `width` variables dies down to half; infinite if it does not."""
    slowest = _fitted_modes(runs, width)[1].max()
    return math.log(0.5) / math.log(slowest) if 0 < slowest < 1 else math.inf


def _fitted_modes(runs: RunSurvey, width: int) -> tuple[Floats, Floats]:
    centre = (runs.states.min(axis=0) + runs.states.max(axis=0)) / 2
    before, after = (runs.before - centre) / runs.units, (runs.after - centre) / runs.units
    fitted = np.linalg.lstsq(np.column_stack([before, np.ones(len(before))]), after)[0]
    return _modes(fitted[:width, :width], before[:, :width])


def _modes(fitted: Floats, before: Floats) -> tuple[Floats, Floats]:
    """(the modes as unit rows, the absolute values of their eigenvalues), with the fastest to decay first."""
    width = before.shape[1]
    values, vectors = np.linalg.eig(fitted)  # `fitted` acts on row vectors, so these are a step's left eigenvectors
    covariance = np.atleast_2d(np.cov(before.T))
    rows, rates = [], []
    for mode in np.argsort(np.abs(values)):
        pair = np.array([vectors[:, mode].real, vectors[:, mode].imag])
        if values[mode].imag == 0:
            rows.append(pair[0])
        elif values[mode].imag > 0:  # a complex pair rotates its plane, so use the runs' principal axes in that plane
            rows += list(np.linalg.eigh(pair @ covariance @ pair.T).eigenvectors.T @ pair)
        rates.append(abs(values[mode]))
    axes = np.array(rows) / np.linalg.norm(rows, axis=1, keepdims=True)
    if not np.linalg.cond(axes) < _WORST_CONDITION:
        return np.eye(width), np.ones(width)
    return axes, np.array(rates)
