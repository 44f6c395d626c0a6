"""Bounds on the share of the initial box from which a property fails, from pieces shown to fail or to be safe."""

from fractions import Fraction
from typing import Any

from ..factors import is_number
from ..reading import Json, fields, require, whole_number
from ..world import World
from .enclosed_run import require_failed
from .flow import Course
from .model import RunProperty
from .pieces import FAILING, OPEN, PIECE, InitialPieces
from .proofs import MOST_STEPS, Reach, confirm_flow
from .trace import read_trace


def confirm_plant_share(world: World, prop: RunProperty, verdict: Json, proof: Any) -> str:
    """Check the verdict's `violating_share`. The rest of the verdict must be confirmed already.

    A piece counts as failing if all its runs fail under the disturbances and sensor errors of the verdict's witness.
    """
    stated = fields(verdict["violating_share"], "the violating share", "at_least", "at_most")
    require(all(map(is_number, stated)), "the violating share is not two numbers")
    least = most = Fraction(0)
    if verdict["status"] != "proved":
        require(isinstance(proof, dict), "the violating share has no pieces")
        reach = Reach(world, prop, proof, ["pieces", "steps"])
        safe, failing, _ = InitialPieces.sorted(proof["pieces"], reach.loop.width, PIECE, FAILING, OPEN)
        if len(safe):
            confirm_flow(reach, safe, proof)
            reach.compare_with_runtime()
        if len(failing):
            scenario = read_trace(world, prop, verdict["witness"]).scenario(prop.plant)
            reach = Reach(world, prop, proof, ["pieces", "steps"], scenario)
            steps = whole_number(proof["steps"], "`steps`", 0, MOST_STEPS)
            under_way = [outcome.under_way for outcome in reach.outcomes(None, failing, Course(steps))]
            require_failed(prop, steps, any(under_way))
            reach.compare_with_runtime()
        least, most = failing.share, 1 - safe.share
    fault = f"it is shown to fail from a share of {float(least)!r} to {float(most)!r} of the initial box"
    require(0 <= stated[0] <= least and most <= stated[1] <= 1, fault)
    return f"It fails from a share of {stated[0]!r} to {stated[1]!r} of the initial box."
