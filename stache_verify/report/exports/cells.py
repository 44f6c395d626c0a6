"""The cells of a CSV file that is safe in a spreadsheet: no text that the user chose can start a formula."""

import csv
import io
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.runtime.errors import printable

_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # some programs read full-width signs as ASCII


def safe(value: Any) -> Any:
    """Text gets a leading apostrophe where a spreadsheet would run it. None is an empty cell; a number is unchanged."""
    if not isinstance(value, str):
        return "" if value is None else value
    text = printable(value)
    # Where the list separator is a semicolon, a spreadsheet starts a new cell there, inside quotes or not.
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA) else part for part in text.split(";"))


def rounded(value: float) -> float | None:
    """A whole number in full, any other to six digits, and None for NaN."""
    return None if math.isnan(value) else int(value) if float(value).is_integer() else float(f"{value:.6g}")


def cells(values: Array, show: Callable[[Any], Any]) -> list[str]:
    """The safe cell for each value. `show` is called once for each distinct value."""
    known, where = np.unique(values, return_inverse=True)
    return np.array([str(safe(show(value))) for value in known.tolist()], object)[where].tolist()


def lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
