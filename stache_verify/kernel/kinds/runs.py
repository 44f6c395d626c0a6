"""Step 12: the verdict on a property of a plant's runs: proved by a flow, a sweep or an invariant, or violated."""

from typing import Any

from ..factors import is_number
from ..plant.model import PlantModel, RunProperty
from ..plant.proofs import confirm_plant_proof
from ..plant.shares import confirm_plant_share
from ..plant.witness import confirm_run
from ..properties import require_meaning, tolerance_of
from ..reading import Json, fields, require, require_same
from ..world import World
from .always import UNKNOWN


def confirm_runs(world: World, stated: Json, verdict: Json, proof: Any) -> tuple[Json, str]:
    """The verdict that was confirmed, and the same in words."""
    require_meaning(stated, of_plant=True)
    # Called for its checks: even an unknown verdict must be about a well-formed property.
    tolerance_of(world.space, stated)
    if "violating_share" in verdict:
        require(isinstance(proof, dict) and "share" in proof, "the violating share has no proof")
        rest = {key: verdict[key] for key in verdict.keys() - {"violating_share"}}
        rest, sentence = confirm_runs(world, stated, rest, {k: proof[k] for k in proof.keys() - {"share"}} or None)
        prop = RunProperty(PlantModel.read(world.domain), world.space, stated)
        return verdict | rest, f"{sentence} {confirm_plant_share(world, prop, verdict, proof['share'])}"
    blank = UNKNOWN | {"name": stated["name"], "witness": None}
    if proof is None and verdict == blank:
        return verdict, "unknown; nothing is claimed."
    plant = PlantModel.read(world.domain)
    if proof is None:
        witness = verdict.get("witness")
        sentence = confirm_run(world, RunProperty(plant, world.space, stated), witness)
        found: Json = {"status": "violated", "vacuous": False, "witness": witness}
    else:
        sentence, steps, vacuous, margin = confirm_plant_proof(world, plant, stated, proof)
        found = {"status": "proved", "vacuous": vacuous, "violations": 0, "steps": steps}
        if "margin" in verdict:
            (least,) = fields(verdict["margin"], "the margin", "at_least")
            require(is_number(least) and least <= margin, f"the margin is shown only to be at least {margin!r}")
            found["margin"], sentence = verdict["margin"], f"{sentence}; the margin is at least {least!r}"
        # Where the proof has no key `example`, `vacuous: false` means only that `when` may hold, so it is undecided.
        if vacuous is None and "example" not in proof and verdict.get("vacuous") is False:
            verdict = verdict | {"vacuous": None}
    require_same(verdict, blank | found, "the verdict")
    return verdict, f"{found['status']}; {sentence}."
