"""Confirms a cover: a split tree whose leaves fill the frame, each closed for a reason that is checked afresh.

The tree is a list in preorder. ["split", column, cut] is followed by the part up to the cut, then the part past it,
so the leaves cannot overlap or leave a gap.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.checker.kernel.bounds import leading
from stache_verify.checker.kernel.moves import Moves
from stache_verify.checker.rejection import Rejected, require, whole_number
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime import limits
from stache_verify.space.arrays import Ints, Mask, States, locate
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.listing import Condition, states_in

_REASONS = ("outside", "queried", "bounded", "open")


@dataclass(frozen=True)
class Leaves:
    cells: Cells
    entries: list[list[Any]]


class Cover:
    """Of T: the states of the frame within `limit` that meet `scope`."""

    def __init__(self, tree: Any, frame: Frame, limit: int, scope: Condition, oracles: Sequence[Oracle]) -> None:
        self.frame, self.limit, self.scope, self.oracles = frame, limit, scope, oracles
        self.leaves = _read_tree(tree, frame.whole)
        self.tick = oracles[0].budget.tick

    def confirm(
        self, accept: Callable[[Cells, list[Mask]], None], judge: Callable[[States, Ints], None], partial: bool = False
    ) -> None:
        """`accept` gets the bounded cells with each policy's possible actions there, and `judge` the states of the
        queried cells with their (n, policies) actions. Either raises Rejected if that is not what the claim says.
        """
        require(partial or not self.leaves["open"].entries, "a cell of the cover is left open")
        for _, states in self._states("outside"):
            raise Rejected(
                f"a cell is marked outside, but the claim covers its state {self.frame.space.text(states[0])}"
            )
        if self.leaves["bounded"].entries:
            self._confirm_bounded(accept)
        if self.leaves["queried"].entries:
            self._confirm_queried(judge)

    def _states(self, reason: str) -> Iterator[tuple[Ints, States]]:
        return states_in(self.frame, self.leaves[reason].cells.between(0, self.limit), self.scope, self.tick)

    def _confirm_queried(self, judge: Callable[[States, Ints], None]) -> None:
        require(not any(factor.real for factor in self.frame.space.factors), "a cell of real numbers cannot be queried")
        listed = [self._actions(entry[1:]) for entry in self.leaves["queried"].entries]
        pairs = [
            np.array(sorted(row * limits.ACTIONS + a for row, sets in enumerate(listed) for a in sets[policy]))
            for policy in range(len(self.oracles))
        ]
        for rows, states in self._states("queried"):
            actions = np.column_stack([oracle.ask(states) for oracle in self.oracles])
            for allowed, taken in zip(pairs, actions.T, strict=True):
                if not (known := locate(allowed, rows * limits.ACTIONS + taken)[1]).all():
                    state = self.frame.space.text(states[known.argmin()])
                    raise Rejected(f"at {state} the policy takes an action that its cell does not list")
            judge(states, actions)

    def _confirm_bounded(self, accept: Callable[[Cells, list[Mask]], None]) -> None:
        cells, entries = self.leaves["bounded"].cells, self.leaves["bounded"].entries
        listed = [self._actions(entry[2:]) for entry in entries]
        reach = np.array([whole_number(entry[1], "a cell's reach", 0, self.frame.diameter) for entry in entries])
        require((reach >= np.minimum(cells.hi[:, -1], self.limit)).all(), "a bound does not reach as far as its cell")
        rows, cells = self.frame.tighten(cells.between(0, reach))
        possible = []
        for policy, oracle in enumerate(self.oracles):
            wiring = oracle.wiring(self.frame.space)
            if isinstance(wiring, str):
                raise Rejected(f"a cell is marked bounded, but the policy has no bounds: {wiring}")
            mask = np.zeros((len(rows), wiring.network.width), bool)
            for i, row in enumerate(rows.tolist()):
                mask[i, listed[row][policy]] = True
            leaders = np.array([listed[row][policy][0] for row in rows.tolist()], np.int64)
            space = self.frame.space
            moves = Moves(*space.closure(*cells.box), space.distances, self.frame.centre, cells.hi[:, -1])
            holds = (leading(wiring.plain(), moves, leaders, ~mask, [{}] * len(rows), self.tick) > 0).all()
            require(holds, "the network's bounds do not rule out the other actions in a cell marked bounded")
            possible.append(mask)
        accept(cells, possible)

    def _actions(self, sets: list[Any]) -> list[list[int]]:
        require(len(sets) == len(self.oracles), "a cell does not list the actions of each policy")
        for actions, oracle in zip(sets, self.oracles, strict=True):
            most = oracle.action_count or limits.ACTIONS
            known = isinstance(actions, list) and all(type(a) is int and 0 <= a < most for a in actions)
            require(known and actions, "a cell lists no action, or an unknown one")
        return sets


def _read_tree(tree: Any, whole: Cells) -> dict[str, Leaves]:
    require(isinstance(tree, list), "the cover is not a list")
    found: dict[str, list[tuple[list[int], list[int], list[Any]]]] = {reason: [] for reason in _REASONS}
    stack = [(whole.lo[0].tolist(), whole.hi[0].tolist())]
    for entry in tree:
        require(stack, "the cover has more cells than its splits make")
        require(isinstance(entry, list) and entry and entry[0] in ("split", *_REASONS), "the cover has an unknown step")
        lo, hi = stack.pop()
        if entry[0] == "split":
            require(len(entry) == 3, 'a split is not ["split", column, cut]')
            column = whole_number(entry[1], "a split's column", 0, len(lo) - 1)
            cut = whole_number(entry[2], "a split's cut", lo[column], hi[column] - 1)
            stack.append(([*lo[:column], cut + 1, *lo[column + 1 :]], hi))
            stack.append((lo, [*hi[:column], cut, *hi[column + 1 :]]))
        else:
            require((len(entry) > 1) == (entry[0] in ("queried", "bounded")), f"a cell marked {entry[0]} is malformed")
            found[entry[0]].append((lo, hi, entry))
    require(not stack, "a cell is missing from the cover")
    width = whole.lo.shape[1]
    return {
        reason: Leaves(
            Cells(*(np.array([leaf[end] for leaf in leaves], np.int64).reshape(-1, width) for end in (0, 1))),
            [leaf[2] for leaf in leaves],
        )
        for reason, leaves in found.items()
    }
