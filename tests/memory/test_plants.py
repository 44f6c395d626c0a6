"""A policy with memory in closed loop with a plant."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, check, prove
from stache_verify.checker.adapter import own_world
from stache_verify.claims.property import load_properties
from stache_verify.kernel import Rejected
from stache_verify.kernel.plant.witness import confirm_run
from tests.memory.support import Passed, subject_of, to_onnx

FACTORS = [Factor.numerical(name, -2, 2, real=True) for name in "xy"]
START = {"x": [0.4, 0.5], "y": [-0.05, 0.05]}
NEXT = {"x": "0.8 * x + 0.1 * y", "y": "0.7 * y + 0.2 * u"}
STEPS = 6


def domain_of(kind):
    if kind == "actions":
        return Domain(FACTORS, actions=3, plant={"initial": START, "let": {"u": "action - 1"}, "next": NEXT})
    equations = {"rates": {"x": "-x", "y": "u"}, "period": 0.25} if kind == "rates" else {"next": NEXT}
    return Domain(FACTORS, controls=["u", "v", "w"], plant={"initial": START, **equations})


def run(module, kind, start, errors=(0,) * STEPS):
    """The states of one run, by the module itself and the plant's solution."""
    states, seen = [np.array(start)], []
    for error in errors:
        (x, y), seen = states[-1], [*seen, states[-1] + np.array([error, 0])]
        outputs = module.along(seen)[-1]
        u = outputs.argmax() - 1 if kind == "actions" else outputs[0]
        states.append(
            np.array([x * np.exp(-0.25), y + 0.25 * u] if kind == "rates" else [0.8 * x + 0.1 * y, 0.7 * y + 0.2 * u])
        )
    return np.array(states)


def highest(module, kind):
    corners = [(x, y) for x in np.linspace(*START["x"], 3) for y in np.linspace(*START["y"], 3)]
    return max(np.abs(run(module, kind, corner)[:, 1]).max() for corner in corners)


def spec(limit, **more):
    return [{"name": "p", "always": f"abs(y) <= {limit}", "over": "reachable", "within": STEPS} | more]


@pytest.mark.parametrize(("kind", "layer"), [("controls", "gru"), ("actions", "lstm"), ("rates", "rnn")])
def test_sampled_runs_stay_in_the_proved_sets(tmp_path, kind, layer):
    module, domain = Passed(layer, 1), domain_of(kind)
    path, limit = to_onnx(module, tmp_path / "p.onnx", batched=True), highest(module, kind)
    result = prove(path, domain, spec(1.2 * limit, tolerance={"x": 0.01}))
    assert result.status == "proved" and check(result, path).status == "accepted"
    low, high = (ends[:: (len(ends) - 1) // STEPS] for ends in result.properties[0].scene.tube)

    @settings(max_examples=15)
    @given(st.tuples(*(st.floats(*ends) for ends in START.values())), st.tuples(*[st.floats(-0.01, 0.01)] * STEPS))
    def test(start, errors):
        states = run(module, kind, start, errors)
        assert ((low <= states) & (states <= high)).all()

    test()
    broken = prove(path, domain, spec(0.9 * limit))
    assert broken.status == "violated" and check(broken, path).status == "accepted"
    trace = [[step.state[name] for name in "xy"] for step in broken.properties[0].witness.trace][:-1]
    np.testing.assert_allclose(trace, run(module, kind, trace[0])[: len(trace)], atol=1e-5)


class Patient(torch.nn.Module):
    """It stands still until it has waited for five steps."""

    def __init__(self, waited=0.0):
        super().__init__()
        self.register_buffer("waited", torch.full((1, 1), waited))

    def forward(self, obs):
        self.waited = self.waited + 1 + 0 * obs[:, :1]
        return (self.waited - 5).relu()


STILL = Domain(FACTORS, controls=["u"], plant={"initial": {"x": 0, "y": 0}, "next": {"x": "x + u", "y": "y"}})


def test_a_certificate_for_another_first_memory_is_rejected():
    stays, policies = spec(0, always="x <= 0.5", within=5), (Patient(), Patient(2.0))
    proved, broken = (prove(policy, STILL, stays).certificate for policy in policies)
    assert (proved["claim"]["status"], broken["claim"]["status"]) == ("proved", "violated")
    assert "hashes differ" in check(proved, policies[1]).reason
    assert "may fail" in check(proved | {"policies": broken["policies"]}, policies[1]).reason
    assert "acts otherwise" in check(broken | {"policies": proved["policies"]}, policies[0]).reason
    lattice = {"centre": [0, 0], "edges": [[1, 0], [0, 1]], "stride": 1}
    proved["proof"]["parts"][0]["proofs"][0] |= {"method": "sweep", "lattice": lattice}
    assert "does not hold the policy's memory" in check(proved, policies[0]).reason


def test_a_repeated_state_is_no_loop_while_the_memory_changes():
    arrives = [{"name": "p", "eventually": "x >= 0.5"}]
    result = prove(Patient(), STILL, arrives)
    assert result.status == "proved" and result.properties[0].steps == 6
    step = {"state": {"x": 0.0, "y": 0.0}, "action": {"u": 0.0}, "seen": None}
    witness = step | {"trace": [step | {"disturbance": None}], "loop": 0, "terminated": False}
    subject = subject_of(Patient(), STILL)
    with pytest.raises(Rejected, match="loop that shows nothing"):
        confirm_run(own_world(subject), load_properties(arrives)[0].on_plant(STILL.plant), witness)


def test_a_claim_for_all_time_is_left_open_with_a_remedy():
    (verdict,) = prove(
        Patient(-1e6), STILL, [{"name": "p", "always": "x <= 1", "over": "reachable"}], max_queries=2000
    ).properties
    assert verdict.status == "unknown" and "Give `within`." in verdict.advice
