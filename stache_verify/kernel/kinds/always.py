"""Step 9: the verdict on an `always` property over the valid states or the reals.

A violation is confirmed by replaying its witness. A proof, or a count of violations, is confirmed by a cover.
"""

import re
from fractions import Fraction
from itertools import chain, islice
from typing import Any

import numpy as np

from ..arrays import Array
from ..cells import SpaceCells
from ..covers.cover import Cover
from ..covers.rule import NothingBad
from ..covers.sight import read_groups
from ..covers.volumes import closed_shares
from ..factors import Dimension, is_number
from ..properties import StatedProperty
from ..reading import Json, Rejected, fields, list_of, require, require_same
from ..sensors import Sensors
from ..world import World

UNKNOWN = {"status": "unknown", "vacuous": None, "violations": None, "probability": None}

_VOLUME_ROUNDS = 24


def confirm_always(world: World, prop: StatedProperty, claim: Json, proof: object) -> str:
    tree, example, vacuity = fields(proof, "its proof", "cover", "example", "vacuity")
    rule, premise = _rules(world, prop)
    witness, real = claim["witness"], prop.space.has_reals
    where = "readings, between the grid points too" if real else "valid states of the grid"
    found, sentence = UNKNOWN | {"name": prop.name, "witness": witness}, "nothing is claimed"
    if "proved_share" in claim:
        require(real and witness is None, "only an open property over the reals has a share")
        found["proved_share"] = share = claim["proved_share"]
        _confirm_share(_confirm_cover(rule, tree, partial=True), premise, share)
        sentence = f"it holds in at least {share:.4%} of the scope's volume"
    elif tree is not None:
        _confirm_cover(rule, tree)
        count = rule.violations()
        require((count > 0) == (witness is not None), f"there are {count:,} violations")
        found |= {"status": "proved", "violations": count}
        sentence = f"it fails in {count:,} of the {where}" if count else f"it holds in all {where}"
    if witness is not None:
        _confirm_witness(prop, rule, witness, "the witness")
        found |= {"status": "violated", "vacuous": False}
        sentence = "its witness replays" if tree is None else sentence
    if found["status"] == "proved":
        found["vacuous"] = _vacuous(prop, premise, example, vacuity)
    else:
        require(example is None and vacuity is None, "only a proved property has proof of its `when`")
    require_same(claim, found, "the verdict")
    return f"{found['status']}; {sentence}."


def _rules(world: World, prop: StatedProperty) -> tuple[NothingBad, NothingBad]:
    """The property's own rule, and one that counts `when` as bad, and so holds only if the property is vacuous."""
    noisy = prop.premise.uses_action or prop.over == "reals"
    premise = NothingBad(world, prop.premise, prop.noise if noisy else Sensors.within(prop.space, 0))
    return NothingBad(world, prop.premise & ~prop.condition, prop.noise), premise


def _confirm_cover(rule: NothingBad, tree: Any, partial: bool = False) -> Cover:
    if list_of(tree, list) and tree and tree[0][:1] == ["groups"] and rule.world.version > 1:
        rule.groups = read_groups(tree[0], rule.possible, rule.noise, rule.world)
        tree = tree[1:]
    cover = Cover(rule.world, tree, SpaceCells.whole(rule.space), rule)
    cover.confirm(rule, partial)
    return cover


def _vacuous(prop: StatedProperty, premise: NothingBad, example: object, vacuity: object) -> bool | None:
    """Whether `when` holds nowhere: False by an `example`, True by the cover `vacuity`, and None with neither."""
    if example is not None:
        require(vacuity is None, "`when` is said both to hold somewhere and to hold nowhere")
        _confirm_witness(prop, premise, example, "the example of `when`")
        return False
    if vacuity is None:
        return None
    _confirm_cover(premise, vacuity)
    require(premise.violations() == 0, "it is not vacuous")
    return True


def _confirm_share(cover: Cover, premise: NothingBad, stated: Any) -> None:
    """Require that at least the `stated` share of the scope's volume lies in cells that are not open."""
    require(is_number(stated) and 0 <= stated < 1, "the proved share is not from 0 to below 1")
    left_open, *closed = (cover.leaves[reason].cells for reason in ("open", "outside", "bounded"))
    for share in islice(closed_shares(premise, left_open, closed, premise.world.tick), _VOLUME_ROUNDS):
        if stated <= share:
            return
    raise Rejected(f"only a share of {share} is shown")


def _confirm_witness(prop: StatedProperty, rule: NothingBad, witness: object, what: str) -> None:
    keys = "state", "seen", "action", "trace", "loop", "terminated"
    state, seen, name, *rest = fields(witness, what, *keys)
    require_same(rest, [None, None, False], f"{what}'s trace, loop and end")
    world, policy, space = rule.world, rule.world.policies[0], rule.space
    states, fault = (state, state if seen is None else seen), f"{what} is not what it claims to be"
    action = 0 if world.controls else world.action_index(name, what)
    compared = bool(world.controls or rule.bad.forms)
    if space.has_reals:
        # A JSON number may mean its exact binary value or the decimal as written. Either will do, since both round to
        # the same float, and so the policy sees the same.
        pairs = (_readings(rule, states, decimal, what) for decimal in (False, True))
        close = (pair for pair in pairs if rule.may_be_misread(pair[0], pair[1], prop.tolerance))
        if (first := next(close, None)) is None:
            raise Rejected(fault)
        shown = first[1:].astype(float)
        outputs = policy.outputs_between(shown[0]) if compared else np.zeros(0)
        bad, taken = rule.given(action, outputs.tolist()), policy.run_between(shown)[0][0]
        require(any(bad.holds_between(pair[:1])[0] for pair in chain([first], close)), fault)
    else:
        true, shown = (space.read_state(state, what)[None] for state in states)
        outputs = policy.outputs_alone(shown)[0] if compared else np.zeros(0)
        bad, taken = rule.given(action, outputs.tolist()), policy.act_alone(shown)[0]
        require(rule.noise.reaches(shown, true)[0] and bad.holds(true)[0], fault)
    require(taken == action, f"in {what} the policy takes another action")
    if world.controls:
        require_same(name, world.control_names(outputs), f"{what}'s action")


def _readings(rule: NothingBad, states: tuple[Any, Any], decimal: bool, what: str) -> Array:
    def exact(factor: Dimension, value: Any) -> Fraction:
        if not factor.real:
            return factor.number(factor.code(value, what))
        if factor.fixed and is_number(value) and value == float(factor.low):  # its one value, as nearly as JSON can
            return factor.low
        if isinstance(value, str) and rule.world.version > 1:  # a value that no JSON number holds
            require(re.fullmatch(r"-?\d+([./]\d+)?", value), f"in {what}, {factor.name} is no number")
            return Fraction(value)
        require(is_number(value), f"in {what}, {factor.name} is no number")
        return Fraction(str(value) if decimal else value)

    def reading(state: Any) -> list[Fraction]:
        return list(map(exact, rule.space.factors, fields(state, what, *rule.space.names)))

    true = reading(states[0])
    return np.array([true, true if states[1] is states[0] else reading(states[1])], object)
