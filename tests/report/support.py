import re
from xml.etree import ElementTree

import numpy as np

from stache_verify.report.figures.svg import svg
from stache_verify.report.html.page import fragment, sheet_of

ODD = '<b>&"'
_KINDS = ["explanation", "attribution", "proof", "reals", "tolerance", "tube", "audit", "diff"]
ODD_NAMES = [f"odd {kind}" for kind in _KINDS]
NAMES = ["taxi", "taxi audit", "taxi diff", "taxi series", "taxi tube", "lake proof", "lake log", "unknown", *ODD_NAMES]


def parsed(result):
    """The report's elements. It is read as XML, which forgives no markup that was left open or unescaped."""
    return ElementTree.fromstring(fragment(result).partition("</style>")[2])


def text_of(element):
    return "".join(element.itertext())


def figure(result, name):
    return ElementTree.fromstring(svg(sheet_of(result).figures[name][1], name))


def lines(element, name):
    """For each path called `name`, its lines as lists of points."""
    found = []
    for path in element.iterfind(f".//path[@data-name='{name}']"):
        found.append([])
        x = y = None
        for command, numbers in re.findall(r"([MHVL])([-\d. ]+)", path.get("d")):
            values = [float(number) for number in numbers.split()]
            x, y = {"H": (values[0], y), "V": (x, values[0])}.get(command, values)
            found[-1] += [[]] * (command == "M")
            found[-1][-1].append((x, y))
    return found


def squares(boxes, cell):
    """The (x, y) of the squares that rectangles cover."""
    corners = ([round(number / cell) for number in (*box[0], *box[2])] for box in boxes)
    return {(x, y) for left, top, right, bottom in corners for x in range(left, right) for y in range(top, bottom)}


def cell_size(element, across):
    """Of the first map in a figure, from its background."""
    return float(re.match(r"M0 0H([\d.]+)", element.find(".//g/path").get("d"))[1]) / across


def taxi_table(seed):
    return np.random.default_rng(seed).random((500, 6)) + np.array([0.6, 0, 0, 0, 0, 0])
