"""A result's tables as pandas data frames. Nothing else imports pandas."""

from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.results.attribution import Attribution
from stache_verify.results.audit import NO_RADIUS, UNDECIDED, Audit
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.factor import Factor


def frame(result: Any, table: str | None) -> Any:
    try:
        import pandas
    except ImportError:
        raise InputError("to_frame needs pandas. Install it with: pip install pandas") from None
    if isinstance(result, Audit) and table in (None, "states"):
        return pandas.DataFrame(_audited_states(result))
    tables = _tables(result)
    if table is None:
        table = next((name for name, rows in tables.items() if rows), None)
    elif table not in tables:
        raise InputError(f"The result has no table {table!r}. {choices(str(table), tables)}")
    return pandas.json_normalize([] if table is None else tables[table])


def _audited_states(result: Audit) -> dict[str, Any]:
    """The rows of its CSV file, with NaN for what is not known and infinity where no state has another action."""
    table, domain = result.context.table, result.context.domain
    unranked = np.setdiff1d(np.arange(len(table.ranks)), table.ranked, assume_unique=True)
    rows, blank = np.concatenate((table.ranked, unranked)), np.full(len(unranked), np.nan)
    radii = table.radii[rows]
    found = {
        "action": _actions(domain.action, table.actions[rows]),
        "radius": np.select([radii == NO_RADIUS, radii == UNDECIDED], [np.inf, np.nan], radii),
        "region": np.where(table.regions[rows], table.regions[rows], np.nan),
        "visits": table.visits[rows],
        "flips_to": _actions(domain.action, np.concatenate((table.flips, np.full(len(unranked), UNDECIDED)))),
        "cost": np.concatenate((table.costs, blank)),
        "risk": np.concatenate((table.risks, blank)),
    }
    if domain.controls is not None and table.controls is not None:
        moves = [domain.controls.move_name(move) for move in table.flips.tolist()]
        found["flips_to"] = np.array([*moves, *[None] * len(unranked)], object)
        del found["action"]
        found = dict(zip(domain.controls.names, table.controls[rows].T, strict=True)) | found
    if (origins := table.origins) is not None:
        first, episodes = origins.first[rows], origins.log.episodes
        found["line"] = origins.log.lines[first]
        if episodes is not None:
            found["episode"] = np.array(episodes.names, object)[episodes.numbers[first]]
            found["step"] = episodes.steps[first]
    codes = zip(domain.space.factors, domain.space.unrank(table.ranks[rows]).T, strict=True)
    states = {factor.name: _values(factor, column) for factor, column in codes}
    return states | {f"audit_{name}" if name in states else name: column for name, column in found.items()}


def _values(factor: Factor, codes: Array) -> Array:
    distinct, which = np.unique(codes, return_inverse=True)
    return np.array([factor.value(code) for code in distinct.tolist()])[which]


def _actions(named: Factor | None, actions: Array) -> Array:
    shown = actions if named is None else _values(named, actions.clip(0))
    return np.where(actions == UNDECIDED, None, shown.astype(object))  # type: ignore[call-overload]


def _tables(result: Any) -> dict[str, list[Any]]:
    """The result's tables by name: each list of objects in its JSON, in order."""
    if isinstance(result, Attribution):
        rows = [{"player": name, "value": value} for name, value in result.values.items()]
        if errors := result.standard_errors:
            rows = [row | {"standard_error": error} for row, error in zip(rows, errors.values(), strict=True)]
        return {"values": rows}
    lists = {name: rows for name, rows in result.to_dict().items() if isinstance(rows, list)}
    return {name: rows for name, rows in lists.items() if all(isinstance(row, dict) for row in rows)}
