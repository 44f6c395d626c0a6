"""Splitting a column whose cells are arrays, or the printed text of arrays, into one column for each entry."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.tables.column import Column, is_empty
from stache_verify.tables.numerals import NumberStyle

# What Python, NumPy and PyTorch print around the numbers, as in `array([0.1, 2.], dtype=float32)`.
_WORDS = re.compile(r"\b(?:dtype|device|grad_fn|requires_grad)=[^,)]*|\b[A-Za-z][\w.]*(?=\()")
_SIGNS = str.maketrans(dict.fromkeys("[]()'\",;", " "))


def entries(column: Column, may_be_blank: bool = False) -> list[Column]:
    """A column for each entry of the flattened arrays. All must be of one size."""
    table = _as_table(column)
    if table is not None:
        return [replace(column, cells=part) for part in table.T]
    rows = [_split(cell) for cell in column.cells]
    sizes = Counter(map(len, rows))
    size = max(sizes, key=lambda size: (size > 0, sizes[size]))
    if len(sizes) > 1 or not size or "..." in rows[0]:
        size = size or 1
        rows = [_checked(column, row, values, size, may_be_blank) for row, values in enumerate(rows)]
    style = NumberStyle({"."}, False) if column.style else None
    return [replace(column, cells=part, style=style) for part in zip(*rows, strict=True)]


def _as_table(column: Column) -> Any:
    """The cells as a (rows, entries) array, if they are already numbers; else None."""
    if column.style is None and not isinstance(column.cells[0], str):
        with suppress(ValueError):
            objects = isinstance(column.cells, np.ndarray) and column.cells.dtype == object
            array = np.asarray(column.cells.tolist() if objects else column.cells)
            if array.dtype.kind in "biuf" and array.size:
                return array.reshape(len(array), -1)
    return None


def _split(cell: Any) -> list[Any]:
    if not isinstance(cell, str):
        return [] if np.isscalar(cell) and is_empty(cell) else [v for v in np.array(cell, object).flat if v is not None]
    if cell[:1] not in "[(" and "(" not in cell:
        if is_empty(cell):
            return []
        if not re.search(r"[\s;]|,.*[,.]|\..*,", cell):  # one number, perhaps with a decimal comma
            return [cell.replace(",", ".")]
    return (_WORDS.sub(" ", cell) if "(" in cell else cell).translate(_SIGNS).split()


def _checked(column: Column, row: int, values: list[Any], size: int, may_be_blank: bool) -> list[Any]:
    if not values and may_be_blank:
        return [""] * size
    if not values:
        raise column.fault(row, f"{column.name} is missing. Correct it, or remove the row.")
    if "..." in map(str, values):
        raise column.fault(row, f"{column.name} was shortened with '...' when it was printed. Save it as Parquet.")
    if len(values) != size:
        raise column.fault(row, f"{column.name} has {len(values)} values, but other rows have {size}. Correct it.")
    return values
