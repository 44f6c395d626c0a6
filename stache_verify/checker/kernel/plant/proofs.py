"""The three proofs about a plant: a flow, a sweep over a lattice, and an invariant set of cells."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..reading import Json, fields, require, vector, whole_number
from ..world import World
from .equations import Plant
from .lattice import Lattice, count, covered, reals, union
from .loop import BATCH, Loop
from .zonotopes import Array, Zonotopes, spanned

_KEYS = {"flow": ["steps"], "sweep": ["steps", "lattice"], "invariant": ["lattice", "cells"]}
_MOST_STEPS, _LONGEST = 10**18, 100  # of a flow, and of a stride


class Shown(NamedTuple):
    sentence: str
    steps: int | None  # within which the goal is met, or for which `always` holds; None for ever
    vacuous: bool  # `when` surely holds nowhere


def confirm_plant_proof(world: World, plant: Plant, stated: Json, proof: Any) -> Shown:
    """Returns only if the property holds of every run."""
    require(isinstance(proof, dict) and proof.get("method") in [*_KEYS], "its method is unknown")
    method = proof["method"]
    fields(proof, "the proof", "method", "units", "kept", "splits", *_KEYS[method])
    require(not stated["noise"] and stated["at_least"] is None, "a plant has no grid and no chance")
    units = reals(proof["units"], "`units`", len(plant.names))
    require((units > 1e-100).all(), "`units` are not positive")
    with np.errstate(all="ignore"):
        loop = Loop(world, plant, stated, units, whole_number(proof["kept"], "`kept`", 0, 1024))
        pieces = _pieces(plant, proof["splits"])
        parts = (pieces.at(np.s_[i : i + BATCH]) for i in range(0, pieces.rows, BATCH))
        starts = map(loop.start, parts)
        if method == "invariant":
            steps, sentence = stated["within"], _invariant(loop, starts, proof)
        else:
            steps, sentence = _flow(loop, starts, proof, stated["within"])
        loop.compare_with_runtime()
    sentence += f"; the initial box is in {_counted(pieces.rows, 'piece')}"
    return Shown(sentence, steps, not loop.relevant)


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _pieces(plant: Plant, splits: Any) -> Zonotopes:
    """A tree, level by level. A node is -1 for a piece, or the factor along which it is halved."""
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
    middle, half = np.split(np.vstack(leaves), 2, axis=1)
    low, high = np.array(plant.initial, float).T
    size = np.broadcast_to(np.abs(low) + np.abs(high), middle.shape)
    return spanned(
        low + middle * (high - low), (half * (high - low))[:, None] * np.eye(width), size
    )


def _flow(loop: Loop, sets: Iterable[Zonotopes], proof: Json, within: int | None) -> Any:
    """In a sweep, the cells that the sets touch take their place after each stride."""
    left = steps = whole_number(proof["steps"], "`steps`", 0, _MOST_STEPS)
    if "lattice" in proof:
        lattice, stride = _lattice(loop, proof)
        while left > stride:
            runs = np.zeros((0, 2), np.int64)
            for touched in _images(loop, lattice, sets, stride):
                runs = union(np.vstack((runs, touched)))
            sets, left = lattice.cells(runs), left - stride if len(runs) else 0
    under_way = sum(last.rows for part in sets for last in loop.follow(part, left))
    shown = steps - loop.uses_action  # the last state of which the property was asked
    if loop.eventually:
        require(not under_way, f"a run may not have met the goal after {shown:,} steps")
        require(within is None or shown <= within, f"it shows {shown:,} steps, which is too late")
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
    return f"it holds for all time: no run leaves an invariant of {_counted(count(runs), 'cell')}"


def _lattice(loop: Loop, proof: Json) -> tuple[Lattice, int]:
    centre, edges, stride = fields(proof["lattice"], "the lattice", "centre", "edges", "stride")
    return Lattice(centre, edges, len(loop.units)), whole_number(stride, "`stride`", 1, _LONGEST)


def _images(loop: Loop, lattice: Lattice, sets: Iterable[Zonotopes], steps: int) -> Iterator[Array]:
    for part in sets:
        for last in loop.follow(part, steps):
            for runs in lattice.touched(last):
                loop.world.tick()
                yield runs
