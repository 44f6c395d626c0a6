"""Data frames as pandas' `to_json` and `to_dict` give them."""

from collections.abc import Mapping
from typing import Any

from stache_verify.tables.log_layout import Wanted, names_something
from stache_verify.tables.summary_rows import require_no_total


def unframed(value: Any, wanted: Wanted, where: str) -> dict[Any, list[Any]] | list[Any] | None:
    """The columns or the rows of a frame saved with pandas' `orient` "columns" (default), "index", "split" or "table".

    None for any other value. The remaining orients are plain lists.
    """
    if not isinstance(value, Mapping) or not value:
        return None
    has_headings = names_something(tuple(value), wanted)
    if isinstance(rows := value.get("data"), list) and not has_headings:
        require_no_total(index if isinstance(index := value.get("index"), list) else (), where)
        return rows if "schema" in value else _by_column(value.get("columns"), rows)
    if not all(isinstance(inner, Mapping) for inner in value.values()):
        return None
    first = next(iter(value.values()))
    if names_something(tuple(first), wanted):
        require_no_total(value, where)
        # With known headings at both levels, this is one record with nested parts. Otherwise it is the orient "index".
        return None if has_headings else list(value.values())
    if any(column.keys() != first.keys() for column in value.values()):
        return None
    if len(value) == 1 and not all(str(label).isdecimal() for label in first):  # perhaps one Dict observation
        return None
    require_no_total(first, where)
    return {name: [column[label] for label in first] for name, column in value.items()}


def _by_column(names: Any, rows: list[Any]) -> dict[Any, list[Any]] | None:
    if not isinstance(names, list) or len(set(map(str, names))) < len(names):
        return None
    if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
        return None
    return {str(name): [row[i] for row in rows] for i, name in enumerate(names)}
