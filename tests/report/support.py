from xml.etree import ElementTree

import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path

from stache_verify.report.document import figures_in, view
from stache_verify.report.page import fragment

ODD = '<b>&"'
_KINDS = ["explanation", "attribution", "proof", "reals", "tolerance", "tube", "audit", "diff"]
ODD_NAMES = [f"odd {kind}" for kind in _KINDS]
NAMES = ["taxi", "taxi audit", "taxi diff", "taxi series", "taxi tube", "lake proof", "lake log", "unknown", *ODD_NAMES]


def parsed(result):
    """The report's elements. It is read as XML, which forgives no markup that was left open or unescaped."""
    return ElementTree.fromstring(fragment(result).partition("</style>")[2])


def text_of(element):
    return "".join(element.itertext())


def figures(result):
    return {found.name: found for found in figures_in(view(result).sections)}


def figure(result, name):
    """The matplotlib figure."""
    figures(result)[name].draw(drawn := Figure(dpi=72))
    return drawn


def written(result, name):
    """The texts in a figure of the page."""
    return [element.text for element in parsed(result).iterfind(f".//figure[@data-figure='{name}']//text")]


def _strokes(drawn, name):
    paths = [patch.get_path() for patch in drawn.findobj(lambda artist: artist.get_gid() == name)]
    return [line for path in paths for line in np.split(path.vertices, np.flatnonzero(path.codes == Path.MOVETO)[1:])]


def lines(drawn, name):
    """For each panel that has part of the shape called `name`: its lines, in points from the panel's top left."""
    found = []
    for start, _, end, *_ in _strokes(drawn, "panels"):
        inside = [line for line in _strokes(drawn, name) if ((start <= line[0]) & (line[0] <= end)).all()]
        found.append([list(map(tuple, (line - start).tolist())) for line in inside])
    return [own for own in found if own]


def squares(boxes, cell):
    """The (x, y) of the squares that rectangles cover."""
    corners = ([round(number / cell) for number in (*box[0], *box[2])] for box in boxes)
    return {(x, y) for left, top, right, bottom in corners for x in range(left, right) for y in range(top, bottom)}


def cell_size(drawn, across):
    return _strokes(drawn, "panels")[0][1, 0] / across


def taxi_table(seed):
    return np.random.default_rng(seed).random((500, 6)) + np.array([0.6, 0, 0, 0, 0, 0])
