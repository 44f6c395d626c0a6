"""Confirms a witness about a plant with rates, by showing that every run in a tiny set around it breaks the property.

That set, the enclosure, is followed from the trace's start (see `flow.py`) under the trace's own disturbances and
sensor errors. It covers every float32 run of the policy.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from ..arrays import Floats, Ints
from ..covers.readings import compare_on_readings
from ..network.wiring import Wiring
from ..reading import require
from ..world import World
from .flow import Course, Flow, Watch
from .integration import Stepping
from .loop import ClosedLoop, Successors
from .model import ASKS_NOTHING, PlantModel, RunProperty
from .pieces import CODES, InitialPieces
from .trace import DRIFT, Trace
from .zonotopes import Folding

_LARGEST = 16  # for each factor, this many of a set's largest error generators are kept


def graph_of(world: World, plant: PlantModel) -> Wiring:
    """The policy's graph, whose inputs are the values of the factors and the parameters, and then any memory."""
    factors = world.space.unrounded(every=True).factors
    policy = world.policies[0]
    graph = policy.graph if policy.first_memory is None else policy.graph_with_memory
    return graph([*factors, *(replace(factors[0], name=name) for name in plant.parameters)])


def require_failed(prop: RunProperty, steps: int, under_way: bool) -> None:
    """Require that a flow under fixed inputs (a `Scenario`), which had no fault, shows the property to be broken.

    Runs that are still `under_way` after `steps` count only if they have missed the deadline of `eventually`.
    """
    last = None if prop.within is None else prop.within + prop.uses_action
    require(last is None or steps <= last, "the witness comes after the steps in question")
    require(not under_way or (prop.eventually and steps == last), "the enclosure does not surely break the property")


def confirm_enclosed(world: World, prop: RunProperty, trace: Trace, stepping: Stepping) -> str:
    plant, last, width = prop.plant, len(trace.states) - 1, len(prop.plant.names)
    # A trace of no steps is judged at its start, the only place where the state is known exactly. No run ends there.
    if prop.on_leaving and last == 0:
        prop = RunProperty(plant, world.space, prop.stated)
    wiring, scenario = graph_of(world, plant), trace.scenario(plant, earliest=last)
    starts = zip(map(Fraction, trace.states[0].tolist()), plant.initial, strict=True)
    codes = np.array([[min(max(int((x - a) / (b - a or 1) * CODES), 0), CODES - 1) for x, (a, b) in starts]])
    sizes, near = np.abs(trace.states).max(axis=0), np.zeros(last + 1, bool)
    endings: set[bool] = set()  # whether the runs have ended, in each set of the last step

    def followed(asked: RunProperty, steps: int, watch: Watch) -> Flow:
        loop, folding = ClosedLoop(asked, wiring, stepping, scenario), Folding(np.ones(width), 0, _LARGEST * width)
        return Flow(loop, folding, InitialPieces(codes, codes), Course(steps), world.tick, watch)

    def note_nearness(step: int, found: Successors, owners: Ints, boxes: Floats) -> Ints:
        """Note whether the trace's state is near a set of this step; for the last step, near the path to one."""
        if step <= last:
            low, high = np.split(found.passed.reshape(-1, 2 * width) if step == last > 0 else boxes, 2, axis=1)
            outside = np.maximum(low - trace.states[step], trace.states[step] - high)
            near[step] |= (outside <= DRIFT * (sizes + DRIFT * sizes.max())).all(axis=1).any()
        return np.zeros(len(owners), np.int64)

    def note_endings(step: int, found: Successors, owners: Ints, boxes: Floats) -> Ints:
        if step == last:
            endings.update((~found.goes_on).tolist())
        return np.zeros(len(owners), np.int64)

    steps = last + (prop.uses_action and not trace.ended and not trace.between)
    flow = followed(prop, steps, note_nearness)
    require(not flow.fault.any(), f"at step {flow.step:,}, the enclosure has no bounds, or may keep the property")
    require_failed(prop, steps, bool(len(flow.sets)))
    require(near.all(), f"step {near.argmin():,} of the trace is not on the run from its start")
    if plant.ends is None or trace.between:
        endings.add(False)
    # `flow` drops a set once it has failed, so a second flow is needed to see whether the last step ends the run.
    else:
        followed(RunProperty(plant, world.space, prop.stated | ASKS_NOTHING), last, note_endings)
    require(trace.ended in endings, "the trace is wrong about whether its last step ends the episode")
    inputs = np.hstack((trace.seen, trace.memories))
    compare_on_readings(world, wiring, inputs, inputs)
    return f"an enclosure of the run from its start follows its trace of {last:,} steps, and breaks it"
