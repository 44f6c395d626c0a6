"""Matplotlib's SVG backend, made to remember the size of each text.

Measuring texts is a large part of drawing a page, and its figures repeat the same few labels. Matplotlib's own cache
lasts for only one renderer, which is only one figure.
"""

import io
from functools import lru_cache
from typing import Any

from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

_text_size = lru_cache(maxsize=4096)(text_to_path.get_text_width_height_descent)


class _Renderer(RendererSVG):
    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> tuple[float, float, float]:
        return _text_size(s, prop.copy(), ismath)  # a copy, since the font is mutable and becomes a key of the cache


RULER = _Renderer(1, 1, io.StringIO())  # for measuring artists; nothing is drawn on it


def text_width(text: str, font: FontProperties) -> float:
    return RULER.get_text_width_height_descent(text, font, False)[0]


class PageCanvas(FigureCanvasSVG):
    """Prints a figure to a text stream, with one point as the unit."""

    def print_svg(self, filename: Any, **_options: Any) -> None:
        width, height = self.figure.bbox.size
        renderer = _Renderer(width, height, filename)
        self.figure.draw(renderer)
        renderer.finalize()
