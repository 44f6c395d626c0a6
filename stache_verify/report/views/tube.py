"""A tube: the radius along a trajectory, and a closer look at its weakest step."""

import math
from collections.abc import Iterator

from stache_verify.kernel.reading import counted
from stache_verify.report.document import ALL, Block, Cell, Document, Fact, Figure, PageOnly, Section, SideBySide, Table
from stache_verify.report.figures.charts import Bar, columns
from stache_verify.report.text import marked, strong
from stache_verify.report.views import actions, region
from stache_verify.report.views.common import shown_steps, size_text, undecided
from stache_verify.report.views.explanation import counterfactual_table, radius_value
from stache_verify.report.views.proof import path_figure
from stache_verify.results.explanation import Explanation
from stache_verify.results.proof import Step
from stache_verify.results.readable import sentence
from stache_verify.results.tube import Tube

_COLUMNS = 160
_ENDINGS = {
    "terminated": "until the episode ends",
    "repeat": "until a state repeats",
    "outside": "until the run leaves the domain's states",
    "steps": "as far as --steps allows",
    "budget": "until the search stopped",
}


def view(result: Tube) -> Document:
    sections: list[Block] = []
    if result.steps:
        along = SideBySide([PageOnly(lambda: _map(result)), _table(result)])
        sections.append(Section("Radius along the trajectory", [PageOnly(lambda: _chart(result)), along]))
    if result.weakest is not None:
        step = result.steps[result.weakest]
        takes = f"Here the policy takes {actions.quoted(step.action)}."
        closer: list[Block] = [PageOnly(lambda: Fact("State", step.state)), takes, counterfactual_table(step)]
        sections += [Section(f"The weakest step: {result.weakest}", closer), PageOnly(lambda: region.section(step))]
    overview = [undecided(result.reason), *_facts(result)]
    return Document("Tube", result.status, _headline(result), result.assumptions, overview, sections)


def _headline(result: Tube) -> str:
    if result.reason is not None:
        return "The least radius along the trajectory is not settled."
    if result.radius is None:
        return sentence(actions.nowhere(result.steps[0].action_tolerance))
    return f"The least radius along the trajectory is {result.radius:,}."


def _facts(result: Tube) -> Iterator[Fact]:
    yield Fact("Steps", f"{len(result.steps):,}", f", {_ENDINGS[result.ending]}")
    if result.weakest is not None:
        among = "" if result.reason is None else ", among the steps that are settled"
        radius = radius_value(result.steps[result.weakest])
        yield Fact("Weakest step", str(result.weakest), f", with radius {radius}{among}")
    if result.seed is not None:
        yield Fact("Seed", str(result.seed), ": the dynamics are random, and this is one trajectory")


def _chart(result: Tube) -> Figure:
    width, rows = math.ceil(len(result.steps) / _COLUMNS), []
    for start in range(0, len(result.steps), width):
        step = min(result.steps[start : start + width], key=lambda step: _height(step) or math.inf)
        weakest = result.weakest is not None and start <= result.weakest < start + width
        label, colour = (f"▼ {radius_value(step)}", "orange") if weakest else (radius_value(step), "blue")
        rows.append(Bar(str(start), _height(step), label, colour, hollow=step.radius is None))
    caption = "The radius at each step." if width == 1 else f"The least radius in each run of {counted(width, 'step')}."
    if result.weakest is not None:
        caption += " ▼ marks the weakest."
    if any(row.hollow and row.value for row in rows):
        caption += " A hollow bar is only a lower bound."
    return Figure("radius", caption, columns(rows, "step", "radius"))


def _height(step: Explanation) -> int:
    return step.radius or step.radius_at_least or 0


def _map(result: Tube) -> Figure | None:
    steps, ringed = [Step(step.state, step.action) for step in result.steps], (result.weakest, "weakest step")
    return path_figure("map", "The trajectory, with its steps numbered.", result.context.domain, steps, ringed, None)


def _table(result: Tube) -> Table:
    def cells(number: int) -> list[Cell]:
        step, label = result.steps[number], marked(f"▼ {number}") if number == result.weakest else str(number)
        size = "" if step.region is None else size_text(step.region.size, step.region.complete)
        return [label, step.state, strong(str(step.action)), radius_value(step), size]

    numbers = shown_steps(len(result.steps), result.weakest)
    return Table(("step", "state", "action", "radius", "region"), numbers, cells, summary_rows=ALL)
