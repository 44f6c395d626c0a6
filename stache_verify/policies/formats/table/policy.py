"""A table as a policy: for each state's rank, one action or one score per action."""

from collections.abc import Callable

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.policies.answers import read_actions, read_scores
from stache_verify.policies.digest import digest
from stache_verify.policies.policy import Output, Policy
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.actions import Actions, Controls, Heads
from stache_verify.space.factor import Factor
from stache_verify.space.observation import Observations, ObservationSpec
from stache_verify.space.space import Space

Entries = Callable[[Space | None, Factor | None], Array]  # reads a table, given a domain's states and actions


class TablePolicy(Policy):
    kind = "table"
    rowwise = True
    by_rank = True
    score_kind = "Q-values"
    unreadable = "it is a table"

    def __init__(self, label: str, entries: Entries, as_given: Callable[[], object]) -> None:
        """If the table cannot be read without its domain, its raw cells (`as_given()`) are hashed until `bind`."""
        self.label, self.entries = label, entries
        self.table: Array | None = None
        try:
            self._settle(None, None)
        except InputError:
            self.sha256, self.pinned = digest("table as given", as_given()), False

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        if isinstance(action, Controls | Heads):
            raise PolicyError(
                f"{self.label} is read as one action for each state, but the domain has heads or controls. "
                "Give a function that looks them up, with the index encoding."
            )
        bound = self.variant()
        bound._settle(space, action)
        return bound

    def evaluate(self, observations: Observations) -> Output:
        if self.table is None:
            raise PolicyError(f"{self.label} can be read only together with its domain. Give the domain.")
        ranks = np.asarray(observations).reshape(-1)
        if ranks.dtype.kind not in "iu" or ((ranks < 0) | (ranks >= len(self.table))).any():
            raise PolicyError(f"{self.label} takes a state's rank, below {len(self.table):,}.")
        rows = self.table[ranks]
        return Output(rows) if rows.ndim == 1 else read_scores(rows)

    def _settle(self, space: Space | None, action: Factor | None) -> None:
        """Read the table, in this domain if one is given, and set its hash."""
        table = _in_rank_order(self.entries(space, action), space, self.label)
        if table.ndim == 1:
            table, self.action_count = read_actions(table, action), None
        elif table.dtype.kind not in "biuf":
            raise PolicyError(f"{self.label} has several columns of text. Give scores, or one column of actions.")
        elif action is not None and table.shape[1] != action.size:
            raise PolicyError(
                f"{self.label} has {table.shape[1]:,} columns of scores, but the domain has {action.size:,} "
                "actions. Give one column per action, or a single column of actions."
            )
        else:
            table, self.action_count = _exact_scores(table, self.label), table.shape[1]
        masks = [np.ma.getmaskarray(table)] if np.ma.is_masked(table) else []
        self.table, self.sha256, self.pinned = table, digest("table", np.asarray(table), *masks), True
        self.takes = f"a state's rank, below {len(table):,}"


def _exact_scores(table: Array, label: str) -> Array:
    """The scores in float64, keeping any mask. Adding zero turns -0.0 into 0.0, so that equal values have one hash."""
    scores = np.asarray(table, np.float64) + 0.0
    if np.ma.is_masked(table):
        scores = np.ma.array(scores, mask=np.ma.getmaskarray(table))
    if table.dtype != np.float64 and (scores.argmax(axis=1) != table.argmax(axis=1)).any():
        raise PolicyError(f"{label} has scores that float64 cannot tell apart. Give its argmax, one action per state.")
    return scores


def _in_rank_order(array: Array, space: Space | None, label: str) -> Array:
    """Reshape to (states,) actions or (states, actions) scores. The array may have an axis for each factor."""
    if space is None:
        if array.ndim > 2:
            raise PolicyError(f"{label} needs its domain.")
        rows = len(array)
    else:
        rows, sizes = space.size, tuple(space.sizes.tolist())
        fits = array.shape[0] == rows and array.ndim <= 2
        if not (fits or sizes in (array.shape, array.shape[:-1]) or array.shape == (1, rows)):
            found = f"{len(array):,} rows" if array.ndim <= 2 else f"the shape {array.shape}"
            turned = " It seems to have a column per state: transpose it." * (array.shape[1:] == (rows,))
            raise PolicyError(
                f"{label} has {found}, but the domain has {rows:,} states, valid or not.{turned} Give a row for each, "
                f"with the last factor changing fastest, or an array shaped like the factors, {sizes}."
            )
    return array.reshape(rows) if array.size == rows else array.reshape(rows, -1)
