"""Step 8: an `explain` claim is worked out again from its cover and the policy, and must equal the stated one."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from .. import extras
from ..arrays import Floats, Ints, Mask, States
from ..cells import SpaceCells
from ..covers.claims import Listed, Obligations, contenders, leading
from ..covers.cover import Cover, CoverRule
from ..distances import ball_size
from ..heads import head_columns
from ..language.outputs import Outputs
from ..network.wiring import Wiring
from ..queries import action_index, action_name, control_names, in_words, name_alone, outputs_of, read_state
from ..reading import Confirmed, Json, Rejected, fields, require, require_same, whole_number
from ..tolerance import StatedTolerance
from ..world import World

LISTED_COUNTERFACTUALS = 10_000


class Decision:
    """The state that is explained, `seed`. It is also a `CoverRule`: no change of action within the distance `clear`.

    An outcome is the action or, for a controller, its move from the seed's controls (see `tolerance.py`).
    """

    lists = 1

    def __init__(self, world: World, claim: Json) -> None:
        self.world, self.space, self.policy = world, world.space, world.policies[0]
        self.seed = read_state(self.space, claim["state"], "claim.state")
        require(isinstance(claim["freeze"], list), "claim.freeze is not a list")
        self.frozen = [i for i, name in enumerate(self.space.names) if name in claim["freeze"]]
        self.whole = SpaceCells.whole(self.space, self.seed, self.frozen)
        self.diameter = int(self.whole.far[0])
        self.tolerance = StatedTolerance(world.controls, claim) if world.controls else None
        self.action = 0 if world.controls else action_index(world, claim["action"], "claim.action")
        target = claim["target"]
        self.target = None if target is None else action_index(world, target, "claim.target")
        require(self.target != self.action, "the target is the state's own action")
        self.clear, self.found = 0, [self.whole.lo[:0]]

    @cached_property
    def controls(self) -> Floats:
        return self.policy.outputs_alone(self.seed[None])

    def outcomes(self, states: States) -> Ints:
        if self.tolerance is None:
            return self.policy.act(states)[:, None]
        own = Outputs.exactly(self.controls.repeat(len(states), axis=0))
        return self.tolerance.moves(own, outputs_of(self.policy, states))[:, None]

    def keeps(self, states: States) -> Mask:
        return self.outcomes(states)[:, 0] == self.action

    def changes(self, actions: Ints) -> Mask:
        return actions != self.action if self.target is None else actions == self.target

    def against(self, target: int | None) -> CoverRule:
        """A copy of this rule that forbids the outcome `target` or, for None, every outcome but the seed's."""
        rule = copy(self)
        rule.target = target
        return rule

    def distance(self, states: States) -> Ints:
        return self.space.distances(states, self.seed).sum(axis=1)

    def counterfactuals(self, tree: object, clear: int, limit: int) -> States:
        """Check the cover, and return all counterfactuals within `limit`, by rank. None may lie within `clear`."""
        if self.tolerance is None:
            taken = name_alone(self.world, self.policy, self.seed)
            require_same(action_name(self.world, self.action), taken, "claim.action")
        self.clear, cover = clear, Cover(self.world, tree, self.whole, self.space.valid, limit)
        if limit > 0:  # within distance 0 there is only the state itself
            cover.confirm(self)
        states = np.concatenate(self.found)
        return states[np.lexsort(states.T[::-1])]

    def claims(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> list[Obligations]:
        (graph,) = graphs
        if self.tolerance is None:
            return [leading(self.world.sizes, listed[0], graph)]
        require(all(len(moves) == 1 for moves in listed[0]), "a bounded cell allows several moves")
        moves = np.array(listed[0], np.int64)[:, 0]
        claims = self.tolerance.claims(moves, np.eye(graph.network.width), self.controls[0])
        return [Obligations.linear(graph, claims)]

    def bounded(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> None:
        fault, sizes = "a bounded cell allows the action to change", self.world.sizes
        if self.tolerance is not None:
            return require(not self.changes(np.array(listed[0])).any(), fault)
        possible, starts = contenders(sizes, listed[0])[0], [head.start for head in head_columns(sizes)]
        if self.target is None:
            own = np.add(starts, np.unravel_index(self.action, sizes))
            return require(not np.delete(possible, own, axis=1).any(), fault)
        target = np.add(starts, np.unravel_index(self.target, sizes))
        return require(not possible[:, target].all(axis=1).any(), fault)

    def queried(self, states: States, outcomes: Ints) -> None:
        changed = states[self.changes(outcomes[:, 0])]
        if (near := self.distance(changed) <= self.clear).any():
            state = self.space.text(changed[near.argmax()])
            raise Rejected(f"the counterfactual {state} is nearer than claimed")
        self.found.append(changed)

    def replayed(self, states: States) -> list[Json]:
        """Run each counterfactual alone, require that it changes the action, and return it as a claim writes it."""
        if self.tolerance is None:
            outcomes = self.policy.act_alone(states)
            names = [action_name(self.world, outcome) for outcome in outcomes]
        else:
            own, found = self.controls.repeat(len(states), 0), self.policy.outputs_alone(states)
            outcomes = self.tolerance.moves(Outputs.exactly(own), Outputs.exactly(found))
            names = [control_names(self.world, controls) for controls in found]
        require(self.changes(outcomes).all(), "a counterfactual does not change the action")
        pairs = zip(states, names, strict=True)
        return [{"state": self.space.state(state), "action": name} for state, name in pairs]

    def confirmed(self, claim: Json, found: Json, sentences: list[str], proved: bool) -> Confirmed:
        """Require that the claim equals `found`. A controller's tolerance is first added to `found` and `sentences`."""
        if self.tolerance is not None:
            found |= self.tolerance.stated
            sentences.insert(1, self.tolerance.sentence)
        require_same(claim, found, "claim")
        return Confirmed(sentences, proved, claim)


def confirm_explanation(world: World, claim: Json, proof: Json) -> Confirmed:
    decision, (tree, region) = Decision(world, claim), fields(proof, "the proof", "cover", "region")
    settled = claim["counterfactual_count"] is not None
    clear, limit = _distances(claim, settled, decision.diameter)
    states = decision.counterfactuals(tree, clear, limit)
    require(len(states) or clear == limit, "there is no counterfactual at the claimed radius")
    radius = limit if len(states) else None
    best, at_most = (None, radius) if settled else _best(decision, claim["best_counterfactual"])
    require((region is None) == (claim["region"] is None), "a region and its proof go together")
    if region is not None:
        _confirm_region(decision, clear if decision.target is None else 0, claim["region"], region)
    found = {
        "status": "proved" if settled else "unknown",
        "state": world.space.state(decision.seed),
        "action": name_alone(world, decision.policy, decision.seed),
        "freeze": [world.space.names[column] for column in decision.frozen],
        "target": claim["target"],
        "radius": radius,
        "radius_at_least": radius if settled else limit + 1,
        "radius_at_most": at_most,
        "counterfactual_count": len(states) if settled else None,
        "counterfactuals": decision.replayed(states[:LISTED_COUNTERFACTUALS]),
        "best_counterfactual": best,
        "ball": ball_size(decision.whole, limit),
        "region": claim["region"],
    }
    return decision.confirmed(claim, found, _sentences(world.space.text(decision.seed), found), settled)


def _confirm_region(decision: Decision, unchanged: int, claim: Any, proof: Any) -> None:
    """Check the region. A proof with a `bracket` also lists a `part` of it, and the larger lower bound counts."""
    world, whole, keeps = decision.world, decision.whole, decision.keeps
    if "bracket" not in proof:
        return extras.region.confirm_region(world, whole, keeps, unchanged, claim, proof)
    part, shown, bracket = fields(proof, "the region's proof", "part", "proof", "bracket")
    extras.region.confirm_region(world, whole, keeps, unchanged, part, shown)
    rules = [decision.against(decision.action), decision.against(None)]
    least, most = extras.bracket.confirm_bracket(world, whole, keeps, rules, bracket)
    found = {"size": max(least, part["size"]), "size_at_most": most, "complete": False}
    return require_same(claim, part | found, "claim.region")


def _distances(claim: Json, settled: bool, diameter: int) -> tuple[int, int]:
    """The distance within which the claim denies any counterfactual, and the distance that the cover must reach."""
    if not settled:
        least = whole_number(claim["radius_at_least"], "claim.radius_at_least", 1, diameter + 1)
        return least - 1, least - 1
    if claim["radius"] is None:
        return diameter, diameter
    radius = whole_number(claim["radius"], "claim.radius", 1, diameter)
    return radius - 1, radius


def _best(decision: Decision, best: Any) -> tuple[Json | None, int | None]:
    """A counterfactual that need not be the nearest, and its distance."""
    if best is None:
        return None, None
    state = read_state(decision.space, best["state"], "claim.best_counterfactual.state")
    require((state == decision.seed)[decision.frozen].all(), "it moves a frozen factor")
    return decision.replayed(state[None])[0], int(decision.distance(state[None])[0])


def _sentences(state: str, claim: Json) -> list[str]:
    lines, target = [f"At {state} the action is {in_words(claim['action'])}."], claim["target"]
    if claim["freeze"]:
        lines.append(f"Held fixed throughout: {', '.join(claim['freeze'])}.")
    change = "change of action" if target is None else f"state with the action {in_words(target)}"
    nearest = f"The nearest {change} is at distance"
    if claim["status"] == "unknown":
        most = f" and at most {claim['radius_at_most']}" if claim["radius_at_most"] else ""
        lines.append(f"{nearest} at least {claim['radius_at_least']}{most}: bounds only.")
    elif claim["radius"] is None:
        lines.append(f"There is no {change} among the valid states.")
    else:
        count = claim["counterfactual_count"]
        lines.append(f"{nearest} {claim['radius']}; minimal counterfactuals: {count:,}.")
    if (region := claim["region"]) and region["complete"]:
        sizes = f"size {region['size']:,}, boundary {region['boundary']:,}"
        lines.append(f"The region is connected and closed: {sizes}.")
    elif region and "size_at_most" in region:
        lines.append(f"The region's size is from {region['size']:,} to {region['size_at_most']:,}.")
    elif region:
        lines.append(f"The region's size is at least {region['size']:,}.")
    return lines
