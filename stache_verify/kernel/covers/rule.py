"""Step 9: the rule of a cover for an `always` property: nothing that the policy does makes a true state bad.

A true state is bad if it breaks the property, given the policy's answer in a state that it may be seen as.
"""

from collections import defaultdict

import numpy as np

from ..arrays import Ints, Ranks, States, batches, distinct
from ..cells import SpaceCells
from ..heads import head_actions, head_columns
from ..language.conditions import Condition
from ..network.enclosure import Claims
from ..network.wiring import Wiring
from ..reading import require
from ..sensors import Sensors
from ..world import World, outputs_of
from .claims import Listed, Obligations, contenders, leading
from .seen_states import SeenStates
from .signs import SignClaims

_CELLS = 1024  # judged at a time, since each form that they need has its signs in every one of them


class NothingBad(SeenStates):
    """Both a cover's scope and its `cover.CoverRule`. It rejects a bounded cell that allows anything bad.

    Violations in queried cells are collected instead, and `violating` returns them.
    """

    def __init__(self, world: World, bad: Condition, noise: Sensors) -> None:
        super().__init__(bad, noise)
        self.world, self.lists = world, 2 if bad.forms else 1
        self._suspects: dict[int, list[Ranks]] = defaultdict(list)  # by action: seen states that may cause a violation
        self._victims: list[Ranks] = []  # violating true states; used only if `bad` compares outputs

    def claims(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> list[Obligations]:
        if not self.bad.forms:
            return [leading(self.world.sizes, listed[0], graphs[0])]
        signs = self._signs(graphs[0])
        due = leading(self.world.sizes, listed[0], signs.wiring).plus(*signs.listed(cells.lo, cells.hi, listed[1]))
        # A cell may have no claim, if the limits of a final clip suffice. It gets the claim 1 > 0, whose bound fails if
        # anything in the network may overflow.
        rows = np.setdiff1d(np.arange(len(cells)), due.claims.rows)
        return [due.plus(Claims(rows, np.zeros((len(rows), signs.wiring.network.width)), np.ones(len(rows))))]

    def _signs(self, graph: Wiring) -> SignClaims:
        return SignClaims(self, graph, self.world.policies[0].score_sign)

    def bounded(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> None:
        spoken = self.bad.spoken_heads
        may_win = contenders(self.world.sizes, listed[0])[0]
        starts: Ints = np.array([head.start for head in head_columns(self.world.sizes)], np.int64)
        signs = self._signs(graphs[0])
        for action, bad in self.by_action.items():
            scores = (starts + head_actions(np.array(action), self.world.sizes))[spoken] if spoken else starts[:0]
            for rows in batches(np.flatnonzero(may_win[:, scores].all(axis=1)), _CELLS):
                shown = [listed[1][row] for row in rows.tolist()] if self.bad.forms else []
                require(
                    not signs.allow(bad, cells.lo[rows], cells.hi[rows], shown), "a bounded cell allows a bad action"
                )

    def outcomes(self, states: States) -> Ints:
        """The action, or 0 for a controller or a rule that speaks only of scores."""
        if self.world.controls or (self.bad.forms and not self.bad.spoken_heads):
            return np.zeros((len(states), 1), np.int64)
        return self.world.policies[0].act(states)[:, None]

    def queried(self, states: States, outcomes: Ints) -> None:
        if self.bad.forms:
            found = self.broken(states, outcomes[:, 0], outputs_of(self.world.policies[0], states), self.world.tick)
            self._victims += [distinct(self.space.rank(true)) for true, _ in found]
            return
        for action, seen in self.suspects(states, outcomes[:, 0]):
            self._suspects[action].append(self.space.rank(seen))

    def violations(self) -> int:
        return len(self.violating())

    def violating(self) -> Ranks:
        """The true states that are bad because of what the policy does in the queried cells."""
        found = [self.victims(a, np.concatenate(parts), self.world.tick) for a, parts in self._suspects.items()]
        return distinct(np.concatenate([np.zeros(0, self.space.rank_type), *self._victims, *found]))
