"""A column of raw cells, with their line numbers for messages. All logs and policy tables are read through it."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.runtime.errors import InputError
from stache_verify.tables.numerals import NumberStyle

_TRUTHS = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: Any  # a sequence or an array
    lines: Sequence[int]
    place: str  # what a message puts before a line number, such as "The log a.csv, line"
    style: NumberStyle | None = None  # how a text file writes numbers; if None, the cells may be any objects

    def fault(self, row: int, what: str) -> InputError:
        return InputError(f"{self.place} {self.lines[row]}: {what}")

    def without(self, rows: Container[int]) -> "Column":
        kept = [row for row in range(len(self.lines)) if row not in rows]
        return replace(self, cells=[self.cells[row] for row in kept], lines=[self.lines[row] for row in kept])

    def each(self, read: Callable[[Any], float]) -> Floats:
        """Convert the cells, calling `read` once per distinct cell. An error names the first line with that cell."""
        cells = self.cells.tolist() if isinstance(self.cells, np.ndarray) else self.cells
        numeric = isinstance(self.cells, np.ndarray) and self.cells.ndim == 1 and self.cells.dtype.kind in "biuf"
        plain = self.style or (numeric and not np.isnan(self.cells).any())
        keys = cells if plain else list(map(repr, cells))  # repr tells 1 from True, and makes a list hashable
        known = dict(zip(keys, cells, strict=True))
        for key, cell in known.items():
            try:
                known[key] = read(unwrapped(cell))
            except InputError as error:
                raise self.fault(keys.index(key), str(error)) from None
        return np.fromiter(map(known.__getitem__, keys), np.float64, len(keys))

    def numbers(self, what: str) -> Floats:
        """The cells as numbers, converted all at once where possible. Messages call a value `what`."""
        with suppress(ValueError):
            if self.style is None:
                if (array := np.asarray(self.cells)).dtype.kind in "biuf" and array.ndim == 1:
                    return array.astype(np.float64)
            elif "," not in self.style.marks:
                return np.fromiter(map(float, self.cells), np.float64)
            elif self.style.marks == {","} and "." not in "".join(self.cells):
                return np.array([float(cell.replace(",", ".")) for cell in self.cells])
        return self.each(lambda cell: self.number(cell, what))

    def numbers_or_blanks(self, what: str) -> Floats:
        """As `numbers`, with NaN for an empty cell."""
        with suppress(InputError):
            return self.numbers(what)
        return self.each(lambda cell: np.nan if is_empty(cell) else self.number(cell, what))

    def number(self, cell: Any, what: str) -> float:
        text = str(cell).strip()
        if text.casefold() in _TRUTHS:
            return _TRUTHS[text.casefold()]
        text = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        plain = self.plain(text)
        with suppress(ValueError):
            return float(plain or "")
        found = "is missing" if is_empty(cell) else f"is {text[:40]!r}, not a number"
        raise InputError(f"{what} {found}. Correct that line.")

    def plain(self, text: str) -> str | None:
        return self.style.plain(text) if self.style else text


def unwrapped(cell: Any) -> Any:
    """The cell as a plain Python value. A list of one item becomes the item: vectorised environments log `[1]`."""
    cell = cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell
    cell = cell[0] if isinstance(cell, list | tuple) and len(cell) == 1 else cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def is_empty(cell: Any) -> bool:
    return str(cell).strip().casefold() in ("", "nan", "none", "null", "na", "n/a", "#n/a", "<na>")
