"""Step 10: the verdict on a property of the states that a finite closed loop can reach."""

from ..properties import StatedProperty
from ..reading import Json, fields, require, require_same, vector
from ..world import World
from .always import UNKNOWN
from .closed_loop import Avoidance, Loop
from .probability import confirm_probability
from .traces import confirm_trace


def confirm_reachable(world: World, prop: StatedProperty, verdict: Json, proof: object, loop: Loop | None) -> str:
    """Returns the verdict in words. `loop` is the reachable set, if the certificate has one."""
    blank = UNKNOWN | {"name": prop.name}
    witness, stated, steps = verdict["witness"], verdict["probability"], None
    if witness is not None:
        require(prop.at_least is None, "no trace can show a probability")
        steps = confirm_trace(world, prop, witness)
    if proof is None or loop is None:
        require(steps is not None and proof is None, "there is no proof")
        found: Json = {"status": "violated"}
        sentence = "its trace replays; other states were not examined"
    elif not prop.eventually:
        found, sentence = _always(prop, loop, proof, steps)
    elif prop.at_least is None:
        found, sentence = _eventually(Avoidance(loop, prop.condition), prop.within, proof, steps)
    else:
        game = Avoidance(loop, prop.condition)
        status, bracket = confirm_probability(game, prop.at_least, prop.within, stated, proof)
        found, sentence = {"status": status, "probability": stated}, f"the probability is {bracket}"
    require_same(verdict, blank | {"vacuous": False, "witness": witness} | found, "the verdict")
    return f"{found['status']}; {sentence}."


def _always(prop: StatedProperty, loop: Loop, proof: object, steps: int | None) -> tuple[Json, str]:
    require(proof == {}, "the proof holds more than the reachable set")
    scope = (loop.action >= 0) | (not (prop.premise & prop.condition).uses_action)
    relevant = scope & loop.holds(prop.premise)
    failing = loop.owner[loop.holds(prop.premise & ~prop.condition)]
    shortest = int(loop.depth[failing].min()) if len(failing) else None
    fault = f"a trace of {shortest} steps breaks it, and the witness is missing or longer"
    require(steps == shortest, fault)
    count, vacuous = loop.count(failing), not relevant.any()
    sentence = f"it fails in {count:,} of {loop.count(loop.owner[scope]):,} reachable states"
    if loop.acting < loop.size:
        sentence += "; runs can end, and nothing is claimed after that"
    return _counted(count) | {"vacuous": vacuous}, sentence


def _eventually(game: Avoidance, within: int | None, proof: object, steps: int | None) -> tuple[Json, str]:
    """Check `eventually`. `steps` is the witness's length, if there is one.

    The proof's `distance` shows that no shorter run ends without meeting the goal.
    """
    listed, distance = fields(proof, "the proof", "steps", "distance")
    late, loop = game.late(game.steps(listed), within), game.loop
    complete = late.any() == (steps is not None) == (distance is not None)
    require(complete, "it fails, but lacks its witness or distances")
    if steps is not None:
        distance = vector(distance, "the distances", loop.size, 0, game.never)
        slow = (distance[game.target] <= distance[game.source] + 1).all()
        require(slow and not distance[loop.initial].any(), "the distances are not lower bounds")
        ends = distance[game.open[game.open >= loop.acting]]
        shortest = ends.min(initial=game.never if within is None else within)
        require(steps <= shortest, "the witness is not shown to be as short as any that ends")
    count = int(late.sum())
    return _counted(count), f"it fails from {count:,} of {len(late):,} initial states"


def _counted(violations: int) -> Json:
    return {"status": "violated" if violations else "proved", "violations": violations}
