"""Tables from NumPy's files, from text and from live arrays."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.policies.answers import with_masks
from stache_verify.policies.formats.archive import Archive
from stache_verify.policies.formats.table.columns import SheetSource
from stache_verify.policies.formats.table.policy import ArraySource, TablePolicy
from stache_verify.runtime import files
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.arrays import Array
from stache_verify.tables.delimited import Sheet


def file_table(data: bytes, path: Path) -> TablePolicy:
    if data.startswith(b"\x93NUMPY") or path.suffix.lower() == ".npy":
        return _array_table(_read_npy(data, str(path)), str(path))
    return TablePolicy(SheetSource(Sheet(files.decode(data), str(path), ("action", "state"))))


def archive_table(archive: Archive) -> TablePolicy:
    """Single numbers saved beside the table, such as a discount, are passed over."""
    arrays = {name.removesuffix(".npy"): _read_npy(archive.read(name), archive.label) for name in archive.entries}
    tables = {name: array for name, array in arrays.items() if array.ndim}
    if len(tables) != 1:
        listed = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:20])
        raise PolicyError(f"{archive.label} holds {listed}: which is the policy? Save that array alone.")
    return _array_table(tables.popitem()[1], archive.label)


def live_table(source: Any) -> TablePolicy:
    """A copy is taken, so that later learning does not change it."""
    if hasattr(source, "to_csv"):  # a DataFrame, whose index and column names count as in its file
        return TablePolicy(SheetSource(Sheet(source.to_csv(lineterminator="\n"), "The table", ("action", "state"))))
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
    return TablePolicy(ArraySource(np.char.decode(array, "latin-1") if array.dtype.kind == "S" else array, label))


def _read_npy(data: bytes, label: str) -> Array:
    """The header is checked against the data first, so that a damaged one cannot ask for huge amounts of memory."""
    stream = io.BytesIO(data)
    try:
        old = np.lib.format.read_magic(stream) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
        if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) <= len(data) - stream.tell():
            return np.load(io.BytesIO(data), allow_pickle=False)
    except Exception:  # NumPy's header parser raises many kinds
        dtype = np.dtype(float)
    if dtype.hasobject:
        raise PolicyError(
            f"{label} holds Python objects, such as a dict, as a pickle, which is never run. Save an array of numbers."
        )
    raise PolicyError(f"{label} is damaged or incomplete, or is not a NumPy file. Save it again with numpy.save.")
