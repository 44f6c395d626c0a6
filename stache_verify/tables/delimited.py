"""CSV and its relatives, as people and spreadsheets save them.

The layout is worked out from the first rows. The rest is then read once, a block at a time, with its line numbers.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stache_verify.runtime.errors import InputError
from stache_verify.tables.numerals import NUMBER, decimal_mark, is_number, respell, without_groups

_SAMPLE = 200  # rows from which the layout is told
_BLOCK = 1 << 12
_SPACES = " "  # as a separator: any run of white space

_NOT_DATA = re.compile(
    r"""
    \s*\#(?!(N/A|[A-Z/0]+[!?]|\d+)[,;\t|]).*  # a comment, but not a spreadsheet's error or an id such as #12
    | (?=.*?[-=]{3})[-=+|:,;\s]*  # the rule under a header, in Markdown and in database shells
    | ```\w*\s*
    """,
    re.VERBOSE,
)


Lines = Iterator[tuple[int, str]]  # with their numbers


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, and without empty ones at the end


class Block(NamedTuple):
    lines: Sequence[int]
    columns: list[Sequence[str]]


class Sheet:
    """The table in `text` (from `files.decode`), which messages call `label`.

    `names` are column names that the caller expects. They only help to tell the header from titles and from data.
    """

    def __init__(self, text: str, label: str, names: Collection[str] = ()) -> None:
        self.text, self.label = text, label
        if "\0" in text[:65536]:
            raise InputError(f"{label} is not a text file. Save it as CSV.")
        declared = re.match(r'\s*"?sep=(.)"?[,;\t ]*\n', text, re.IGNORECASE)
        self._first_line = declared[0].count("\n") + 1 if declared else 1
        self.separator = declared[1] if declared else self._find_separator()
        sample = self._sample(self.separator)
        if not sample:
            raise InputError(f"{label} has no rows. Give a file with data in it.")
        self.width = _usual_width(sample)
        header, self._first_line = _find_header(sample, self.width, {name.casefold() for name in names})
        self.header_in_comment = header is None  # as `numpy.savetxt` writes one; but it may be just a comment
        cells = self._commented_header() if header is None else header.cells
        # R and pandas' `to_string` leave the column of row names without a header.
        self.header = None if cells is None else ("",) * (self.width - len(cells)) + tuple(cells)
        if header is not None and len(header.cells) < self.width and self._line(header.line).endswith(self.separator):
            self.header = (*header.cells, "")
        self.width = len(self.header) if self.header else self.width

    def blocks(self) -> Iterator[Block]:
        """The data, by columns. Cells missing at the end of a row are empty; a repeated header is passed over."""
        rest = self._lines()
        while batch := list(islice(rest, _BLOCK)):
            if block := self._tidy_block(batch) or self._any_block(iter(batch), rest):
                yield block

    def _tidy_block(self, batch: list[tuple[int, str]]) -> Block | None:
        """Several times quicker, for lines that are all full rows of unquoted data."""
        lines, texts = zip(*batch, strict=True)
        joined = self.separator.join(texts)
        if self.separator == _SPACES or any(sign in joined for sign in ('"', "#", "`", "--", "=")):
            return None
        if set(map(str.count, texts, repeat(self.separator))) != {self.width - 1}:
            return None
        cells = list(map(str.strip, joined.split(self.separator)))
        columns: list[Sequence[str]] = [cells[i :: self.width] for i in range(self.width)]
        may_repeat = self.header and all(name in column for name, column in zip(self.header, columns, strict=True))
        return Block(lines, columns) if any(map(all, columns)) and not may_repeat else None

    def _any_block(self, batch: Lines, rest: Lines) -> Block | None:
        rows = []
        for line, cells in self._split(batch, self.separator, chain(batch, rest)):
            if len(cells) > self.width:
                raise InputError(
                    f"{self.label}, line {line}: there are {len(cells)} values, but other rows have {self.width}. "
                    "Remove the extra ones, or put quotes around a value that contains the separator."
                )
            padded = (*cells, *[""] * (self.width - len(cells)))
            if padded != self.header:
                rows.append((line, *padded))
        lines, *columns = zip(*rows, strict=True) if rows else [()]
        return Block(lines, list(columns)) if rows else None

    def numbers(self, cells: Sequence[str], lines: Sequence[int], what: str) -> NDArray[np.float64]:
        """A column as float64. The first cell that is not a number is reported by its line, as a value of `what`."""
        with suppress(ValueError):
            if "," not in self._decimal_marks:
                return np.fromiter(map(float, cells), np.float64, len(cells))
            if self._decimal_marks == {","} and "." not in "".join(cells):
                return np.fromiter(
                    map(float, map(str.replace, cells, repeat(","), repeat("."))), np.float64, len(cells)
                )
        known: dict[str, float] = {}
        for cell, line in zip(cells, lines, strict=True):
            if cell not in known:
                if (text := self.plain_number(cell, line)) is None:
                    found = f"is {cell[:40]!r}, not a number" if cell else "is missing"
                    raise InputError(f"{self.label}, line {line}: {what} {found}. Correct that line.")
                known[cell] = float(text)
        return np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))

    def plain_number(self, cell: str, line: int) -> str | None:
        """The cell as Python writes numbers, with every digit kept; None if it is not a number."""
        text = respell(cell)
        if not NUMBER.fullmatch(text):
            return None
        mark = decimal_mark(text)
        if mark is None and text.count(",") + text.count(".") > 1:  # such as a date
            return None
        if mark is None and ("," in text or "." in text):  # such as 1,234 or 1.234: the rest of the file must tell
            marks = self._decimal_marks
            if len(marks) == 1:
                (mark,) = marks
            elif not marks and ("." in text or self.separator == ";"):
                mark = "." if "." in text else ","
            else:
                raise InputError(
                    f"{self.label}, line {line}: {cell!r} may have a decimal mark or a thousands separator. "
                    "Save the numbers with decimal points and without separators."
                )
        return without_groups(text, mark or ".")

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """Those that the file's numbers clearly use. A file that has a comma in no number needs no pass over it."""
        if not re.search(r'"[^",\n]*[0-9],[0-9][^"\n]*"' if self.separator == "," else ",[0-9]", self.text):
            return {"."}
        cells = (respell(cell) for _, row in self._rows(self.separator) for cell in row if "," in cell or "." in cell)
        marks = (decimal_mark(cell) for cell in cells if NUMBER.fullmatch(cell))
        return set(islice(filter(None, marks), 10 * _SAMPLE))

    def _find_separator(self) -> str:
        """The first that splits most rows. Commas come late, for they may be decimal marks."""
        for separator in ("\t", ";", "|", ",", _SPACES):
            sample = self._sample(separator, lenient=True)
            if separator == ";" and all(
                line.endswith(";") for _, line in islice(self._lines(), sample[-1].line) if line
            ):
                return separator
            if 2 * sum(len(cells) > 1 for _, cells in sample) <= len(sample):
                continue
            last = sample[-1].cells
            if separator == "\t" and all(cell.endswith((",", ";")) for cell in last[:-1]):
                continue
            spaced = self._sample(_SPACES, lenient=True)[-1].cells if separator == "," else []
            if len(spaced) > 1 and all(NUMBER.fullmatch(cell) and "," not in (cell[0], cell[-1]) for cell in spaced):
                return _SPACES
            return separator
        return ","

    def _sample(self, separator: str, *, lenient: bool = False) -> list[Row]:
        sample: list[Row] = []
        try:
            sample.extend(Row(*row) for row in islice(self._rows(separator), _SAMPLE))
        except InputError:
            if not lenient:
                raise
        return sample or ([Row(0, [""])] if lenient else [])

    def _commented_header(self) -> list[str] | None:
        before = [line for _, line in islice(_numbered_lines(self.text), self._first_line - 1)]
        for line in reversed(before):
            if line.lstrip().startswith("#"):
                content = line.lstrip("# \t").rpartition(":")[2].strip().rstrip(".")
                for cells in (content.split(self.separator), re.split(r"\s*[,;]\s*", content), content.split()):
                    if len(cells) == self.width and not all(map(is_number, cells)):
                        return [cell.strip().strip('"') for cell in cells]
        return None

    def _line(self, number: int) -> str:
        return next(islice(_numbered_lines(self.text), number - 1, None))[1].rstrip(" ")

    def _lines(self) -> Lines:
        return islice(_numbered_lines(self.text), self._first_line - 1, None)

    def _rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        lines = self._lines()
        return self._split(lines, separator, lines)

    def _split(self, lines: Lines, separator: str, rest: Lines) -> Iterator[tuple[int, list[str]]]:
        """Without blank rows, rules and comments. A quoted value may go on into `rest`."""
        for number, line in lines:
            start = line.lstrip()[:1]
            if not start or (start in "#-=+|:`" and _NOT_DATA.fullmatch(line)):
                continue
            if '"' in line:
                cells = self._quoted(number, line, separator, rest)
            elif separator == _SPACES:
                cells = line.split()
            else:
                cells = list(map(str.strip, line.split(separator)))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells

    def _quoted(self, number: int, line: str, separator: str, rest: Lines) -> list[str]:
        def continuation() -> Iterator[str]:
            yield from (text + "\n" for _, text in rest)
            raise csv.Error

        line = line.replace("\t", " ").strip() if separator == _SPACES else line
        try:
            cells = next(csv.reader(chain([line + "\n"], continuation()), delimiter=separator, skipinitialspace=True))
        except (csv.Error, ValueError):
            raise InputError(
                f"{self.label}, line {number}: a quote is opened and not closed. Correct that line."
            ) from None
        return [cell.strip() for cell in cells]


def _numbered_lines(text: str) -> Lines:
    """A piece at a time, so that a long file is never in memory twice."""

    def pieces() -> Iterator[list[str]]:
        start = 0
        while start < len(text):
            end = text.find("\n", start + 65536)
            end = len(text) if end < 0 else end
            yield text[start:end].split("\n")
            start = end + 1

    return enumerate(chain.from_iterable(pieces()), 1)


def _usual_width(sample: list[Row]) -> int:
    counts = Counter(len(cells) for _, cells in sample[len(sample) // 2 :])
    return max(counts, key=lambda width: (counts[width], width))


def _find_header(sample: list[Row], width: int, names: set[str]) -> tuple[Row | None, int]:
    """The header, if there is one, and the line at which the data starts. Whatever comes before both is a title."""
    body = [cells for _, cells in sample[len(sample) // 2 :] if len(cells) >= width]
    numeric = [i for i in range(width) if 2 * sum(is_number(cells[i]) for cells in body) > len(body)]

    def known(row: Row) -> int:
        return sum(cell.casefold() in names for cell in row.cells)

    def numbers(row: Row) -> int:
        return sum(i < len(row.cells) and is_number(row.cells[i]) for i in numeric)

    def numbered(row: Row) -> bool:
        """A name or nothing above a column of numbers, then 0, 1, 2 ...: pandas' default header."""
        counted = [str(i) for i in range(width)]
        return (
            0 in numeric and not is_number(row.cells[0]) and width > 1 and row.cells[1:] in (counted[:-1], counted[1:])
        )

    def is_data(row: Row) -> bool:
        if numeric:
            return 2 * numbers(row) > len(numeric) and not numbered(row)
        return len(row.cells) >= width and not known(row)

    start = next((i for i, row in enumerate(sample) if is_data(row)), len(sample))
    candidates = [
        row
        for row in sample[:start]
        if len(row.cells) >= width - 1 and (known(row) or numbered(row) or not numbers(row))
    ]
    if candidates:
        header = max(candidates, key=lambda row: (known(row), len(row.cells) >= width, row.line))
        after = sample.index(header) + 1
        return header, sample[after].line if after < len(sample) else header.line + 1
    faulty = (row for row in sample[:start] if len(row.cells) > 1 and is_number(row.cells[0]))
    return None, next(faulty, sample[min(start, len(sample) - 1)]).line
