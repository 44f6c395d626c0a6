"""Step 9: the rule of a cover for an `always` property: nothing that the policy does makes a true state bad.

A true state is bad if it breaks the property, given the policy's answer in a state that it may be seen as.
"""

from typing import Any

import numpy as np

from .. import extras
from ..arrays import Ints, batches
from ..cells import SpaceCells
from ..heads import head_actions, head_columns
from ..network.enclosure import Claims
from ..network.wiring import Wiring
from ..reading import require
from ..world import World
from .bad_states import BadStates
from .claims import Listed, Obligations, contenders, leading
from .cover import Cover
from .signs import SignClaims

_CELLS = 1024  # cells judged at a time, which limits the memory for the signs of all linear forms in each cell


class NothingBad:
    """A `cover.CoverRule` that rejects a bounded cell which allows anything bad. `violations.py` adds queried cells."""

    def __init__(self, world: World, states: BadStates) -> None:
        self.world, self.states, self.space, self.bad = world, states, states.space, states.bad
        self.scope: extras.listing.Scope = states.possible
        self.lists = 2 if self.bad.forms else 1

    def confirm(self, tree: Any, partial: bool = False) -> Cover:
        """Check a cover of the whole space by this rule."""
        cover = Cover(self.world, tree, SpaceCells.whole(self.space), self.scope)
        cover.confirm(self, partial)
        return cover

    def violations(self) -> int:
        """How many true states the cover has shown to be bad. Only queried cells can have any."""
        return 0

    def claims(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> list[Obligations]:
        if not self.bad.forms:
            return [leading(self.world.sizes, listed[0], graphs[0])]
        signs = self._signs(graphs[0])
        due = leading(self.world.sizes, listed[0], signs.wiring).plus(*signs.listed(cells.lo, cells.hi, listed[1]))
        # A cell needs no claim if the limits of the network's final clip already prove the property. It then gets the
        # claim 1 > 0, whose bound fails if anything in the network may overflow.
        rows = np.setdiff1d(np.arange(len(cells)), due.claims.rows)
        return [due.plus(Claims(rows, np.zeros((len(rows), signs.wiring.network.width)), np.ones(len(rows))))]

    def _signs(self, graph: Wiring) -> SignClaims:
        return SignClaims(self.states, graph, self.world.policies[0].score_sign)

    def bounded(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> None:
        spoken = self.bad.spoken_heads
        may_win = contenders(self.world.sizes, listed[0])[0]
        starts: Ints = np.array([head.start for head in head_columns(self.world.sizes)], np.int64)
        signs = self._signs(graphs[0])
        for action, bad in self.states.by_action.items():
            scores = (starts + head_actions(np.array(action), self.world.sizes))[spoken] if spoken else starts[:0]
            for rows in batches(np.flatnonzero(may_win[:, scores].all(axis=1)), _CELLS):
                shown = [listed[1][row] for row in rows.tolist()] if self.bad.forms else []
                allowed = signs.allow(bad, cells.lo[rows], cells.hi[rows], shown)
                require(not allowed, "a bounded cell allows a bad action")
