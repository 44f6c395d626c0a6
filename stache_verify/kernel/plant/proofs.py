"""The three kinds of proof about a plant. Each starts from pieces that fill the initial box.

A flow follows the pieces for some steps. A sweep does too, but after each stride of a few steps it replaces the sets by
the lattice cells that they touch. An invariant is a set of cells that the pieces reach in some steps, and that a
stride maps into itself. In all three, the property is checked at every step.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..covers.readings import compare_on_readings
from ..network.enclosure import PLAIN
from ..reading import Json, Rejected, counted, fields, require, whole_number
from ..world import World
from .enclosed_run import graph_of
from .flow import SAMPLES, Course, Flow, FlowFault, Owners
from .integration import Stepping
from .key_runs import MOST_CELLS, NO_RUNS, count, covered, keys_in_batches, merged, unpacked
from .lattice import Lattice, LatticeCells
from .logbook import FlowOutcome, Logbook
from .loop import ClosedLoop, Scenario
from .model import PlantModel, RunProperty
from .pieces import InitialPieces, tree_of_levels
from .witness import confirm_run
from .zonotopes import Folding

_KEYS = {"flow": ["steps"], "sweep": ["steps", "lattice"], "invariant": ["lattice", "cells"]}
# These limit the work that a short certificate can ask for. The search stays within them.
MOST_STEPS = 20_101  # the most steps of a flow or a sweep, and before an invariant begins
MOST_STRIDE, MOST_KEPT, MOST_LARGEST = 64, 24, 2048
# The search widens an invariant's sets by this share of a cell, so that its proof also passes on a machine that rounds
# differently.
SPARE_MARGIN = 2.0**-14
_BATCH = 1024  # how many pieces or cells are followed at a time

_FAULTS = {
    FlowFault.FAILS: "the property may fail",
    FlowFault.GREW: "a set has no bounds, or straddles too many comparisons,",
    FlowFault.BRANCHED: "its sets branch too often",
    FlowFault.SPREAD: "a set leaves the lattice, or has too many cells,",
}


class Shown(NamedTuple):
    sentence: str
    steps: int | None  # the goal is met within this many steps, or `always` holds for this many; None means for ever
    vacuous: bool | None  # whether `when` holds nowhere; None if that is undecided
    margin: float  # a lower bound on the property's distance from failing


def confirm_plant_proof(world: World, plant: PlantModel, stated: Json, proof: Any) -> Shown:
    """Raises Rejected unless the proof shows that the property holds of every run."""
    require(isinstance(proof, dict) and proof.get("method") in [*_KEYS], "its method is unknown")
    method, width, division = proof["method"], len(plant.names), "pieces" if world.version > 2 else "splits"
    keys = _KEYS[method] + (["example"] if "example" in proof and stated["when"] else [])
    keys += ["steps"] if method == "invariant" and "steps" in proof else []
    reach = Reach(world, RunProperty(plant, world.space, stated), proof, ["method", division, *keys])
    pieces = InitialPieces.of(proof["pieces"] if world.version > 2 else tree_of_levels(proof["splits"], width), width)
    if method == "invariant":
        steps, sentence = reach.loop.prop.within, _invariant(reach, pieces, proof)
    else:
        steps, sentence = confirm_flow(reach, pieces, proof)
    reach.compare_with_runtime()
    if plant.continuous and not reach.loop.prop.eventually:
        sentence += ", at every instant"
    if plant.ends and not reach.loop.prop.eventually:
        sentence += "; nothing is claimed once a run has ended"
    sentence += f"; the initial box is in {counted(len(pieces), 'piece')}"
    return Shown(sentence, steps, _vacuous(reach, proof.get("example")), reach.margin)


class Reach:
    """Follows pieces or cells (the `owners` of `flow.py`) with one proof's hints. Any fault rejects that proof."""

    def __init__(
        self, world: World, prop: RunProperty, proof: Json, keys: list[str], scenario: Scenario | None = None
    ) -> None:
        """`keys` are those that the proof must have besides the hints."""
        hints = ["units", "kept", *proof.keys() & {"largest", "backward", "lean"}]
        fields(proof, "the proof", *hints, *["stepping"] * prop.plant.continuous, *keys)
        units = _numbers(proof["units"], "`units`", len(prop.plant.names))
        require((units > 1e-100).all(), "`units` are not positive")
        kept = whole_number(proof["kept"], "`kept`", 0, MOST_KEPT)
        self.folding = Folding(units, kept, whole_number(proof.get("largest", 0), "`largest`", 0, MOST_LARGEST))
        stepping = Stepping.read(proof["stepping"]) if prop.plant.continuous else None
        backward = whole_number(proof.get("backward", PLAIN.backward), "`backward`", 0, 64)
        choices = PLAIN._replace(backward=backward, lean=float(whole_number(proof.get("lean", 4), "`lean`", 1, 64)))
        self.world, self.loop = world, ClosedLoop(prop, graph_of(world, prop.plant), stepping, scenario, choices)
        self.relevant, self.margin = False, np.inf  # so far: whether `when` may hold anywhere, and the least margin
        self.samples: Floats = np.zeros((0, self.loop.width + self.loop.memory))
        self._logbook, self._priorities = Logbook(self.loop, self.folding, world.ledger), np.zeros(0)
        self._random = np.random.default_rng(0)

    def compare_with_runtime(self) -> None:
        compare_on_readings(self.world, self.loop.wiring, self.samples, self.samples)

    def outcomes(self, lattice: Lattice | None, owners: InitialPieces | Ints, course: Course) -> Iterator[FlowOutcome]:
        """The outcomes of following some pieces, or some cells of the lattice, from the logbook or else afresh.

        `course.margin` is used only to look up the search's records. A fresh flow does not widen its sets.
        """
        recalled = self._logbook.recall(lattice, owners, course)
        fresh = (found for part in _batches(lattice, owners) for found in self._follow(part, course._replace(margin=0)))
        for outcome in fresh if recalled is None else recalled:
            self.world.tick()
            self.relevant, self.margin = self.relevant or outcome.relevant, min(self.margin, outcome.margin)
            # Reservoir sampling: each reading gets a random priority, and those with the lowest so far are kept.
            priorities = np.append(self._priorities, self._random.random(len(outcome.samples)))
            kept = np.argsort(priorities)[:SAMPLES]
            self._priorities, self.samples = priorities[kept], np.vstack((self.samples, outcome.samples))[kept]
            yield outcome

    def _follow(self, owners: Owners, course: Course) -> Iterator[FlowOutcome]:
        flow = Flow(self.loop, self.folding, owners, course, self.world.tick)
        if not flow.fault.any():
            yield FlowOutcome.of(flow)
            return
        first = int(np.flatnonzero(flow.fault)[0])
        fault, (low, high) = FlowFault(flow.fault[first]), np.split(flow.where[first], 2)
        if len(owners) == 1 or fault not in (FlowFault.BRANCHED, FlowFault.SPREAD):
            near = zip(self.loop.plant.names, (low + high) / 2, strict=True)
            raise Rejected(f"{_FAULTS[fault]} near {','.join(f'{name}={value:.6g}' for name, value in near)}")
        del flow  # fewer owners at a time may stay within the limits
        yield from self._follow(owners[: len(owners) // 2], course)
        yield from self._follow(owners[len(owners) // 2 :], course)


def _batches(lattice: Lattice | None, owners: InitialPieces | Ints) -> Iterator[Owners]:
    if isinstance(owners, InitialPieces):
        return (owners[start : start + _BATCH] for start in range(0, len(owners), _BATCH))
    assert lattice is not None
    return (LatticeCells(lattice, keys) for keys in keys_in_batches(owners, _BATCH))


def confirm_flow(reach: Reach, pieces: InitialPieces, proof: Json) -> tuple[int | None, str]:
    """Check a flow or a sweep. Returns the steps for `Shown`, and the verdict in words."""
    prop, within = reach.loop.prop, reach.loop.prop.within
    left = steps = whole_number(proof["steps"], "`steps`", 0, MOST_STEPS)
    shown = steps - prop.uses_action  # the last step at whose state the property was checked
    require(within is None or shown <= within, f"it follows {shown:,} steps, past `within`: too late")
    owners: InitialPieces | Ints = pieces
    cells_of = None  # the lattice, once the owners are its cells
    if "lattice" in proof:
        lattice, stride = _lattice(reach, proof)
        while left > stride:
            runs = NO_RUNS
            for outcome in reach.outcomes(cells_of, owners, Course(stride, lattice, first=steps - left)):
                runs = merged(np.vstack((runs, outcome.landed)))
                require(count(runs) <= MOST_CELLS, f"a sweep has over {MOST_CELLS:,} cells")
            cells_of, owners, left = lattice, runs, left - stride if len(runs) else 0
    under_way = sum(outcome.under_way for outcome in reach.outcomes(cells_of, owners, Course(left, first=steps - left)))
    if prop.eventually:
        require(not under_way, f"a run may not have met the goal after {shown:,} steps")
        return shown, f"every run meets the goal by step {shown:,}"
    if not under_way:
        return within, f"it holds until every run has ended, by step {steps:,}"
    require(within is not None and shown >= within, f"it shows only {shown:,} steps")
    return within, f"it holds up to step {within:,}"


def _invariant(reach: Reach, pieces: InitialPieces, proof: Json) -> str:
    """By induction: after the first `steps` every run is in the listed cells, and after each stride it is again.

    After those first steps the time must be past every constant that it is compared with, so that all strides are
    alike.
    """
    require(not reach.loop.prop.eventually, "an invariant does not show that a goal is met")
    lattice, stride = _lattice(reach, proof)
    runs, course = unpacked(proof["cells"], lattice.side**reach.loop.width), Course(stride, lattice, SPARE_MARGIN)
    lead = whole_number(proof.get("steps", stride), "`steps`", 0, MOST_STEPS)
    timeless = reach.loop.prop.timeless_from
    require(timeless is not None and timeless <= lead, "the time still matters when the invariant begins")
    for outcome in reach.outcomes(None, pieces, course._replace(steps=lead)):
        require(covered(outcome.landed, runs), "the start leads to a cell that is not listed")
    for outcome in reach.outcomes(lattice, runs, course._replace(first=lead)):
        require(covered(outcome.landed, runs), "a cell leads to a cell that is not listed")
    span = "for as long as a run lasts" if reach.loop.plant.ends else "for all time"
    return f"it holds {span}: no run leaves an invariant of {counted(count(runs), 'cell')}"


def _vacuous(reach: Reach, example: Any) -> bool | None:
    """Whether `when` holds nowhere. The sets can show that; to show that it holds somewhere takes an `example` run.

    The example is a witness against "when ..., always false". It must not lie in a state that the property skips.
    """
    world, prop = reach.world, reach.loop.prop
    if example is not None:
        skipped = isinstance(example, dict) and example.get("terminated") and prop.uses_action
        require(not skipped, "the example of `when` is a state in which the policy does not act")
        never = RunProperty(prop.plant, world.space, prop.stated | {"always": "false"}, on_leaving=prop.skips_endings)
        confirm_run(world, never, example)
    elif prop.premise is not None:
        return None if reach.relevant else True
    return False


def _lattice(reach: Reach, proof: Json) -> tuple[Lattice, int]:
    centre, edges, stride = fields(proof["lattice"], "the lattice", "centre", "edges", "stride")
    width = reach.loop.width
    require(not reach.loop.memory, "a lattice does not hold the policy's memory")
    stride = whole_number(stride, "`stride`", 1, MOST_STRIDE)
    centre = _numbers(centre, "the lattice's centre", width)
    edges = _numbers(edges, "the lattice's matrix", width, width)
    return Lattice(centre, edges, len(reach.loop.plant.parameters)), stride


def _numbers(value: object, what: str, *shape: int) -> Floats:
    array = np.array(value)
    fits = array.shape == shape and array.dtype.kind in "fi"
    require(fits and (np.abs(array) < 1e100).all(), f"{what} is not {shape} finite numbers")
    return array.astype(float)
