"""Step 7: compare the runtime with the graph at float readings, such as a plant's states or a log's misread rows."""

import numpy as np

from ..arrays import Floats, Mask
from ..network.bounds import output_ranges
from ..network.wiring import Wiring
from ..reading import RuntimeMismatch
from ..world import World
from .agreement import ALONE, agrees, fitting, quick_ranges


def compare_on_readings(world: World, graph: Wiring, readings: Floats, codes: Floats) -> None:
    """The test of `agreement.py`, for the first policy. `codes` are those readings as graph inputs."""
    each = np.arange(len(readings))
    ranges = None if graph.first_memory else quick_ranges(graph, codes)
    for rows in (each, *each[:ALONE, None]) if len(each) else ():
        if ranges is None:
            fits = _fitting_with_memory(world, graph, readings[rows])
        else:
            (low, high), answers = ranges[:, rows], world.policies[0].run_between(readings[rows])
            fits = fitting(world, graph, codes[rows], low, high, *answers)
        if not fits.all():
            pairs = zip(world.space.names, readings[rows[fits.argmin()]], strict=False)  # drops plant parameters
            state = ",".join(f"{name}={value:.9g}" for name, value in pairs)
            raise RuntimeMismatch(f"at {state} the policy does not run as its weights say")


def _fitting_with_memory(world: World, graph: Wiring, inputs: Floats) -> Mask:
    """For a plant's graph. The memory is the last of its inputs, and the next memory the last of its outputs."""
    split, bounds = [-len(graph.first_memory)], output_ranges(graph, inputs)
    actions, scores, memory = world.policies[0].run_with_memory(*np.split(inputs, split, axis=1))
    (low, least), (high, most) = (np.split(ends, split, axis=1) for ends in bounds)
    return agrees(world, graph, low, high, actions, scores) & np.all((least <= memory) & (memory <= most), axis=1)
