"""An audit as CSV: a row for each state or, under a tolerance, for each row of the log."""

import io

from stache_verify.kernel.arrays import BATCH
from stache_verify.report.exports.audit_columns import state_columns
from stache_verify.report.exports.cells import lines, safe
from stache_verify.report.exports.row_columns import row_columns
from stache_verify.results.audit import Audit
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.runtime.files import PathLike, write_atomically

_ROWS = 4096  # of a log at a time; each has many more cells than a state


def save(result: Audit | SensorAudit, path: PathLike) -> None:
    content = io.BytesIO()
    batches = state_columns(result, BATCH) if isinstance(result, Audit) else row_columns(result, _ROWS)
    for index, columns in enumerate(batches):
        if index == 0:
            content.write("\ufeff".encode() + lines([map(safe, columns)]))  # the mark tells Excel that this is UTF-8
        content.write(lines(zip(*(column.csv_cells() for column in columns.values()), strict=True)))
    write_atomically(path, content.getvalue())
