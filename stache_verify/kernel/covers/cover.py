"""Step 5: a cover shows what the policies do in every state of a scope, up to some distance from a centre.

A split tree divides the states into cells. Each is marked `outside` (it has no state of the scope), `queried` (the
policy is run on each such state), `bounded` (bounds on the network limit what the policy does) or `open` (nothing is
claimed). Each mark is checked here. A `CoverRule` then says whether what the policies do goes against the claim.
"""

from typing import Protocol

import numpy as np

from .. import extras
from ..arrays import Floats, batches
from ..cells import SpaceCells
from ..network.bounds import margins
from ..network.inputs import Box
from ..network.wiring import Wiring
from ..reading import Json, fields, require
from ..world import World
from .agreement import compare_with_runtime
from .claims import Listed, Obligations
from .leaves import read_tree

_BOXES = 1 << 13  # how many cells marked `outside` are examined at a time


class CoverRule(Protocol):
    """What one kind of claim needs of a cover. Its methods raise Rejected if they meet anything that refutes the claim.

    A claim that allows queried cells has a `listed.QueryRule`.
    """

    lists: int  # how many lists of numbers the entry of a bounded cell must have

    def claims(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> list[Obligations]:
        """Turn what the bounded cells list into linear claims, on the policies' graphs or on one made from them."""

    def bounded(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> None:
        """Called once those linear claims are proved. Reject if they still allow something bad."""


class Cover:
    """The cover that `tree` makes of the cell `whole`. Only states of `scope` within the distance `limit` count."""

    def __init__(
        self, world: World, tree: object, whole: SpaceCells, scope: "extras.listing.Scope", limit: int = 0
    ) -> None:
        self.world, self.space, self.scope, self.limit = world, whole.space, scope, limit
        self.leaves = read_tree(world, tree, whole)

    def confirm(self, rule: CoverRule, partial: bool = False) -> None:
        """Check every leaf. Open leaves are allowed only if `partial`."""
        require(partial or not self.leaves["open"].entries, "a cell of the cover is left open")
        self._confirm_outside()
        if self.leaves["bounded"].entries:
            self._confirm_bounded(rule)
        if self.leaves["queried"].entries:
            extras.listed.confirm_queried(self, rule)

    def _confirm_outside(self) -> None:
        """Check that no `outside` cell has a state of the scope: by its proof by cases, by intervals, or by listing."""
        cells, entries = self.leaves["outside"]
        argued = np.array([bool(entry.hints) for entry in entries], bool)
        for row in np.flatnonzero(argued).tolist():
            (steps,) = fields(entries[row].hints, "an outside cell's proof", "cases")
            root, lo, hi = self.scope.necessary(cells.lo[[row]], cells.hi[[row]])
            extras.sums.require_empty(root, self.space.reals, lo[0], hi[0], steps, self.world.tick)
        doubtful = ~argued
        for rows in batches(np.flatnonzero(~argued), _BOXES):
            self.world.tick()
            doubtful[rows] = self.scope.over(cells.lo[rows], cells.hi[rows]).may
        if doubtful.any():
            extras.listed.confirm_outside(self, cells[doubtful])

    def _confirm_bounded(self, rule: CoverRule) -> None:
        cells, entries = self.leaves["bounded"]
        reach = np.array([entry.reach for entry in entries])
        require((reach >= cells.within(self.limit).far).all(), "a bound stops short of its cell")
        cells = cells.within(reach).tightened()
        hinted = {row for row, entry in enumerate(entries) if entry.hints}
        require(hinted <= set(cells.owners.tolist()), "a cell that holds no state has hints")
        graphs = self.world.graphs(self.space.factors)
        if not len(cells):
            return
        owned = [entries[row] for row in cells.owners.tolist()]
        require(all(len(e.lists) == rule.lists for e in entries), "a bounded cell is malformed")
        listed = [[entry.lists[number] for entry in owned] for number in range(rule.lists)]
        least, hints = np.full(len(cells), np.inf), [entry.hints for entry in owned]
        demands = rule.claims(cells, listed, graphs)
        for due, own in zip(demands, by_graph(hints, len(demands)), strict=True):
            np.minimum.at(least, due.claims.rows, self._margins(cells, due, own))
        rule.bounded(cells, listed, graphs)
        tightest_first = cells.within(self.limit)[np.argsort(least, kind="stable")].tightened()
        for policy, graph in zip(self.world.policies, graphs, strict=True):
            compare_with_runtime(self.world, policy, graph, tightest_first, self.scope)

    def _margins(self, cells: SpaceCells, due: Obligations, hints: list[Json]) -> Floats:
        """Step 6: require that every claim holds, and return each one's margin: how far above 0 its bound is."""
        world, sets = self.world, inputs_of(due.wiring, cells)
        found = margins(sets, due.claims, due.leads, hints, world.tick, world.each, world.ledger, due.joined)
        fault = "the network's bounds do not rule out the other outcomes in a cell marked bounded"
        require((found > 0).all(), fault)
        return found


def by_graph(hints: list[Json], graphs: int) -> list[list[Json]]:
    """Each graph's hints for each cell. With two graphs, those for the second are under the key `second`."""
    if graphs == 1:
        return [hints]
    second = [hint.get("second", {}) for hint in hints]
    require(all(isinstance(hint, dict) for hint in second), "a bounded cell has bad hints")
    return [[{key: hint[key] for key in hint.keys() - {"second"}} for hint in hints], second]


def inputs_of(wiring: Wiring, cells: SpaceCells) -> Box:
    """The cells as sets of network inputs: boxes, or balls if they have a centre. They must all share that centre."""
    lo, hi = cells.space.closure(cells.lo, cells.hi)
    if cells.centres is None:
        return Box.between(wiring, lo, hi)
    return extras.ball.Ball.around(wiring, lo, hi, cells.centres[0], cells.far, cells.space.distances)
