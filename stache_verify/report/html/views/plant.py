"""The pictures of a property of a plant's runs."""

from collections.abc import Iterator, Sequence

import numpy as np

from stache_verify.report.figures.plant import MOST_FACTORS, PlantFigures
from stache_verify.report.html.sheet import Sheet, note
from stache_verify.report.markup import Content
from stache_verify.results.plant import PlantVerdict


def pictures(made: Sheet, names: Sequence[str], verdict: PlantVerdict, number: int) -> Iterator[Content]:
    if verdict.scene is None:
        return
    trace = verdict.witness and verdict.witness.trace
    witness = np.array([list(step.state.values()) for step in trace]) if trace else None
    figures = PlantFigures(names, verdict.scene, witness, verdict.status == "proved")
    remark = "A line only joins the states of a run, and the simulated runs prove nothing."
    if verdict.scene.tube is not None:
        remark = f"The set is drawn a little larger than it is. {remark}"
    if (planes := figures.planes()) is not None:
        yield made.figure(f"plane-{number}", planes, f"The runs of property {number} in the phase plane. {remark}")
    yield made.figure(f"time-{number}", figures.over_time(), f"The runs of property {number} over time.")
    if len(names) > MOST_FACTORS:
        yield note(
            f"Only {MOST_FACTORS} of the {len(names):,} factors are drawn, first those that the property limits."
        )
