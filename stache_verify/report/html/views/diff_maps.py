"""The policies of a diff side by side: on the map of a grid world, or else over pairs of factors."""

from stache_verify.report.figures.maps import elsewhere
from stache_verify.report.figures.policy import changed_maps
from stache_verify.report.html.sheet import Sheet, note
from stache_verify.report.html.views.policy_slices import slice_figures
from stache_verify.results.diff import Diff

_MAPS = 6


def add_maps(made: Sheet, result: Diff) -> None:
    count = len(result.policies)
    names = ["old", "new"] if count == 2 else [str(i + 1) for i in range(count)]
    titles = {i: ": ".join(dict.fromkeys((names[i], tail(result.policies[i], 26)))) for i in spaced(count, _MAPS)}
    context = result.context
    if context.slices:
        figures = slice_figures(made, "maps", context.domain, context.slices, titles)
        made.section("Policy maps", note("Through this state; --state chooses another."), figures, certified=False)
    elif (
        context.action_maps
        and context.seed is not None
        and (layout := context.domain.grid_map(context.seed)) is not None
    ):
        rest = elsewhere(context.domain, layout, context.seed)
        caption = f"Each policy{f' with {rest}' if rest else ''}. "
        caption += "A corner marks each action that differs from the map before, in the scope or not."
        drawing = changed_maps(context.domain, layout, {title: context.action_maps[i] for i, title in titles.items()})
        made.section("Policy maps", made.figure("maps", drawing, caption), certified=False)


def spaced(count: int, most: int) -> list[int]:
    """Evenly spaced positions, with the first and the last."""
    return sorted({round(i * (count - 1) / (most - 1)) for i in range(most)})


def tail(name: str, most: int) -> str:
    """Checkpoints' names differ at the end."""
    return name if len(name) <= most else f"…{name[1 - most :]}"
