"""Confirms an `explain` certificate by working out the whole claim again from the cover and the policy."""

from typing import Any

import numpy as np

from stache_verify.checker.cover import Cover
from stache_verify.checker.region import confirm_region
from stache_verify.checker.rejection import (
    Confirmed,
    Rejected,
    action_index,
    grid_state,
    require,
    require_same,
    whole_number,
)
from stache_verify.claims.document import LISTED_COUNTERFACTUALS, Json
from stache_verify.claims.subject import Subject
from stache_verify.space.arrays import Ints, Mask, States
from stache_verify.space.cells import Cells, Frame


def confirm_explanation(subject: Subject, claim: Json, proof: Json) -> Confirmed:
    space, oracle = subject.space, subject.oracle
    seed = grid_state(space, claim["state"], "claim.state")
    require(isinstance(claim["freeze"], list), "claim.freeze is not a list")
    frame = Frame(space, seed, tuple(i for i, name in enumerate(space.names) if name in claim["freeze"]))
    action = int(oracle.replay(seed[None])[0])
    require_same(claim["action"], subject.action_name(action), "claim.action")
    target = None if claim["target"] is None else action_index(subject, claim["target"], "claim.target")

    def changes(actions: Ints) -> Mask:
        return actions != action if target is None else actions == target

    settled = claim["counterfactual_count"] is not None
    if not settled:
        clear = limit = whole_number(claim["radius_at_least"], "claim.radius_at_least", 1, frame.diameter + 1) - 1
    elif claim["radius"] is None:
        clear = limit = frame.diameter
    else:
        limit = whole_number(claim["radius"], "claim.radius", 1, frame.diameter)
        clear = limit - 1

    found = [seed[None][:0]]

    def judge(states: States, actions: Ints) -> None:
        changed = changes(actions[:, 0])
        if (near := frame.distance(states[changed]) <= clear).any():
            raise Rejected(f"the counterfactual {space.text(states[changed][near.argmax()])} is nearer than claimed")
        found.append(states[changed])

    def accept(_: Cells, possible: list[Mask]) -> None:
        bad = changes(np.arange(possible[0].shape[1]))
        require(not possible[0][:, bad].any(), "a bounded cell allows the action to change")

    require(not changes(np.array([action]))[0], "the target is the state's own action")
    if limit > 0:  # within distance 0 there is only the state itself
        Cover(proof["cover"], frame, limit, space.valid, [oracle]).confirm(accept, judge)
    states = np.concatenate(found)
    require(len(states) or clear == limit, "there is no counterfactual at the claimed radius")
    listed = states[np.argsort(space.key(states))[:LISTED_COUNTERFACTUALS]]

    def replayed(states: States) -> list[Json]:
        actions = oracle.replay(states)
        require(changes(actions).all(), "a counterfactual does not change the action")
        return [
            {"state": space.state(s), "action": subject.action_name(a)} for s, a in zip(states, actions, strict=True)
        ]

    radius = limit if len(states) else None
    best, at_most = None, radius
    if not settled and claim["best_counterfactual"] is not None:
        state = grid_state(space, claim["best_counterfactual"]["state"], "claim.best_counterfactual.state")[None]
        require((state[0, list(frame.frozen)] == seed[list(frame.frozen)]).all(), "it moves a frozen factor")
        best, at_most = replayed(state)[0], int(frame.distance(state)[0])
    if claim["region"] is not None:
        confirm_region(oracle, frame, action, clear if target is None else 0, claim["region"], proof["region"])

    expected: dict[str, Any] = {
        "status": "proved" if settled else "unknown",
        "state": space.state(seed),
        "action": subject.action_name(action),
        "freeze": [space.names[i] for i in frame.frozen],
        "target": claim["target"],
        "radius": radius,
        "radius_at_least": radius if settled else limit + 1,
        "radius_at_most": at_most,
        "counterfactual_count": len(states) if settled else None,
        "counterfactuals": replayed(listed),
        "best_counterfactual": best,
        "ball": frame.ball(limit),
        "region": claim["region"],
    }
    require_same(claim, expected, "claim")
    return Confirmed(_scope(space.text(seed), expected), settled, subject.assumptions())


def _scope(state: str, claim: Json) -> list[str]:
    lines = [f"At {state} the action is {claim['action']}."]
    if claim["freeze"]:
        lines.append(f"Held fixed throughout: {', '.join(claim['freeze'])}.")
    change = "change of action" if claim["target"] is None else f"state with the action {claim['target']}"
    if claim["status"] == "unknown":
        most = f" and at most {claim['radius_at_most']}" if claim["radius_at_most"] else ""
        lines.append(f"The nearest {change} is at distance at least {claim['radius_at_least']}{most}: bounds only.")
    elif claim["radius"] is None:
        lines.append(f"There is no {change} among the valid states.")
    else:
        count = claim["counterfactual_count"]
        lines.append(f"The nearest {change} is at distance {claim['radius']}; minimal counterfactuals: {count:,}.")
    if (region := claim["region"]) and region["complete"]:
        lines.append(f"The region is connected and closed: size {region['size']:,}, boundary {region['boundary']:,}.")
    elif region:
        lines.append(f"The region's size is at least {region['size']:,}.")
    return lines
