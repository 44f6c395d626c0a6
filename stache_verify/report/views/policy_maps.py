"""The maps of a policy over pairs of factors, with their captions, for a domain that is no grid world."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from stache_verify.domains.domain import Domain
from stache_verify.report.document import Block, Fact, Figure, FigureChoice, Section
from stache_verify.report.figures.shading import Shading
from stache_verify.report.text import clip, note
from stache_verify.results.policy_slice import PolicySlice

_NAMED = 6  # a caption lists the fixed factors' values only if there are at most this many


def policy_section(
    name: str, domain: Domain, planes: Sequence[PolicySlice], titles: Mapping[int, str], through: str
) -> Block:
    """Maps of each policy's action over one or two factors, with the others fixed.

    Only a policy with an entry in `titles` is drawn. The first figure is called `name`. The others are called
    `name:FACTOR,FACTOR`, followed by `:HEAD` or `:CONTROL` if they show one.
    """
    if not planes:
        return None
    state, figures = domain.space.state(planes[0].seed), list(_slice_figures(name, domain, planes, titles))
    title = "Policy maps" if len(titles) > 1 else "Policy map"
    return Section(title, [note(f"Through {through}:"), Fact("State", state), FigureChoice(figures)], certified=False)


def _slice_figures(
    name: str, domain: Domain, planes: Sequence[PolicySlice], titles: Mapping[int, str]
) -> Iterator[Figure]:
    from stache_verify.report.figures.policy_slices import policy_panels

    state = domain.space.state(planes[0].seed)
    shadings = {part: Shading.of(domain, [p for p in planes if p.part == part]) for part in {p.part for p in planes}}
    for index, plane in enumerate(planes):
        names, shading = [domain.space.names[column] for column in plane.columns], shadings[plane.part]
        shown = [clip(factor, 32) for factor in names]
        rest = [f"{clip(factor, 32)} {clip(value, 24)}" for factor, value in state.items() if factor not in names]
        fixed = ", ".join(rest) if len(rest) <= _NAMED else "the other factors as in the ringed state"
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
        own, label = f"{name}:{','.join(names)}", " × ".join(shown)
        if shading.part is not None:
            own, label = f"{own}:{shading.part}", f"{clip(shading.part, 32)}: {label}"
            caption += " Not certified."
        draw = partial(policy_panels, domain, plane, shading, titles)
        yield Figure(own if index else name, caption, draw, label=label)
