"""A result as HTML: one file with no script and nothing to fetch, or a fragment for a notebook."""

import base64
import hashlib
from functools import cache
from importlib import import_module, resources
from typing import Any

from stache_verify.report.figures.drawing import COLOURS
from stache_verify.report.html.sheet import MOST_CHOICES, Sheet, badge, long_table, note, tone
from stache_verify.report.markup import Markup, clip, tag
from stache_verify.report.wording import record
from stache_verify.results.context import Context
from stache_verify.results.display import module_name
from stache_verify.runtime.files import PathLike, write_atomically

_ROOT = ".stache-report"
_RANGES = 16  # factors whose range is in view; the rest are folded


def sheet_of(result: Any) -> Sheet:
    return import_module(f"stache_verify.report.html.views.{module_name(result)}").sheet(result)


def save(result: Any, path: PathLike) -> None:
    write_atomically(path, page(result))


def page(result: Any) -> str:
    sheet = sheet_of(result)
    css = f"{_css()}@media screen{{:root{{color-scheme:light dark}}}}body{{margin:0}}{_ROOT}{{min-height:100vh}}"
    digest = base64.b64encode(hashlib.sha256(css.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=Markup(policy)),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{sheet.kind}, {sheet.context.domain.name}: {sheet.verdict}"),
        tag("style", Markup(css)),
    )
    body = tag("body", tag("main", _article(sheet, result)))
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def fragment(result: Any) -> str:
    """Its styles reach nothing outside it and it has no ids, so a notebook can show any number of them."""
    return f"{tag('style', Markup(_css()))}{_article(sheet_of(result), result)}"


def _article(sheet: Sheet, result: Any) -> Markup:
    assumed = tag("h2", "Assumptions"), tag("ul", (tag("li", text) for text in sheet.assumptions))
    header = tag(
        "header",
        tag("p", f"stache-verify · {sheet.kind} · {sheet.context.domain.name}", class_="note"),
        tag("div", badge(sheet.verdict), tag("h1", sheet.headline), class_=f"verdict {tone(sheet.verdict)}"),
        sheet.summary,
        tag("div", assumed, class_="assumed") if sheet.assumptions else None,
    )
    footer = _record(sheet.context, bool(getattr(result, "certificate", None)))
    return tag("div", tag("article", header, sheet.sections, footer), class_=_ROOT[1:])


def _record(context: Context, certified: bool) -> Markup:
    listed = [(tag("dt", heading), tag("dd", text)) for heading, text in record.entries(context)]
    for heading, command, remark in record.commands(context, certified):
        listed.append((tag("dt", heading), tag("dd", tag("code", command), note(remark) if remark else None)))
    cells = map(record.factor_cells, context.domain.space.factors)
    ranges = [[clip(name, 60), kind, clip(values, 400), step] for name, kind, values, step in cells]
    return tag(
        "footer",
        tag("h2", "For the record"),
        tag("dl", listed, class_="record"),
        long_table(["factor", "kind", "range", "step"], ranges, _RANGES),
    )


@cache
def _css() -> str:
    """Every rule is under the report's own class, which the style sheet writes as "&"."""
    light, dark = ("".join(f"--{role}:{pair[i]};" for role, pair in COLOURS.items()) for i in (0, 1))
    swaps = "".join(
        f'& [{paint}="{colour}"]{{{paint}:var(--{role})}}'
        for role, (colour, _) in COLOURS.items()
        for paint in ("fill", "stroke")
    )
    picked = (
        f"& .choice:has(>label option:nth-child({n}):checked)>div:nth-of-type({n})" for n in range(2, MOST_CHOICES + 1)
    )
    rules = (resources.files(__package__) / "page.css").read_text(encoding="utf-8")
    themes = f"&{{{light}color-scheme:light}}"
    themes += f"@media screen and (prefers-color-scheme:dark){{&{{{dark}color-scheme:dark}}{swaps}}}"
    return f"{themes}\n{rules}{','.join(picked)}{{display:block}}".replace("&", _ROOT)
