"""CSV and its relatives, as people and spreadsheets save them.

The layout is worked out from the first rows. The rest is then read once, a block at a time, with its line numbers.
Python's `csv` splits every line.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from stache_verify.runtime.errors import InputError
from stache_verify.tables.column import Column, is_empty
from stache_verify.tables.numerals import NUMBER, NumberStyle, decimal_mark, is_number, respell

_SAMPLE = 200  # rows from which the layout is detected
_BLOCK = 1 << 12
# The first two characters of most numbers. A line that starts with them is data, and needs no other test.
_NUMBER_STARTS = {a + b for a in "-0123456789" for b in ".,0123456789"} - {"-,"}
_SPACES = " "  # as a separator: any run of white space

_COMMENT_SIGNS = "#%/"  # what may start a commented header: # in NumPy, % in MATLAB, // in C

# A quoted cell with a comma between digits, unless it is an array of numbers with decimal points, as in "[0.5,1.5]".
_QUOTED_WITH_COMMA = r'"(?!\[[^"\n.]*\.[^"\n]*,)[^",\n]*[0-9],[0-9][^"\n]*"'

_NOT_DATA = re.compile(
    r"""
    \s*\#(?!(N/A|[A-Z/0]+[!?]|\d+)[,;\t|]).*\n?  # a comment, but not a spreadsheet's error or an id such as #12
    | (?=.*?[-=]{3})[-=+|:,;\s]*  # the rule under a header, in Markdown and in database shells
    | ```\w*\s*
    """,
    re.VERBOSE,
)

Line = tuple[int, str]  # a line's number and its text
Row = tuple[int, list[str]]  # the number of a row's first line, and its stripped cells without empty ones at the end


class _Candidate(NamedTuple):
    """One way to split a line above the data into names, in case that line is the header."""

    fits: bool  # whether it has a name for each column
    known: int  # how many of its names are expected ones
    punctuated: bool  # whether more than spaces separate them
    line: int
    cells: list[str]


class DelimitedTable:
    """The table in `text` (from `files.decode`), which messages call `label`.

    `names` are column names that the caller expects. They only help to tell the header from titles and from data.
    """

    def __init__(self, text: str, label: str, names: Collection[str] = ()) -> None:
        self.text, self.label = text, label
        self.commented_out: set[int] = set()  # lines that look like rows, but were taken as comments
        self._names = {name.casefold() for name in names}
        self._numeric: list[int] | None = None  # the columns of numbers, once the layout is known
        declared = re.match(r'\s*"?sep=([^"\n])"?[,;\t ]*\n', text, re.IGNORECASE)
        self._first_line = declared[0].count("\n") + 1 if declared else 1
        self.separator = declared[1] if declared else self._find_separator()
        sample = list(islice(self._rows(self.separator), _SAMPLE))
        if not sample:
            raise InputError(f"{label} has no rows. Give a file with data in it.")
        widths = Counter(len(cells) for _, cells in sample[len(sample) // 2 :])
        self.width = max(widths, key=lambda width: (widths[width], width))
        numeric = _numeric_columns(sample, self.width)
        header, self._first_line = _find_header(sample, self.width, numeric, self._names)
        self.header_line: int | None = None  # the header's line number, if it was found in a comment or a title
        self.header_in_comment = False  # whether only spaces separate that header's names: it may be a mere sentence
        self.header = self._header_above() if header is None else self._fitted(header, sample)
        self.width = len(self.header) if self.header else self.width
        self._numeric = numeric
        # Rows that start with # may stand before the first plain row. The data then starts at the first of them.
        before = islice(enumerate(self._lines(), 1), header[0] if header else 0, self._first_line - 1)
        marked = (number for number, line in before if self._marked_row(line))
        self._first_line = next(marked, self._first_line)

    def blocks(self, size: int | None = _BLOCK) -> Iterator[list[Column]]:
        """The data, `size` lines at a time, or all at once."""
        style, rest = NumberStyle(self._decimal_marks(), self.separator == ";"), self._body()
        while batch := list(islice(rest, size)):
            lines, cells = self._padded(batch, rest)
            if lines:
                names, place = enumerate(self.header or [""] * self.width), f"{self.label}, line"
                yield [Column(name, cells[i :: self.width], lines, place, style) for i, name in names]

    def _padded(self, batch: list[Line], rest: Iterator[Line]) -> tuple[list[int], list[str]]:
        """The rows' line numbers, and all their cells in one list, with each row padded to the table's width.

        A repeated header is skipped.
        """
        lines, every, width = list[int](), list[str](), self.width
        for line, cells in self._rows(self.separator, batch, rest):
            if len(cells) > width:
                raise InputError(
                    f"{self.label}, line {line}: there are {len(cells)} values, but other rows have {width}. "
                    "Remove the extra ones, or put quotes around a value that contains the separator."
                )
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            if cells != self.header:
                lines.append(line)
                every += cells
        return lines, every

    def _rows(self, separator: str, batch: Iterable[Line] = (), rest: Iterable[Line] = ()) -> Iterator[Row]:
        """The rows of `batch`, or of the whole file, without blank lines, comments and rules such as `-----`.

        A quoted value that is still open at the end of `batch` takes its further lines from `rest`.
        """
        # The line on which the current row began; 0 between rows. Inside a row, no line is skipped as a comment.
        start = 0

        def lines() -> Iterator[str]:
            nonlocal start
            for number, line in batch or self._body():
                if start or line[:2] in _NUMBER_STARTS or self._is_data(number, line):
                    start = start or number
                    yield line
            while start and (more := next(iter(rest), None)):
                yield more[1]
            if start:
                raise csv.Error

        try:
            for cells in _split(lines(), separator):
                if cells:
                    yield start, cells
                start = 0
        except csv.Error:
            raise InputError(
                f"{self.label}, line {start}: a quote is opened and not closed, "
                f"or a value has over {csv.field_size_limit():,} characters. Correct that line."
            ) from None

    def _is_data(self, number: int, line: str) -> bool:
        """Whether a line is a row, not a comment or a rule. If the first column is free text, "#1 retry" is a row."""
        if line.lstrip()[:1] not in "#-=+|:`" or not _NOT_DATA.fullmatch(line):
            return True
        if self._numeric is None:
            return False
        if not self._marked_row(line):
            self._require_same_order(number, line)
            return False
        spaced = line.lstrip().startswith("# ")
        if 0 in self._numeric or not self.header or (spaced and self.header[0].casefold() in self._names):
            self.commented_out.add(number)
            return False
        return True

    def _marked_row(self, line: str) -> bool:
        """Whether a line starts with # but otherwise looks like a row: as many cells, and numbers among them."""
        if not line.lstrip().startswith("#"):
            return False
        cells = _comment_cells(line, self.separator)
        cells += [""] * line.rstrip().endswith(self.separator) * (self.width - len(cells))
        if len(cells) != self.width or cells == self.header:
            return False
        return any(is_number(cell.strip(" []").partition(" ")[0]) for cell in cells) or not self._numeric

    def _require_same_order(self, number: int, comment: str) -> None:
        """Refuse a commented header with the columns in another order, as when two files were concatenated."""
        cells = _comment_cells(comment, self.separator)
        if self.header and cells != self.header and sorted(cells) == sorted(self.header):
            raise InputError(
                f"{self.label}, line {number}: this header has the columns in another order than the first. "
                "Give all the rows one order."
            )

    def _lines(self) -> Iterator[str]:
        """The file's lines, one at a time, so that a long file is never in memory twice."""
        return map(re.Match.group, re.finditer(r".*\n|.+", self.text))

    def _body(self) -> Iterator[Line]:
        return islice(enumerate(self._lines(), 1), self._first_line - 1, None)

    def _decimal_marks(self) -> set[str]:
        """The decimal marks that the file's numbers clearly use. The file is scanned only if a number has a comma."""
        if not re.search(_QUOTED_WITH_COMMA if self.separator == "," else ",[0-9]", self.text):
            return {"."}
        cells = (respell(cell) for _, row in self._rows(self.separator) for cell in row if "," in cell or "." in cell)
        marks = (decimal_mark(cell) for cell in cells if NUMBER.fullmatch(cell))
        return set(islice(filter(None, marks), 10 * _SAMPLE))

    def _find_separator(self) -> str:
        """The first separator that splits most rows. Commas are tried late, since they may be decimal marks."""
        if re.match(r'\s*"?(\w+)"?\n\s*"?\[', self.text):  # one column of arrays
            return "\t"
        for separator in ("\t", ";", "|", ",", _SPACES):
            sample = self._trial(separator)
            end, last = sample[-1]
            if separator == ";" and all(
                line.endswith((";", ";\n")) for line in islice(self._lines(), end) if line != "\n"
            ):
                return separator
            if 2 * sum(len(cells) > 1 for _, cells in sample) <= len(sample):
                continue
            if separator == "\t" and all(cell.endswith((",", ";")) for cell in last[:-1]):
                continue
            # Numbers with decimal commas and spaces between them, as in "0,5 1,5", are not split at the commas.
            spaced = self._trial(_SPACES)[-1][1] if separator == "," else []
            if len(spaced) > 1 and all(NUMBER.fullmatch(cell) and "," not in (cell[0], cell[-1]) for cell in spaced):
                return _SPACES
            return separator
        return ","

    def _trial(self, separator: str) -> list[Row]:
        """The first rows, as far as they can be read with this separator."""
        sample: list[Row] = []
        with suppress(InputError):
            sample.extend(islice(self._rows(separator), _SAMPLE))
        return sample or [(0, [""])]

    def _fitted(self, header: Row, sample: list[Row]) -> list[str]:
        """A name for each column. A header that would put its names over the wrong columns is refused."""
        line, cells = header
        rows = [row for number, row in sample if number > line]
        if self.separator == _SPACES and rows and len(cells) > max(map(len, rows)):
            cells = cells if cells[0].strip(_COMMENT_SIGNS) else cells[1:]
            if len(cells) > self.width:  # probably a name with a space in it was split in two
                raise self._misfit(line, cells)
        if len(cells) >= self.width:
            return cells
        if next(islice(self._lines(), line - 1, None)).rstrip(" \n").endswith(self.separator):
            return [*cells, ""]
        # R and pandas' `to_string` leave the column of row names without a header.
        first = [row[0] for row in rows if len(row) == self.width]
        row_names = len(set(first)) == len(first) and all(name.isdecimal() or not is_number(name) for name in first)
        if not row_names and (len(cells) > 1 or cells[0].casefold() in self._names):
            raise self._misfit(line, cells)
        return ["", *cells]

    def _header_above(self) -> list[str] | None:
        """Find the header in a comment, as `numpy.savetxt` writes it, or in a title that has the expected names.

        Of several lines that fit the rows, take the one with the most expected names, and on a tie the last.
        """
        found: list[_Candidate] = []
        for number, line in islice(enumerate(self._lines(), 1), self._first_line - 1):
            is_comment = line.lstrip().startswith("#")
            for text in (line, line.rpartition(":")[2].strip().rstrip(".")):  # as in "# columns: x, y."
                for separator in dict.fromkeys((self.separator, ",", ";", "\t", _SPACES)):
                    cells = _comment_cells(text, separator)
                    known = sum(cell.casefold() in self._names for cell in cells)
                    punctuated = separator != _SPACES and len(cells) > 1
                    # The last columns may be empty in every row, and then the rows are shorter than the header.
                    fits = len(cells) == self.width or (punctuated and known > 1 and len(cells) > self.width)
                    nearly_fits = punctuated and len(cells) > 2 and abs(len(cells) - self.width) == 1
                    is_header = known > 1 or (is_comment and (fits or nearly_fits))
                    if is_header and not all(map(is_number, cells)):
                        found.append(_Candidate(fits, known, punctuated, number, cells))
        if not found:
            return None
        best = max(reversed(found), key=lambda each: (each.fits, each.known, each.punctuated, each.line))
        if not best.fits:
            raise self._misfit(best.line, best.cells)
        self.header_line, self.header_in_comment = best.line, not best.punctuated
        return best.cells

    def _misfit(self, line: int, names: list[str]) -> InputError:
        return InputError(
            f"{self.label}, line {line}: this reads as a header of {len(names)} names, but the rows have {self.width} "
            "values. Give each column one name, or remove the line if it is no header."
        )


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """The cells of each row: stripped, and without empty ones at the end."""
    if separator == _SPACES:
        lines = (re.sub(r"[^\S\n]", " ", line) for line in lines)
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        cells = list(map(str.strip, row))
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _comment_cells(line: str, separator: str) -> list[str]:
    return next(_split([line.strip().lstrip(f"{_COMMENT_SIGNS} \t")[: csv.field_size_limit()]], separator))


def _numeric_columns(sample: list[Row], width: int) -> list[int]:
    body = [cells for _, cells in sample[len(sample) // 2 :] if len(cells) >= width]
    return [i for i in range(width) if 2 * sum(is_number(cells[i]) for cells in body) > len(body)]


def _find_header(sample: list[Row], width: int, numeric: list[int], names: set[str]) -> tuple[Row | None, int]:
    """The header, if there is one, and the line at which the data starts. Whatever comes before both is a title."""
    counted = [str(i) for i in range(width)]
    candidates, untitled = {}, []
    for i, (line, cells) in enumerate(sample):
        known = sum(cell.casefold() in names for cell in cells)
        numbers = sum(is_number(cells[j]) for j in numeric if j < len(cells))
        # pandas' default header: a name or nothing above a column of numbers, then 0, 1, 2 ...
        counts = 0 in numeric and width > 1 and not is_number(cells[0]) and cells[1:] in (counted[:-1], counted[1:])
        is_data = (2 * numbers > len(numeric) and not counts) if numeric else (len(cells) >= width and not known)
        like_a_row = is_number(cells[0]) or (numbers and (is_empty(cells[0]) or len(cells) >= width))
        if is_data or (len(cells) > 1 and like_a_row):
            untitled.append(line)  # a row with a bad value is still data, not a title
        if is_data:
            break
        if len(cells) >= width - 1 and (known or counts or not numbers):
            candidates[known, len(cells) >= width, line] = i
    if not candidates:
        return None, untitled[0] if untitled else sample[-1][0]
    best = candidates[max(candidates)]
    return sample[best], sample[best + 1][0] if best + 1 < len(sample) else sample[best][0] + 1
