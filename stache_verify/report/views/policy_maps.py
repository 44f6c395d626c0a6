"""The maps of a policy, with their captions: on a grid world's own map, or else over pairs of factors.

Drawing them needs matplotlib, which a summary must not load. So each function imports what it draws with.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from stache_verify.domains.domain import Domain
from stache_verify.report.document import Block, Fact, Figure, FigureChoice, Section, note
from stache_verify.report.figures.shading import Shading
from stache_verify.report.markup import clip
from stache_verify.results.audit import Audit
from stache_verify.results.diff import DiffContext
from stache_verify.results.explanation import Explanation
from stache_verify.results.policy_slice import PolicySlice
from stache_verify.results.proof import Step
from stache_verify.results.sentences import misreading

_NAMED = 6  # a caption lists the fixed factors' values only if there are at most this many
_MISREAD_STEPS = 9


def explained_map(result: Explanation) -> Block:
    from stache_verify.report.figures.grid_world import off_map_text
    from stache_verify.report.figures.region_map import region_map

    context = result.context
    if (layout := context.domain.grid_map(context.seed)) is None:
        return None
    caption = f"The map{off_map_text(context.domain, layout, context.seed)}."
    if context.action_map is not None:
        caption += " The actions drawn outside the region are not certified."
    if result.region is not None and not result.region.complete:
        caption += " The region is incomplete."
    return Section("On the map", Figure("map", caption, partial(region_map, result, layout)))


def audited_map(result: Audit) -> Block:
    from stache_verify.report.figures.grid_world import off_map_text, radius_map

    domain, plane = result.context.domain, result.context.action_map
    if plane is None or (layout := domain.grid_map(plane.seed)) is None:
        return policy_section(
            "map", domain, result.context.slices, {0: ""}, "the riskiest state" if result.brittle else "this state"
        )
    caption = f"The policy{off_map_text(domain, layout, plane.seed)}. The number in a corner is the radius."
    if result.brittle:
        caption += " The ring is the riskiest state."
    return Section("Policy map", Figure("map", caption, partial(radius_map, domain, layout, plane)))


def compared_maps(context: DiffContext, titles: Mapping[int, str]) -> Block:
    """The maps of a diff, for the policies whose positions are keys of `titles`."""
    from stache_verify.report.figures.grid_world import changed_maps, off_map_text

    domain, seed = context.domain, context.seed
    if not context.action_maps or seed is None or (layout := domain.grid_map(seed)) is None:
        return policy_section("maps", domain, context.slices, titles, "this state (--state chooses another)")
    caption = f"Each policy{off_map_text(domain, layout, seed)}. "
    caption += "A corner marks each action that differs from the map before, in the scope or not."
    draw = partial(changed_maps, domain, layout, {title: context.action_maps[i] for i, title in titles.items()})
    return Section("Policy maps", Figure("maps", caption, draw), certified=False)


def path_figure(
    name: str,
    caption: str,
    domain: Domain,
    steps: Sequence[Step],
    ringed: tuple[int | None, str],
    loop: int | None = None,
) -> Figure | None:
    """A path, drawn on the grid world's map. None if the domain has no map.

    `ringed` is a step's number and a label. That step is circled and labelled, and the map is drawn as it is then.
    """
    from stache_verify.report.figures.grid_world import nearest_codes, path_map

    layout = domain.grid_map(nearest_codes(domain, steps[ringed[0] or 0].state))
    return None if layout is None else Figure(name, caption, partial(path_map, domain, layout, steps, ringed, loop))


def misread_figure(name: str, domain: Domain, steps: Sequence[Step]) -> Figure | None:
    from stache_verify.report.figures.grid_world import misread_maps, nearest_codes

    noisy = [(number, step) for number, step in enumerate(steps) if misreading(step)]
    if not noisy or (layout := domain.grid_map(nearest_codes(domain, noisy[-1][1].state))) is None:
        return None
    which = (
        "each misread step"
        if len(noisy) <= _MISREAD_STEPS
        else f"the last {_MISREAD_STEPS} of {len(noisy):,} misread steps"
    )
    draw = partial(misread_maps, domain, layout, dict(noisy[-_MISREAD_STEPS:]))
    return Figure(name, f"What was true and what the policy saw, at {which}.", draw)


def policy_section(
    name: str, domain: Domain, planes: Sequence[PolicySlice], titles: Mapping[int, str], through: str
) -> Block:
    """Maps of each policy's action over one or two factors, with the others fixed.

    Only a policy with an entry in `titles` is drawn. The first figure is called `name`. The others are called
    `name:FACTOR,FACTOR`, followed by `:HEAD` or `:CONTROL` if they show one.
    """
    if not planes:
        return None
    state, figures = (
        Fact("State", domain.space.state(planes[0].seed)),
        list(_slice_figures(name, domain, planes, titles)),
    )
    title = "Policy maps" if len(titles) > 1 else "Policy map"
    return Section(title, [note(f"Through {through}:"), state, FigureChoice(figures)], certified=False)


def _slice_figures(
    name: str, domain: Domain, planes: Sequence[PolicySlice], titles: Mapping[int, str]
) -> Iterator[tuple[str, Figure]]:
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
            own, label, caption = (
                f"{own}:{shading.part}",
                f"{clip(shading.part, 32)}: {label}",
                f"{caption} Not certified.",
            )
        yield label, Figure(own if index else name, caption, partial(policy_panels, domain, plane, shading, titles))
