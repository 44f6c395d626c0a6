"""A tube in the terminal: a row for each step, with the weakest pointed out."""

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from stache_verify.report.terminal.steps import plain, shown_steps, state_cells, step_table
from stache_verify.report.wording import actions
from stache_verify.report.wording.phrases import TUBE_ENDINGS
from stache_verify.results.explanation import Explanation
from stache_verify.results.sentences import counted
from stache_verify.results.tube import Tube


def render(result: Tube) -> list[RenderableType]:
    if result.reason is not None:
        headline = plain(f"Unknown: {result.reason}.", "bold yellow")
    elif result.radius is None:
        headline = plain(f"N{actions.nowhere(result.steps[0].action_tolerance)[1:]}.", "bold green")
    else:
        headline = plain(f"The least radius along the trajectory is {result.radius}.", "bold green")
    chance = "" if result.seed is None else f" The dynamics are random; this is the trajectory of seed {result.seed}."
    parts: list[RenderableType] = [
        headline,
        plain(f"{counted(len(result.steps), 'step')}, {TUBE_ENDINGS[result.ending]}.{chance}"),
    ]
    if result.steps:
        parts += [Text(), _table(result), Text()]
    if result.weakest is not None and (step := result.steps[result.weakest]).counterfactuals:
        flip = step.counterfactuals[0]
        changes = (f"{name} {was} → {flip.state[name]}" for name, was in step.state.items() if was != flip.state[name])
        turns = f"turns {step.action} into {flip.action}"
        if isinstance(step.action, dict):
            turns = f"gives {actions.instead(step.action, flip.action, step.action_tolerance)}"
        parts.append(plain(f"At step {result.weakest}, {', '.join(changes)} {turns}."))
    return parts + [plain(f"Assumed: {assumption}", "dim") for assumption in result.assumptions]


def _table(result: Tube) -> Table:
    table = step_table(result.steps[0].state, "action", "radius", "region", "")
    for number in shown_steps(len(result.steps), result.weakest):
        if number is None:
            table.add_row("…")
            continue
        step, weakest = result.steps[number], number == result.weakest
        cells: tuple[Text | str, ...] = (
            *state_cells(step.state),
            plain(step.action),
            _radius(step),
            _region(step),
            "← weakest" if weakest else "",
        )
        table.add_row(str(number), *cells, style="bold" if weakest else None)
    return table


def _radius(step: Explanation) -> str:
    if step.radius is not None:
        return str(step.radius)
    return "none" if step.counterfactual_count == 0 else f"≥ {step.radius_at_least}"


def _region(step: Explanation) -> str:
    return "" if step.region is None else f"{'' if step.region.complete else '≥ '}{step.region.size:,}"
