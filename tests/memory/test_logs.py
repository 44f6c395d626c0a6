"""Audits and diffs of a log replay the memory along each episode."""

import copy

import numpy as np
import pytest
import torch

from stache_verify import Domain, Factor, audit, check, diff, explain
from stache_verify.claims.numbered_rows import NumberedRows
from stache_verify.kernel import Rejected
from stache_verify.kernel.network.bounds import output_ranges
from stache_verify.runtime.budget import Undecided
from stache_verify.runtime.errors import InputError
from stache_verify.tables.logs import read_log
from tests.memory.support import CHOICE, CONTROL, Passed, episodes_log, subject_of, to_onnx
from tests.memory.test_history import QUICK, radius_after

MODULE = Passed("lstm", 3)
COLUMNS, EPISODES = episodes_log([4, 3])
ROWS = [(rows[:step], rows[step]) for rows in EPISODES for step in range(len(rows))]  # each with its history
OUTPUTS = np.concatenate([MODULE.along(rows) for rows in EPISODES])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return to_onnx(MODULE, tmp_path_factory.mktemp("memory") / "p.onnx", batched=True)


def test_each_rows_bracket_holds_the_sampled_deviation(path):
    log = COLUMNS | dict(zip("abc", OUTPUTS.T, strict=True))
    result = audit(path, CONTROL, states=log, tolerance={"x": 0.05})
    moved = [
        [MODULE.along([*past, np.add(row, [error, 0])])[-1] for error in np.linspace(-0.05, 0.05, 9)]
        for past, row in ROWS
    ]
    sampled, table = np.abs(moved - OUTPUTS[:, None]).max(axis=1), result.context.table
    assert result.log_mismatches == 0 and list(result.findings[0].state) == ["x", "y"]
    assert (sampled <= table.proved).all() and np.allclose(table.found, sampled, atol=1e-4)
    assert (table.proved < 1.2 * sampled + 0.01).all()
    assert audit(path, CONTROL, states=log | {"episode": [0] * 7}, tolerance={"x": 0.05}).log_mismatches == 3


def test_each_rows_radius_is_that_after_its_history(path):
    result = audit(path, CHOICE, states=COLUMNS | {"action": OUTPUTS.argmax(axis=1)}, figures=False)
    radii = [radius_after(past, np.round(4 * row) / 4, MODULE) for past, row in ROWS]
    assert result.log_mismatches == 0 and result.radius_histogram == {r: radii.count(r) for r in radii}


def test_an_audit_on_the_grid_speaks_only_of_the_users_factors(path, tmp_path):
    actions = MODULE.along([[1, 1]] * 3).argmax(axis=1)
    log = {"step": [0, 1, 2], "x": [1] * 3, "y": [1] * 3, "action": np.add(actions, [0, 0, 1]) % 3}
    result = audit(path, CHOICE, states=log)
    result.save_report(tmp_path / "audit.html")
    frame = result.to_frame().sort_values("line")
    assert list(frame["mismatched_lines"]) == ["", "", "3"] and list(frame["x"]) == [1] * 3
    assert "log_row" not in f"{result.to_dict()} {list(frame)} {(tmp_path / 'audit.html').read_text()}"


def test_searches_give_each_row_the_radius_of_its_own_explanation(path, monkeypatch):
    monkeypatch.setattr("stache_verify.runtime.limits.AUDITED_PRODUCT", 1000)
    fine = Domain([Factor.numerical(name, -2, 2, step=0.005) for name in "xy"], actions=3)
    log = {name: column[:3] for name, column in COLUMNS.items()}
    found = audit(path, fine, states=log, figures=False)
    assert found.method == "search" and found.status == "proved"
    for radius, (past, row) in zip(found.to_frame().sort_values("line")["radius"], ROWS, strict=False):
        history = dict(zip("xy", past.T, strict=True)) if len(past) else "none"
        assert radius == explain(path, fine, row, history=history, cross_check=False, **QUICK).radius


def test_no_box_holds_two_rows(path):
    oracle = NumberedRows.of(subject_of(path), read_log(COLUMNS, CONTROL.space)).subject.oracle
    with pytest.raises(Rejected, match="several rows"):
        output_ranges(oracle.wiring(), np.array([[0, 0, 1]]), np.array([[0, 0, 2]]))


def test_a_replay_that_is_cut_short_keeps_the_first_rows(path, monkeypatch):
    subject, left = subject_of(path), iter(range(5))

    def tick():
        if next(left, None) is None:
            raise Undecided("the time is up")

    monkeypatch.setattr(subject.budget, "tick", tick)
    log = NumberedRows.of(subject, read_log(COLUMNS, CONTROL.space)).log
    assert 0 < len(log.values) == len(log.episodes.steps) <= 5 and "the time is up" in log.stopped


def test_a_log_without_episodes_is_refused(path):
    with pytest.raises(InputError, match="`episode`"):
        audit(path, CHOICE, states={"x": [0, 1], "y": [0, 1]}, tolerance={"x": 0.1})


def test_a_diff_counts_the_rows_in_scope_with_the_memory_of_all(path):
    other = Passed("gru", 1)
    changed = OUTPUTS.argmax(axis=1) != np.concatenate([other.along(rows) for rows in EPISODES]).argmax(axis=1)
    result = diff(path, other, CHOICE, states=COLUMNS, when="x > 0", max_changed=0)
    assert 0 < result.changed == changed[COLUMNS["x"] > 0].sum() and list(result.witness.state) == ["x", "y"]
    assert check(result, (path, other), CHOICE).status == "accepted"


def test_a_diff_with_a_policy_that_has_no_memory(path):
    plain = torch.nn.Linear(2, 3)
    moves = np.abs(plain(torch.tensor(np.concatenate(EPISODES)).float()).detach().numpy() - OUTPUTS)
    result = diff(plain, path, CONTROL, states=COLUMNS, action_tolerance=1)
    assert result.changed == (moves > 1).any(axis=1).sum() and result.deviation.at_least == pytest.approx(
        moves.max(), 1e-4
    )
    assert check(result, (plain, path), CONTROL).status == "accepted"


def test_a_diff_with_other_episodes_is_rejected(path):
    policies = (path, lambda obs: MODULE.along([obs])[0])
    same = diff(*policies, CONTROL, states=COLUMNS | {"episode": np.arange(7)}, action_tolerance=0.01)
    assert same.status == "same" and check(same, policies, CONTROL, retrained=True).status == "accepted"
    for key, forged in (
        ("episodes", [[0, 1, 2, 3], [4, 5, 6]]),
        ("episodes", [[0], [1]]),
        ("compared", [0] * 7),
        ("compared", [0, 1]),
    ):
        certificate = copy.deepcopy(same.certificate)
        certificate["proof"][key] = forged
        assert check(certificate, policies, CONTROL).status == "rejected"


def test_a_diff_of_rollouts_replays_both_policies_episodes(shared):
    agent, domain = shared / "cases/exports/recurrent.zip", shared / "cases/domains/cartpole.toml"
    result = diff(agent, agent, agent, domain, over="rollouts", env="CartPole-v1", episodes=2)
    assert result.status == "same" and len(result.certificate["proof"]["episodes"]) == 4
