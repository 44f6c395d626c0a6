"""The gates tell a good retraining from a bad one."""

from importlib import resources
from types import SimpleNamespace
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO

from stache_verify import Domain, Factor, InputError, check, diff
from stache_verify.results.proof import Verdict
from stache_verify.results.status import Status
from tests.diff.support import command, corridor, walker, write_line

CARTPOLE = Domain(
    [
        Factor.numerical("x", -2.4, 2.4, 0.6),
        Factor.numerical("velocity", -2, 2, 0.5),
        Factor.numerical("angle", -0.2, 0.2, 0.02),
        Factor.numerical("spin", -2, 2, 0.25),
    ],
    actions=["left", "right"],
)
CATCHES = {
    "name": "catches a leaning pole",
    "when": "angle >= 0.1 and spin >= -0.25 and abs(x) < 1 and abs(velocity) < 1",
    "always": "action == 'right'",
}


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    """PPO taught to imitate a linear controller; the same after more PPO steps; and that with its angle input cut."""
    folder, env = tmp_path_factory.mktemp("agents"), gymnasium.make("CartPole-v1")
    model = PPO("MlpPolicy", env, n_steps=128, n_epochs=2, learning_rate=1e-4, seed=0, policy_kwargs={"net_arch": [16]})
    seen = torch.randn(1024, 4) * torch.tensor([1.0, 1.0, 0.1, 0.5])
    taught = (seen @ torch.tensor([0.3, 0.6, 12.0, 2.0]) > 0).long()
    optimiser = torch.optim.Adam(model.policy.parameters(), 0.05)
    for _ in range(150):
        optimiser.zero_grad()
        (-model.policy.get_distribution(seen).log_prob(taught).mean()).backward()
        optimiser.step()
    model.save(folder / "old.zip")
    model.learn(256).save(folder / "tuned.zip")
    with torch.no_grad():
        model.policy.mlp_extractor.policy_net[0].weight[:, 2] = 0
    model.save(folder / "blind.zip")
    return folder


@pytest.mark.parametrize(("name", "outcome"), [("tuned", "passed"), ("blind", "failed")])
def test_each_gate_passes_a_light_fine_tune_and_stops_a_blinded_agent(agents, name, outcome):
    pair = agents / "old.zip", agents / f"{name}.zip"
    limits = {"spec": [CATCHES], "max_changed": 0.05, "max_return_drop": 25}
    result = diff(*pair, CARTPOLE, over="rollouts", env="CartPole-v1", episodes=2, **limits)
    assert result.returns.old == 500
    assert result.properties[0].old == "proved"
    assert [gate.status for gate in result.gates] == [outcome] * 3
    assert result.passed == (name == "tuned")
    assert check(result, pair).status == "accepted"
    assert diff(*pair, CARTPOLE).status == "changed"  # without gates, both would be stopped


def test_an_onnx_export_acts_like_its_zip(tmp_path):
    pytest.importorskip("onnxruntime")
    saved = str(resources.files("stache_verify") / "data" / "taxi-dqn.zip")
    scores = DQN.load(saved, device="cpu").q_net.q_net

    def exported(name):
        example = torch.zeros(1, scores[0].in_features)
        torch.onnx.export(scores, (example,), tmp_path / name, dynamo=False)
        return tmp_path / name

    with pytest.warns(DeprecationWarning):
        faithful = exported("faithful.onnx")
        with torch.no_grad():
            scores[-1].bias[0] += 1
        faulty = exported("faulty.onnx")
    result = diff(saved, faithful, "Taxi-v4")
    assert (result.status, result.states, result.queries) == ("same", 500, 1000)
    assert check(result, (saved, faithful)).proved
    assert diff(saved, faulty, "Taxi-v4").status == "changed"


@pytest.mark.parametrize(
    ("old", "new", "trend", "outcome"),
    [
        ("proved", "proved", "kept", "passed"),
        ("proved", "violated", "broke", "failed"),
        ("proved", "unknown", "unknown", "unknown"),
        ("violated", "proved", "fixed", "passed"),
        ("violated", "unknown", "unknown", "unknown"),
        ("unknown", "proved", "unknown", "passed"),
    ],
)
def test_the_gate_of_a_property(monkeypatch, old, new, trend, outcome):
    proofs = (SimpleNamespace(properties=[Verdict("p", Status(status))], assumptions=()) for status in (new, old))
    monkeypatch.setattr("stache_verify.tasks.diff.properties.prove_properties", lambda *_: next(proofs))
    result = diff(walker(), walker(x0=1), corridor(), spec=[{"name": "p", "always": "x >= 0"}], figures=False)
    assert (result.properties[0].trend, result.outcome) == (trend, outcome)


def test_an_inverted_policy_does_not_pass_a_rule_over_the_reals():
    domain = Domain([Factor.numerical("x", 0, 1, 0.125)], actions=2)
    rule = [{"name": "p", "always": "action == 1", "over": "reals"}]
    old, inverted = torch.nn.Linear(1, 2), torch.nn.Linear(1, 2)
    for net, sign in ((old, 1), (inverted, -1)):
        net.load_state_dict({"weight": sign * torch.tensor([[0.0], [1]]), "bias": sign * torch.tensor([0.1, 0])})
    result = diff(old, inverted, domain, spec=rule, figures=False)
    assert (result.properties[0].old, result.properties[0].new, result.passed) == ("violated", "violated", False)


@pytest.mark.parametrize(("limit", "outcome"), [(None, "unknown"), (0, "unknown"), (0.25, "passed")])
def test_rows_that_were_not_compared_may_have_changed(limit, outcome):
    line, table = Domain([Factor.numerical("x", 0, 3)], actions=2), np.zeros(4, int)
    assert diff(table, table, line, states=[[0], [1], [2], [9]], max_changed=limit).outcome == outcome


@pytest.mark.parametrize("states", [None, np.arange(101.0)[:, None]])
def test_near_ties_tell_a_nudged_boundary_from_an_inverted_policy(states):
    def leaning(slope, middle):
        return lambda observation: np.array([0, slope * (observation[0] - middle)])

    def ties(old, new):
        line = Domain([Factor.numerical("x", 0, 100)], actions=2)
        return diff(old, new, line, states=states, max_changed=0.5, figures=False)

    nudged = ties(leaning(1, 49.5), leaning(1, 51.5))
    assert (nudged.near_ties.count, nudged.near_ties.looked_at) == (2, 2)
    assert "2 of the changes (100%) fell within a near tie" in nudged.gates[0].detail
    assert 4 <= ties(leaning(1, 49.5), leaning(-1, 49.5)).near_ties.count <= 6  # a tenth of a median lead of 25
    assert ties(lambda o: 0, leaning(1, 51.5)).near_ties is None


@pytest.mark.parametrize(("limit", "outcome"), [(0.3, "passed"), ("30%", "passed"), (0.29999, "failed"), (0, "failed")])
def test_the_share_is_compared_exactly(limit, outcome):
    assert diff(walker(), walker(x0=1, x1=1, x2=1), corridor(), max_changed=limit).outcome == outcome


@pytest.mark.parametrize(
    "gate", [{}, {"max_changed": 0.1}, {"spec": [{"name": "acts", "always": "action >= 0"}]}, {"max_return_drop": 1}]
)
@pytest.mark.parametrize("over", ["valid", "reachable", "rollouts"])
def test_an_empty_scope_is_refused_whatever_the_gate(gate, over):
    with pytest.raises(InputError, match="nothing would be compared"):
        diff(np.zeros(16, int), np.ones(16, int), "FrozenLake-v1", over=over, when="row > 9", episodes=2, **gate)


def test_unfinished_episodes_pass_no_gate():
    table = np.zeros(16, int)
    assert diff(table, table, "FrozenLake-v1", max_return_drop=1, max_queries=5).outcome == "unknown"


def test_the_command_exits_by_its_gates(tmp_path, monkeypatch, capfd):
    write_line(tmp_path, old=5, good=6, bad=3)
    monkeypatch.chdir(tmp_path)

    def gate(new, *options):
        status, printed = command(capfd, "diff", "old.npy", new, "--domain", "line.toml", "--junit", "j.xml", *options)
        return status, [case[0].tag for case in ElementTree.parse("j.xml").iter("testcase")], printed

    assert gate("old.npy")[:2] == (0, ["system-out"])
    status, tags, printed = gate("good.npy", "-o", "diff.json")
    assert (status, tags) == (1, ["failure"])
    assert "x=5: high → low" in printed
    assert command(capfd, "check", "diff.json", "--policy", "old.npy", "--policy", "good.npy")[0] == 0
    assert gate("good.npy", "--spec", "rule.toml", "--max-changed", "0.1")[:2] == (0, ["system-out"] * 2)
    status, tags, found = gate("bad.npy", "--spec", "rule.toml", "--max-changed", "0.5", "--json")
    assert (status, tags, found["properties"][0]["new"]) == (1, ["failure", "system-out"], "violated")
    assert gate("good.npy", "--max-changed", "0.5", "--max-queries", "2")[:2] == (3, ["error"])
    assert "Over training" in gate("good.npy", "bad.npy")[2]
    assert command(capfd, "diff", "old.npy", "--domain", "line.toml")[0] == 2
