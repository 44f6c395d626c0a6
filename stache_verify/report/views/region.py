"""The region of an explanation: its size, its boxes, and which pairs of factors are drawn."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from stache_verify.kernel.reading import counted
from stache_verify.report.document import ALL, Block, Fact, Figure, FigureChoice, PageOnly, Section, Table
from stache_verify.report.figures.slices import PanelLimits, Slicer, counterfactual_states
from stache_verify.report.text import clip, code, note, warning
from stache_verify.report.views.common import BOX_HEADING
from stache_verify.results.explanation import Explanation, Region
from stache_verify.results.readable import large, shares_text
from stache_verify.runtime.errors import InputError

_FACTORS = 12
# The more pairs of factors a page offers, the fewer panels and bins each gets. The first pair always gets `_FULL`.
_FULL, _ROW, _BRIEF = PanelLimits(36, 6, 5), PanelLimits(28, 5, 1), PanelLimits(20, 3, 1)


def fact(region: Region) -> Fact:
    states = " state" if region.size == region.size_at_most == 1 else " states"
    if region.complete:
        return Fact("Region", f"{region.size:,}", f"{states}, with {region.boundary:,} on its boundary")
    if region.members.bracket is None:
        ball = "" if region.members.ball is None else f": all within distance {region.members.ball:,}"
        return Fact("Region", f"at least {large(region.size)}", f"{states}{ball} (not mapped in full)")
    frame, extents = region.members.frame, _extents(region)
    least, most = large(region.size), large(region.size_at_most, up=True)
    size = f"{region.size:,}" if region.size == region.size_at_most else f"from {least} to {most}"
    whole, grid = frame.ball(frame.diameter), "the grid with those factors frozen" if frame.frozen else "the grid"
    share = f"{states}, which is {shares_text(region.size / whole, region.size_at_most / whole)} of {grid}"
    reaches = ", ".join(f"{name} {reached}" for name, reached, _ in extents[:_FACTORS])
    more = ", …" if len(extents) > _FACTORS else ""
    return Fact("Region", size, share, second_line=reaches and f"reaches {reaches}{more}")


def _extents(region: Region) -> list[tuple[str, str, str]]:
    """For a region too large to list, by unfrozen factor: (name, range that it reaches, range that it stays within)."""
    bracket, frame, found = region.members.bracket, region.members.frame, []
    for i, factor in enumerate(frame.space.factors):
        if bracket is not None and i not in frame.frozen:
            reached, limits = (
                f"{factor.value(lo[i])}..{factor.value(hi[i])}" for lo, hi in (bracket.reached, bracket.limits)
            )
            found.append((factor.name, reached, limits))
    return found


def section(result: Explanation) -> Block:
    if (region := result.region) is None:
        return None
    content: Block = [PageOnly(lambda: _pictures(result, region)), _boxes(result, region)]
    return Section("Robustness region", content, under="Region")


def _boxes(result: Explanation, region: Region) -> Table:
    boxes, space, bracketed = region.members.boxes, result.context.domain.space, region.members.bracket is not None

    def rest(shown: int) -> str:
        if bracketed or not (more := region.members.box_count - shown):
            return ""
        states = region.size - sum(box.size for box in boxes[:shown])
        return f"and {counted(states, 'state')} in {counted(more, 'smaller box', 'smaller boxes')}"

    return Table(
        ("large boxes inside it, which may overlap" if bracketed else BOX_HEADING, "states"),
        boxes,
        lambda box: (box.text(space), large(box.size)),
        summary_rows=ALL if bracketed else 4,
        rest=rest,
        line=lambda box: f"{'holds all of ' * bracketed}{box.text(space)} ({large(box.size)})",
    )


def _pictures(result: Explanation, region: Region) -> Iterator[Block]:
    size, kept = fact(region), "the action" if result.action_tolerance is None else "each control within its tolerance"
    yield f"The states joined to this one by steps that keep {kept}: {size.value}{size.remark}."
    if region.members.bracket is not None:
        yield note("The region is too large to list. Its edge lies in the undecided band, which --gap narrows.")
    elif not region.complete:
        yield warning("Incomplete: a state that is not drawn in the region may still be in it.")
    ranked, names = _ranked_columns(result), result.context.domain.space.names
    columns, has_map = ranked[:_FACTORS], result.context.domain.grid_map(result.context.seed) is not None
    slicer = Slicer(region, result.context.seed, counterfactual_states(result), columns)
    planes: Sequence[Sequence[int]] = list(combinations(columns, 2)) or [columns] * len(columns)
    limits, figures = _FULL if len(planes) <= 6 else _ROW if len(planes) <= 21 else _BRIEF, []
    for index, pair in enumerate(planes):
        plane = pair if index == 0 and has_map else sorted(pair)
        name = "region:" + ",".join(names[i] for i in plane) if index else "region"
        figures.append(_figure(name, result, slicer, plane, columns, limits if index else _FULL))
    if figures and not (result.context.action_map is not None and len(names) == 2):  # else the grid map shows it all
        yield FigureChoice(figures)
    if len(ranked) > _FACTORS:
        listed = f"The list has the {_FACTORS} factors that flip the action soonest, of {len(ranked):,}."
        yield note(f"{listed} For any other pair: ", code('save_figure(path, "region:a,b")'))
    yield Table(("factor", "the region reaches", "and stays within"), _extents(region), page_rows=ALL)


def pair_figure(result: Explanation, name: str) -> Figure | None:
    """The figure "region:a,b", over any two factors. None for a name of another form."""
    if not name.startswith("region:"):
        return None
    space, ranked, pair = result.context.domain.space, _ranked_columns(result), name.removeprefix("region:")
    if result.region is None:
        raise InputError("The region was not mapped, so it cannot be drawn. Explain the state with region=True.")
    plane = [space.column(factor) for factor in pair.split(",")]
    if len(plane) != 2 or plane[0] == plane[1] or not set(plane) <= set(ranked):
        raise InputError(f'Cannot draw the region over {pair!r}. Name two factors that are free to vary: "region:a,b".')
    columns = list(dict.fromkeys([*plane, *ranked]))[:4]
    slicer = Slicer(result.region, result.context.seed, counterfactual_states(result), columns)
    return _figure(name, result, slicer, plane, columns, _FULL)


def _ranked_columns(result: Explanation) -> list[int]:
    """The factors that can vary, in the order to draw them: a grid map's axes, then those nearest to a flip."""
    space, layout = result.context.domain.space, result.context.domain.grid_map(result.context.seed)
    mapped = [] if layout is None else [space.column(layout.x_factor), space.column(layout.y_factor)]
    changes = np.count_nonzero(counterfactual_states(result) != result.context.seed, axis=0)
    flips = {flip.factor: flip.distance for flip in result.context.flips}
    ranked = sorted(range(len(space)), key=lambda i: (not changes[i], flips.get(space.names[i]) or np.inf, -changes[i]))
    free = (i for i in dict.fromkeys([*mapped, *ranked]) if space.names[i] not in result.freeze)
    return [i for i in free if space.factors[i].size > 1]


def _figure(
    name: str, result: Explanation, slicer: Slicer, plane: Sequence[int], columns: Sequence[int], limits: PanelLimits
) -> Figure:
    from stache_verify.report.figures.region_map import RegionPanels

    panels = RegionPanels(result.context.domain, slicer, plane, [i for i in columns if i not in plane], limits)
    factors = result.context.domain.space.factors
    parts = [f"The region over {' and '.join(factors[i].name for i in plane)}."]
    if panels.facets:
        values = (
            factor.name + (f" ({shown} of its {factor.size:,} values)" if shown < factor.size else "")
            for factor, shown in ((factors[axis.column], len(axis)) for axis in panels.facets)
        )
        parts.append(f"Each panel is a slice at one value of {' and of '.join(values)}; this state's are in bold.")
    if len(panels.axes) < len(factors):
        parts.append("Other factors are as in this state.")
    if panels.binned:
        widths = (f"{axis.widths[0]:,} values of {factors[axis.column].name}" for axis in panels.binned)
        parts.append(f"A square holds {' by '.join(widths)}.")
    if not slicer.region.complete and slicer.region.members.bracket is None:
        parts.append("The region is incomplete.")
    return Figure(name, " ".join(parts), panels.draw, label=" × ".join(clip(factors[i].name, 32) for i in plane))
