"""The content of one report, and the pieces that every kind is made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from stache_verify.report.figures.drawing import Drawing
from stache_verify.report.figures.svg import svg
from stache_verify.report.markup import Content, Markup, clip, joined, tag
from stache_verify.results.context import Context
from stache_verify.space.space import State

MOST_CHOICES = 66  # every pair of twelve factors
NOT_KNOWN = Markup("–")  # a cell without a value
_FACTORS_SHOWN = 16
_FACTOR_COLUMNS = 8  # with more factors than this, a state takes one column

# The symbol and the tone of each verdict. Any other is neutral.
_VERDICTS = {
    "proved": ("✓", "good"),
    "same": ("✓", "good"),
    "passed": ("✓", "good"),
    "violated": ("✗", "bad"),
    "changed": ("≠", "bad"),
    "failed": ("✗", "bad"),
    "mismatch": ("✗", "bad"),
    "unknown": ("?", "open"),
    "vacuous": ("!", "open"),
}


@dataclass
class Sheet:
    kind: str  # such as "Explanation"
    context: Context
    verdict: str
    headline: str
    assumptions: Sequence[str] = ()
    summary: list[Content] = field(default_factory=list)  # between the headline and the assumptions
    sections: list[Markup] = field(default_factory=list)
    figures: dict[str, tuple[str, Drawing]] = field(default_factory=dict)  # with captions; the first is the main one

    def section(self, title: Content, *content: Content, certified: bool = True) -> None:
        self.sections.append(tag("section", heading(title, certified=certified), content))

    def figure(self, name: str, drawing: Drawing, caption: str) -> Markup:
        self.figures.setdefault(name, (caption, drawing))
        picture = tag("div", svg(drawing, caption), class_="scroll")
        return tag("figure", picture, tag("figcaption", caption), data_figure=name)


def heading(title: Content, *, certified: bool = True) -> Markup:
    return tag("h2", title, None if certified else joined(" ", badge("not certified")))


def tone(verdict: str) -> str:
    return _VERDICTS.get(verdict, ("", "plain"))[1]


def badge(verdict: str) -> Markup:
    symbol = [tag("span", _VERDICTS[verdict][0], aria_hidden="true"), " "] if verdict in _VERDICTS else None
    return tag("span", symbol, str(verdict), class_=f"badge {tone(verdict)}")


def note(*content: Content) -> Markup:
    return tag("p", content, class_="note")


def warning(*content: Content) -> Markup:
    return tag("p", content, class_="warning")


def undecided(reason: str | None) -> Markup | None:
    return None if reason is None else warning(f"Undecided: {reason.rstrip('.')}. Below is only what is known so far.")


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def facts(*items: tuple[str, Content, Content]) -> Markup:
    """Tiles of (name, value, remark)."""
    tiles = (
        tag("div", tag("dt", name), tag("dd", value), tag("dd", remark, class_="note") if remark else None)
        for name, value, remark in items
    )
    return tag("dl", tiles, class_="facts")


def beside(*parts: Content) -> Markup:
    """Side by side where there is room."""
    return tag("div", (tag("div", part) for part in parts if part), class_="beside")


def more(summary: str, *content: Content) -> Markup:
    return tag("details", tag("summary", summary), content)


def choice(label: str, panes: Sequence[tuple[str, Content]]) -> Markup:
    """One pane at a time, picked from a list. CSS does the picking, so the page needs no script."""
    if len(panes) == 1:
        return joined(panes[0][1])
    picker = tag("label", label, " ", tag("select", (tag("option", clip(name, 70)) for name, _ in panes)))
    return tag("div", picker, (tag("div", pane) for _, pane in panes), class_="choice")


def table(headings: Sequence[Content], rows: Iterable[Sequence[Content] | None]) -> Markup:
    """A row that is None stands for rows left out. A column of nothing but None and NOT_KNOWN is dropped."""
    headings, rows = _known_columns(headings, list(rows))
    gap = tag("td", "…", colspan=len(headings))
    body = (tag("tr", gap if row is None else (tag("td", cell) for cell in row)) for row in rows)
    head = tag("tr", (tag("th", text, scope="col") for text in headings))
    return tag("div", tag("table", tag("thead", head), tag("tbody", body)), class_="scroll")


def long_table(headings: Sequence[Content], rows: Sequence[Sequence[Content]], first: int = 10) -> Markup:
    """All but the `first` rows are folded away."""
    if len(rows) <= first + 2:
        return table(headings, rows)
    return joined(table(headings, rows[:first]), more(f"{len(rows) - first:,} more", table(headings, rows[first:])))


def _known_columns(
    headings: Sequence[Content], rows: list[Sequence[Content] | None]
) -> tuple[Sequence[Content], list[Sequence[Content] | None]]:
    if not (filled := [row for row in rows if row is not None]):
        return headings, rows
    columns = enumerate(zip(*filled, strict=False))
    kept = [i for i, cells in columns if any(cell is not None and cell is not NOT_KNOWN for cell in cells)]
    return [headings[i] for i in kept], [row and [row[i] for i in kept] for row in rows]


def state_chips(state: State, frozen: Sequence[str] = ()) -> Markup:
    chips = [
        tag("li", clip(name, 60), " ", tag("b", clip(value, 60)), " (frozen)" if name in frozen else None)
        for name, value in state.items()
    ]
    shown, rest = chips[:_FACTORS_SHOWN], chips[_FACTORS_SHOWN:]
    folded = more(f"{len(rest):,} more factors", tag("ul", rest, class_="chips")) if rest else None
    return joined(tag("ul", shown, class_="chips", aria_label="State"), folded)


def state_headings(state: State, together: str = "state") -> list[str]:
    return [clip(name, 40) for name in state] if len(state) <= _FACTOR_COLUMNS else [together]


def state_cells(state: State, was: State | None = None, *, with_rest: bool = False, most: int = 12) -> list[Content]:
    """Under `state_headings`, with each factor that differs from `was` marked.

    Where the state takes one column, only the `most` first changes are written, or `with_rest`, the others after them.
    """
    changed = {} if was is None else {name: _change(was[name], new) for name, new in state.items() if was[name] != new}
    if len(state) <= _FACTOR_COLUMNS:
        return [changed.get(name, clip(value, 60)) for name, value in state.items()]
    names = list(changed if changed and not with_rest else changed | state)
    parts = [joined(clip(name, 40), " ", changed.get(name, clip(state[name], 60))) for name in names[:most]]
    rest = f", and {len(names) - len(parts):,} more" if len(names) > len(parts) else ""
    return [joined(Markup(", ".join(parts)), rest)]


def _change(old: object, new: object) -> Markup:
    return tag("mark", f"{clip(old, 40)} → {clip(new, 40)}")
