"""A report's content, apart from its format. A view builds a `Document`; the terminal and the web page render it.

The page shows every block. The terminal shows a summary: it skips `PageOnly` blocks and figures, and prints only the
first rows of a table. Blocks hold functions that build their content, so what is skipped costs nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from stache_verify.kernel.space import State
from stache_verify.report.text import Inline, tone
from stache_verify.results.readable import reading

if TYPE_CHECKING:
    from stache_verify.report.figures.charts import Bar, Draw

ALL = sys.maxsize  # pass this as a table's `summary_rows` or `page_rows` to show every row
_TONES = ("bad", "open", "good", "plain")  # the classes of verdict (see `text.VERDICTS`), the most urgent first


@dataclass(frozen=True)
class Fact:
    """A labelled row in the terminal, and a tile on the page. The value and the remark read as one phrase."""

    label: str
    value: str | State
    remark: str = ""  # follows the value directly, so it starts with a separator such as ": " or " "
    # Only the terminal prints the next two fields. They introduce the `Section` whose `under` names this fact.
    lead_in: str = ""  # continues the remark, as in ", such as"
    second_line: str = ""

    def __str__(self) -> str:
        return f"{self.label}: {self.value}{self.remark}."


@dataclass(frozen=True)
class Table:
    """Each item gets the row `cells(item)`. An item that is None is shown as a gap, "…". Empty columns are dropped."""

    headings: Sequence[str]
    items: Sequence[Any]
    cells: Callable[[Any], Sequence[Cell]] = list
    _: KW_ONLY
    summary_rows: int = 10  # how many the terminal prints; the page hides most further rows until the reader clicks
    page_rows: int = 100  # the most rows on the page, unless `summary_rows` is larger
    rest: Callable[[int], str] | None = None  # says what is left out, given the number of rows shown
    line: Callable[[Any], Inline] | None = None  # if given, the terminal prints an item as this line, not in columns
    summary_headings: bool = True
    folded_under: str | None = None  # if given, the page hides the table behind this title, and the terminal skips it

    def left_out(self, shown: int) -> str:
        if self.rest is not None:
            return self.rest(shown)
        return f"and {len(self.items) - shown:,} more (--json lists them)" if len(self.items) > shown else ""

    def columns(self, rows: int, most_factors: int) -> list[TableColumn]:
        """The columns of the first `rows` items. A state of up to `most_factors` factors gets a column per factor."""
        filled = [[None] * len(self.headings) if item is None else self.cells(item) for item in self.items[:rows]]
        columns = []
        for heading, cells in zip(self.headings, zip(*filled, strict=True), strict=bool(filled)):
            if isinstance(cells[0], dict) and len(cells[0]) <= most_factors:
                columns += [TableColumn(name, [c and reading(c[name]) for c in cells], True) for name in cells[0]]
            elif any(cells):
                columns.append(TableColumn(heading, cells))
        return columns


@dataclass(frozen=True)
class TableColumn:
    heading: str
    cells: Sequence[Cell]
    is_factor: bool = False


@dataclass(frozen=True)
class Figure:
    name: str  # what the user passes to `save_figure`
    caption: str
    draw: Draw
    summary_bars: Sequence[Bar] = ()  # if given, the terminal shows the figure as these bars
    label: str = ""  # its entry in the list of a `FigureChoice`


@dataclass(frozen=True)
class FigureChoice:
    """Figures of which the reader picks one at a time."""

    figures: Sequence[Figure]


@dataclass(frozen=True)
class Section:
    title: Inline
    blocks: Block
    _: KW_ONLY
    certified: bool = True
    under: str | None = None  # the terminal lists the blocks under the fact with this label, in place of the title


@dataclass(frozen=True)
class SideBySide:
    """Blocks that the page sets side by side where there is room. The terminal prints them in order."""

    blocks: list[Block]


@dataclass(frozen=True)
class PageOnly:
    """A block that the terminal skips. `build` is called only when a page or a figure is made."""

    build: Callable[[], Block]


@dataclass(frozen=True)
class VerdictEntry:
    verdict: str
    name: str
    lines: Block
    statement: str = ""  # of the property
    evidence: Block = None  # such as a witness; the page shows it below the list of verdicts
    caveat: str = ""  # a second badge on the page, such as "vacuous"


@dataclass(frozen=True)
class VerdictList:
    """Properties, gates or certificates, each with its own verdict."""

    entries: Sequence[VerdictEntry]
    name_column: int = 10  # the terminal indents the names by this many characters

    def most_urgent_first(self) -> list[tuple[int, VerdictEntry]]:
        """Each entry with its number, counted from 1 in the given order."""
        return sorted(
            enumerate(self.entries, 1), key=lambda item: _TONES.index(tone(item[1].caveat or item[1].verdict))
        )


Cell = Inline | State | list[Inline] | None  # each part of a list gets a line of its own in the cell
_Part = Inline | Fact | Table | Figure | FigureChoice | Section | SideBySide | PageOnly | VerdictList
Block = _Part | Iterable["Block"] | None


@dataclass(frozen=True)
class Document:
    kind: str  # such as "Explanation"
    verdict: str
    headline: str
    assumptions: Sequence[str]
    overview: Block = None  # warnings and facts; the page has them between the headline and the assumptions
    sections: Block = None
    _: KW_ONLY
    work: Sequence[str] = ()  # how the result was found
    opening: Block = None  # the terminal starts with this; by default, with the verdict and the headline
    closing: Block = None  # the terminal prints this after the sections
    main_figures: Sequence[str] = ()  # preferred, in this order, when `save_figure` is given no name
    extra_figure: Callable[[str], Figure | None] = lambda name: None  # makes, by name, a figure not on the page


def view(result: Any) -> Document:
    """The result's document. A result from `results/NAME.py` has its view in `report/views/NAME.py`."""
    module = type(result).__module__.rpartition(".")[2]
    return import_module(f"stache_verify.report.views.{module}").view(result)


def flattened(block: Block, *, for_page: bool) -> Iterator[Any]:
    """Flatten nested lists and generators of blocks. A `PageOnly` block is built if `for_page`, and else skipped."""
    if isinstance(block, PageOnly):
        yield from flattened(block.build() if for_page else None, for_page=for_page)
    elif isinstance(block, list | Iterator):
        for part in block:
            yield from flattened(part, for_page=for_page)
    elif block:
        yield block


def figures_in(block: Block) -> Iterator[Figure]:
    for part in flattened(block, for_page=True):
        if isinstance(part, Figure):
            yield part
        elif isinstance(part, FigureChoice):
            yield from part.figures
        elif isinstance(part, Section | SideBySide):
            yield from figures_in(part.blocks)
        elif isinstance(part, VerdictList):
            yield from figures_in([entry.evidence for _, entry in part.most_urgent_first()])
