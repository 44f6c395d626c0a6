"""Tables from NumPy's files, from text and from live arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.policies.answers import with_masks
from stache_verify.policies.formats.archive import Archive
from stache_verify.policies.formats.table.columns import ColumnReading
from stache_verify.policies.formats.table.policy import TablePolicy
from stache_verify.runtime import files
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space
from stache_verify.tables.delimited import DelimitedTable
from stache_verify.tables.npy import NPY_START, read_npy


def file_table(data: bytes, path: Path) -> TablePolicy:
    if data.startswith(NPY_START) or path.suffix.lower() == ".npy":
        return _array_table(read_npy(data, str(path), PolicyError), str(path))
    return _text_table(files.decode(data, str(path)), str(path))


def archive_table(archive: Archive) -> TablePolicy:
    """The one array of an .npz file. Scalars saved beside it, such as a discount, are ignored."""
    arrays = {n.removesuffix(".npy"): read_npy(archive.read(n), archive.label, PolicyError) for n in archive.entries}
    tables = {name: array for name, array in arrays.items() if array.ndim}
    if len(tables) != 1:
        listed = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:20])
        raise PolicyError(f"{archive.label} holds {listed}: which is the policy? Save that array alone.")
    return _array_table(tables.popitem()[1], archive.label)


def live_table(source: Any) -> TablePolicy:
    """A table from an array or a DataFrame. It is copied, so that later learning does not change it."""
    if hasattr(source, "to_csv"):  # a DataFrame: its index and column names are read as in a CSV file
        return _text_table(source.to_csv(lineterminator="\n"), "The table")
    try:
        array = with_masks(source.detach().cpu().numpy() if hasattr(source, "detach") else source).copy()
        return _array_table(np.array(array.tolist()) if array.dtype.hasobject else array, "The table")
    except PolicyError:
        raise
    except (ValueError, TypeError):
        raise PolicyError("The table's rows differ in length. Give each state one action, or every score.") from None


def _array_table(array: Array, label: str) -> TablePolicy:
    if array.dtype.kind not in "biufUS" or not array.ndim or not array.size:
        raise PolicyError(
            f"{label} is a {array.dtype} array of shape {array.shape}, not a table. "
            "Give a row per state: one action, or one score per action."
        )
    table = np.char.decode(array, "latin-1") if array.dtype.kind == "S" else array
    return TablePolicy(label, lambda space, action: table, lambda: table)


def _text_table(text: str, label: str) -> TablePolicy:
    sheet = DelimitedTable(text, label, ("action", "state"))
    columns = [column for column in next(sheet.blocks(None), []) if any(column.cells)]
    if not columns:
        raise PolicyError(f"{label} has a header but no rows. Give a row for each state.")

    def entries(space: Space | None, action: Factor | None) -> Array:
        try:
            return ColumnReading(sheet, columns, space, action).entries()
        except InputError as error:
            raise PolicyError(str(error)) from None

    return TablePolicy(label, entries, lambda: [(column.name, "\n".join(column.cells)) for column in columns])
