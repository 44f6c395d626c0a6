"""One figure of a report as a file of its own."""

from pathlib import Path
from typing import Any

from stache_verify.report.document import Document, Figure, figures_in, view
from stache_verify.report.text import clip
from stache_verify.runtime.errors import InputError, choices
from stache_verify.runtime.files import PathLike, write_atomically


def require_figure_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".pdf", ".svg", ".png"):
        raise InputError(f"Cannot tell the format of the figure {path}. End its name in .pdf, .svg or .png.")


def save(result: Any, path: PathLike, name: str | None = None, caption: bool = False) -> None:
    from stache_verify.report.figures.writer import file_bytes

    require_figure_path(path)
    document = view(result)
    verdict, figure = f"{document.verdict.upper()}: {document.headline}", _chosen(document, name)
    if figure is None:  # there is nothing to draw, and the verdict says why
        figure, caption = Figure("", "", lambda empty: None), True
    description, kind = clip(f"{verdict} {figure.caption}".strip(), 2000), Path(path).suffix.lower()[1:]
    write_atomically(path, file_bytes(figure.draw, kind, description, (verdict, figure.caption) if caption else None))


def _chosen(document: Document, name: str | None) -> Figure | None:
    figures = {figure.name: figure for figure in figures_in(document.sections)}
    if name is None:
        return next((figures[main] for main in (*document.main_figures, *figures) if main in figures), None)
    if (figure := figures.get(name) or document.extra_figure(str(name))) is not None:
        return figure
    remedy = choices(str(name), figures) if figures else "It has none; save the report instead."
    raise InputError(f"The report has no figure {name!r}. {remedy}")
