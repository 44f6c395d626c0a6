"""Where a row lies in the user's log: its line, its episode and its step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Floats, Ints, Mask
from stache_verify.runtime.errors import InputError
from stache_verify.tables.column import Column, is_empty
from stache_verify.tables.log_layout import Block

Episode = int | str | None  # an episode's name or number in the log

# Headings of columns that we do not read, but that show where episodes start or that several are interleaved.
_STARTS = re.compile(r"episode_?starts?|is_?first|reset", re.IGNORECASE)
_ENVIRONMENTS = re.compile(r"env(_?(id|index|idx))?", re.IGNORECASE)


@dataclass(frozen=True)
class Place:
    line: int  # from 1: the line of a text file, else the row
    episode: Episode = None
    step: int | None = None
    unit: str = "line"  # or "row"

    def to_dict(self) -> dict[str, Any]:
        return {"line": self.line, "episode": self.episode, "step": self.step}

    def __str__(self) -> str:
        known = [f"{name} {v}" for name, v in (("episode", self.episode), ("step", self.step)) if v is not None]
        return f"{self.unit} {self.line}" + (f" ({', '.join(known)})" if known else "")


@dataclass(frozen=True)
class Episodes:
    numbers: Ints  # each row's episode, numbered from 0 in the order in which they start
    names: tuple[Episode, ...]  # the log's own name for each episode, indexed by `numbers`
    steps: Ints  # as logged, or else counted from 0 in each episode
    ends: Mask | None = None  # true in the rows that a column such as `done` flags as an episode's last

    @staticmethod
    def listed(episodes: Sequence[Sequence[int]]) -> "Episodes":
        """Build it from a list of row indices for each episode, in step order. Every row must be listed once."""
        numbers = np.repeat(np.arange(len(episodes)), list(map(len, episodes)))
        places = np.argsort(np.concatenate(episodes))
        return Episodes(numbers[places], tuple(range(len(episodes))), positions(numbers)[places])

    def of(self, row: int) -> tuple[Episode, int]:
        return self.names[self.numbers[row]], int(self.steps[row])


class EpisodeReader:
    """Collects a log's episode, step and end columns. An unreadable one is ignored; `doubt` may report it."""

    def __init__(self) -> None:
        self._names: dict[Episode, int] = {}
        self._numbers: list[Floats] = []
        self._steps: list[Floats] = []
        self._ends: list[Mask] = []
        self._marked = False  # whether any block had an episode, step or end column
        self._block: Block | None = None  # the last block added
        self._unread_end: str | None = None  # the heading of an end column that holds neither booleans nor numbers

    def add(self, block: Block) -> None:
        blank = np.broadcast_to(np.nan, len(block.state[0].lines))
        self._marked |= bool(block.episode or block.step or block.ends)
        self._numbers.append(blank if block.episode is None else block.episode.each(self._number))
        self._steps.append(blank if block.step is None else _numbers(block.step, blank))
        flags = {column.name: _numbers(column, blank) for column in block.ends}
        self._ends.append(np.any([own > 0 for own in flags.values()] or [blank > 0], axis=0))
        self._unread_end = next((name for name, own in flags.items() if own is blank), self._unread_end)
        self._block = block

    def finished(self) -> Episodes | None:
        if not self._marked:
            return None
        numbers: Array = np.concatenate(self._numbers)
        steps, ends = np.concatenate(self._steps), np.concatenate(self._ends)
        whole_steps = bool(((np.abs(steps) < 2**53) & (steps == np.floor(steps))).all())
        names = tuple(self._names)
        if not names:  # an episode ends where a flag says so, or else where the steps start again
            last = ends[:-1] if ends.any() or not whole_steps else np.diff(steps) < 0
            if not (whole_steps or ends.any()):
                return None
            numbers = np.concatenate(([0], np.cumsum(last)))
            names = tuple(range(int(numbers[-1]) + 1))
        elif np.isnan(numbers).any():
            numbers, names = np.nan_to_num(numbers, nan=len(names)), (*names, None)
        numbers = numbers.astype(np.int64)
        return Episodes(numbers, names, steps.astype(np.int64) if whole_steps else positions(numbers), ends)

    def doubt(self, episodes: Episodes | None) -> str | None:
        """Why the episodes that `finished` gave may be wrong, with a remedy. A policy with memory needs them right."""
        if (block := self._block) is None:
            return None
        if block.doubt is not None:
            return block.doubt
        steps = np.concatenate(self._steps)
        numbers = np.zeros(len(steps)) if episodes is None else episodes.numbers
        counted = episodes is not None and np.array_equal(steps, episodes.steps)  # the log's own steps were kept
        # A step column that was not kept, such as one of times in seconds, must still rise along each episode.
        if block.step is not None and not counted and not np.isnan(steps).all():
            order = np.argsort(numbers, kind="stable")
            if not (np.diff(steps[order]) > 0)[np.diff(numbers[order]) == 0].all():
                return f"its column `{block.step.name}` has gaps, or does not rise along each episode. Correct it"
        if self._names or (counted and (np.diff(steps) < 0).any()):
            return None
        if self._unread_end is not None:
            return f"its column `{self._unread_end}` cannot be read. Write true or false there, or 1 or 0"
        for name in block.ignored:
            if (_STARTS.fullmatch(name) and not numbers.any()) or (_ENVIRONMENTS.fullmatch(name) and not counted):
                return f"its column `{name}` is not read. Number the episodes in a column `episode`"
        return None

    def _number(self, cell: Any) -> float:
        text = str(cell).strip()
        whole = text.isdecimal() and len(text) < 19 and str(int(text)) == text
        name = int(text) if whole else None if is_empty(cell) else text
        return self._names.setdefault(name, len(self._names))


def episode_name(path: str) -> int | str:
    """The name of an episode with its own group or folder: 7 for "episode_7" or "7", else the path itself."""
    return int(found[1]) if (found := re.fullmatch(r"(?:episode_?)?([0-9]{1,18})", path)) else path


def natural_order(name: str) -> list[int | str]:
    """A sort key that puts "episode_2" before "episode_10"."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]{1,18})", name))]


def positions(episodes: Ints) -> Ints:
    """For each row, how many rows of its episode come before it. Episodes may be interleaved."""
    order, found = np.argsort(episodes, kind="stable"), np.empty_like(episodes)
    found[order] = np.arange(len(order)) - np.searchsorted(episodes[order], episodes[order])
    return found


def _numbers(column: Column, blank: Floats) -> Floats:
    """The column as numbers, with NaN for an empty cell. Returns `blank` itself if any other cell is not a number."""
    try:
        return column.numbers_or_blanks(column.name)
    except InputError:
        return blank
