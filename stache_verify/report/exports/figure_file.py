"""One figure of a report as a file of its own."""

import textwrap
from pathlib import Path
from typing import Any

from stache_verify.report.figures.drawing import Drawing, Text, text_width
from stache_verify.report.figures.svg import svg
from stache_verify.report.html.page import sheet_of
from stache_verify.report.html.sheet import Sheet
from stache_verify.report.html.views.region_section import pair_figure
from stache_verify.report.markup import clip
from stache_verify.results.explanation import Explanation
from stache_verify.runtime.errors import InputError, choices
from stache_verify.runtime.files import PathLike, write_atomically


def require_figure_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".pdf", ".svg", ".png"):
        raise InputError(f"Cannot tell the format of the figure {path}. End its name in .pdf, .svg or .png.")


def save(result: Any, path: PathLike, figure: str | None = None, caption: bool = False) -> None:
    require_figure_path(path)
    sheet = sheet_of(result)
    verdict, (text, drawing) = f"{sheet.verdict.upper()}: {sheet.headline}", _chosen(result, sheet, figure)
    if caption or not drawing.shapes:  # where there is nothing to draw, the verdict says why
        drawing = _captioned(drawing, verdict, text)
    description = clip(f"{verdict} {text}".strip(), 2000)
    if (kind := Path(path).suffix.lower()[1:]) == "svg":
        write_atomically(path, f"{svg(drawing, description, alone=True)}\n")
    else:
        from stache_verify.report.figures.rendering import rendered

        write_atomically(path, rendered(drawing, kind, description))


def _chosen(result: Any, sheet: Sheet, name: str | None) -> tuple[str, Drawing]:
    if name is None:
        return next(iter(sheet.figures.values()), ("", Drawing(0, 0)))
    if name in sheet.figures:
        return sheet.figures[name]
    if isinstance(result, Explanation) and str(name).startswith("region:"):
        return pair_figure(result, name.removeprefix("region:"))
    remedy = choices(str(name), sheet.figures) if sheet.figures else "It has none; save the report instead."
    raise InputError(f"The report has no figure {name!r}. {remedy}")


def _captioned(drawing: Drawing, verdict: str, caption: str) -> Drawing:
    whole = Drawing(max(drawing.width, 420), 0)
    _write(whole, verdict, 13, bold=True)
    whole.place(drawing, 0, whole.height + 12)
    whole.height += 8
    _write(whole, caption, 11, bold=False)
    return whole


def _write(drawing: Drawing, text: str, size: float, *, bold: bool) -> None:
    measured = size * (1.15 if bold else 1)
    for line in textwrap.wrap(clip(text, 600), int(drawing.width / (0.58 * measured))):
        drawing.add(Text(0, drawing.height + 8, line, size, fill="ink" if bold else "muted", bold=bold))
        drawing.width, drawing.height = max(drawing.width, text_width(line, measured)), drawing.height + 1.4 * size
