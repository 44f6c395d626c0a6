"""The policy maps of a domain that is no grid world: a figure for each pair of factors."""

from collections.abc import Mapping, Sequence

from stache_verify.domains.domain import Domain
from stache_verify.report.figures.policy_slices import SlicePanels
from stache_verify.report.figures.shading import Shading
from stache_verify.report.html.sheet import Sheet, choice, state_chips
from stache_verify.report.markup import Content, clip
from stache_verify.results.policy_slice import PolicySlice

_NAMED = 6  # fixed factors, in a caption


def slice_figures(
    made: Sheet, name: str, domain: Domain, planes: Sequence[PolicySlice], titles: Mapping[int, str]
) -> Content:
    """Of the policies that have a title. The first figure is called `name`, and the others `name:a,b`, or with a
    head or a control `name:a,b:torque`.
    """
    state, panes = domain.space.state(planes[0].seed), []
    shadings = {part: Shading.of(domain, [p for p in planes if p.part == part]) for part in {p.part for p in planes}}
    for index, plane in enumerate(planes):
        names = [domain.space.names[column] for column in plane.columns]
        shown = [clip(factor, 32) for factor in names]
        rest = [f"{clip(factor, 32)} {clip(value, 24)}" for factor, value in state.items() if factor not in names]
        fixed = ", ".join(rest) if len(rest) <= _NAMED else "the other factors as in the ringed state"
        shading = shadings[plane.part]
        what = "policy" if shading.part is None else f"policy's {clip(shading.part, 32)}"
        caption = f"{'Each' if len(titles) > 1 else 'The'} {what} over {' and '.join(shown)}"
        caption += f", with {fixed}." if rest else "."
        if shading.step is not None:
            caption += f" A colour is its value to the nearest {shading.step:g}."
        if len(titles) > 1:
            caption += " Hatched squares differ from the map before, in the scope or not."
        if plane.visits is not None and rest:
            caption += " A disc marks visited states, whatever their other factors were, so their actions may differ."
        if sampled := [f"{n:,} values of {factor}" for n, factor in zip(plane.strides, shown, strict=True) if n > 1]:
            caption += f" A square shows one state out of {' by '.join(sampled)}, so a thin band can be missed."
        if shading.part is not None:
            caption += " Not certified."
        drawing = SlicePanels(domain, plane, shading).drawing(titles)
        own, label = f"{name}:{','.join(names)}", " × ".join(shown)
        if shading.part is not None:
            own, label = f"{own}:{shading.part}", f"{clip(shading.part, 32)}: {label}"
        panes.append((label, made.figure(own if index else name, drawing, caption)))
    return [state_chips(state), choice("Factors", panes)]
