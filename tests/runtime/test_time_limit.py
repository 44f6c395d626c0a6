"""How `--time` is spent: on every property, and on the check of a search that it cuts short."""

import json
import re
from fractions import Fraction
from itertools import product

import h5py
import numpy as np
import pytest
import torch

from stache_verify import Domain, Factor, attribute, audit, check, diff, prove
from stache_verify.runtime import budget
from stache_verify.runtime.budget import Budget, Undecided
from stache_verify.runtime.overwrites import sparing_inputs
from stache_verify.runtime.turns import in_turns
from stache_verify.tasks.common.inputs import one_task, start_budget
from tests.runtime.test_long_runs import HUGE, never

PLANE = Domain([Factor.numerical(name, -1, 1, 0.1) for name in "xy"], actions=2)


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a test adds to it."""
    now = [0.0]
    monkeypatch.setattr(budget.time, "monotonic", lambda: now[0])
    return now


def jobs_that_take(seconds, limit, clock):
    """Which of these jobs finish, if each turn starts from nothing."""
    spent = Budget(limit)

    def job(needed):
        taken = min(needed, max(spent.seconds_left, 0))
        clock[0] += taken + 1e-6
        spent.share_done = taken / needed
        return taken == needed

    return in_turns(spent, [lambda needed=needed: job(needed) for needed in seconds], bool)


@pytest.mark.parametrize(
    ("seconds", "finished"),
    [
        ([1e9, 1, 1], [False, True, True]),
        ([50, 1, 1], [True] * 3),
        ([40, 8], [True] * 2),
        ([1e9, 1e9, 15], [False, False, True]),
        ([0.5] * 100, [True] * 100),
        ([59], [True]),
    ],
)
def test_a_hard_job_starves_no_other_and_gets_what_they_leave(clock, seconds, finished):
    assert jobs_that_take(seconds, 60, clock) == finished
    assert clock[0] < 60.01


def test_a_hopeless_first_property_leaves_time_for_the_second():
    spec = [
        {"name": "all", "always": "action == 0"},
        {"name": "few", "when": "a + b + c + d + e + f < 2", "always": "action == 0"},
    ]
    assert [verdict.status for verdict in prove(never(), HUGE, spec, time=3).properties] == ["unknown", "proved"]


def test_a_search_ends_early_by_what_its_check_will_take(clock):
    spent = Budget(30)
    spent.owe(4)
    clock[0] = 25
    spent.tick()
    clock[0] = 27
    with pytest.raises(Undecided, match="time limit of 30 s"):
        spent.tick()
    with spent.overtime():
        clock[0] = 500
        spent.tick()


@pytest.mark.parametrize(("loading", "report", "left"), [(0, False, 10), (3, False, 7), (3, True, 6), (60, False, 5)])
def test_loading_and_a_report_count(clock, tmp_path, loading, report, left):
    with sparing_inputs({"report": tmp_path / "report.html" if report else None}), one_task():
        clock[0] = loading
        assert start_budget({"time": 10}).seconds_left == left


def test_extra_work_ends_within_a_tenth_past_the_limit(clock):
    spent = Budget(30)
    clock[0] = 30
    for now, left in [(30, 3), (32, 1)]:
        clock[0] = now
        with spent.overtime(10):
            assert spent.seconds_left == left


def test_a_log_that_is_too_long_is_read_in_part_and_decides_nothing(clock, tmp_path, monkeypatch):
    np.savetxt(path := tmp_path / "log.csv", np.zeros((20_000, 2)), "%d", ",", header="x,y", comments="")
    monkeypatch.setattr("stache_verify.tables.logs.EpisodeReader.add", lambda *_: clock.__setitem__(0, clock[0] + 4))

    def policy(observation):
        return 0

    audited, compared = (
        audit(policy, PLANE, states=path, time=10),
        diff(policy, policy, PLANE, states=path, max_changed=0, time=10),
    )
    assert audited.rows == 8192 and not compared.passed and compared.changed is None
    for result in (audited, compared):
        assert result.status == "unknown" and "after 8,192 rows" in result.reason
    with pytest.raises(Undecided, match="after 12,288 rows"):
        prove(policy, PLANE, [{"name": "p", "always": "action == 0"}], states=path, time=10)


def test_a_log_is_given_up_once_the_work_on_its_rows_would_pass_the_limit(clock, monkeypatch):
    monkeypatch.setattr("stache_verify.domains.logged._SECONDS_A_VALUE", 1e-3)
    found = attribute(lambda seen: [seen[0], 0.0], PLANE, "0,0", background=np.zeros((20_000, 2)), time=10)
    assert not found.values and "after 16,384 rows of the log" in found.reason


def test_a_json_array_is_decoded_only_as_far_as_the_time_lasts(clock, tmp_path, monkeypatch):
    (path := tmp_path / "log.json").write_text(json.dumps([{"x": 0, "y": 0}] * 40_000)[:-1] + ", {never read}]")
    monkeypatch.setattr("stache_verify.tables.logs.EpisodeReader.add", lambda *_: clock.__setitem__(0, clock[0] + 11))
    found = attribute(lambda seen: [seen[0], 0.0], PLANE, "0,0", background=path, time=10)
    assert "after 16,384 rows" in found.reason


def test_the_time_limit_ends_the_listing_of_an_hdf5_files_episodes(clock, tmp_path, monkeypatch):
    with h5py.File(path := tmp_path / "log.h5", "w") as file:
        for episode in range(30):
            file[f"episode_{episode}/observations"] = np.zeros((2, 2))
    monkeypatch.setattr("stache_verify.tables.hdf5.episode_name", lambda _: clock.__setitem__(0, clock[0] + 1))
    found = attribute(lambda seen: [seen[0], 0.0], PLANE, "0,0", background=path, time=10)
    assert "time limit" in found.reason and clock[0] == 10


def touching():
    """The second score meets the first along x = y, and never passes it."""
    net = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.ReLU(), torch.nn.Linear(2, 2, bias=False))
    net.load_state_dict({"0.weight": torch.tensor([[1.0, -1], [-1, 1]]), "2.weight": torch.tensor([[1.0, 1], [0, 0]])})
    return net


@pytest.mark.parametrize("tolerance", [{}, {"x": 0.05}])
@pytest.mark.parametrize(
    ("when", "holds"),
    [
        ("0.123 <= x <= 0.377", lambda x, y: Fraction("0.123") <= x <= Fraction("0.377")),
        ("x + 2 * y <= 0.31", lambda x, y: x + 2 * y <= Fraction("0.31")),
    ],
)
def test_undecided_boxes_lie_within_the_scope(monkeypatch, when, holds, tolerance):
    monkeypatch.setattr("stache_verify.engines.cover.branching._MOST_REAL_CELLS", 40)
    monkeypatch.setattr("stache_verify.engines.cover.meter._MEASURING_SECONDS", 0)
    spec = [{"name": "p", "over": "reals", "when": when, "always": "action == 0", "tolerance": tolerance}]
    lines, owed = [], []
    monkeypatch.setattr(Budget, "owe", lambda self, seconds: owed.append(seconds))
    found = prove(touching(), PLANE, spec, progress=lines.append)
    (verdict,) = found.properties
    assert verdict.status == "unknown" and verdict.undecided and sum(owed) > 0
    for box in verdict.undecided:
        for x, y in product(box["x"], box["y"]):
            assert holds(Fraction(str(x)), Fraction(str(y))) and max(abs(x), abs(y)) <= 1
    shown = [float(share) for line in lines for share in re.findall(r"about ([\d.]+)% proved", line)]
    assert max(shown) > 100 * verdict.proved_share - 5
    assert tolerance or max(shown) < 100 * verdict.proved_share + 15
    assert check(found.certificate, touching()).status == "accepted"
