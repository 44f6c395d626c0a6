"""Step 9: the verdict on an `always` property over the valid states or the reals.

A violation is confirmed by replaying its witness. A proof, or a count of violations, is confirmed by a cover.
"""

from .. import extras
from ..covers.bad_states import BadStates
from ..covers.rule import NothingBad
from ..properties import StatedProperty
from ..reading import Json, fields, require, require_same
from ..world import World

UNKNOWN = {"status": "unknown", "vacuous": None, "violations": None, "probability": None}


def confirm_always(world: World, prop: StatedProperty, claim: Json, proof: object) -> str:
    tree, example, vacuity = fields(proof, "its proof", "cover", "example", "vacuity")
    witness, real = claim["witness"], prop.space.has_reals
    where = "readings, between the grid points too" if real else "valid states of the grid"
    found, sentence = UNKNOWN | {"name": prop.name, "witness": witness}, "nothing is claimed"
    if "proved_share" in claim:
        require(real and witness is None, "only an open property over the reals has a share")
        found["proved_share"] = share = claim["proved_share"]
        cover = _rule(world, prop).confirm(tree, partial=True)
        extras.volumes.confirm_closed_share(cover, prop, share)
        sentence = f"it holds in at least {share:.4%} of the scope's volume"
    elif tree is not None:
        rule = _rule(world, prop)
        rule.confirm(tree)
        count = rule.violations()
        require((count > 0) == (witness is not None), f"there are {count:,} violations")
        found |= {"status": "proved", "violations": count}
        sentence = f"it fails in {count:,} of the {where}" if count else f"it holds in all {where}"
    if witness is not None:
        extras.witnesses.confirm_violation(world, prop, witness)
        found |= {"status": "violated", "vacuous": False}
        sentence = "its witness replays" if tree is None else sentence
    if example is not None or vacuity is not None:
        require(found["status"] == "proved", "only a proved property has proof of its `when`")
        found["vacuous"] = extras.witnesses.is_vacuous(world, prop, example, vacuity)
    elif found["status"] == "proved" and claim["vacuous"] is False:
        # Without `when` or `valid`, no example is needed: any state would be one.
        any_state = prop.premise.trivial and prop.space.valid.trivial and prop.space.sizes.all()
        found["vacuous"] = False if any_state else None
    require_same(claim, found, "the verdict")
    return f"{found['status']}; {sentence}."


def _rule(world: World, prop: StatedProperty) -> NothingBad:
    """The rule that the cover must meet. Over the reals with no sensor error, no cell is queried, so it is simpler."""
    broken = prop.premise & ~prop.condition
    if prop.space.has_reals and not prop.noisy:
        return NothingBad(world, BadStates(prop.space, broken))
    return extras.violations.Violations(world, broken, prop.noise)
