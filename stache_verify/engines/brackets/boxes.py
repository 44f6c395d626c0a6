"""A few large boxes inside a set of slabs (see `space/slabs.py`), for people to read."""

import math
from fractions import Fraction

import numpy as np

from stache_verify.kernel.arrays import Ints
from stache_verify.space.boxes import CodeBox
from stache_verify.space.slabs import Slabs
from stache_verify.space.space import Space

_BOXES = 3
_HALVINGS = 7  # a face's step is halved until it is 2^-7 of the factor's range
_LARGEST_STEP = 1 / 8  # the largest first step, as a share of the factor's range
_GROWN_FACTORS = 16


def grown_boxes(inside: Slabs, amounts: Ints, within: tuple[Ints, Ints]) -> list[CodeBox]:
    """A few large boxes, which may overlap. Each grows from the largest slab in a cell that no earlier box touches.

    The cells of `inside` must fill the box `within`, and `amounts` is the volume of each cell's first slab.
    """
    space, amounts = inside.space, amounts.copy()
    found: list[CodeBox] = []
    while len(found) < _BOXES and amounts.max() > 0:
        row = int(amounts.argmax())
        lo, hi = _start(inside[[row]])
        amounts[row] = 0
        if not inside.cover(lo, hi)[0]:
            break
        lo, hi = _grown(inside, lo, hi, within)
        amounts[((inside.lo <= hi) & (lo <= inside.hi)).all(axis=1)] = 0
        lo, hi = _rounded(space, lo, hi)
        if (lo <= hi).all():
            runs = tuple((span,) for span in zip(lo[0].tolist(), hi[0].tolist(), strict=True))
            found.append(CodeBox(runs, space.volume(lo, hi)))
    return sorted(found, key=lambda box: -box.size)


def _rounded(space: Space, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
    """Round a box's ends on real factors inward to a few digits. The ends of a factor's own range stay."""
    lo, hi = lo.copy(), hi.copy()
    for i in np.flatnonzero(space.reals & (lo < hi)[0]).tolist():
        factor, first, last = space.factors[i], int(lo[0, i]), int(hi[0, i])
        unit = max(factor.step, Fraction(10) ** math.floor(math.log10((last - first) * factor.step / 200)))
        for ends, code, inward in ((lo, first + first % 2, math.ceil), (hi, last - last % 2, math.floor)):
            if 0 < code < factor.size - 1:
                ends[0, i] = 2 * inward((inward(factor.number(code) / unit) * unit - factor.low) / factor.step)
            else:
                ends[0, i] = code
    return lo, hi


def _start(cell: Slabs) -> tuple[Ints, Ints]:
    """The box to grow from: the whole cell if one slab fills it, or else a state in the middle of its first slab."""
    if cell.hold(cell.lo, cell.hi)[0]:
        return cell.lo, cell.hi
    share = cell.ends[0, 0].mean() / max(cell.top[0], 1)
    state = cell.lo + np.rint(np.where(cell.spans > 0, share, 1 - share) * (cell.hi - cell.lo)).astype(np.int64)
    return state, state


def _grown(inside: Slabs, lo: Ints, hi: Ints, within: tuple[Ints, Ints]) -> tuple[Ints, Ints]:
    """Grow the box, moving its faces out in turn so that none takes all the room. A blocked face halves its step."""
    ends, limits = np.vstack((lo, hi)), np.vstack(within)
    lengths = limits[1] - limits[0]
    columns = np.argsort(-lengths, kind="stable")[:_GROWN_FACTORS].tolist()
    first = np.maximum(np.minimum(2 * (ends[1] - ends[0]), lengths * _LARGEST_STEP), lengths / 2**_HALVINGS)
    steps = {(side, column): max(int(first[column]), 1) for column in columns for side in (0, 1)}
    doubtful = inside[~inside.hold(inside.lo, inside.hi)]
    while steps:
        for (side, column), step in list(steps.items()):
            wider = ends.copy()
            wider[side, column] = np.clip(ends[side, column] + (step if side else -step), *limits[:, column])
            added = wider.copy()
            added[1 - side, column] = ends[side, column]
            if (wider != ends).any() and doubtful.cover(added[:1], added[1:])[0]:
                ends = wider
            elif (wider != ends).any() and step > max(lengths[column] >> _HALVINGS, 1):
                steps[side, column] //= 2
            else:
                del steps[side, column]
    return ends[:1], ends[1:]
