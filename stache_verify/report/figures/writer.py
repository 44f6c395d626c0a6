"""A figure as a file or as part of a page. The same figure always gives the same bytes."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree import ElementTree

from matplotlib import figure as matplotlib_figure
from matplotlib import style
from matplotlib.transforms import Bbox

from stache_verify.report.figures.charts import POINTS_PER_INCH, Draw
from stache_verify.report.figures.palette import colour
from stache_verify.report.figures.svg import RULER, PageCanvas
from stache_verify.report.markup import Content, Markup, tag
from stache_verify.report.text import clip

_STYLE = {
    "font.size": 12,
    "font.sans-serif": ["DejaVu Sans"],  # the font that comes with matplotlib
    "text.parse_math": False,  # a dollar sign in a user's name is not a formula
    "svg.fonttype": "none",  # write text as <text> elements, not as outlines
    "pdf.fonttype": 42,  # TrueType: journals refuse the Type 3 fonts that matplotlib embeds by default
    "path.snap": False,
    # The axes fill the figure. Their labels and the legend lie outside it, and the picture is widened to fit.
    **{f"figure.subplot.{side}": at for side, at in (("left", 0), ("bottom", 0), ("right", 1), ("top", 1))},
    "axes.facecolor": "none",
    "axes.labelweight": "bold",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 10,
    "ytick.labelsize": 10,
    "legend.frameon": False,
    "legend.handlelength": 1.2,
    "legend.handleheight": 1.2,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    **dict.fromkeys(("text.color", "axes.labelcolor"), colour("ink")),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "legend.labelcolor"), colour("muted")),
}
_PNG_SCALE = 2
_LEGEND_COLUMN = 125  # the width in points of one column of a legend, which sets how many columns it gets
_WIDE = 600  # on a narrow screen, a figure that is wider than this scrolls and does not shrink
_PAGE_MARGIN, _FILE_MARGIN = 3, 16
_NEEDLESS_IN_PATH = re.compile(r"(?<=\.\d)\d+|\s+(?=[A-Za-z])|(?<=[A-Za-z])\s+")  # extra decimals and spaces


def file_bytes(draw: Draw, kind: str, description: str, caption: tuple[str, str] | None = None) -> bytes:
    """The figure as a file of this `kind`: "svg", "png" or "pdf". `caption` is (text above it, text below it)."""
    metadata = {
        "svg": {"Title": description, "Creator": None, "Date": None},
        "png": {"Description": description, "Software": None},
        "pdf": {"Subject": description, "Creator": None, "Producer": None, "CreationDate": None},
    }
    with _styled("file"):
        figure, crop = _drawn(draw, _FILE_MARGIN, caption)
        dpi = POINTS_PER_INCH * _PNG_SCALE
        figure.savefig(file := io.BytesIO(), format=kind, bbox_inches=crop, dpi=dpi, metadata=metadata[kind])
    return file.getvalue()


def inline_svg(draw: Draw, name: str, label: str) -> Markup:
    """The figure as an element of a page. It inherits the page's font and background, and follows its dark theme."""
    with _styled(name):
        figure, crop = _drawn(draw, _PAGE_MARGIN)
        PageCanvas(figure).print_figure(text := io.StringIO(), format="svg", bbox_inches=crop, facecolor="none")
    root = ElementTree.fromstring(text.getvalue())
    width, height = (round(float(root.attrib[side].removesuffix("pt"))) for side in ("width", "height"))
    size = {"viewBox": root.get("viewBox"), "width": width, "height": height}
    size["class"] = "wide" if width > _WIDE else None
    return tag("svg", map(_element, root), **size, role="img", aria_label=label, stroke_linejoin="round")


@contextmanager
def _styled(id_salt: str) -> Iterator[None]:
    """Use our style and not the user's. The salt makes an SVG's ids repeatable, and different in each figure."""
    with style.context(["default", _STYLE | {"svg.hashsalt": id_salt}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _drawn(draw: Draw, margin: float, caption: tuple[str, str] | None = None) -> tuple[matplotlib_figure.Figure, Bbox]:
    """The figure with its legend and caption, and the box in inches that holds all of it."""
    figure = matplotlib_figure.Figure((0.1, 0.1), dpi=POINTS_PER_INCH)
    keys = draw(figure)
    outer_texts = (text for text in figure.texts if text.get_in_layout() and text.get_text())
    parts = (part.get_tightbbox(RULER) for part in (*figure.axes, *outer_texts))
    box = Bbox.union([figure.bbox, *filter(None, parts)])
    to_figure = figure.transFigure.inverted().transform
    if keys:
        corner = tuple(to_figure(box.p0))
        columns = max(2, round(box.width / _LEGEND_COLUMN))
        legend = figure.legend(keys.values(), keys, loc="upper left", bbox_to_anchor=corner, ncols=columns)
        box = Bbox.union([box, legend.get_window_extent(RULER)])
    if caption is not None:
        above, below = (textwrap.fill(clip(text, 600), int(max(box.width, 420) / 8)) for text in caption)
        (left, top), (_, bottom) = to_figure([(box.x0, box.y1 + 10), (box.x0, box.y0 - 10)])
        texts = (
            figure.text(left, top, above, va="bottom", weight="bold"),
            figure.text(left, bottom, below, va="top", color=colour("muted")),
        )
        box = Bbox.union([box, *(text.get_window_extent(RULER) for text in texts)])
    return figure, box.padded(margin).transformed(figure.dpi_scale_trans.inverted())


def _element(element: ElementTree.Element) -> Content:
    """Rewrite matplotlib's SVG for the page, whose security policy forbids `style`: each style becomes an attribute."""
    name = element.tag.rpartition("}")[2]
    if name in ("metadata", "style"):
        return None
    attributes: dict[str, str] = {key.rpartition("}")[2]: value for key, value in element.attrib.items()}
    attributes |= dict(re.findall(r"([\w-]+): ([^;]+)", attributes.pop("style", "")))
    attributes.pop("font-family", None)
    if name == "path" and "id" in attributes:  # a marker, which takes its colour from each <use> element
        attributes.pop("stroke", None)
    if "d" in attributes:
        attributes["d"] = Markup(_NEEDLESS_IN_PATH.sub("", attributes["d"]))
    # Ids must be unique on a page. So drop a group's serial id, such as "text_3", and keep our `gid` as data-name.
    if name == "g" and not re.search(r"_\d+$|^$", group := attributes.pop("id", "")):
        attributes["data-name"] = group
    content = [element.text if name == "text" else None, map(_element, element)]
    return content if name == "g" and not attributes else tag(name, content, **attributes)
