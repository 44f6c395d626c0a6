"""`diff` against plain enumeration, by queries and by bounds, finished and cut short."""

import json
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
import torch
import z3
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, InternalError, batched, check, diff
from stache_verify.engines.cover import method
from stache_verify.engines.goals import difference
from tests.diff.support import CONDITIONS, actions, linear, network, tables, worlds

seeds, whens = st.integers(0, 10**6), st.sampled_from(list(CONDITIONS))
PLANE = Domain([Factor.numerical("x", 0, 99_999), Factor.numerical("y", 0, 99_999)], actions=2)


def by_bounds():
    return patch.object(method, "QUERIED_COMPARISON", 0), patch.object(method, "QUERIED_CELL", 3)


def compare(world, old, new, when, **options):
    result = diff(old, new, world.domain, when=when, **options)
    before, after, scope = actions(world, old), actions(world, new), world.scope(when)
    changed = [state for state in scope if before[state] != after[state]]
    assert result.states == len(scope)
    assert result.changed_at_least <= len(changed) <= result.changed_at_most
    assert result.changed in (None, len(changed))
    assert result.status in ("unknown", "changed" if changed else "same")
    if result.status == "changed":
        state = world.codes(result.witness.state)
        assert state in changed
        assert (result.witness.old, result.witness.new) == (before[state], after[state])
    if result.changed is not None:
        assert {(c.old, c.new): c.count for c in result.changes} == Counter((before[s], after[s]) for s in changed)
    for change in result.changes:
        for box in change.code_boxes:
            inside = [s for s in scope if all(any(a <= c <= b for a, b in r) for c, r in zip(s, box.runs, strict=True))]
            assert len(inside) == box.size
            assert {(before[s], after[s]) for s in inside} == {(change.old, change.new)}
    checked = check(json.loads(json.dumps(result.certificate)), (old, new))
    assert (checked.status, checked.proved) == ("accepted", result.status == "same")
    return result, before, after


@given(worlds(), seeds, st.sampled_from([0, 0.05, 0.5]), whens)
def test_queries_agree_with_enumeration(world, seed, share, when):
    result, before, after = compare(world, *tables(world, seed, share), when)
    assert result.changed is not None
    kept = [state for state in world.scope(when) if before[state] == after[state]]
    moves = [(world.radius(before, state), world.radius(after, state)) for state in kept]
    shrank, grew = sum(b < a for a, b in moves), sum(b > a for a, b in moves)
    assert ((result.radii.shrank, result.radii.grew) if result.radii else (0, 0)) == (shrank, grew)


@settings(max_examples=settings().max_examples // 2)
@given(worlds(12), seeds, st.sampled_from([1e-7, 0.02, 0.3]), st.sampled_from([torch.nn.ReLU, torch.nn.Tanh]), whens)
def test_bounds_agree_with_enumeration(world, seed, nudge, activation, when):
    old, new = (network(len(world.sizes), seed, amount, activation) for amount in (0, nudge))
    first, second = by_bounds()
    with first, second:
        assert compare(world, old, new, when)[0].changed is not None


@settings(max_examples=settings().max_examples // 3)
@given(worlds(12), seeds, st.integers(1, 200), whens, st.booleans())
def test_a_run_cut_short_brackets_the_count(world, seed, queries, when, black_box):
    old, new = (network(len(world.sizes), seed, amount) for amount in (0, 0.3))
    first, second = by_bounds()
    with first, second:
        compare(world, old, new, when, max_queries=queries, black_box=black_box)


def test_whole_cells_of_changes_are_counted_without_listing_them():
    old, new = linear([1.0, 0.0], -20_000.5), linear([1.0, 0.0], -70_000.5)
    result = diff(old, new, PLANE)
    assert (result.states, result.changed) == (10**10, 50_000 * 10**5)
    assert result.queries < 10**6
    assert check(result, (old, new)).status == "accepted"
    assert diff(old, new, PLANE, when="x <= 20000 or x > 70000").status == "same"


def test_without_a_budget_counting_stops_once_a_change_is_known(monkeypatch, caplog):
    monkeypatch.setattr(difference, "PATIENCE_STATES", 1000)
    old, new = batched(lambda seen: (seen[:, 0] > 90_000).astype(int)), batched(lambda seen: np.zeros(len(seen), int))
    with caplog.at_level("INFO", "stache_verify"):
        result = diff(old, new, PLANE, max_changed=0.5)
    assert "Each state is queried" in caplog.text
    assert (result.status, result.changed, result.outcome) == ("changed", None, "unknown")
    assert result.changed_at_least > 1
    assert "--time" in result.reason
    assert check(result, (old, new)).status == "accepted"


def test_equal_pinned_hashes_need_no_query_but_functions_do():
    assert diff(linear([1.0, -1.0], 0.0), linear([1.0, -1.0], 0.0), PLANE).queries == 0

    def following(box):
        return lambda seen: box[0]

    result = diff(following([0]), following([1]), Domain([Factor.numerical("x", 0, 3)], actions=2))
    assert len({policy["sha256"] for policy in result.certificate["policies"]}) == 1
    assert result.changed == 4


def test_the_solver_carries_weight(monkeypatch):
    arguments = linear([1.0, 0.0], -5.5), linear([2.0, 0.0], -11.0), PLANE
    monkeypatch.setattr(z3.Solver, "check", lambda self: z3.unknown)
    monkeypatch.setattr(z3.Solver, "reason_unknown", lambda self: "stubbed")
    assert diff(*arguments, when="x < 9 and y < 9").status == "unknown"
    monkeypatch.setattr(z3.Solver, "check", lambda self: z3.unsat)
    with pytest.raises(InternalError):
        diff(*arguments, when="x < 9 and y < 9")
