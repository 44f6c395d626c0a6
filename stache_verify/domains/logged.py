"""Reading a log as states of a domain. If the log holds observations, the states are recovered from them."""

from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from stache_verify.domains.domain import Domain
from stache_verify.domains.encoders.standard import IndexEncoder
from stache_verify.domains.encoders.vector import VectorEncoder
from stache_verify.domains.environment import centred_angle
from stache_verify.runtime.budget import Undecided, running_budget
from stache_verify.runtime.overwrites import will_write
from stache_verify.space.actions import Actions
from stache_verify.space.space import Space
from stache_verify.tables.column import Column
from stache_verify.tables.logs import Log, as_factors, read_log

_READING_SHARE = 0.7  # with `in_part`, reading and the later work on the rows get this share of the time left
_SECONDS_A_VALUE = 1e-7  # the later work on one value: finding its grid point, and sorting the states
_SECONDS_A_CELL = 2.5e-7  # to write one cell of an audit's CSV file
_OTHER_CELLS = 11  # how many cells a row of that CSV file has besides the factors


def seconds_a_row(domain: Domain) -> float:
    """The estimated seconds of bookkeeping and output for each row or audited state, even one never searched."""
    width = len(domain.space)
    return _SECONDS_A_VALUE * width + (_SECONDS_A_CELL * (width + _OTHER_CELLS) if will_write("csv") else 0)


def read_states(
    source: Any, domain: Domain, action: Actions = None, *, with_actions: bool = True, in_part: bool = False
) -> Log:
    """Read a log within the task's budget. If time runs out, raise Undecided; with `in_part`, keep the rows read."""
    known = (each for each in domain.encoders.values() if isinstance(each, VectorEncoder | IndexEncoder))
    budget, per_row = running_budget(), seconds_a_row(domain)
    with budget.sharing(_READING_SHARE if in_part else 1):
        log = read_log(
            source,
            domain.space,
            action or domain.returns,
            with_actions=with_actions,
            decode=partial(_factor_columns, domain),
            observation=next((encoder.spec for encoder in known), None),
            tick=lambda rows: budget.tick(rows * per_row),
        )
    if log.stopped and not in_part:
        raise Undecided(log.stopped)
    budget.set_aside(len(log.lines) * per_row)
    return log


def _factor_columns(domain: Domain, entries: list[Column]) -> list[Column]:
    """A column for each factor, from a column for each entry of the observation."""
    space, vector = domain.space, domain.encoders.get("vector")
    if isinstance(vector, VectorEncoder) and vector.items() and len(entries) == len(vector.columns):
        return _from_items(vector, entries)
    if len(entries) == 1 < len(space) and "index" in domain.encoders:
        return _from_index(space, entries[0])
    return as_factors(space, entries)


def _from_index(space: Space, column: Column) -> list[Column]:
    ranks = column.numbers("the observation")
    if not (fits := (ranks >= 0) & (ranks < space.size) & (ranks == np.floor(ranks))).all():
        row = int(fits.argmin())
        raise column.fault(row, f"{ranks[row]:g} is no state's index. Give one below {space.size:,}.")
    values = space.floats(space.unrank(ranks.astype(np.int64)))
    return [replace(column, cells=part, style=None) for part in values.T]


def _from_items(vector: VectorEncoder, columns: list[Column]) -> list[Column]:
    """The factors' columns. Each factor must be an entry itself, or the angle of a logged cosine and sine."""
    items = vector.items() or []
    computed = {i: columns[i].numbers(f"entry {i}") for i, own in enumerate(vector.columns) if own is None}
    by_text = {"".join(items[i].get("expression", "").split()): cells for i, cells in computed.items()}
    found = []
    for i, factor in enumerate(vector.space.factors):
        if i in vector.columns:
            found.append(columns[vector.columns.index(i)])
        elif (sine := f"sin({factor.name})") in by_text and (cosine := f"cos({factor.name})") in by_text:
            angles = centred_angle(factor, np.arctan2(by_text[sine], by_text[cosine]))
            found.append(replace(columns[0], cells=angles, style=None))
        else:
            raise columns[0].fault(
                0, f"{factor.name} cannot be told from the observation. Log a column named after each factor."
            )
    for i, cells in computed.items():
        constant = items[i].get("constant")
        if constant and not (same := np.isclose(cells, float(Fraction(constant)))).all():
            row = int(same.argmin())
            raise columns[i].fault(
                row,
                f"entry {i} of the observation is {cells[row]:g}, but the domain holds it at {constant}, so the "
                "policy would be shown another observation than it met. Make that entry a factor.",
            )
    return found
