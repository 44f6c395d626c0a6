"""Whole runs: what is explored, what ends an episode, budgets, and the same bytes twice."""

import pytest

from stache_verify.domains.domain import Domain
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, InternalError
from stache_verify.space.factor import Factor
from stache_verify.tasks import prove as task
from stache_verify.tasks.check.task import check
from stache_verify.tasks.prove import prove
from tests.prove.systems import first, line, ruin

CORRIDOR = line(60, lambda x, _: [(1, x + 1, x == 59)], 0)
SPEC = [
    {"name": "early", "always": "x != 3", "over": "reachable"},
    {"name": "late", "always": "x != 50", "over": "reachable"},
    {"name": "slow", "eventually": "x == 60", "within": 5},
    {"name": "arrives", "eventually": "x == 60"},
    {"name": "surely", "eventually": "x == 60", "at_least": 1},
]
CUT_SHORT = ["violated", "unknown", "violated", "unknown", "unknown"]


def statuses(proof):
    return [verdict.status for verdict in proof.properties]


def test_properties_share_an_exploration_and_give_the_same_bytes(tmp_path):
    for name in "ab":
        (proof := prove(first, CORRIDOR, SPEC)).save_certificate(tmp_path / name)
    assert statuses(proof) == ["violated"] * 3 + ["proved"] * 2
    assert proof.queries == 60 and len(proof.certificate["proof"]["parts"]) == 1
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert any("taken on trust" in text for text in proof.assumptions)


def test_a_spent_budget_keeps_the_violations_found_and_proves_nothing():
    proof = prove(first, CORRIDOR, SPEC, max_queries=20)
    assert statuses(proof) == CUT_SHORT and {verdict.violations for verdict in proof.properties} == {None}
    assert "20 queries" in proof.properties[1].reason
    checked = check(proof, first, CORRIDOR)
    assert checked.status == "accepted" and not checked.proved


def test_a_budget_that_ends_at_once_gives_unknown():
    assert statuses(prove(first, CORRIDOR, SPEC, time=1e-9)) == ["unknown"] * 5


def test_the_limit_on_states_gives_unknown(monkeypatch):
    monkeypatch.setattr(limits, "REACHABLE_STATES", 20)
    assert statuses(prove(first, CORRIDOR, SPEC)) == CUT_SHORT


def test_ctrl_c_while_exploring():
    def impatient(observation):
        if observation[0] == 20:
            raise KeyboardInterrupt
        return 0

    proof = prove(impatient, CORRIDOR, SPEC)
    assert statuses(proof) == CUT_SHORT and proof.properties[1].reason == "interrupted"


def test_ctrl_c_while_checking_leaves_nothing_proved(monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(task, "confirm_part", interrupted)
    assert statuses(prove(first, CORRIDOR, SPEC)) == ["unknown"] * 5


def test_an_engine_that_misses_a_state_is_caught(monkeypatch):
    explore, shorter = task.explore, line(60, lambda x, _: [(1, x + 1, x == 40)], 0)
    monkeypatch.setattr(task, "explore", lambda subject, _, noise: explore(subject, shorter.dynamics, noise))
    with pytest.raises(InternalError, match="x=41 is not listed"):
        prove(first, CORRIDOR, SPEC[1])


def test_only_expressions_without_the_action_see_a_state_entered_by_terminating(caplog):
    spec = [
        {"always": "x < 60", "over": "reachable"},
        {"always": "x < 60 and action == 'go'", "over": "reachable"},
        {"always": "action != 'go'", "when": "x == 60", "over": "reachable"},
        {"eventually": "x == 60 and action == 'go'"},
    ]
    proof = prove(first, CORRIDOR, [entry | {"name": f"p{i}"} for i, entry in enumerate(spec)])
    assert statuses(proof) == ["violated", "proved", "proved", "violated"]
    assert proof.properties[0].witness.action is None and proof.properties[0].witness.terminated
    assert [verdict.vacuous for verdict in proof.properties] == [False, False, True, False]
    assert "'p2' is vacuous" in caplog.text


def test_the_scope_is_given_as_the_grid_has_it():
    proof = prove(first, ruin(9, 4), {"name": "p", "always": "True", "when": "abs(x - 3) < 0.5", "over": "reachable"})
    assert (
        proof.properties[0].scope == "Over the 10 states that the policy reaches; `when` holds in 1, with x = 3. "
        "Runs can end from step 4 on, and some can go on for ever."
    )


def test_dynamics_that_leave_the_grid_are_refused():
    with pytest.raises(InputError, match="never rounded"):
        prove(first, line(3, lambda x, _: [(1, x + 0.5, False)], 0), SPEC[0])


def test_dynamics_that_differ_from_the_real_environment_are_refused():
    factors = [Factor.numerical("x", 0, 15)]
    domain = Domain(factors, "index", actions=4, dynamics=lambda state, _: state, initial={"x": 0}, env="FrozenLake-v1")
    with pytest.raises(InputError, match="differ from the real environment"):
        prove(first, domain, SPEC[0])


def test_a_product_beyond_machine_integers():
    names = [f"f{i}" for i in range(12)]

    def dynamics(state, action):
        return [(0.5, state | {name: state[name] + 1}, 0.0, state[name] == 2) for name in (names[0], names[-1])]

    factors = [Factor.numerical(name, 0, 999) for name in names]
    domain = Domain(factors, actions=1, dynamics=dynamics, initial=dict.fromkeys(names, 0))
    spec = [
        {"name": "a", "always": "f0 < 3", "over": "reachable"},
        {"name": "b", "eventually": "f0 == 3", "at_least": 0.5},
    ]
    safe, likely = prove(first, domain, [entry | {"tolerance": {"f1": 1}} for entry in spec]).properties
    assert (safe.violations, len(safe.witness.trace), likely.status, likely.probability) == (3, 4, "proved", 0.5)


@pytest.mark.parametrize("width", [1, 60])
def test_the_slowest_path_is_counted_in_thin_and_wide_layers(width):
    def dynamics(state, action):
        return [(0.5, {"x": (state["x"] + jump).clip(max=5000 // width), "y": state["y"]}) for jump in (1, 3)]

    def policy(batch):
        return [0] * len(batch)

    dynamics.batched = policy.batched = True
    last = 5000 // width
    factors = [Factor.numerical("x", 0, last), Factor.numerical("y", 1, width)]
    domain = Domain(factors, actions=1, dynamics=dynamics, initial="True")
    spec = [{"name": f"{steps}", "eventually": f"x == {last}", "within": steps} for steps in (last, 10)]
    assert [verdict.violations for verdict in prove(policy, domain, spec).properties] == [0, (last - 10) * width]
