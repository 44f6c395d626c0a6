"""The claim that a new policy breaks an `always` property only in states where an old policy breaks it too.

One split tree divides the states that the policies may see. A leaf `["broken before", ...]` holds the entry of a cell
in which bounds show that the old policy breaks the property throughout. Every other leaf is a cell of the new policy's
cover. The old policy is then asked about each violation in that cover's queried cells.
"""

import numpy as np

from ..arrays import States, batches
from ..covers.splits import Entry
from ..covers.violations import Violations
from ..properties import StatedProperty
from ..queries import meets
from ..reading import Json, require
from ..world import World

BROKEN_BEFORE = "broken before"


def confirm_no_new_violation(old: World, new: World, stated: Json, tree: list[Entry]) -> None:
    kinds = {tuple(entry[:2]) if entry[0] == BROKEN_BEFORE else entry[0] for entry in tree}
    require(kinds <= {"split", "outside", "queried", "bounded", (BROKEN_BEFORE, "bounded")}, "a cell is left open")
    prop = StatedProperty(new, stated)
    broken = prop.premise & ~prop.condition

    breaking = Violations(new, broken, prop.noise)
    new_cells = [["open"] if entry[0] == BROKEN_BEFORE else entry for entry in tree]
    breaking.confirm(new_cells, partial=True)

    keeping = Violations(old, breaking.states.possible & ~broken, prop.noise)
    old_cells = [e[1:] if e[0] == BROKEN_BEFORE else e if e[0] == "split" else ["open"] for e in tree]
    keeping.confirm(old_cells, partial=True)

    old_breaking = Violations(old, broken, prop.noise)
    for ranks in batches(breaking.violating()):
        _require_broken(old_breaking, prop.space.unrank(ranks))


def _require_broken(rule: Violations, true: States) -> None:
    """Require that the rule's policy breaks the property in each of these states, under at least one misreading."""
    fails = np.zeros(len(true), bool)
    for rows, seen in rule.noise.around(true, rule.world.tick):
        rows, seen = rows[~fails[rows]], seen[~fails[rows]]
        if len(rows):
            fails[rows[meets(rule.world, rule.bad, true[rows], seen, rule.outcomes(seen)[:, 0])]] = True
        if fails.all():
            return
    require(fails.all(), f"the old policy keeps the property at {rule.space.text(true[fails.argmin()])}")
