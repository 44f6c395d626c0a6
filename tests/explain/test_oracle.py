"""Faulty policies, near ties, budgets and checkpoints."""

import numpy as np
import pytest

from stache_verify import Domain, Factor, InputError, batched, check, explain
from tests.worlds import corner, moat_domain

CUBE = Domain([Factor.numerical(name, 0, 30) for name in "xyz"], actions=2)


def coin(_):
    return int(np.random.default_rng().integers(2))


def offline(seen):
    if seen[0] >= 3:
        raise RuntimeError("sensor offline")
    return 0


@pytest.mark.parametrize(
    ("policy", "says"),
    [
        (coin, "not deterministic"),
        (offline, "sensor offline"),
        (lambda seen: [1.0, np.nan if seen[0] >= 3 else 0.0], "NaN"),
        (lambda _: 7, "7"),
        (lambda _: [0.0, 1.0, 2.0], "3"),
        (batched(lambda seen: (seen[:, 0] > seen[:, 0].mean()).astype(int)), "in a batch"),
    ],
)
def test_a_faulty_policy_is_refused(policy, says):
    with pytest.raises(InputError, match=says):
        explain(policy, moat_domain(), "2,2")


def test_a_near_tie_is_settled_by_the_row_alone():
    @batched
    def policy(seen):  # at x = 2 the last bits favour "go" only when the row is alone
        go = np.where(seen[:, 0] == 2, 1 + (1e-7 if len(seen) == 1 else -1e-7), 0.0)
        return np.column_stack((np.ones(len(seen)), go))

    result = explain(policy, moat_domain(), "0,0", region=False)
    assert result.radius == 2 and result.near_ties >= 1


def test_a_policy_that_writes_into_its_input_does_no_harm():
    @batched
    def policy(seen):
        seen -= 4
        return (seen[:, 0] >= 0).astype(int)

    assert explain(policy, moat_domain(), "0,0").radius == 4


def far_corner(interrupt_at=None):
    asked = []

    @batched
    def policy(seen):
        asked.append(len(seen))
        if interrupt_at is not None and sum(asked) > interrupt_at and len(seen) > 1 and not asked.count(-1):
            asked.append(-1)
            raise KeyboardInterrupt
        return (seen.sum(axis=1) >= 25).astype(int)

    return policy


def test_ctrl_c_reports_the_bounds_reached():
    policy = far_corner(interrupt_at=1000)
    result = explain(policy, CUBE, [0, 0, 0])
    assert (result.status, result.reason, result.radius) == ("unknown", "interrupted", None)
    assert 5 < result.radius_at_least <= 25 and result.region.size == result.ball
    assert check(result, policy).status == "accepted"


@pytest.fixture
def policy_file(tmp_path):
    path = tmp_path / "p.py"
    path.write_text("def far(seen):\n    return int(seen.sum() >= 14)\n\n\ndef other(seen):\n    return 0\n")
    return path


def test_a_checkpoint_resumes_without_repeating_work(policy_file, tmp_path):
    run = {"policy": f"{policy_file}:far", "domain": CUBE, "state": [0, 0, 0], "region": False}
    whole = explain(**run)
    parts = [explain(**run, checkpoint=tmp_path / "k", max_queries=300) for _ in range(-(-whole.queries // 300))]
    assert parts[0].status == "unknown" and parts[-1].status == "proved"
    assert sum(part.queries for part in parts) == whole.queries
    assert parts[-1].certificate == whole.certificate


def test_a_checkpoint_survives_a_kill_at_any_moment(policy_file, tmp_path):
    run = {"policy": f"{policy_file}:far", "domain": CUBE, "state": [0, 0, 0], "region": False, "cross_check": False}
    whole = explain(**run, checkpoint=tmp_path / "k")
    data = (tmp_path / "k").read_bytes()
    start = data.index(b"\n") + 1
    flipped = data[:-4] + bytes([data[-4] ^ 1]) + data[-3:]
    for left in (b"", *(data[:end] for end in (start, start + 3, start + 30, len(data) // 2, len(data) - 1)), flipped):
        (tmp_path / "k").write_bytes(left)
        assert explain(**run, checkpoint=tmp_path / "k").certificate == whole.certificate
        assert explain(**run, checkpoint=tmp_path / "k").queries == 0


def test_a_checkpoint_refuses_another_policy_domain_or_file(policy_file, tmp_path):
    explain(f"{policy_file}:far", CUBE, [0, 0, 0], checkpoint=tmp_path / "k", max_queries=50)
    before = (tmp_path / "k").read_bytes(), policy_file.read_bytes()
    with pytest.raises(InputError, match="another policy"):
        explain(f"{policy_file}:other", CUBE, [0, 0, 0], checkpoint=tmp_path / "k")
    with pytest.raises(InputError, match="another domain"):
        explain(f"{policy_file}:far", moat_domain(), [0, 0], checkpoint=tmp_path / "k")
    with pytest.raises(InputError, match="not a checkpoint"):
        explain(corner, moat_domain(), [0, 0], checkpoint=policy_file)
    assert before == ((tmp_path / "k").read_bytes(), policy_file.read_bytes())


def test_rounding_a_state_is_announced_and_warned_of(caplog):
    caplog.set_level("INFO")
    domain = Domain([Factor.numerical("x", 0, 1, 0.25)], actions=2)
    assert explain(lambda seen: int(seen[0] > 0.55), domain, [0.6]).state == {"x": 0.5}
    assert "x 0.6 → 0.5" in caplog.text and "Rounding changes the action" in caplog.text
