"""Step 15: the share of an `always` property's scope in which it fails."""

import numpy as np

from ..arrays import Ints
from ..cells import SpaceCells
from ..covers.bad_states import BadStates
from ..covers.cuts import Cuts
from ..covers.violations import Violations
from ..factors import is_number
from ..listing import count_states
from ..properties import StatedProperty
from ..queries import meets
from ..reading import Json, fields, require
from ..sensors import Sensors
from ..world import World


def confirm_share(world: World, prop: StatedProperty, verdict: Json, tree: object) -> str:
    """Check `violating_share`, after the rest of the verdict. Without a tree, the share comes from `violations`."""
    stated = fields(verdict["violating_share"], "the violating share", "at_least", "at_most")
    require(all(map(is_number, stated)), "the violating share is not two numbers")
    scope, count = BadStates(prop.space, prop.premise).possible, verdict["violations"]
    if tree is None:
        require(count is not None, "a share has neither cells nor a count")
        least = most = count and count / count_states(prop.space, scope, world.tick, world.patient)
    else:
        cuts = Cuts(world, tree, SpaceCells.whole(prop.space), scope)
        _confirm_cuts(world, prop, cuts)
        (good, good_at_most), (bad, bad_at_most) = cuts.bracket(0), cuts.bracket(1)
        least = bad / (bad + good_at_most) if bad else 0
        most = bad_at_most / (bad_at_most + good) if good else 1
    fault = f"it is shown to fail in a share from {least!r} to {most!r} of its scope"
    require(0 <= stated[0] <= least and most <= stated[1] <= 1, fault)
    return f"It fails in a share from {stated[0]!r} to {stated[1]!r} of its scope."


def _confirm_cuts(world: World, prop: StatedProperty, cuts: Cuts) -> None:
    """Check that unmarked states meet the property under every misreading, and marked ones break it under some."""
    broken, noise = prop.premise & ~prop.condition, prop.noise
    rule = Violations(world, broken, noise)
    require(not (noise.total and cuts.queried.any()), "a cell is queried under misreadings")
    cuts.ask(lambda states: meets(world, rule.bad, states, states, rule.outcomes(states)[:, 0]))

    cells = cuts.cells[cuts.rows[slabs := cuts.of_kind(0)]]
    reach = np.where(prop.space.numerical, noise.reach, prop.space.sizes * np.sign(noise.reach))
    seen = cells.boxes(*noise.widen(cells.lo, cells.hi))
    cuts.confirm(slabs, rule, seen=seen, shifts=np.array([-reach, reach])[:, None])

    cells = cuts.cells[cuts.rows[slabs := cuts.of_kind(1)]]
    shift = _misreading(noise, cells, cuts.spans[cuts.rows[slabs]])
    kept = ~broken if prop.premise.uses_action else prop.premise & prop.condition
    seen = cells.boxes(cells.lo + shift, cells.hi + shift)
    cuts.confirm(slabs, Violations(world, kept, noise), seen=seen, shifts=shift[None])


def _misreading(noise: Sensors, cells: SpaceCells, spans: Ints) -> Ints:
    """For each marked slab, the misreading under which it is shown to fail: a shift of codes towards higher levels.

    It must be one that the sensors surely allow. The reach of a real factor was rounded up, so one step (two codes) is
    taken off it. The shift is 0 where it might lead to an invalid state.
    """
    space = cells.space
    reach = np.maximum(noise.reach - 2 * space.reals, 0) * space.numerical * (not noise.is_ball)
    room = [ends - ends % 2 * space.reals for ends in (cells.lo, space.sizes - 1 - cells.hi)]
    shift = (np.sign(spans) * reach).clip(-room[0], room[1])
    return shift * space.valid.over(cells.lo + shift, cells.hi + shift).must[:, None]
