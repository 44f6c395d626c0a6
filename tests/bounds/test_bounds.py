"""Bounded answers against each state asked alone."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, check, explain, load_policy, prove
from stache_verify.engines.bounds.bounder import Bounder
from stache_verify.kernel.network.rounding import FUNCTION_ERROR
from stache_verify.network.float32 import Float32Pass
from tests.worlds import ACTIONS, by_definition, conditions, eager_bounds, network, network_actions, stated, worlds

STYLES = ["plain", "plain", "huge", "cancelling", "tied"]


@st.composite
def networked_worlds(draw):
    world = draw(worlds(most_size=16, most_states=500))
    world.encoding = draw(st.sampled_from(["vector", "vector", "one_hot"]))
    inputs = sum(world.sizes) if world.encoding == "one_hot" else len(world.sizes)
    activation, style = draw(st.sampled_from(["ReLU", "Tanh"])), draw(st.sampled_from(STYLES))
    module = network(draw(st.integers(0, 9999)), inputs, activation, style)
    return world, module, network_actions(module, world)


@given(networked_worlds(), st.data())
def test_a_bounded_radius_is_the_true_one(case, data):
    world, module, table = case
    seed = data.draw(st.sampled_from(world.states))
    target = data.draw(st.sampled_from([None, *(a for a in range(3) if a != table[seed])]))
    frozen = data.draw(st.sets(st.integers(0, len(seed) - 1), max_size=1))
    options = {"target": target, "freeze": [world.names[i] for i in frozen], "region": False, "attribution": False}
    with eager_bounds():
        result = explain(module, world.domain, seed, cross_check=False, **options)
    expected = by_definition(world, table, seed, frozen, target) | {"region": None}
    assert stated(result, expected) == expected
    assert check(result, module).status == "accepted"


@given(networked_worlds(), st.integers(0, 2), st.integers(0, 2), st.data())
def test_a_bounded_property_counts_the_true_violations(case, noise, barred, data):
    world, module, table = case
    text, premise = data.draw(conditions(world.sizes))
    spec = {"name": "p", "when": text, "always": f"action != {ACTIONS[barred]!r}", "noise": noise}
    with eager_bounds():
        result = prove(module, world.domain, [spec], cross_check=False)
    taking = [s for s in world.states if table[s] == barred]
    scope = [s for s in world.states if premise(s)]
    violations = sum(any(world.distance(s, seen) <= noise for seen in taking) for s in scope)
    assert (result.properties[0].violations, result.properties[0].vacuous) == (violations, not scope)
    assert check(result, module).status == "accepted"


def pyramid(at, height):
    """Scores that cross, by `height`, only at one state."""
    module = torch.nn.Sequential(torch.nn.Linear(3, 6), torch.nn.ReLU(), torch.nn.Linear(6, 2))
    signs = torch.cat((torch.eye(3), -torch.eye(3)))
    module.load_state_dict(
        {
            "0.weight": signs,
            "0.bias": -signs @ torch.tensor(at, dtype=torch.float32),
            "2.weight": torch.tensor([[0.0] * 6, [-0.01] * 6]),
            "2.bias": torch.tensor([1.0, 1.0 + height]),
        }
    )
    return module


FINE = Domain([Factor.numerical(name, 0, 2000) for name in "xyz"], actions=2)
QUICK = {"cross_check": False, "attribution": False}


@settings(max_examples=8)
@given(st.tuples(*[st.integers(0, 900)] * 3))
def test_scores_that_cross_by_a_millionth_in_one_state(at):
    result = explain(pyramid(at, 1e-6), FINE, [1000] * 3, region=False, **QUICK)
    assert [tuple(found.state.values()) for found in result.counterfactuals] == [at]
    assert result.ball > 10**7 > 100 * result.queries


def test_scores_that_only_touch_leave_the_whole_space_unchanged():
    result = explain(pyramid([5, 6, 7], 0), FINE, [1000] * 3, **QUICK)
    whole = {"size": 2001**3, "size_at_most": 2001**3, "boundary": 0, "complete": True}
    assert result.radius is None and result.to_dict()["region"] == whole


def test_black_box_uses_no_bounds_and_gives_the_same_answer():
    module = pyramid([980, 990, 1003], 1e-3)
    opaque, bounded = (explain(module, FINE, [1000] * 3, region=False, black_box=b, **QUICK) for b in (True, False))
    assert opaque.certificate["claim"] == bounded.certificate["claim"]
    assert (
        "bounded" not in opaque.context.cells and bounded.context.cells["bounded"] and bounded.queries < opaque.queries
    )


def test_an_anytime_answer_has_its_own_certificate(monkeypatch):
    real, module = Bounder.bound, pyramid([100, 200, 300], 1e-3)

    def interrupted(self, cells, *rest):
        if cells.hi[:, -1].max() > 1000:
            raise KeyboardInterrupt
        return real(self, cells, *rest)

    monkeypatch.setattr(Bounder, "bound", interrupted)
    result = explain(module, FINE, [1000] * 3, **QUICK)
    assert result.status == "unknown" and 100 < result.radius_at_least <= 2400
    assert result.region.size == result.ball > 10**6 and not result.region.complete
    verdict = check(result, module)
    assert verdict.status == "accepted" and not verdict.proved


def test_a_checkpoint_keeps_bounds_too(monkeypatch, tmp_path):
    run = {"policy": pyramid([900, 800, 1000], 1e-3), "domain": FINE, "state": [1000] * 3, "region": False, **QUICK}
    first = explain(**run, checkpoint=tmp_path / "k")
    monkeypatch.setattr(Bounder, "bound", None)
    assert first.context.cells["bounded"] and explain(**run, checkpoint=tmp_path / "k").certificate == first.certificate


def scrambled_scores(nodes, inputs, random):
    """Float32, one addition at a time, in a random order or with the positive terms first."""
    for layer in (node.operation for node in nodes[1:]):
        if layer.name != "affine":
            inputs = layer.evaluate(inputs)
            continue
        terms = inputs[:, None, :] * layer.weight.astype(np.float32)
        terms = np.concatenate(
            (terms, np.broadcast_to(layer.bias.astype(np.float32)[:, None], (*terms.shape[:2], 1))), 2
        )
        terms = np.sort(terms) if random.random() < 0.5 else random.permuted(terms, axis=2)
        inputs = np.cumsum(terms, axis=2, dtype=np.float32)[:, :, -1]
    return inputs


@given(st.integers(0, 9999), st.sampled_from(["ReLU", "Tanh"]), st.sampled_from(STYLES))
def test_the_error_term_covers_any_order_of_summation(seed, activation, style):
    from stache_verify.tasks.common.inputs import prepare

    domain = Domain([Factor.numerical(name, -9, 9) for name in "wxyz"], actions=3)
    read = prepare([load_policy(network(seed, 4, activation, style))], domain, {}).oracle.policy.network
    random = np.random.default_rng(seed)
    inputs = random.uniform(-9, 9, (300, 4)).astype(np.float32)
    reading, other = Float32Pass(read).read(inputs), scrambled_scores(read.nodes, inputs, random)
    assert (np.abs(other.astype(float) - reading.scores) <= 2 * reading.error[:, None]).all()
    assert (other.argmax(axis=1) == reading.actions)[reading.sure].all()
    if (relu := (forward := Float32Pass(read))._last_relu) is not None:
        scores, error = forward._without_inactive(inputs, *relu)
        assert (np.abs(other.astype(float) - scores) <= 2 * error[:, None]).all()
        assert (error <= 1.001 * reading.error).all()


@pytest.mark.parametrize("tanh", [np.tanh, lambda z: torch.tanh(torch.from_numpy(z)).numpy()], ids=["numpy", "torch"])
def test_runtimes_keep_to_the_assumed_error_of_tanh(tanh):
    z = np.linspace(-12, 12, 2_000_001, dtype=np.float32)
    assert np.abs(tanh(z) - np.tanh(z.astype(float))).max() < FUNCTION_ERROR / 2
