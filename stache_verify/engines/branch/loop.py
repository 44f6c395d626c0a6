"""The branch-and-bound loop. A goal examines cells and closes some; it chooses how and when the others are split."""

from abc import ABC, abstractmethod

from stache_verify.engines.branch.frontier import Frontier, Splits
from stache_verify.engines.branch.tree import SplitTree
from stache_verify.kernel.arrays import Ints
from stache_verify.runtime.budget import Budget, Undecided
from stache_verify.space.cells import Cells


class Goal(ABC):
    most_cells = 5_000_000  # the most cells that are examined: about what memory and a certificate can hold

    def __init__(self, tree: SplitTree, budget: Budget) -> None:
        self.tree, self.budget, self.frontier, self.examined = tree, budget, Frontier(), 0

    @abstractmethod
    def examine(self, nodes: Ints, cells: Cells) -> Splits:
        """Closes what it can of these new leaves of the tree. Returns a split for each that may need one."""

    @abstractmethod
    def choose(self) -> Splits | None:
        """Takes the splits of the next round from the frontier. None ends the search."""


def examine(goal: Goal, nodes: Ints, cells: Cells) -> None:
    """Starts or continues a search at these leaves."""
    goal.budget.tick()
    goal.frontier.add(goal.examine(nodes, cells))
    goal.examined += len(nodes)


def split_again(tree: SplitTree, splits: Splits, second: Ints) -> Splits:
    """Carry out each split that has a `second` factor (not -1), and replace it by a split of each half in that factor.

    The cell thus goes straight to quarters, and its halves are never examined. The new splits are listed last.
    """
    once, twice = splits[second < 0], splits[second >= 0]
    halves = tree.split(twice.nodes, twice.cells, twice.columns, twice.cuts)
    return Splits.join([once, Splits.halves(*halves, second[second >= 0].repeat(2), twice.priority.repeat(2))])


def branch_once(goal: Goal) -> bool:
    """Split and examine one round of leaves. Returns False if the goal chose none.

    If the round is interrupted, as by the end of the budget, its splits go back to the frontier.
    """
    if (splits := goal.choose()) is None:
        return False
    try:
        if goal.examined > goal.most_cells:
            raise Undecided(f"the limit of {goal.most_cells:,} cells was reached")
        examine(goal, *goal.tree.split(splits.nodes, splits.cells, splits.columns, splits.cuts))
    except BaseException:
        goal.frontier.add(splits)
        raise
    return True


def branch(goal: Goal) -> None:
    while branch_once(goal):
        pass
