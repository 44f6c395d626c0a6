"""Step 9: a verdict on `always`, off the closed loop: a witness by replay, all else by a cover."""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from .cells import Cells
from .cover import Cover
from .factors import Factor, is_number
from .noise import Noise
from .properties import Property
from .reading import Array, Json, Rejected, fields, list_of, require, require_same
from .rule import Rule
from .sight import read_groups
from .world import World

UNKNOWN = {"status": "unknown", "vacuous": None, "violations": None, "probability": None}

_VOLUME_ROUNDS = 24
_VOLUME_BOXES = 400_000


def confirm_always(world: World, prop: Property, claim: Json, proof: Any) -> str:
    tree, example, vacuity = fields(proof, "its proof", "cover", "example", "vacuity")
    rule, premise = _rules(world, prop)
    witness, real = claim["witness"], prop.space.real.any()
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
        require(
            example is None and vacuity is None, "only a proved property has proof of its `when`"
        )
    require_same(claim, found, "the verdict")
    return f"{found['status']}; {sentence}."


def _rules(world: World, prop: Property) -> tuple[Rule, Rule]:
    """The property's own rule, and the one that holds just if the property is vacuous."""
    heard = prop.premise.uses_action or prop.over == "reals"
    premise = Rule(world, prop.premise, prop.noise if heard else Noise.within(prop.space, 0))
    return Rule(world, prop.premise & ~prop.condition, prop.noise), premise


def _confirm_cover(rule: Rule, tree: Any, partial: bool = False) -> Cover:
    if list_of(tree, list) and tree and tree[0][:1] == ["groups"] and rule.world.version > 1:
        rule.groups = read_groups(tree[0], rule.possible, rule.noise, rule.world)
        tree = tree[1:]
    cover = Cover(rule.world, tree, Cells.whole(rule.space), rule)
    cover.confirm(rule, partial)
    return cover


def _vacuous(prop: Property, premise: Rule, example: Any, vacuity: Any) -> bool | None:
    if example is not None:
        require(vacuity is None, "`when` is said both to hold somewhere and to hold nowhere")
        _confirm_witness(prop, premise, example, "the example of `when`")
        return False
    if vacuity is None:
        return None
    _confirm_cover(premise, vacuity)
    require(premise.violations() == 0, "it is not vacuous")
    return True


def _confirm_share(cover: Cover, premise: Rule, stated: Any) -> None:
    """At least so much of the scope's volume, to six places, lies in cells that are not open."""
    require(is_number(stated) and 0 <= stated < 1, "the proved share is not from 0 to below 1")
    volumes = [_volumes(premise, cover.leaves[r].cells) for r in ("open", "outside", "bounded")]
    for (_, undecided), *closed in islice(zip(*volumes, strict=True), _VOLUME_ROUNDS):
        inside = sum(least for least, _ in closed)
        if stated <= (share := 10**6 * inside // (inside + undecided or 1) / 10**6):
            return
    raise Rejected(f"only a share of {share} is shown")


def _volumes(scope: Rule, cells: Cells) -> Iterator[tuple[int, int]]:
    """Ever closer bounds, from below and above, on the scope's volume within the cells."""
    sure = stuck = 0
    while True:
        scope.world.tick()
        must, may, advice = scope.over(cells.lo, cells.hi)
        wide = may & ~must & (advice.max(axis=1) > 0) & (len(cells) <= _VOLUME_BOXES)
        sure, stuck = sure + cells[must].volume(), stuck + cells[may & ~must & ~wide].volume()
        cells = cells[wide].split(advice[wide].argmax(axis=1), 2)
        yield sure, sure + stuck + cells.volume()


def _confirm_witness(prop: Property, rule: Rule, witness: Any, what: str) -> None:
    keys = "state", "seen", "action", "trace", "loop", "terminated"
    state, seen, name, *rest = fields(witness, what, *keys)
    require_same(rest, [None, None, False], f"{what}'s trace, loop and end")
    world, policy, space = rule.world, rule.world.policies[0], rule.space
    states, fault = (state, state if seen is None else seen), f"{what} is not what it claims to be"
    action = 0 if world.controls else world.action_index(name, what)
    compared = bool(world.controls or rule.bad.forms)
    if space.real.any():
        # A JSON number may stand for its binary value or its decimal. Both have one observation.
        pairs = [_readings(rule, states, decimal, what) for decimal in (False, True)]
        close = [columns for pair in pairs if (columns := _steps_if_close(prop, rule, pair))]
        require(close, fault)
        shown = pairs[0][1:].astype(float)
        outputs = policy.outputs_between(shown[0]) if compared else np.zeros(0)
        bad, taken = rule.given(action, outputs.tolist()), policy.run_between(shown)[0][0]
        require(any(bad.holds_at(columns, object)[0] for columns in close), fault)
    else:
        true, shown = (space.read_state(state, what)[None] for state in states)
        outputs = policy.outputs_alone(shown)[0] if compared else np.zeros(0)
        bad, taken = rule.given(action, outputs.tolist()), policy.act_alone(shown)[0]
        require(rule.noise.reaches(shown, true)[0] and bad.holds(true)[0], fault)
    require(taken == action, f"in {what} the policy takes another action")
    if world.controls:
        require_same(name, world.control_names(outputs), f"{what}'s action")


def _readings(rule: Rule, states: tuple[Any, Any], decimal: bool, what: str) -> Array:
    def exact(factor: Factor, value: Any) -> Fraction:
        if not factor.real:
            return factor.number(factor.code(value, what))
        if isinstance(value, str) and rule.world.version > 1:  # a value that no JSON number holds
            require(
                re.fullmatch(r"-?\d+([./]\d+)?", value), f"in {what}, {factor.name} is no number"
            )
            return Fraction(value)
        require(is_number(value), f"in {what}, {factor.name} is no number")
        return Fraction(str(value) if decimal else value)

    rows = [fields(state, what, *rule.space.names) for state in states]
    return np.array([list(map(exact, rule.space.factors, row)) for row in rows], object)


def _steps_if_close(prop: Property, rule: Rule, readings: Array) -> list[Array] | None:
    """A true and a seen reading as columns of steps, if both are valid and they are close."""
    columns = []
    for column, (factor, values) in enumerate(zip(rule.space.factors, readings.T, strict=True)):
        steps = (values - factor.low) / factor.step
        if factor.real:
            on_axis = 0 <= min(steps) <= max(steps) <= factor.size // 2
            close = on_axis and abs(values[0] - values[1]) <= prop.tolerance.get(column, 0)
        else:
            codes = [factor.numbers.index(v) for v in values] if factor.numbers else steps
            steps = np.array(codes).astype(np.int64)
            close = rule.space.distances(steps[0], steps[1], column) <= rule.noise.reach[column]
        if not close:
            return None
        columns.append(steps)
    return columns if rule.space.valid.holds_at(columns, object).all() else None
