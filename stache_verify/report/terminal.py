"""The summary of a document, as the terminal and `print` show it. Users' text is never read as markup."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import table as rich_table
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from stache_verify.report import document as model
from stache_verify.report.document import Block, Cell, Document, flattened
from stache_verify.report.figures.charts import Bar
from stache_verify.report.text import Styled, badge, clip, note, strong, tone
from stache_verify.results.readable import state_text
from stache_verify.runtime.errors import printable

_STYLES = {"strong": "bold", "note": "dim", "warning": "yellow", "code": "", "marked": "yellow"}
_TONES = {"good": "bold green", "bad": "bold red", "open": "bold yellow", "plain": "bold cyan"}
_WIDTH = 120  # characters of a line, if the output is a file or a pipe
_BAR_WIDTH = 24  # characters for the longest negative and the longest positive bar together
_COLUMNS = 11  # a state gets a column for each factor only if the table then has no more than this
_STATEMENT = 300  # a property's statement is cut to this many characters
_NUMBER = re.compile(r"([≥▼] )?[-+]?\d[\d.,e+-]*%?|…|")


def show(result: Any) -> None:
    print(summary(result, colour=True), flush=True)


def summary(result: Any, *, colour: bool = False) -> str:
    """The result's summary as text. With `colour`, it has colour codes if the output is a terminal."""
    output = Console(force_jupyter=False)
    width = output.width if output.is_terminal else max(output.width, _WIDTH)
    console = output if colour else Console(file=io.StringIO(), color_system=None, force_jupyter=False)
    console.width = width
    with console.capture() as captured:
        console.print(Group(*_document(model.view(result))))
    return "\n".join(line.rstrip() for line in captured.get().strip("\n").splitlines())


def _document(document: Document) -> Iterator[RenderableType]:
    opening = document.opening
    yield from _blocks((badge(document.verdict), "  ", strong(document.headline)) if opening is None else opening)
    overview, sections = list(_shown(document.overview)), list(_shown(document.sections))
    facts = [block for block in overview if isinstance(block, model.Fact)]
    listed = {block.under: block for block in sections if isinstance(block, model.Section) and block.under}
    yield from _blocks([block for block in overview if not isinstance(block, model.Fact)])
    rows = list(_fact_rows(facts, listed))
    below = list(_blocks([block for block in sections if not getattr(block, "under", None)]))
    remarks = {"Assumed": document.assumptions, "Work": document.work}
    if rows and not below:  # the whole summary is one table of labelled rows
        rows += [(label, Group(*_blocks(map(note, lines)))) for label, lines in remarks.items() if lines]
        remarks = {}
    if rows:
        yield _labelled(rows)
    yield from below
    yield from [Text()] if below else []
    yield from _blocks(document.closing)
    yield from _blocks(note(f"{label}: {line}") for label, lines in remarks.items() for line in lines)


def _shown(block: Block) -> Iterator[Any]:
    for part in flattened(block, for_page=False):
        yield from _shown(part.blocks) if isinstance(part, model.SideBySide) else [part]


def _fact_rows(facts: Sequence[model.Fact], listed: dict[str, model.Section]) -> Iterator[tuple[str, RenderableType]]:
    """A (label, content) row for each fact, with the section `listed[label]` below it; then the sections left over."""
    for fact in facts:
        if isinstance(fact.value, dict):
            yield fact.label, _text(state_text(fact.value, ", ", " "))
            continue
        section = listed.pop(fact.label, None)
        below = _blocks([fact.second_line, section and section.blocks], captions=False)
        yield fact.label, Group(_text((fact.value, fact.remark, fact.lead_in)), *_indented(below))
    for label, section in listed.items():
        title = _text((section.title, "" if section.certified else " (not certified)"))
        if body := _indented(_blocks(section.blocks, captions=False)):
            yield label, Group(title, *body)


def _labelled(rows: Iterable[tuple[str, RenderableType]]) -> RenderableType:
    grid = rich_table.Table.grid(rich_table.Column(no_wrap=True), rich_table.Column(overflow="fold"), padding=(0, 2))
    for label, content in rows:
        grid.add_row(_text(strong(label)), content)
    return grid


def _blocks(blocks: Block, *, captions: bool = True) -> Iterator[RenderableType]:
    for block in _shown(blocks):
        if isinstance(block, model.Section):
            if body := _indented(_blocks(block.blocks)):
                yield from [Text(), _text(strong(block.title)), *body] if block.title else body
        elif isinstance(block, model.VerdictList):
            yield from _verdicts(block)
        elif isinstance(block, model.Table):
            yield from _table(block) if block.items and block.folded_under is None else ()
        elif isinstance(block, model.Figure):
            if block.summary_bars:
                yield _bars(block.summary_bars)
                yield from [_text(note(block.caption))] if captions else []
        elif not isinstance(block, model.FigureChoice):
            yield _text(block)


def _indented(parts: Iterable[RenderableType]) -> list[RenderableType]:
    return [Padding(part, (0, 0, 0, 2), expand=False) for part in parts]


def _verdicts(verdicts: model.VerdictList) -> Iterator[RenderableType]:
    for index, entry in enumerate(verdicts.entries):
        if index and entry.statement:
            yield Text()
        yield _text((badge(entry.verdict), " " * (verdicts.name_column - len(entry.verdict)), strong(entry.name)))
        statement = note(clip(entry.statement, _STATEMENT)) if entry.statement else None
        yield from _indented(_blocks([statement, entry.lines, entry.evidence]))


def _table(table: model.Table) -> Iterator[RenderableType]:
    items = table.items[: table.summary_rows]
    if table.line is not None:
        yield from (_text(table.line(item)) for item in items)
    else:
        columns = table.columns(len(items), _COLUMNS + 1 - len(table.headings))
        texts = [[_text(cell) for cell in column.cells] for column in columns]
        grid = rich_table.Table(box=None, pad_edge=False, show_header=table.summary_headings, header_style="dim")
        for column, cells in zip(columns, texts, strict=True):
            numbers = not column.is_factor and all(_NUMBER.fullmatch(cell.plain) for cell in cells)
            grid.add_column(_text(column.heading), overflow="fold", justify="right" if numbers else "left")
        for item, row in zip(items, zip(*texts, strict=True), strict=True):
            grid.add_row(*([Text("…")] if item is None else row))
        yield grid
    if rest := table.left_out(len(items)):
        yield _text(note(rest))


def _bars(bars: Sequence[Bar]) -> RenderableType:
    below, above = (max(0.0, *(sign * bar.value for bar in bars)) for sign in (-1, 1))
    scale = _BAR_WIDTH / (below + max(above, *(bar.up_to for bar in bars)) or 1)
    columns = rich_table.Column(overflow="fold"), rich_table.Column(justify="right"), rich_table.Column(no_wrap=True)
    grid = rich_table.Table.grid(*columns, padding=(0, 2))
    for bar in bars:
        left, right = (("░" if bar.hollow else "█") * round(max(sign * bar.value, 0) * scale) for sign in (-1, 1))
        undecided = "░" * (round(bar.up_to * scale) - len(right))
        drawn = Text.assemble((left.rjust(round(below * scale)), "red"), "│", (right, "blue"), (undecided, "dim"))
        grid.add_row(_text(bar.label), _text(bar.note), drawn)
    return grid


def _text(text: Cell) -> Text:
    if isinstance(text, Styled) and text.style == "verdict":
        return Text(str(text.text).upper(), _TONES[tone(str(text.text))])
    if isinstance(text, Styled):
        return Text.assemble(_text(text.text), style=_STYLES[text.style])
    if isinstance(text, tuple | list):
        return Text("\n" if isinstance(text, list) else "").join(map(_text, text))
    # A state's factors are separated by spaces, so that a long line wraps there and never inside a number.
    return Text(printable(state_text(text, ", ") if isinstance(text, dict) else text or ""))
