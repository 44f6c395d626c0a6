"""HTML and SVG elements. A plain string is always text; only `Markup` is passed through."""

from collections.abc import Iterable, Iterator
from html import escape

from stache_verify.report.text import clip

_LONGEST = 4_000  # a longer text or attribute value is cut to this many characters
_VOID = {"meta", "br"}


class Markup(str):
    """HTML or SVG that is already escaped, and is written out unchanged."""


Content = str | int | Iterable["Content"] | None


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """An element. The keyword `class_` becomes "class", and `stroke_width` "stroke-width". None omits an attribute."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{value if isinstance(value, Markup) else _text(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>" + ("" if name in _VOID else f"{joined(content)}</{name}>"))


def joined(*content: Content) -> Markup:
    return Markup("".join(_pieces(content)))


def _pieces(content: Content) -> Iterator[str]:
    if isinstance(content, Markup):
        yield content
    elif isinstance(content, Iterable) and not isinstance(content, str):
        for part in content:
            yield from _pieces(part)
    elif content is not None:
        yield _text(content)


def _text(value: object) -> str:
    return escape(clip(value, _LONGEST))
