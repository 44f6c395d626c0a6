"""What the columns of a text table mean: an index, factors, scores by action, or the action itself."""

import logging
import re
from dataclasses import replace

import numpy as np

from stache_verify.kernel.arrays import Array, Ints
from stache_verify.policies.answers import action_code
from stache_verify.runtime.errors import InputError, PolicyError, choices
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space
from stache_verify.tables.column import Column
from stache_verify.tables.delimited import DelimitedTable
from stache_verify.tables.numerals import is_number

_LOG = logging.getLogger("stache_verify")
_INDEX_NAME = re.compile(r"(?i)|#|unnamed: \d+|index|idx|id|s|rank|obs|observation|state([ _]?(id|index))?")
_SCORE_PREFIX = re.compile(r"(?i)^(q|q.?values?|score|value|action|a)[\W_]+(s,\s*)?")


class ColumnReading:
    """Works out what a table's columns mean in one domain. Each `_take_*` step removes what it has explained."""

    def __init__(
        self, sheet: DelimitedTable, columns: list[Column], space: Space | None, action: Factor | None
    ) -> None:
        self.label, self.columns, self.lines = sheet.label, columns, columns[0].lines
        self.named, self.in_comment = sheet.header is not None, sheet.header_in_comment
        self.space, self.action, self.labels = space, action, (action.labels if action else None) or ()

    def entries(self) -> Array:
        """The table as numbers: a row for each state in rank order, with its action or with a score for each action.

        Actions that are laid out as a grid, or as one row, keep that shape.
        """
        self._take_late_header()
        if self._laid_out():
            return self._actions(self.columns)
        ranks = self._take_factors()
        index = self._take_index()
        ranks = index if ranks is None else ranks
        table = self._table()
        return table if ranks is None else table[np.argsort(ranks)]

    def _table(self) -> Array:
        if len(self.columns) == 1 or self._laid_out():
            return self._actions(self.columns)
        stated = [column for column in self.columns if column.name.casefold() == "action"]
        if len(stated) != 1 or self._named_action(stated[0].name) is not None:
            return self._scores()
        actions = self._actions(stated)
        if all(self._named_action(column.name) is None for column in self.columns):  # no column holds an action's score
            return actions
        scores = self._scores()
        if (differs := scores.argmax(axis=1) != actions[:, 0]).any():
            raise PolicyError(
                f"{self.label}, line {self.lines[differs.argmax()]}: the action is not the first with the best score. "
                "Keep either the column of actions or the scores."
            )
        return scores

    def _take_late_header(self) -> None:
        """Remove header rows that were taken for data, such as "0,1,2". The sign of them is more rows than states."""
        extra = len(self.lines) - self.space.size if self.space else 0
        if extra < 1:
            return
        top = [column.cells[extra - 1] for column in self.columns]
        if extra == 1 and sorted(top) == sorted(map(str, range(len(top)))):
            self.named = True
        elif len(top) > 1 or any(map(self._is_action, self.columns[0].cells[:extra])):
            return
        self.lines = self.lines[extra:]
        self.columns = [
            replace(c, name=c.cells[extra - 1], cells=c.cells[extra:], lines=self.lines) for c in self.columns
        ]

    def _take_factors(self) -> Ints | None:
        """Remove the factors' columns, if each has one, and return each row's rank. The rows may be in any order."""
        by_name = {column.name.casefold(): column for column in self.columns}
        if self.space is None or not all(name.casefold() in by_name for name in self.space.names):
            return None
        taken = [by_name[name.casefold()] for name in self.space.names]
        rest = [column for column in self.columns if column not in taken]
        self.columns = rest or self.columns
        if not rest or len(self.lines) != self.space.size:
            return None
        return self._require_distinct(self.space.rank(np.column_stack(list(map(_codes, self.space.factors, taken)))))

    def _take_index(self) -> Ints | None:
        """Remove and return a first column that numbers the rows: from 0 in any order, or from 1 in order."""
        first, rest = self.columns[0], self.columns[1:]
        if not rest or self._named_action(first.name) is not None or not all(map(is_number, first.cells[:100])):
            return None
        titled = self.named and not self.in_comment and bool(_INDEX_NAME.fullmatch(first.name))
        numbers, counted = first.numbers("column 1"), np.arange(len(self.lines))
        if not (np.array_equal(np.sort(numbers), counted) or np.array_equal(numbers, counted + 1)):
            if titled and first.name and (self.space is None or len(self.lines) == self.space.size):
                self._require_distinct(numbers)
                raise PolicyError(
                    f"{self.label}: the column {first.name!r} does not hold the ranks 0 to {len(counted) - 1:,}. "
                    "Number the states from 0, or remove the column."
                )
            return None
        if not titled and (self.action is None or len(self.columns) == self.action.size):
            certain = self.action is not None and not (len(rest) == 1 and all(map(self._is_action, set(rest[0].cells))))
            if certain or (self.named and not self.in_comment and len(rest) > 1):
                return None
            if all(map(is_number, rest[0].cells)):
                raise PolicyError(
                    f"{self.label}: the first column may number the states or hold scores. "
                    "Add a header, with `state` over a column of ranks."
                )
        self.columns = rest
        return numbers.astype(np.int64)

    def _require_distinct(self, ranks: Array) -> Array:
        order = np.argsort(ranks, kind="stable")
        twice = np.flatnonzero(ranks[order][1:] == ranks[order][:-1])
        if len(twice):
            first, second = (self.lines[order[twice[0] + i]] for i in (0, 1))
            raise PolicyError(f"{self.label}, line {second}: this is the state of line {first} again. Give each once.")
        return ranks

    def _laid_out(self) -> bool:
        """True if each state has one cell, its action: in a grid of the first factor by the second, or in one row."""
        if self.space is None or len(self.lines) == self.space.size:
            return False
        return (len(self.lines), len(self.columns)) in (tuple(self.space.sizes), (1, self.space.size))

    def _actions(self, columns: list[Column]) -> Ints:
        return np.column_stack([column.each(self._code) for column in columns]).astype(np.int64)

    def _code(self, cell: str) -> int:
        number = None if cell in self.labels else self.columns[0].plain(cell)
        return action_code(str(int(float(number))) if number and float(number).is_integer() else cell, self.action)

    def _is_action(self, cell: str) -> bool:
        try:
            self._code(cell)
        except InputError:
            return False
        return True

    def _scores(self) -> Array:
        columns = self._in_action_order()
        names = [f"the score {c.name!r}" if self.named else f"score {i + 1}" for i, c in enumerate(columns)]
        return np.column_stack(list(map(Column.numbers, columns, names)))

    def _in_action_order(self) -> list[Column]:
        """The score columns in the actions' order. If the header names the actions, it decides which is which."""
        if not self.named:
            return self.columns
        labels = self.labels
        codes = [self._named_action(column.name) for column in self.columns]
        known = [code for code in codes if code is not None]
        if labels and sorted(known) == list(range(len(labels))):  # ignore other columns, such as the best score
            return [self.columns[codes.index(code)] for code in range(len(labels))]
        parts = [re.fullmatch(r"(\D*)(\d{1,6})(\D*)", column.name) for column in self.columns]
        if not known and all(parts) and len({(part[1], part[3]) for part in parts if part}) == 1:
            numbers = [int(part[2]) for part in parts if part]
            if min(numbers) <= 1 and sorted(numbers) == list(range(min(numbers), min(numbers) + len(numbers))):
                return [self.columns[i] for i in np.argsort(numbers)]
        short = all(any(_plain(label).startswith(_plain(c.name)) for label in labels) for c in self.columns)
        if not labels or (self.in_comment and 2 * len(known) < len(codes) and not short):
            if labels:
                read_as = ", ".join(labels)
                _LOG.info(
                    "The comment in %s does not name the actions. Its columns are read as %s.", self.label, read_as
                )
            return self.columns
        odd = next((column.name for column, code in zip(self.columns, codes, strict=True) if code is None), None)
        if odd is not None:
            raise PolicyError(
                f"{self.label} has the column {odd[:80]!r}, which is not an action. {choices(odd, labels)}"
            )
        faulty = next(label for code, label in enumerate(labels) if known.count(code) != 1)
        raise PolicyError(f"{self.label} does not have exactly one column for the action {faulty!r}. Give it one.")

    def _named_action(self, name: str) -> int | None:
        """The action that a column is named after, as in "Left", "Q_left" or "Q(left)"."""
        if name in self.labels:
            return self.labels.index(name)
        plain = [_plain(label) for label in self.labels]
        for spelling in map(_plain, (name, _SCORE_PREFIX.sub("", name))):
            if spelling and plain.count(spelling) == 1:
                return plain.index(spelling)
        return None


def _codes(factor: Factor, column: Column) -> Ints:
    def code(cell: str) -> int:
        return factor.nearest(factor.reading(cell if cell in (factor.labels or ()) else column.plain(cell) or cell))

    return column.each(code).astype(np.int64)


def _plain(name: str) -> str:
    """The name in lower case, without brackets, quotes or separators. A leading sign stays: "+1" is not "-1"."""
    return re.sub(r"(?<=\w)-|[\s_()\[\]'\"]", "", name.casefold())
