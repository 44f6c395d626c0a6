"""Lattices that suit a closed loop, from coarse to fine.

Replacing a set by the cells that it touches adds an error in each coordinate. If the coordinates are the loop's own
modes, each error dies out by itself and does not feed the others. The modes are the left eigenvectors of one matrix
that is fitted to simulated steps.
"""

from collections.abc import Iterator

import numpy as np

from stache_verify.engines.closed_loop.plant.survey import RunSurvey
from stache_verify.kernel import Rejected
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.plant.lattice import Lattice, side_of

_FIRST_CELLS = 4.0  # from the centre to the farthest simulated state, along each axis
_FAST = 0.5  # a mode whose eigenvalue is below this share of the largest decays fast, and gets half as many cells
_WORST_CONDITION = 300.0  # with a larger condition number, the modes are too nearly parallel to use
_GROWTH = 4.0  # of the number of cells from one lattice to the next


def lattices(runs: RunSurvey) -> Iterator[Lattice]:
    centre, width = (runs.states.min(axis=0) + runs.states.max(axis=0)) / 2, len(runs.units)
    axes, rates = _modes((runs.before - centre) / runs.units, (runs.after - centre) / runs.units)
    reach = np.abs((runs.states - centre) / runs.units @ axes.T).max(axis=0)
    edges = np.linalg.inv(axes / np.maximum(reach, 0.02)[:, None]).T * runs.units
    cells = _FIRST_CELLS * np.where(rates < _FAST * rates.max(), 0.5, 1)
    while 8 * cells.max() < side_of(width):
        try:
            lattice = Lattice(centre, edges / cells[:, None])
        except Rejected:  # the factors' sizes differ too much for an exact enough inverse
            return
        yield lattice
        cells = cells * _GROWTH ** (1 / width)


def _modes(before: Floats, after: Floats) -> tuple[Floats, Floats]:
    """A unit row for each coordinate, the fastest to decay first, and the absolute value of each one's eigenvalue."""
    width = before.shape[1]
    fitted = np.linalg.lstsq(np.column_stack([before, np.ones(len(before))]), after)[0][:width]
    values, vectors = np.linalg.eig(fitted)  # it acts on rows, so these are the left eigenvectors of a step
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
