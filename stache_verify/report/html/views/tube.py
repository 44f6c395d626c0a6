"""A tube: the radius along a trajectory, and a closer look at its weakest step."""

import math

from stache_verify.report.figures.charts import Bar, columns
from stache_verify.report.figures.paths import path_map
from stache_verify.report.html.sheet import (
    Sheet,
    beside,
    facts,
    sentence,
    state_cells,
    state_chips,
    state_headings,
    table,
    undecided,
)
from stache_verify.report.html.views.explanation import action_text, counterfactuals, radius_figure, region_figure
from stache_verify.report.html.views.region_section import add_region
from stache_verify.report.markup import Content, clip, tag
from stache_verify.report.terminal.steps import shown_steps
from stache_verify.report.wording import actions
from stache_verify.report.wording.phrases import TUBE_ENDINGS
from stache_verify.results.explanation import Explanation
from stache_verify.results.proof import Step
from stache_verify.results.sentences import counted
from stache_verify.results.tube import Tube

_COLUMNS = 160


def sheet(result: Tube) -> Sheet:
    made = Sheet("Tube", result.context, result.status.value, _headline(result), result.assumptions)
    made.summary.append(undecided(result.reason))
    least = "unknown" if result.reason else "none" if result.radius is None else f"{result.radius:,}"
    made.summary.append(
        facts(
            ("Least radius", least, None),
            (
                "Weakest step",
                "none" if result.weakest is None else result.weakest,
                result.reason and "of those settled",
            ),
            ("Steps", f"{len(result.steps):,}", TUBE_ENDINGS[result.ending]),
            *(
                []
                if result.seed is None
                else [("Seed", result.seed, "the dynamics are random: this is one trajectory")]
            ),
        )
    )
    if result.steps:
        made.section("Radius along the trajectory", _chart(made, result), beside(_map(made, result), _table(result)))
    if result.weakest is not None:
        step = result.steps[result.weakest]
        takes = tag("p", f"Here the policy takes {action_text(step.action)}.")
        made.section(f"The weakest step: {result.weakest}", state_chips(step.state), takes, counterfactuals(step))
        if step.region is not None:
            add_region(made, step, step.region)
    return made


def _headline(result: Tube) -> str:
    if result.reason is not None:
        return "The least radius along the trajectory is not settled."
    if result.radius is None:
        return sentence(actions.nowhere(result.steps[0].action_tolerance))
    return sentence(f"the least radius along the trajectory is {result.radius:,}, at step {result.weakest}")


def _chart(made: Sheet, result: Tube) -> Content:
    width = math.ceil(len(result.steps) / _COLUMNS)
    rows = []
    for start in range(0, len(result.steps), width):
        step = min(result.steps[start : start + width], key=lambda step: _height(step) or math.inf)
        weakest = result.weakest is not None and start <= result.weakest < start + width
        label, colour = (f"▼ {radius_figure(step)}", "orange") if weakest else (radius_figure(step), "blue")
        rows.append(Bar(str(start), _height(step), label, colour, hollow=step.radius is None))
    caption = "The radius at each step." if width == 1 else f"The least radius in each run of {counted(width, 'step')}."
    if result.weakest is not None:
        caption += " ▼ marks the weakest."
    if any(row.hollow and row.value for row in rows):
        caption += " A hollow bar is only a lower bound."
    return made.figure("radius", columns(rows, "step", "radius"), caption)


def _height(step: Explanation) -> int:
    return step.radius or step.radius_at_least or 0


def _map(made: Sheet, result: Tube) -> Content:
    drawing = path_map(
        result.context.domain, [Step(s.state, s.action) for s in result.steps], result.weakest, "weakest step"
    )
    return made.figure("map", drawing, "The trajectory, with its steps numbered.") if drawing else None


def _table(result: Tube) -> Content:
    def row(number: int) -> list[Content]:
        step = result.steps[number]
        label = tag("mark", f"{number} ▼") if number == result.weakest else number
        return [
            label,
            *state_cells(step.state),
            tag("b", clip(step.action, 60)),
            radius_figure(step),
            region_figure(step),
        ]

    numbers = shown_steps(len(result.steps), result.weakest)
    headings = ["step", *state_headings(result.steps[0].state), "action", "radius", "region"]
    return table(headings, (None if number is None else row(number) for number in numbers))
