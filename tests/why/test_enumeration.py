"""`why` against every subset, and what it still says when it is cut short."""

import json
import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, InputError, batched, check, why
from stache_verify.engines.goals.sufficiency import CoverEffort, Surroundings, Trial
from stache_verify.engines.reasons import search
from stache_verify.kernel.kinds.reasons import settle_every_set
from stache_verify.runtime.errors import InternalError
from tests.why.reference import reasons_by_definition, subsets
from tests.worlds import World, black_box, eager_bounds, network, network_actions, stated, tables, worlds

REACHES = st.sampled_from([None, 1, 2, 0])
FEWER = settings(max_examples=settings().max_examples // 2)


def accepted(result, policy, domain):
    verdict = check(json.loads(json.dumps(result.certificate)), policy, domain)
    assert verdict.status == "accepted", verdict.reason
    return verdict


def asked(policy, domain, seed, **options):
    return why(policy, domain, list(seed), attribution=False, **options)


@FEWER
@given(st.data(), worlds(most_size=7), REACHES)
def test_a_black_box(data, world, reach):
    table, seed = data.draw(tables(world)), data.draw(st.sampled_from(world.states))
    policy, expected = (
        black_box(world, table),
        reasons_by_definition(world, lambda s: table[s] != table[seed], seed, reach),
    )
    result = asked(policy, world.domain, seed, reach=reach)
    assert stated(result, expected) == expected
    assert accepted(result, policy, world.domain).proved


@FEWER
@given(st.data(), worlds(most_size=7), REACHES, st.integers(0, 99), st.sampled_from(["vector", "one_hot"]))
def test_a_network_by_bounds(data, world, reach, weights, encoding):
    world, seed = replace(world, encoding=encoding), data.draw(st.sampled_from(world.states))
    module = network(weights, sum(world.sizes) if encoding == "one_hot" else len(world.sizes))
    table = network_actions(module, world)
    expected = reasons_by_definition(world, lambda state: table[state] != table[seed], seed, reach)
    with eager_bounds():
        result = asked(module, world.domain, seed, reach=reach)
    assert stated(result, expected) == expected
    assert accepted(result, module, world.domain).proved


@pytest.mark.parametrize("weights", [0, 3])
@pytest.mark.parametrize(
    "returns", [{"actions": {"steer": 2, "pedal": 2}}, {"controls": ["a", "b", "c", "d"]}], ids=str
)
def test_heads_and_controls(returns, weights):
    world, seed = World(["numerical", "cyclic", "numerical"], [7, 9, 6], None, lambda _: True), (3, 0, 2)
    domain, module = Domain(world.domain.space.factors, "vector", **returns), network(weights, 3, outputs=4)
    with torch.no_grad():
        outputs = {state: module(torch.tensor([state], dtype=torch.float32))[0].numpy() for state in world.states}

    def changes(state):
        if "controls" in returns:
            return np.abs(outputs[state] - outputs[seed]).max() > 1.5
        return (outputs[state].reshape(2, 2).argmax(axis=1) != outputs[seed].reshape(2, 2).argmax(axis=1)).any()

    expected = reasons_by_definition(world, changes, seed, 2)
    with eager_bounds():
        result = asked(module, domain, seed, reach=2, action_tolerance=1.5 if "controls" in returns else None)
    assert stated(result, expected) == expected
    assert result.contrastive and result.context.cells_bounded
    assert accepted(result, module, domain).proved
    assert check(result, module, domain, retrained=True).proved


@pytest.mark.parametrize("attacked", [True, False], ids=["attacked", "refuted only by bounds"])
@pytest.mark.parametrize("weights", [1, 3])
def test_sets_that_are_bounded_together(monkeypatch, weights, attacked):
    world, seed, module = World(["numerical"] * 7, [3] * 7, None, lambda _: True), (1,) * 7, network(weights, 7)
    table, batches, together = network_actions(module, world), [], Trial.cover_unsplit
    expected = reasons_by_definition(world, lambda state: table[state] != table[seed], seed)
    monkeypatch.setattr(Trial, "cover_unsplit", lambda trial, sets: batches.append(sets) or together(trial, sets))
    monkeypatch.setattr(search, "_LONG", 0)
    if not attacked:
        monkeypatch.setattr(Surroundings, "suspects", lambda around, sets, start: start[None][:0])
    with eager_bounds():
        result = asked(module, world.domain, seed)
    assert stated(result, expected) == expected
    assert max(map(len, batches)) > 2
    assert accepted(result, module, world.domain).proved


def test_a_checkpoint_keeps_attacks_and_batches(tmp_path):
    world, module = World(["numerical"] * 7, [3] * 7, None, lambda _: True), network(1, 7)
    with eager_bounds():
        whole = asked(module, world.domain, [1] * 7, checkpoint=tmp_path / "work")
        resumed = asked(module, world.domain, [1] * 7, checkpoint=tmp_path / "work", time=1e-9)
    assert whole.context.cells_bounded and not resumed.context.cells_bounded
    assert (resumed.status, resumed.certificate) == ("proved", whole.certificate)


def _rare_changes(weights):
    world = World(["numerical"] * 5, [3] * 5, None, lambda _: True)
    table = (np.random.default_rng(weights).random(world.sizes) < 0.04).astype(int)
    table[1, 1, 1, 1, 1] = 0
    return world, black_box(world, table), reasons_by_definition(world, table.__getitem__, (1,) * 5)


@pytest.mark.parametrize("most", [1, 20, 45, 70])
def test_what_is_listed_when_the_budget_ends_is_minimal(most):
    world, policy, expected = _rare_changes(most)
    result = asked(policy, world.domain, [1] * 5, max_queries=most)
    assert (result.status, result.complete, result.irrelevant) == ("unknown", False, ())
    for kind in ("sufficient", "contrastive", "necessary"):
        assert all(found in expected[kind] for found in result.to_dict()[kind])
    held = result.sufficient[0] if result.sufficient else result.best_sufficient
    assert any(set(least) <= set(held) for least in expected["sufficient"])
    assert not accepted(result, policy, world.domain).proved


@pytest.mark.parametrize("states", [0, 3, 9])
def test_sets_that_are_put_off_are_decided_later(states):
    world, policy, expected = _rare_changes(states)
    with mock.patch.object(search, "SHORT", CoverEffort(0, states)):
        assert stated(asked(policy, world.domain, [1] * 5), expected) == expected


def test_a_black_box_beyond_listing_is_unknown_with_a_remedy_that_works():
    domain = Domain([Factor.numerical(name, 0, 9999) for name in "abc"], actions=2)
    policy = batched(lambda rows: (rows[:, 0] > 5001).astype(int))
    result = asked(policy, domain, [5000] * 3)
    assert (result.status, result.contrastive, result.best_sufficient) == ("unknown", (("a",),), ("a", "c"))
    assert "--reach" in result.reason
    assert asked(policy, domain, [5000] * 3, reach=5).sufficient == (("a",),)


def test_a_long_search_has_a_minimal_sufficient_set_early():
    """Any five of the twelve switches change the action, so there are 792 contrastive sets, and 495 sufficient."""
    domain = Domain([Factor.numerical(f"f{i}", 0, 1) for i in range(12)], actions=2)

    def stop_early(text):
        if (tried := re.match(r"reasons: (\d+) sets", text)) and int(tried[1]) > 70:
            raise KeyboardInterrupt

    result = asked(batched(lambda rows: (rows.sum(axis=1) >= 5).astype(int)), domain, [0] * 12, progress=stop_early)
    assert (result.reason, {len(held) for held in result.sufficient}) == ("interrupted", {8})


def test_a_checkpoint_resumes(tmp_path):
    world, module = World(["numerical"] * 3, [6] * 3, None, lambda _: True), network(4, 3)
    whole = asked(module, world.domain, [2, 2, 2])
    first = asked(module, world.domain, [2, 2, 2], checkpoint=tmp_path / "work", max_queries=whole.queries // 2)
    second = asked(module, world.domain, [2, 2, 2], checkpoint=tmp_path / "work")
    assert (first.status, first.queries + second.queries) == ("unknown", whole.queries)
    assert second.certificate == whole.certificate


@pytest.mark.parametrize("hashed", [True, False], ids=["a network", "a function"])
def test_a_checkpoint_keeps_the_decided_sets_whatever_the_next_budget(tmp_path, hashed):
    world, module = World(["numerical"] * 3, [6] * 3, None, lambda _: True), network(4, 3)
    policy = module if hashed else lambda seen: int(seen[0] + seen[1] > 5)
    whole = asked(policy, world.domain, [2, 2, 2], checkpoint=tmp_path / "work")
    resumed = asked(policy, world.domain, [2, 2, 2], checkpoint=tmp_path / "work", time=1e-9)
    assert (resumed.status, resumed.certificate) == ("proved", whole.certificate)
    for other in ({"state": [2, 2, 3]}, {"state": [2, 2, 2], "reach": 1}):
        assert why(policy, world.domain, **other, checkpoint=tmp_path / "work", time=1e-9).status == "unknown"


def test_a_false_cover_in_a_checkpoint_is_not_believed(tmp_path, monkeypatch):
    world, module = World(["numerical"] * 3, [6] * 3, None, lambda _: True), network(4, 3)
    with monkeypatch.context() as patch, pytest.raises(InternalError):
        patch.setattr("stache_verify.engines.reasons.search.Trial.cover", lambda _: [["outside"]])
        asked(module, world.domain, [2, 2, 2], checkpoint=tmp_path / "work")
    with pytest.raises(InternalError, match="checker rejects"):
        asked(module, world.domain, [2, 2, 2], checkpoint=tmp_path / "work")


@pytest.mark.parametrize("reach", [-1, 1.5, "2", True])
def test_a_bad_reach_is_refused(reach):
    with pytest.raises(InputError, match="whole number of steps"):
        why(lambda _: 0, "Taxi-v4", [0, 1, 2, 1], reach=reach)


@given(*[st.lists(st.frozensets(st.integers(0, 4), min_size=1, max_size=3), max_size=8)] * 2)
def test_the_kernel_finds_any_set_that_is_not_settled(sufficient, contrastive):
    def settled(held, sufficient):
        return any(own <= held for own in sufficient) or any(not own & held for own in contrastive)

    missing = [frozenset(held) for held in subsets(5) if not settled(held, sufficient)]
    assert settle_every_set(sufficient, contrastive, lambda: None) == (not missing)
    assert settle_every_set(sufficient + missing, contrastive, lambda: None)
    assert settle_every_set(sufficient + missing[1:], contrastive, lambda: None) == (not missing)
