"""Hopeless runs end, long ones say so, and neither memory nor optional work grows without bound."""

import logging
import re
import time
from itertools import count

import gymnasium
import numpy as np
import pytest

from stache_verify import Domain, Factor, audit, check, diff, explain, prove
from stache_verify.domains.drafting import ranges
from stache_verify.policies.oracle import oracle
from stache_verify.runtime import budget, pace
from stache_verify.runtime.pace import Pace
from stache_verify.tasks.init import init

HUGE = Domain([Factor.numerical(name, 0, 999) for name in "abcdef"], actions=2)
SMALL = Domain([Factor.numerical(name, 0, 39) for name in "ab"], actions=2)
NEVER_ACTS = [{"name": "p", "always": "action == 0"}]
CENTRE = [500] * 6


def batched(rule):
    rule.batched = True
    return rule


def never():
    return batched(lambda o: o[:, 0] < 0)


def slow(o):
    time.sleep(0.002)
    return 0


@pytest.fixture
def impatient(monkeypatch):
    """Seconds stand for minutes."""
    monkeypatch.setattr(budget, "TRIAL_SECONDS", 0.15)
    monkeypatch.setattr(budget, "_PATIENCE_SECONDS", 0.6)
    monkeypatch.setattr("stache_verify.engines.cover.last_look.TRIAL_SECONDS", 0.2)
    monkeypatch.setattr("stache_verify.engines.exhaustive.outlook.TRIAL_SECONDS", 0.15)


@pytest.mark.parametrize(
    "run",
    [
        lambda: prove(never(), HUGE, NEVER_ACTS).properties[0],
        lambda: diff(never(), batched(lambda o: o[:, 1] < 0), HUGE, figures=False),
        lambda: explain(never(), HUGE, CENTRE, attribution=False, figures=False, cross_check=False),
        lambda: explain(never(), HUGE, CENTRE, attribution=False, figures=False, engine="bfs"),
    ],
    ids=["prove", "diff", "explain", "bfs"],
)
def test_a_hopeless_run_stops_with_the_estimate_and_the_remedy(impatient, caplog, run):
    with caplog.at_level(logging.INFO, "stache_verify"):
        found = run()
    assert found.status == "unknown"
    assert re.search(r"years \([\d,]+ of 1.0e18 states so far\).*--time", found.reason)
    assert "This is a long run" in caplog.text


def test_a_hopeless_radius_keeps_both_bounds(impatient):
    policy = batched(lambda o: o[:, 3] > 950)
    found = explain(policy, HUGE, CENTRE, attribution=False, figures=False, cross_check=False)
    assert 1 < found.radius_at_least < 451 <= found.radius_at_most < 600
    assert check(found.certificate, policy, HUGE).status == "accepted"


def test_a_near_counterfactual_keeps_a_run_on_a_huge_grid_going(impatient, monkeypatch):
    monkeypatch.setattr(budget, "_PATIENCE_SECONDS", 0.2)

    def policy(o):
        time.sleep(0.0003 * len(o))
        return o[:, 1] + o[:, 4] > 1004

    assert explain(batched(policy), HUGE, CENTRE, region=False, attribution=False, figures=False).radius == 5


def test_random_states_are_tried_before_a_walk_is_given_up(impatient):
    policy = batched(lambda o: (o[:, 0] > 400) & (o[:, 0] < 450) & (o[:, 1] > 300) & (o[:, 1] < 600))
    assert prove(policy, HUGE, NEVER_ACTS).status == "violated"


def test_a_time_limit_is_used_up_however_hopeless_the_run(impatient):
    assert prove(never(), HUGE, NEVER_ACTS, time=1).properties[0].reason == "the time limit of 1 s was reached"


def test_a_long_run_that_can_finish_gets_a_notice_and_finishes(impatient, monkeypatch, caplog):
    monkeypatch.setattr(budget, "_LONG_SECONDS", 0.3)
    domain, lines = Domain([Factor.numerical("a", 0, 399)], actions=2), []
    with caplog.at_level(logging.INFO, "stache_verify"):
        assert audit(slow, domain, progress=lines.append, figures=False).status == "proved"
    assert re.search("long run.*--time", caplog.text)
    assert any(re.search(r"\d+ of 400 states, about \d+ s left", line) for line in lines)


def test_the_estimate_follows_the_recent_rate(monkeypatch):
    work, clock = Pace(10_000, "rows", started=0), count(1)
    monkeypatch.setattr(pace.time, "monotonic", lambda: now)
    for rows in [1] * 10 + [100] * 40:  # workers join after ten seconds
        now = next(clock)
        work.advance(rows)
        left = work.seconds_left
    assert left == pytest.approx((10_000 - 4_010) / 100)
    assert [*work.phrases(20)] == ["4,010 of 10,000 rows", "about 60 s left but 20 s allowed"]


@pytest.mark.parametrize("returns", [{"actions": 2}, {"controls": ["u"]}], ids=["actions", "controls"])
def test_a_full_memory_is_emptied_and_changes_no_answer(monkeypatch, returns):
    domain = Domain([Factor.numerical(name, 0, 999) for name in "abc"], **returns)
    policy = batched(lambda o: o[:, 0] > 520 if "actions" in returns else np.float32(o[:, :1] > 520))
    options = {"region": False, "attribution": False, "action_tolerance": None if "actions" in returns else 0.5}
    kept = explain(policy, domain, [500] * 3, **options)
    sizes, with_room = [], oracle.Oracle._with_room
    monkeypatch.setattr(oracle, "_REMEMBERED_BYTES", 2_000)
    monkeypatch.setattr(oracle.Oracle, "_with_room", lambda *a: sizes.append((m := with_room(*a)).growth) or m)
    assert explain(policy, domain, [500] * 3, **options).certificate == kept.certificate
    assert 0 < max(sizes) <= 2_000
    assert explain(policy, domain, [500] * 3, max_queries=kept.queries + 100, **options).radius == 21


def test_running_out_of_memory_leaves_the_partial_result(monkeypatch):
    with_room, calls = oracle.Oracle._with_room, count()

    def failing(*arguments):
        if next(calls) == 12:
            raise MemoryError
        return with_room(*arguments)

    monkeypatch.setattr(oracle.Oracle, "_with_room", failing)
    found = explain(never(), HUGE, CENTRE)
    assert found.status == "unknown" and "memory ran out" in found.reason and found.radius_at_least > 1


def test_a_default_region_of_many_factors_is_bounded_by_its_cost():
    switches = Domain([Factor.numerical(f"f{i}", 0, 1) for i in range(128)], actions=2)
    found = explain(batched(lambda o: o[:, 0] > 0), switches, [0] * 128, attribution=False, figures=False)
    assert (found.status, found.radius) == ("proved", 1) and 128 < found.queries < 10_000


def test_a_default_region_of_a_slow_policy_is_bounded_by_its_time(monkeypatch):
    monkeypatch.setattr(budget, "_OPTIONAL_SECONDS", 0.3)
    found = explain(lambda o: slow(o) or int(o[0] < 1), SMALL, [1, 0], attribution=False, figures=False)
    assert (found.status, found.radius, found.region.complete) == ("proved", 1, False)


def test_the_rollouts_of_init_show_progress_and_end_in_time(monkeypatch, caplog):
    class Slow(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(1, np.float32), {}

        def step(self, action):
            time.sleep(0.01)
            return np.float32([action]), 0, False, False, {}

    monkeypatch.setitem(gymnasium.registry, "Slow-v0", gymnasium.envs.registration.EnvSpec("Slow-v0", Slow))
    monkeypatch.setattr(ranges, "ROLLOUT_SECONDS", 0.3)
    lines = []
    assert "saw 0 to 1" in init("Slow-v0", progress=lines.append)
    assert "The environment is slow" in caplog.text and re.search(r"\d+ of 5,000 steps, about", lines[-1])
