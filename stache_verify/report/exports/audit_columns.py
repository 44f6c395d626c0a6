"""The columns of an audit's table of states, which its CSV file and its data frame both show."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from stache_verify.kernel.arrays import Array, Ints
from stache_verify.kernel.heads import head_actions
from stache_verify.results.audit import NO_RADIUS, UNDECIDED, Audit
from stache_verify.space.actions import Heads
from stache_verify.tables.logs import Log

T = TypeVar("T")

# States that the policy was not asked about are left out if there are more than this: writing them takes too long.
_MOST_UNASKED = 100_000

logger = logging.getLogger("stache_verify")


@dataclass(frozen=True)
class Column:
    numbers: Array  # one for each row: the value itself, or a code for it
    decode: Callable[[Any], Any] | None = None  # from a code to its value, or to None where that is not known
    in_csv: Callable[[Any], Any] | None = None  # replaces `decode` in a CSV file

    def decoded(self, decode: Callable[[Any], Any], dtype: Any = None) -> Array:
        """Apply `decode` to every entry of `numbers`, calling it only once for each distinct value."""
        distinct, which = np.unique(self.numbers, return_inverse=True)
        return np.array([decode(code) for code in distinct.tolist()], dtype)[which]


def rounded(value: float) -> float | None:
    """A whole number in full, any other to six digits, and None for NaN."""
    return None if math.isnan(value) else int(value) if float(value).is_integer() else float(f"{value:.6g}")


def state_columns(result: Audit, batch: int) -> Iterator[dict[str, Column]]:
    """The columns by name, for `batch` states at a time: the ranked states, riskiest first, then the others.

    If an audit of the whole domain stopped with very many states still unasked, those are left out.
    """
    table, space = result.context.table, result.context.domain.space
    others, unasked = np.ones(len(table.ranks), bool), table.actions == UNDECIDED
    others[table.ranked] = False
    if table.origins is None and (left_out := np.count_nonzero(unasked)) > _MOST_UNASKED:
        logger.warning(f"The table leaves out {left_out:,} states that the policy was not asked about.")
        others &= ~unasked
    order = np.concatenate((table.ranked, np.flatnonzero(others)))
    mismatched = _mismatched_lines(result)
    for start in range(0, max(len(order), 1), batch):  # an empty table still has its headings
        rows = order[start : start + batch]
        codes = zip(space.factors, space.unrank(table.ranks[rows]).T, strict=True)
        columns = {factor.name: Column(own, factor.value) for factor, own in codes}
        columns |= renamed_apart(_action_columns(result, rows), columns)
        found = _finding_columns(result, rows, start)
        if table.origins is not None:
            found |= place_columns(table.origins.log, table.origins.first[rows])
            found["mismatched_lines"] = Column(rows, lambda row: " ".join(mismatched.get(row, ())))
        yield columns | renamed_apart(found, columns)


def renamed_apart(columns: dict[str, T], taken: Iterable[str]) -> dict[str, T]:
    """Put "audit_" before each name that is taken. Case is ignored, as many programs that read CSV ignore it."""
    used, renamed = {name.casefold() for name in taken}, {}
    for name, column in columns.items():
        free = name
        while free.casefold() in used or free in renamed:
            free = f"audit_{free}"
        renamed[free] = column
    return renamed


def place_columns(log: Log, rows: Ints) -> dict[str, Column]:
    """The line, the episode and the step of these rows of the log."""
    episode = step = Column(np.zeros(len(rows), int), lambda _: None)
    if (episodes := log.episodes) is not None:
        episode, step = Column(episodes.numbers[rows], episodes.names.__getitem__), Column(episodes.steps[rows])
    return {"line": Column(log.lines[rows]), "episode": episode, "step": step}


def _action_columns(result: Audit, rows: Ints) -> dict[str, Column]:
    """The policy's action in one column, or a column for each of its heads or controls."""
    table, domain = result.context.table, result.context.domain
    if domain.controls is not None and table.controls is not None:
        outputs = zip(domain.controls.names, table.controls[rows].T, strict=True)
        return {name: Column(values, in_csv=rounded) for name, values in outputs}
    actions = table.actions[rows]
    if not isinstance(domain.action, Heads):
        return {"action": _unless_undecided(actions, domain.action.value if domain.action else int)}
    by_head = np.where(actions == UNDECIDED, UNDECIDED, head_actions(actions.clip(0), domain.action.sizes).T)
    heads = zip(domain.action.heads, by_head, strict=True)
    return {head.name: _unless_undecided(codes, head.value) for head, codes in heads}


def _finding_columns(result: Audit, rows: Ints, start: int) -> dict[str, Column]:
    """The radius, region, risk, etc. of these rows of the table. `start` is the first row's index in the risk order."""
    table, domain = result.context.table, result.context.domain

    def padded(ranked_values: Array, unranked: float) -> Array:
        known = ranked_values[start : start + len(rows)]
        return np.concatenate((known, np.full(len(rows) - len(known), unranked)))

    action_name = domain.action.value if domain.action else int
    flip_name = action_name if domain.controls is None else domain.controls.move_name
    return {
        "radius": Column(
            table.radii[rows],
            lambda radius: {NO_RADIUS: np.inf, UNDECIDED: np.nan}.get(radius, float(radius)),
            lambda radius: {NO_RADIUS: "none", UNDECIDED: "unknown"}.get(radius, radius),
        ),
        "region": Column(np.where(table.regions[rows], table.regions[rows], np.nan), in_csv=rounded),
        "visits": Column(table.visits[rows], in_csv=rounded),
        "flips_to": _unless_undecided(padded(table.flips, UNDECIDED), flip_name),
        "cost": Column(padded(table.costs, np.nan), in_csv=rounded),
        "risk": Column(padded(table.risks, np.nan), in_csv=rounded),
    }


def _unless_undecided(codes: Array, decode: Callable[[int], Any]) -> Column:
    return Column(codes, lambda code: None if code == UNDECIDED else decode(code))


def _mismatched_lines(result: Audit) -> dict[int, list[str]]:
    """The log's lines whose action is not the policy's, keyed by the table row of their state."""
    table, found = result.context.table, defaultdict(list)
    if (origins := table.origins) is not None:
        lines = origins.log.lines[origins.mismatched]
        for row, line in zip(origins.mismatched_states.tolist(), lines.tolist(), strict=True):
            found[row].append(str(line))
    return found
