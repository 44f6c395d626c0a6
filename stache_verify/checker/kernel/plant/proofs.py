"""The three proofs about a plant: a flow, a sweep over a lattice, and an invariant set of cells."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..properties import tolerance_of
from ..reading import Json, fields, require, vector, whole_number
from ..space import batches
from ..world import World
from .equations import Plant
from .lattice import MOST_CELLS, Lattice, count, covered, reals, union
from .loop import BATCH, Loop
from .witness import confirm_run
from .zonotopes import Array, Zonotopes, spanned

_KEYS = {"flow": ["steps"], "sweep": ["steps", "lattice"], "invariant": ["lattice", "cells"]}
# No search goes past these, and each multiplies the work that a short file can ask for.
MOST_STEPS = {"always": 2_001, "eventually": 20_101}  # of a flow or a sweep
MOST_STRIDE, MOST_KEPT = 5, 24


class Shown(NamedTuple):
    sentence: str
    steps: int | None  # within which the goal is met, or for which `always` holds; None for ever
    vacuous: bool | None  # whether `when` holds nowhere; None if that is undecided


def confirm_plant_proof(world: World, plant: Plant, stated: Json, proof: Any) -> Shown:
    """Returns only if the property holds of every run."""
    require(isinstance(proof, dict) and proof.get("method") in [*_KEYS], "its method is unknown")
    method = proof["method"]
    keys = _KEYS[method] + (["example"] if "example" in proof and stated["when"] else [])
    fields(proof, "the proof", "method", "units", "kept", "splits", *keys)
    require(not stated["noise"] and stated["at_least"] is None, "a plant has no grid and no chance")
    units = reals(proof["units"], "`units`", len(plant.names))
    require((units > 1e-100).all(), "`units` are not positive")
    with np.errstate(all="ignore"):
        kept = whole_number(proof["kept"], "`kept`", 0, MOST_KEPT)
        loop, pieces = Loop(world, plant, stated, units, kept), _pieces(plant, proof["splits"])
        starts = (loop.start(_sets(plant, part)) for part in batches(pieces, BATCH))
        if method == "invariant":
            steps, sentence = stated["within"], _invariant(loop, starts, proof)
        else:
            steps, sentence = _flow(loop, starts, proof, stated["within"])
        loop.compare_with_runtime()
    if plant.ends and not loop.eventually:
        sentence += "; nothing is claimed once a run has ended"
    sentence += f"; the initial box is in {_counted(len(pieces), 'piece')}"
    return Shown(sentence, steps, _vacuous(loop, stated, proof.get("example")))


def _vacuous(loop: Loop, stated: Json, example: Any) -> bool | None:
    """The sets can show only that `when` holds nowhere. That it holds somewhere takes a run."""
    if example is not None:
        tolerance = tolerance_of(loop.world.space, stated)
        confirm_run(loop.world, loop.plant, stated | {"always": "false"}, tolerance, example)
        skipped = example["terminated"] and loop.uses_action
        require(not skipped, "the example of `when` is a state in which the policy does not act")
    elif stated["when"] is not None:
        return None if loop.relevant else True
    return False


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _pieces(plant: Plant, splits: Any) -> Array:
    """Each piece's middle, then its half widths, as shares of the initial box.

    `splits` is a tree, level by level. A node is -1 for a piece, or the factor that is halved.
    """
    width = len(plant.names)
    nodes = vector(splits, "`splits`", len(splits), -1, width - 1)
    middle = half = np.full((1, width), 0.5)
    leaves = []
    while len(middle):
        level, nodes = nodes[: len(middle)], nodes[len(middle) :]
        require(len(level) == len(middle), "`splits` leaves out a branch")
        leaves.append(np.hstack((middle, half))[level < 0])
        move = np.repeat((half / 2 * np.eye(width)[level])[level >= 0], 2, axis=0)
        middle, half = (np.repeat(array[level >= 0], 2, axis=0) for array in (middle, half))
        middle, half = middle + move * np.resize([-1, 1], len(move))[:, None], half - move
        require((half > 2**-50).all(), "`splits` is too deep to be exact")
    require(not len(nodes), "`splits` goes on past its tree")
    return np.vstack(leaves)


def _sets(plant: Plant, pieces: Array) -> Zonotopes:
    (middle, half), width = np.split(pieces, 2, axis=1), len(plant.names)
    low, high = np.array(plant.initial, float).T
    size = np.broadcast_to(np.abs(low) + np.abs(high), middle.shape)
    return spanned(
        low + middle * (high - low), (half * (high - low))[:, None] * np.eye(width), size
    )


def _flow(loop: Loop, sets: Iterable[Zonotopes], proof: Json, within: int | None) -> Any:
    """In a sweep, the cells that the sets touch take their place after each stride."""
    most = MOST_STEPS["eventually" if loop.eventually else "always"]
    left = steps = whole_number(proof["steps"], "`steps`", 0, most)
    shown = steps - loop.uses_action  # the last state of which the property was asked
    require(
        within is None or shown <= within, f"it follows {shown:,} steps, past `within`: too late"
    )
    if "lattice" in proof:
        lattice, stride = _lattice(loop, proof)
        while left > stride:
            runs = np.zeros((0, 2), np.int64)
            for touched in _images(loop, lattice, sets, stride):
                runs = union(np.vstack((runs, touched)))
                require(count(runs) <= MOST_CELLS, f"a sweep has over {MOST_CELLS:,} cells")
            sets, left = lattice.cells(runs), left - stride if len(runs) else 0
    under_way = sum(last.rows for part in sets for last in loop.follow(part, left))
    if loop.eventually:
        require(not under_way, f"a run may not have met the goal after {shown:,} steps")
        return shown, f"every run meets the goal by step {shown:,}"
    if not under_way:
        return within, f"it holds until every run has ended, by step {steps:,}"
    require(within is not None and shown >= within, f"it shows only {shown:,} steps")
    return within, f"it holds up to step {within:,}"


def _invariant(loop: Loop, starts: Iterable[Zonotopes], proof: Json) -> str:
    """After a stride the runs are in the cells, and after each further stride they are again."""
    require(not loop.eventually, "an invariant does not show that a goal is met")
    lattice, stride = _lattice(loop, proof)
    runs = lattice.unpacked(proof["cells"])
    for what, sets in (("the start", starts), ("a cell", lattice.cells(runs))):
        for touched in _images(loop, lattice, sets, stride):
            require(covered(touched, runs), f"{what} leads to a cell that is not listed")
    span = "for as long as a run lasts" if loop.plant.ends else "for all time"
    return f"it holds {span}: no run leaves an invariant of {_counted(count(runs), 'cell')}"


def _lattice(loop: Loop, proof: Json) -> tuple[Lattice, int]:
    centre, edges, stride = fields(proof["lattice"], "the lattice", "centre", "edges", "stride")
    stride = whole_number(stride, "`stride`", 1, MOST_STRIDE)
    return Lattice(centre, edges, len(loop.units)), stride


def _images(loop: Loop, lattice: Lattice, sets: Iterable[Zonotopes], steps: int) -> Iterator[Array]:
    for part in sets:
        for last in loop.follow(part, steps):
            for runs in lattice.touched(last):
                loop.world.tick()
                yield runs
