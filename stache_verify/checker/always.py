"""Confirms a verdict on `always` over valid states or the reals: a witness by replay, all else by a cover."""

import math
from collections import defaultdict
from fractions import Fraction
from typing import Any

import numpy as np

from stache_verify.checker.cover import Cover
from stache_verify.checker.rejection import action_index, grid_state, require, require_same
from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.rule import Rule
from stache_verify.claims.subject import Subject
from stache_verify.space.arrays import Ints, Mask, Ranks, States
from stache_verify.space.cells import Cells
from stache_verify.space.space import Space


def confirm_always(subject: Subject, prop: Property, claim: Json, proof: Any) -> str:
    require(isinstance(proof, dict) and proof.keys() == {"cover", "example", "vacuity"}, "its proof is malformed")
    rule, premise = Rule.of(subject, prop)
    where = "readings, between the grid points too" if rule.real else "valid states of the grid"
    found: Json = {"name": prop.name, "status": "unknown", "vacuous": None, "violations": None, "probability": None}
    found["witness"], sentence = claim["witness"], "nothing is claimed"
    if "proved_share" in claim:
        require(rule.real and claim["witness"] is None, "only an undecided property over the reals has a proved share")
        cover, _ = _confirm_cover(rule, proof["cover"], partial=True)
        closed = Cells.join([leaves.cells for reason, leaves in cover.leaves.items() if reason != "open"])
        share, stated = premise.share(closed, cover.leaves["open"].cells), claim["proved_share"]
        require(type(stated) in (int, float) and 0 <= stated <= share, f"only a share of {share} is shown")
        found["proved_share"], sentence = stated, f"it holds in at least {stated:.4%} of the scope's volume"
    elif proof["cover"] is not None:
        violations = _confirm_cover(rule, proof["cover"])[1]
        require((violations > 0) == (claim["witness"] is not None), f"there are {violations:,} violations")
        found |= {"status": "proved", "violations": violations, "vacuous": _vacuous(premise, proof)}
        sentence = f"it fails in {violations:,} of the {where}" if violations else f"it holds in all {where}"
    if claim["witness"] is not None:
        _confirm_witness(rule, claim["witness"], "the witness")
        found |= {"status": "violated", "vacuous": False}
        sentence = "its witness replays" if proof["cover"] is None else sentence
    require_same(claim, found, "the verdict")
    stated = " ".join((f"when {prop.when}, " * (prop.when is not None) + f"always {prop.always}").split())
    noisy = f", noise {prop.noise}" * bool(prop.noise) + "".join(
        f", {n} ±{float(t):g}" for n, t in prop.tolerance.items()
    )
    frozen = f" (not in {', '.join(prop.freeze)})" * bool(prop.freeze)
    return f"{found['status']}; {sentence}{', vacuously' * bool(found['vacuous'])} [{stated}{noisy}{frozen}]."


def _confirm_cover(rule: Rule, tree: Any, partial: bool = False) -> tuple[Cover, int]:
    """Also returns the number of violations."""
    suspects: dict[int, list[Ranks]] = defaultdict(list)

    def accept(cells: Cells, possible: list[Mask]) -> None:
        require(not (possible[0] & rule.forbidden(*cells.box)[0]).any(), "a bounded cell allows a bad action")

    def judge(states: States, actions: Ints) -> None:
        for action, seen in rule.suspects(states, actions[:, 0]):
            suspects[action].append(rule.space.rank(seen))

    cover = Cover(tree, rule.frame, 0, rule, [rule.subject.oracle])
    cover.confirm(accept, judge, partial)
    return cover, rule.count_victims(suspects, rule.subject.budget.tick)


def _vacuous(premise: Rule, proof: Json) -> bool | None:
    if proof["example"] is not None:
        _confirm_witness(premise, proof["example"], "the example of `when`")
        return False
    if proof["vacuity"] is None:
        return None
    require(_confirm_cover(premise, proof["vacuity"])[1] == 0, "it is not vacuous")
    return True


def _confirm_witness(rule: Rule, witness: Any, what: str) -> None:
    given = {key: witness[key] for key in ("state", "action", "seen")}
    require_same(witness, given | {"trace": None, "loop": None, "terminated": False}, what)
    states = witness["state"], witness["state"] if witness["seen"] is None else witness["seen"]
    action, oracle = action_index(rule.subject, witness["action"], f"{what}'s action"), rule.subject.oracle
    if rule.real:
        # A JSON number may stand for its binary value or for its decimal. Both are readings, with one observation.
        pairs = [[_readings(rule.space, state, decimal) for state in states] for decimal in (False, True)]
        require(any(rule.broken_by(true, seen, action) for true, seen in pairs), f"{what} is not what it claims to be")
        taken = oracle.replay_between(np.array(pairs[0][1], float))
    else:
        true, seen = (grid_state(rule.space, state, what) for state in states)
        shown = rule.noise.reaches(seen[None], true)[0] and rule.given(action).holds(true[None])[0]
        require(shown, f"{what} is not what it claims to be")
        taken = int(oracle.replay(seen[None])[0])
    require(taken == action, f"in {what} the policy takes another action")


def _readings(space: Space, state: Any, decimal: bool) -> list[Fraction]:
    require(isinstance(state, dict) and state.keys() == set(space.names), "a witness is not a state")
    values = []
    for factor in space.factors:
        value = state[factor.name]
        if factor.real:
            require(type(value) in (int, float) and math.isfinite(value), f"a witness's {factor.name} is no number")
            values.append(Fraction(str(value) if decimal else value))
        else:
            code = factor.nearest(factor.reading(value))
            require_same(value, factor.value(code), f"a witness's {factor.name}")
            values.append(factor.number(code))
    return values
