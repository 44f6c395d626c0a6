"""The cells of a CSV file that is safe in a spreadsheet: no text that the user chose can start a formula."""

import csv
import io
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Ints
from stache_verify.runtime.errors import printable
from stache_verify.tables.logs import Log

_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # some programs read full-width signs as ASCII


def safe(value: Any) -> Any:
    """A number as it is. Text gets a leading apostrophe where a spreadsheet would run it."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    # Where the list separator is a semicolon, a spreadsheet starts a new cell there, inside quotes or not.
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA) else part for part in text.split(";"))


def places(log: Log, rows: Ints) -> list[list[Any]]:
    """The line, the episode and the step of these rows."""
    if (episodes := log.episodes) is None:
        return [log.lines[rows].tolist(), [""] * len(rows), [""] * len(rows)]
    names = cells(episodes.numbers[rows], lambda number: "" if (name := episodes.names[number]) is None else name)
    return [log.lines[rows].tolist(), names, episodes.steps[rows].tolist()]


def numbers(values: Array) -> list[str]:
    return cells(values, lambda x: "" if np.isnan(x) else int(x) if x.is_integer() else float(f"{x:.6g}"))


def cells(values: Array, show: Callable[[Any], Any]) -> list[str]:
    """The safe cell for each value. `show` is called once for each distinct value."""
    known, where = np.unique(values, return_inverse=True)
    return np.array([str(safe(show(value))) for value in known.tolist()], object)[where].tolist()


def lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
