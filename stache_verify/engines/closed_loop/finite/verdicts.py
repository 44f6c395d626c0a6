"""From an explored graph to each property's verdict, and the proof that goes with it.

An unfinished graph can show a violation, but no count and no proof.
"""

from dataclasses import replace

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.finite.graph import NO_ACTION, Graph, Moves
from stache_verify.engines.closed_loop.finite.probability import decide_probability
from stache_verify.engines.closed_loop.finite.ranking import NEVER, beyond, ranking
from stache_verify.engines.closed_loop.finite.traces import Paths, shortest_lasso, slowest_path, witness
from stache_verify.kernel.arrays import Array, Ints, Mask, Ranks, distinct, no_limit
from stache_verify.kernel.language.conditions import Condition
from stache_verify.results.proof import Verdict, Witness
from stache_verify.results.status import Status
from stache_verify.runtime.budget import Undecided


def decide(subject: Subject, graph: Graph, prop: Property) -> tuple[Verdict, Json | None]:
    """Raises Undecided if the budget ends, or if the graph is unfinished and shows no violation."""
    if prop.at_least is not None:
        if graph.stopped is not None:
            raise Undecided(graph.stopped)
        moves = _avoiding(subject, graph, prop)
        return decide_probability(graph, moves, prop, _paths_scope(graph), subject.budget)
    verdict, proof = (_always if prop.eventually is None else _eventually)(subject, graph, prop)
    if graph.stopped is None:
        return _with_ends(graph, verdict) if prop.eventually is None and graph.ended.any() else verdict, proof
    if verdict.witness is None:
        raise Undecided(graph.stopped)
    scope = f"Over the first {_states(int((~graph.twin).sum()))} that the policy reaches: {graph.stopped}."
    return replace(verdict, violations=None, scope=scope), None


def witness_among(subject: Subject, graph: Graph, prop: Property, failing: Ranks) -> Witness | None:
    """A witness for one of these states, which are some of a verdict's `failing`."""
    among = np.isin(subject.space.rank(graph.states(np.arange(graph.moves.nodes))), failing)
    return (_always if prop.eventually is None else _eventually)(subject, graph, prop, among)[0].witness


def _ranks(subject: Subject, graph: Graph, nodes: Array) -> Ranks:
    return distinct(subject.space.rank(graph.states(nodes)))


def _always(subject: Subject, graph: Graph, prop: Property, among: Mask | bool = True) -> tuple[Verdict, Json]:
    premise, condition = prop.premise(subject.space, subject.returns), prop.condition(subject.space, subject.returns)
    moves, acting_only = graph.moves, premise.uses_action or condition.uses_action
    relevant = graph.holds(premise, subject) & ((moves.action != NO_ACTION) | (not acting_only))
    broken = premise & ~condition
    bad = graph.holds(broken, subject)
    failing, found = moves.owners(bad) & among, None
    if failing.any():
        path = Paths(moves.adjacency(), np.arange(len(graph.initial))).to_nearest(np.flatnonzero(failing))
        found = witness(subject, graph, moves, path, broken, bad)
    total = int((~graph.ended if acting_only else ~graph.twin).sum())
    scope = f"Over the {_states(total)} {'in which the policy acts' if acting_only else 'that the policy reaches'}"
    if prop.when is not None:
        scope += _narrowed(graph, premise, moves.owners(relevant) & ~graph.twin)
    violations = int((failing & ~graph.twin).sum())
    status = Status.PROVED if found is None else Status.VIOLATED
    verdict = Verdict(prop.name, status, not relevant.any(), violations, witness=found, scope=f"{scope}.")
    return replace(verdict, failing=_ranks(subject, graph, np.flatnonzero(failing))), {}


def _with_ends(graph: Graph, verdict: Verdict) -> Verdict:
    """`always` says nothing of what would follow the end of an episode, so its verdict says when runs end."""
    latest = ranking(graph.moves, graph.ended, no_limit, every_choice=True, every_outcome=True)[: len(graph.initial)]
    first, last = int(graph.depth[graph.ended].min()), None if (latest == NEVER).any() else int(latest.max())
    said = f"Runs can end from step {first:,} on, and some can go on for ever."
    if last is not None:
        said = f"Every run ends by step {last:,}" + (f", the first at step {first:,}." if first < last else ".")
    proved = verdict.status == Status.PROVED
    return replace(verdict, scope=f"{verdict.scope} {said}", until_end=proved, ends_by=last if proved else None)


def _narrowed(graph: Graph, premise: Condition, nodes: Mask) -> str:
    """Words for the reachable states in which `when` holds: how many, and their values."""
    if not nodes.any():
        return "; `when` holds in none"
    ranges = []
    for column, factor in enumerate(graph.noise.space.factors):
        if column in premise.root.columns:
            codes = np.flatnonzero(np.bincount(graph.codes[nodes, column])).tolist()
            if len(codes) > (2 if factor.kind == "numerical" else 8):
                span = f"from {factor.value(codes[0])} to {factor.value(codes[-1])}"
                ranges.append(f"{factor.name} {span if factor.kind == 'numerical' else f'at {len(codes):,} values'}")
            else:
                ranges.append(f"{factor.name} = {' or '.join(str(factor.value(code)) for code in codes)}")
    return f"; `when` holds in {int(nodes.sum()):,}" + (f", with {', '.join(ranges)}" if ranges else "")


def _avoiding(subject: Subject, graph: Graph, prop: Property) -> Moves:
    """The choices that do not meet the goal. An adversary takes no other, so a node with none left counts as a goal."""
    missed = ~prop.condition(subject.space, subject.returns)
    return graph.moves.only(graph.holds(missed, subject) | (missed.uses_action & (graph.moves.action == NO_ACTION)))


def _eventually(subject: Subject, graph: Graph, prop: Property, among: Mask | bool = True) -> tuple[Verdict, Json]:
    moves, tick = _avoiding(subject, graph, prop), no_limit if graph.stopped else subject.budget.tick
    steps = ranking(moves, ~moves.owners(), tick, every_choice=True, every_outcome=True)
    needed, scope = steps[: len(graph.initial)], _paths_scope(graph)
    starts = np.flatnonzero(np.broadcast_to(among, moves.nodes)[: len(needed)])
    failing = _ranks(subject, graph, starts[beyond(needed[starts], prop.within)])
    if (needed != NEVER).all():
        scope += f" The slowest takes {needed.max():,} step{'s' * int(needed.max() != 1)}."
    proof: Json = {"steps": graph.listed(steps), "distance": None}
    if not len(failing):
        return Verdict(prop.name, Status.PROVED, False, 0, scope=scope), proof
    walk, distance = _failing_walk(graph, moves, steps, prop.within, starts)
    found = witness(subject, graph, moves, walk, ~prop.condition(subject.space, subject.returns))
    verdict = Verdict(prop.name, Status.VIOLATED, False, len(failing), witness=found, scope=scope, failing=failing)
    return verdict, proof | {"distance": graph.listed(distance)}


def _failing_walk(
    graph: Graph, moves: Moves, steps: Ints, within: int | None, initial: Array
) -> tuple[list[int], Ints]:
    """The shortest walk that avoids the goal until it ends, loops or runs out of steps.

    Also returns each node's distance from the `initial` nodes, along paths that avoid the goal.
    """
    adjacency = moves.adjacency()
    paths = Paths(adjacency, initial)
    ending = paths.to_nearest(np.flatnonzero(graph.ended & (steps == NEVER)))
    looping = shortest_lasso(adjacency, paths, graph.ended, len(ending) or moves.nodes + 1)
    walk = looping or ending
    if within is not None and not walk:
        walk = slowest_path(moves, steps, int(initial[np.argmax(steps[initial] > within)]), within)
    elif within is not None and len(walk) - bool(looping) > within + 1:
        walk = walk[: within + 1]
    return walk, paths.distance


def _paths_scope(graph: Graph) -> str:
    starts, reached = _states(len(graph.initial), "initial "), _states(int((~graph.twin).sum()))
    return f"Over the paths from {starts}; the policy reaches {reached}."


def _states(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}state{'s' * (count != 1)}"
