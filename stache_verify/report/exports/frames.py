"""A result's tables as pandas data frames. Nothing else imports pandas."""

import sys
from typing import Any

from stache_verify.kernel.arrays import Array
from stache_verify.report.exports.audit_columns import Column, state_columns
from stache_verify.report.exports.row_columns import row_columns
from stache_verify.results.attribution import Attribution
from stache_verify.results.audit import Audit
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.runtime.errors import InputError, choices, needing


def frame(result: Any, table: str | None) -> Any:
    with needing("to_frame", "pandas"):
        import pandas
    if isinstance(result, Audit) and table in (None, "states"):
        (columns,) = state_columns(result, batch=sys.maxsize)
        return pandas.DataFrame({name: _values(column) for name, column in columns.items()})
    if isinstance(result, SensorAudit) and table in (None, "rows"):
        (columns,) = row_columns(result, batch=sys.maxsize)
        return pandas.DataFrame({name: _values(column) for name, column in columns.items()})
    tables = _tables(result)
    if table is None:
        table = next((name for name, rows in tables.items() if rows), None)
    elif table not in tables:
        raise InputError(f"The result has no table {table!r}. {choices(str(table), tables)}")
    return pandas.json_normalize([] if table is None else tables[table])


def _values(column: Column) -> Array:
    return column.numbers if column.decode is None else column.decoded(column.decode)


def _tables(result: Any) -> dict[str, list[Any]]:
    """The result's tables by name: each list of objects in its JSON, in order."""
    if isinstance(result, Attribution):
        rows = [{"player": name, "value": value} for name, value in result.values.items()]
        if errors := result.standard_errors:
            rows = [row | {"standard_error": error} for row, error in zip(rows, errors.values(), strict=True)]
        return {"values": rows}
    lists = {name: rows for name, rows in result.to_dict().items() if isinstance(rows, list)}
    return {name: rows for name, rows in lists.items() if all(isinstance(row, dict) for row in rows)}
