"""An audit as CSV, with a row for each state or each row of its log. No text of the user's can start a formula."""

import csv
import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import BATCH
from stache_verify.report.exports.audit_columns import Column, state_columns
from stache_verify.report.exports.row_columns import row_columns
from stache_verify.results.audit import Audit
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.runtime.errors import printable
from stache_verify.runtime.files import PathLike, write_atomically

_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # some programs read full-width signs as ASCII
_ROWS = 4096  # rows of a log written in one batch; fewer than for states, since each row has many more cells


def save(result: Audit | SensorAudit, path: PathLike) -> None:
    content = io.BytesIO()
    batches = state_columns(result, BATCH) if isinstance(result, Audit) else row_columns(result, _ROWS)
    for index, columns in enumerate(batches):
        if index == 0:
            content.write("\ufeff".encode() + lines([map(safe, columns)]))  # the BOM tells Excel that this is UTF-8
        content.write(lines(zip(*map(_cells, columns.values()), strict=True)))
    write_atomically(path, content.getvalue())


def _cells(column: Column) -> list[Any]:
    if (show := column.in_csv or column.decode) is None:
        return list(np.where(np.isnan(column.numbers), "", column.numbers.astype(object)))
    return column.decoded(lambda code: str(safe(show(code))), object).tolist()


def safe(value: Any) -> Any:
    """Text gets a leading apostrophe where a spreadsheet would run it. None is an empty cell; a number is unchanged."""
    if not isinstance(value, str):
        return "" if value is None else value
    text = printable(value)
    # Where the list separator is a semicolon, a spreadsheet starts a new cell there, inside quotes or not.
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA) else part for part in text.split(";"))


def lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
