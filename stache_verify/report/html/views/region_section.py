"""The region of an explanation: which factors are drawn, and what the figures say."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from stache_verify.report.figures.drawing import Drawing
from stache_verify.report.figures.maps import plane_columns
from stache_verify.report.figures.region_map import Detail, Multiples, counterfactual_states
from stache_verify.report.figures.slices import Slicer
from stache_verify.report.html.sheet import Sheet, choice, note, table, warning
from stache_verify.report.markup import Content, clip, tag
from stache_verify.report.wording import phrases
from stache_verify.results.explanation import Explanation, Region
from stache_verify.results.sentences import counted
from stache_verify.runtime.errors import InputError

_FACTORS = 12
# The more pairs a page offers, the less it spends on each. The first pair always gets the most.
_FULL, _ROW, _BRIEF = Detail(36, 6, 5), Detail(28, 5, 1), Detail(20, 3, 1)


def add_region(made: Sheet, result: Explanation, region: Region) -> None:
    ranked, names = _ranked_columns(result), result.context.domain.space.names
    columns = ranked[:_FACTORS]
    slicer = Slicer(region, result.context.seed, counterfactual_states(result), columns)
    planes: Sequence[Sequence[int]] = list(combinations(columns, 2)) or [columns] * len(columns)
    if "map" in made.figures and len(names) == 2:  # the map is the whole space
        planes = []
    detail = _FULL if len(planes) <= 6 else _ROW if len(planes) <= 21 else _BRIEF
    panes = []
    for index, pair in enumerate(planes):
        plane = pair if index == 0 and result.context.domain.grid_map(result.context.seed) else sorted(pair)
        caption, drawing = _figure(result, slicer, plane, columns, detail if index else _FULL)
        name = "region:" + ",".join(names[i] for i in plane) if index else "region"
        panes.append((" × ".join(clip(names[i], 32) for i in plane), made.figure(name, drawing, caption)))
    left_out = (
        f"The list has the {_FACTORS} factors that flip the action soonest, of {len(ranked):,}. For any other pair: "
    )
    kept = "the action" if result.action_tolerance is None else "each control within its tolerance"
    made.section(
        "Robustness region",
        tag("p", f"The states joined to this one by steps that keep {kept}: {phrases.region_text(region)}."),
        _caveat(region),
        choice("Factors", panes) if panes else None,
        note(left_out, tag("code", 'save_figure(path, "region:a,b")')) if len(ranked) > _FACTORS else None,
        _extents(region),
        _boxes(result, region),
    )


def _caveat(region: Region) -> Content:
    if region.members.bracket is not None:
        return note("The region is too large to list. Its edge lies in the undecided band, which --gap narrows.")
    return (
        None if region.complete else warning("Incomplete: a state that is not drawn in the region may still be in it.")
    )


def _extents(region: Region) -> Content:
    rows = [[clip(cell, 80) for cell in row] for row in phrases.extents(region)]
    return table(["factor", "the region reaches", "and stays within"], rows) if rows else None


def pair_figure(result: Explanation, pair: str) -> tuple[str, Drawing]:
    """Over any two factors, named with a comma between them."""
    space, ranked = result.context.domain.space, _ranked_columns(result)
    if result.region is None:
        raise InputError("The region was not mapped, so it cannot be drawn. Explain the state with region=True.")
    plane = [space.column(name) for name in pair.split(",")]
    if len(plane) != 2 or plane[0] == plane[1] or not set(plane) <= set(ranked):
        raise InputError(f'Cannot draw the region over {pair!r}. Name two factors that are free to vary: "region:a,b".')
    columns = list(dict.fromkeys([*plane, *ranked]))[:4]
    slicer = Slicer(result.region, result.context.seed, counterfactual_states(result), columns)
    return _figure(result, slicer, plane, columns, _FULL)


def _ranked_columns(result: Explanation) -> list[int]:
    """The factors that can vary, the most telling first: the map's, then those that counterfactuals change."""
    domain, space = result.context.domain, result.context.domain.space
    layout = domain.grid_map(result.context.seed)
    mapped = [] if layout is None else list(plane_columns(domain, layout))
    changes = np.count_nonzero(counterfactual_states(result) != result.context.seed, axis=0)
    flips = {flip.factor: flip.distance for flip in result.context.flips}
    ranked = sorted(range(len(space)), key=lambda i: (not changes[i], flips.get(space.names[i]) or np.inf, -changes[i]))
    free = (i for i in dict.fromkeys([*mapped, *ranked]) if space.names[i] not in result.freeze)
    return [i for i in free if space.factors[i].size > 1]


def _figure(
    result: Explanation, slicer: Slicer, plane: Sequence[int], columns: Sequence[int], detail: Detail
) -> tuple[str, Drawing]:
    multiples = Multiples(result, slicer, plane, [i for i in columns if i not in plane], detail)
    factors = result.context.domain.space.factors
    parts = [f"The region over {' and '.join(factors[i].name for i in plane)}."]
    if multiples.facets:
        values = (
            f"{factors[axis.column].name} ({len(axis)} of its {factors[axis.column].size:,} values)"
            if len(axis) < factors[axis.column].size
            else factors[axis.column].name
            for axis in multiples.facets
        )
        parts.append(f"Each panel is a slice at one value of {' and of '.join(values)}; this state's are in bold.")
    if len(multiples.axes) < len(factors):
        parts.append("Other factors are as in this state.")
    if multiples.binned:
        widths = (f"{axis.widths[0]:,} values of {factors[axis.column].name}" for axis in multiples.binned)
        parts.append(f"A square holds {' by '.join(widths)}.")
    if not slicer.region.complete and slicer.region.members.bracket is None:
        parts.append("The region is incomplete.")
    return " ".join(parts), multiples.drawing()


def _boxes(result: Explanation, region: Region) -> Content:
    if not region.members.boxes:
        return None
    rows = [[clip(box.text(result.context.domain.space), 400), f"{box.size:,}"] for box in region.members.boxes]
    if rest := region.members.box_count - len(rows):
        size = region.size - sum(box.size for box in region.members.boxes)
        rows.append([counted(rest, "smaller box", "smaller boxes"), f"{size:,}"])
    title = "The region in boxes" if region.complete else "The mapped part in boxes"
    if region.members.bracket is not None:
        title = "Large boxes inside the region, which may overlap"
    return [tag("h3", title), table(["box (a factor that is not named takes any value)", "states"], rows)]
