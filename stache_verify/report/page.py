"""A document as HTML: one file with no script and nothing to fetch, or a fragment for a notebook."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import resources
from itertools import groupby
from typing import Any

from stache_verify.kernel.space import State
from stache_verify.report import document as model
from stache_verify.report import record
from stache_verify.report.document import ALL, Block, Cell, Document, Section, Table
from stache_verify.report.figures.palette import COLOURS
from stache_verify.report.figures.writer import inline_svg
from stache_verify.report.markup import Content, Markup, joined, tag
from stache_verify.report.text import VERDICTS, Inline, Styled, badge, clip, code, note, strong, tone
from stache_verify.results.context import Context
from stache_verify.results.readable import state_text
from stache_verify.runtime.files import PathLike, write_atomically

_ROOT = ".stache-report"
_ELEMENTS = {"strong": "b", "code": "code", "marked": "mark", "warning": "b"}

# These limits keep the page of a huge result small.
_MOST_CHOICES = 66  # figures in one drop-down list: enough for every pair of twelve factors
_VERDICT_ROWS, _EVIDENCE_SECTIONS = 200, 20
_CELL_LENGTH = 1_000  # characters of one text in a table
_FACTOR_COLUMNS = 8  # with more factors than this, a state takes one column
_FACTORS_IN_VIEW = 16  # any further factors of a state or a domain are hidden until the reader clicks
_ROWS_IN_VIEW = 10


def save(result: Any, path: PathLike) -> None:
    write_atomically(path, page(result))


def page(result: Any) -> str:
    document = model.view(result)
    css = f"{_css()}@media screen{{:root{{color-scheme:light dark}}}}body{{margin:0}}{_ROOT}{{min-height:100vh}}"
    digest = base64.b64encode(hashlib.sha256(css.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=Markup(policy)),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{document.kind}, {result.context.domain.name}: {document.verdict}"),
        tag("style", Markup(css)),
    )
    body = tag("body", tag("main", _article(document, result)))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def fragment(result: Any) -> str:
    """HTML for a notebook. Its styles affect nothing outside it, so a notebook can show any number of reports."""
    return f"{tag('style', Markup(_css()))}{_article(model.view(result), result)}"


def _article(document: Document, result: Any) -> Markup:
    banner = _text(badge(document.verdict)), tag("h1", document.headline)
    assumed = tag("h2", "Assumptions"), tag("ul", (tag("li", text) for text in document.assumptions))
    header = tag(
        "header",
        tag("p", f"stache-verify · {document.kind} · {result.context.domain.name}", class_="note"),
        tag("div", banner, class_=f"verdict {tone(document.verdict)}"),
        _blocks(document.overview),
        tag("div", assumed, class_="assumed") if document.assumptions else None,
    )
    sections = _blocks([document.sections, Section("How it was found", map(note, document.work))])
    footer = _record(result.context, bool(getattr(result, "certificate", None)))
    return tag("div", tag("article", header, sections, footer), class_=_ROOT[1:])


def _record(context: Context, certified: bool) -> Markup:
    listed = [(tag("dt", heading), tag("dd", text)) for heading, text in record.entries(context)]
    for heading, command, remark in record.commands(context, certified):
        listed.append((tag("dt", heading), tag("dd", tag("code", command), _blocks(remark and note(remark)))))
    headings, factors = ("factor", "kind", "range", "step"), context.domain.space.factors
    ranges = Table(headings, factors, record.factor_cells, summary_rows=_FACTORS_IN_VIEW, page_rows=ALL)
    return tag("footer", tag("h2", "For the record"), tag("dl", listed, class_="record"), _table(ranges))


def _blocks(blocks: Block) -> Markup:
    """The blocks as HTML. Consecutive facts are grouped into one row of tiles."""
    runs = groupby(model.flattened(blocks, for_page=True), lambda b: isinstance(b, model.Fact) and type(b.value) is str)
    return joined(tag("dl", map(_tile, run), class_="facts") if tiles else map(_block, run) for tiles, run in runs)


def _block(block: Any) -> Content:
    match block:
        case Section():
            title = _text((block.title, "" if block.certified else (" ", badge("not certified"))))
            body = _blocks(block.blocks)
            return tag("section", tag("h2", title), body) if title and body else body
        case model.SideBySide():
            parts = [tag("div", part) for part in map(_blocks, block.blocks) if part]
            return tag("div", parts, class_="beside") if parts else None
        case model.Fact(value=dict() as state):
            return _chips(state)
        case Table():
            return _table(block) if block.items else None
        case model.VerdictList():
            return _verdicts(block)
        case model.Figure():
            picture = tag("div", inline_svg(block.draw, block.name, block.caption), class_="scroll")
            return tag("figure", picture, tag("figcaption", block.caption), data_figure=block.name)
        case model.FigureChoice():
            return _choice(block.figures)
        case Styled(style="note" | "warning"):
            return tag("p", _text(block.text), class_=block.style)
    return tag("p", _text(block))


def _text(text: Cell, most: int = 4_000) -> Markup:
    if isinstance(text, Styled) and text.style == "verdict":
        verdict = str(text.text)
        symbol = [tag("span", VERDICTS[verdict][0], aria_hidden="true"), " "] if verdict in VERDICTS else None
        return tag("span", symbol, verdict, class_=f"badge {tone(verdict)}")
    if isinstance(text, Styled):
        element = _ELEMENTS.get(text.style)
        return tag(element or "span", _text(text.text, most), class_=None if element else "note")
    if isinstance(text, tuple):
        return joined(_text(part, most) for part in text)
    if isinstance(text, list):
        return joined(tag("div", _text(line, most)) for line in text if line)
    if isinstance(text, dict):
        return joined(clip(state_text(text, ", ", " "), most))
    return joined(clip(text or "", most))


def _tile(fact: model.Fact) -> Markup:
    value = tag("dd", clip(fact.value, 120), class_="long" if len(fact.value) > 18 else None)
    remark = tag("dd", clip(fact.remark.lstrip(":;, "), 300), class_="note") if fact.remark else None
    return tag("div", tag("dt", fact.label), value, remark)


def _chips(state: State) -> Content:
    chips = [tag("li", clip(name, 60), " ", tag("b", clip(value, 60))) for name, value in state.items()]
    shown, rest = chips[:_FACTORS_IN_VIEW], chips[_FACTORS_IN_VIEW:]
    folded = _folded(f"{len(rest):,} more factors", tag("ul", rest, class_="chips")) if rest else None
    return [tag("ul", shown, class_="chips", aria_label="State"), folded]


def _folded(title: str, content: Content) -> Markup:
    return tag("details", tag("summary", title), content)


def _choice(figures: Sequence[model.Figure]) -> Content:
    """A drop-down list that shows one figure at a time. CSS does the picking, so the page needs no script."""
    if len(figures) == 1:
        return _block(figures[0])
    picker = tag("label", "Factors ", tag("select", (tag("option", clip(figure.label, 70)) for figure in figures)))
    return tag("div", picker, (tag("div", _block(figure)) for figure in figures), class_="choice")


def _table(table: Table) -> Content:
    items = table.items[: max(table.page_rows, table.summary_rows)]
    columns = table.columns(len(items), _FACTOR_COLUMNS)
    gap, length = tag("td", "…", colspan=len(columns)), _CELL_LENGTH * (4 if len(items) == 1 else 1)
    head = tag("thead", tag("tr", (tag("th", clip(column.heading, 80), scope="col") for column in columns)))
    rows = [
        tag("tr", gap if item is None else (tag("td", _text(column.cells[index], length)) for column in columns))
        for index, item in enumerate(items)
    ]

    def part(rows: list[Markup]) -> Markup:
        return tag("div", tag("table", head, tag("tbody", rows)), class_="scroll")

    rest = _blocks(note(text) if (text := table.left_out(len(items))) else None)
    in_view = max(table.summary_rows, _ROWS_IN_VIEW)
    if table.folded_under is not None:
        return _folded(table.folded_under, [part(rows), rest])
    if len(rows) <= in_view + 2:
        return [part(rows), rest]
    return [part(rows[:in_view]), _folded(f"{len(rows) - in_view:,} more", [part(rows[in_view:]), rest])]


def _verdicts(verdicts: model.VerdictList) -> Iterator[Content]:
    """A table of the verdicts, and then the evidence for each. A long list drops its least urgent entries."""

    def cells(numbered: tuple[int, model.VerdictEntry]) -> list[Cell]:
        number, entry = numbered
        name: list[Inline] = [strong(clip(entry.name, 200)), entry.statement and code(entry.statement)]
        lines = list(model.flattened(entry.lines, for_page=True))
        return [str(number), [badge(entry.verdict), entry.caveat and badge(entry.caveat)], name, lines]

    urgent = verdicts.most_urgent_first()
    listed = list(enumerate(verdicts.entries, 1)) if len(urgent) <= _VERDICT_ROWS else urgent
    headings = ("", "verdict", "name", "finding")
    yield _table(Table(headings, listed, cells, summary_rows=_VERDICT_ROWS))
    detailed = [(number, entry) for number, entry in urgent if entry.evidence is not None]
    for number, entry in detailed[:_EVIDENCE_SECTIONS]:
        yield tag("h3", f"{number}. {clip(entry.name, 200)} ", _text(badge(entry.verdict)))
        yield _blocks(entry.evidence)
    if rest := detailed[_EVIDENCE_SECTIONS:]:
        yield _blocks(note(f"{len(rest):,} more have details; --json gives them."))


@cache
def _css() -> str:
    """The style sheet. Its rules apply only inside a report: each "&" in page.css stands for the report's class."""
    light, dark = ("".join(f"--{role}:{pair[i]};" for role, pair in COLOURS.items()) for i in (0, 1))
    swaps = "".join(
        f'& [{paint}="{colour}"]{{{paint}:var(--{role})}}'
        for role, (colour, _) in COLOURS.items()
        for paint in ("fill", "stroke")
    )
    picked = (
        f"& .choice:has(>label option:nth-child({n}):checked)>div:nth-of-type({n})" for n in range(2, _MOST_CHOICES + 1)
    )
    rules = (resources.files(__package__) / "page.css").read_text(encoding="utf-8")
    themes = f"&{{{light}color-scheme:light}}"
    themes += f"@media screen and (prefers-color-scheme:dark){{&{{{dark}color-scheme:dark}}{swaps}}}"
    return f"{themes}\n{rules}{','.join(picked)}{{display:block}}".replace("&", _ROOT)
