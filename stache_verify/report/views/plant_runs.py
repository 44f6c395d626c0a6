"""What a report shows of a plant: its equations, and for each property the figures of its runs."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from stache_verify.domains.plant.plant import Plant, ranges_text
from stache_verify.report.document import ALL, Block, Figure, Section, Table
from stache_verify.report.text import code, note
from stache_verify.results.plant import PlantVerdict, StartShare
from stache_verify.space.numbers import exact_text


def equations(plant: Plant) -> Section:
    stated, left = plant.equations, "d{}/dt" if plant.continuous else "next {}"
    rows = [
        ("period", exact_text(plant.period) if plant.timed else None),
        ("starts", ranges_text(plant.starts)),
        ("parameters", ranges_text(plant.parameters)),
        ("disturbances", ranges_text(plant.disturbance)),
        *stated.let.items(),
        *((left.format(name), text) for name, text in stated.next.items()),
        ("a run ends where", stated.ends),
        ("slack", exact_text(plant.slack) if plant.slack else None),
    ]
    given = [(name, code(text)) for name, text in rows if text]
    return Section("The plant", Table(("what", "as the domain gives it"), given, summary_rows=ALL))


def figures(plant: Plant, verdict: PlantVerdict, number: int) -> Iterator[Block]:
    from stache_verify.report.figures.plant import MOST_FACTORS, PlantFigures, safe_starts

    if isinstance(share := verdict.violating_share, StartShare) and (share.safe or share.failing):
        others = " The other ranges are at their middles." * (sum(low < high for low, high in plant.initial) > 2)
        caption = f"The starts of property {number}. Those left blank are undecided.{others}"
        yield Figure(f"starts-{number}", caption, partial(safe_starts, plant, share))
    if (scene := verdict.scene) is None:
        return
    drawn, width = PlantFigures(plant, scene, verdict.status == "proved"), len(plant.space)
    remark = "A line only joins the states of a run, and the simulated runs prove nothing."
    if scene.tube is not None:
        remark = f"The set is drawn a little larger than it is. {remark}"
    if width > 1:
        yield Figure(f"plane-{number}", f"The runs of property {number} in the phase plane. {remark}", drawn.planes)
    yield Figure(f"time-{number}", f"The runs of property {number} over time.", drawn.over_time)
    if width > MOST_FACTORS:
        yield note(f"Only {MOST_FACTORS} of the {width:,} factors are drawn, first those that the property limits.")
    if scene.runs:
        yield Figure(f"answers-{number}", "What the policy gave in those runs.", drawn.answers)
    if any(np.isfinite(run.margins).sum() > 1 for run in scene.runs):
        yield Figure(f"margin-{number}", "The condition's margin in those runs. It holds above 0.", drawn.margins)
